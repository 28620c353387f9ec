"""The canonical dataset on disk: images packed unchanged, and their labels.

DVC pays for every file and stores every changed file whole. So a large dataset is kept in a few
thousand packs, cut where an image's name hashes to a multiple of the pack size: new images
change only the packs that they fall in. Label files are cut the same way, less often.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from boxwright.atomic import write_atomically
from boxwright.detections import Detections
from boxwright.errors import BoxwrightError, require_known_format
from boxwright.progress import progress
from boxwright_pipelines.datasets.dataset import DECIMALS, Dataset, Problem, Sample

FORMAT_VERSION = 2  # 1 had no pixel digests, unlabelled images or value range
_MAX_PACKS = 3200  # on average
_PACKS_A_LABEL_FILE = 16

Place = tuple[str, int, int]  # pack, offset, length


def save_dataset(dataset: Dataset, folder: Path) -> None:
    """Write the dataset; the same data gives the same bytes."""
    manifest = folder / "dataset.json"
    manifest.unlink(missing_ok=True)  # written last, so a folder that has one is whole
    for part in ("images", "labels"):
        shutil.rmtree(folder / part, ignore_errors=True)
        (folder / part).mkdir(parents=True)
    everything = (*dataset.samples, *dataset.unlabelled)
    pack_size = 1
    while len(everything) > pack_size * _MAX_PACKS:
        pack_size *= 4

    label_files = []
    with progress("Packing images", len(everything)) as advance:
        for samples in _runs(everything, pack_size * _PACKS_A_LABEL_FILE):
            places = [p for run in _runs(samples, pack_size) for p in _pack(dataset, run, folder)]
            content = json.dumps(_columns(samples, places), separators=(",", ":")).encode()
            label_files.append(f"labels/{hashlib.sha256(content).hexdigest()[:20]}.json")
            (folder / label_files[-1]).write_bytes(content)
            advance(len(samples))
    fields = (
        "task",
        "format",
        "classes",
        "category_ids",
        "digest",
        "notes",
        "unfilled",
        "own_splits",
        "value_range",
        "split_note",
    )
    document = {
        "format_version": FORMAT_VERSION,
        **{field: getattr(dataset, field) for field in fields},
        "withheld": sorted(dataset.withheld),
        "unlabelled": len(dataset.unlabelled),  # the last of the samples
        "problems": [asdict(problem) for problem in dataset.problems],
        "label_files": label_files,
    }
    write_atomically(manifest, json.dumps(document, indent=1))


def load_dataset(folder: Path) -> Dataset:
    """Read what `save_dataset` wrote. Images are read only on request."""
    document = _read_json(folder / "dataset.json")
    require_known_format(folder, document["format_version"], FORMAT_VERSION)
    samples: list[Sample] = []
    places: dict[str, Place] = {}
    for name in document["label_files"]:
        columns = _read_json(folder / name)
        samples += _samples(columns)
        places.update(zip(columns["name"], columns["place"], strict=True))
    if document["format_version"] == 1:
        _migrate(document)
    labelled = len(samples) - document["unlabelled"]
    return Dataset(
        task=document["task"],
        format=document["format"],
        classes=tuple(document["classes"]),
        category_ids=tuple(document["category_ids"]),
        samples=tuple(samples[:labelled]),
        problems=tuple(
            Problem(**{**problem, "examples": tuple(problem["examples"])})
            for problem in document["problems"]
        ),
        digest=document["digest"],
        read=partial(_read_image, folder.resolve(), places),
        notes=tuple(document["notes"]),
        unfilled=tuple(document["unfilled"]),
        withheld=frozenset(document["withheld"]),
        own_splits=document["own_splits"],
        unlabelled=tuple(samples[labelled:]),
        value_range=document["value_range"] and tuple(document["value_range"]),
        split_note=document["split_note"],
    )


def _migrate(document: dict[str, Any]) -> None:
    """Format 1 had only sentences for what are fields now."""
    split_note = next((note for note in document["notes"] if note.startswith("Splits")), "")
    document.update(unlabelled=0, value_range=None, split_note=split_note)
    for problem in document["problems"]:
        problem["left_out"] = problem["action"].startswith("left out")


def _runs(samples: Sequence[Sample], mean_length: int) -> Iterator[Sequence[Sample]]:
    start = 0
    for end, sample in enumerate(samples, 1):
        draw = int.from_bytes(hashlib.sha256(os.fsencode(sample.name)).digest()[:6])
        if draw % mean_length == 0 or end == len(samples):
            yield samples[start:end]
            start = end


def _pack(dataset: Dataset, samples: Sequence[Sample], folder: Path) -> list[Place]:
    name = hashlib.sha256("".join(sample.digest for sample in samples).encode()).hexdigest()[:20]
    with (folder / "images" / name).open("wb") as file:
        return [(name, file.tell(), file.write(dataset.read(sample))) for sample in samples]


def _columns(samples: Sequence[Sample], places: Sequence[Place]) -> dict[str, Any]:
    boxes = np.concatenate([sample.objects.boxes for sample in samples]).astype(np.float64)
    return {
        **{
            field: [getattr(sample, field) for sample in samples]
            for field in ("name", "digest", "width", "height", "split", "pixel_digest")
        },
        "place": places,
        "count": [len(sample.objects.boxes) for sample in samples],
        "boxes": boxes.round(DECIMALS).ravel().tolist(),
        "labels": np.concatenate([sample.objects.class_ids for sample in samples]).tolist(),
        "ignored": np.concatenate([sample.objects.ignored for sample in samples])
        .astype(int)
        .tolist(),
    }


def _samples(columns: dict[str, Any]) -> Iterator[Sample]:
    boxes = np.array(columns["boxes"], np.float32).reshape(-1, 4)
    labels = np.array(columns["labels"], np.int64)
    ignored = np.array(columns["ignored"], np.bool_)
    start = 0
    fields = (columns[field] for field in ("name", "digest", "width", "height", "split", "count"))
    pixel_digests = columns.get("pixel_digest") or [""] * len(columns["name"])
    for name, digest, width, height, split, count, pixels in zip(
        *fields, pixel_digests, strict=True
    ):
        own = slice(start, start + count)
        objects = Detections(boxes[own], None, labels[own], ignored[own])
        yield Sample(name, digest, width, height, split, objects, pixels)
        start += count


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        raise _damaged(path) from None


def _read_image(folder: Path, places: dict[str, Place], sample: Sample) -> bytes:
    pack, offset, length = places[sample.name]
    path = folder / "images" / pack
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except OSError:
        raise _damaged(path) from None


def _damaged(path: Path) -> BoxwrightError:
    return BoxwrightError(f"{path} is missing or damaged. Run `dvc repro`, or `dvc pull`.")
