"""From the sources to one checked, repaired and split dataset."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from boxwright.detections import Detections
from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.checks.conventions import require_boxes
from boxwright_pipelines.datasets.checks.inspection import ImageFacts
from boxwright_pipelines.datasets.checks.problems import Fault
from boxwright_pipelines.datasets.checks.repair import (
    list_classes,
    merge_spellings,
    require_renamed,
)
from boxwright_pipelines.datasets.dataset import Dataset, Sample
from boxwright_pipelines.datasets.formats.labels import Entry, Labels
from boxwright_pipelines.datasets.formats.split_names import find_splits
from boxwright_pipelines.datasets.reading import Reading, read_one
from boxwright_pipelines.datasets.sources.resolve import Source, resolve_sources
from boxwright_pipelines.datasets.split_record import Record, read_record, write_record
from boxwright_pipelines.datasets.splits import (
    assign_splits,
    place_loose_images,
    report_missing_classes,
)

_OUTLYING_IMAGES = 1  # percent at each end, whose values may be clipped
_LEAST_GREY_LEVELS = 8


def read_source(
    params: DataParams,
    state: Path | None = None,
    base: Path | None = None,
    record: Path | None = None,
) -> Dataset:
    """Fetch, read, check, repair and split.

    `state` is a folder for caches, and `base` the one at which relative sources start. `record` is
    a file that keeps each image in its split from one call to the next.
    """
    whole = _read_all(resolve_sources(params, state, base), params)
    labels, images = whole.labels, whole.images
    require_renamed(params.rename, whole.stated_classes, params.case_sensitive_classes)
    merge_spellings(labels, params.case_sensitive_classes)
    require_boxes(labels)
    splits = assign_splits(
        labels, images, whole.unlabelled, params, read_record(record) if record else Record()
    )
    report_missing_classes(labels.entries, labels.findings)
    value_range = _value_range(labels, images)
    classes = list_classes(labels.entries, labels)
    samples = _samples(labels.entries, images, list(classes))
    filled = {sample.split for sample in samples if not sample.objects.ignored.all()}
    dataset = Dataset(
        task=labels.task,
        format=whole.format,
        classes=tuple(classes),
        category_ids=tuple(classes.values()),
        samples=samples,
        problems=labels.findings.problems(),
        digest="",
        read=partial(_read_unchanged, whole.read),
        notes=(*labels.notes, splits.note),
        split_note=splits.note,
        unfilled=tuple(split for split in splits.made if split not in filled),
        withheld=splits.withheld,
        own_splits=splits.own,
        unlabelled=_samples([Entry(name, name, []) for name in splits.unlabelled], images, []),
        value_range=value_range,
    )
    if record and not dataset.shortfall():
        write_record(splits.record, record)
    return replace(dataset, digest=_digest(dataset))


def require_trainable(dataset: Dataset) -> None:
    """Refuse a dataset that was read well but is too small to train on and measure."""
    if reason := dataset.shortfall():
        raise BoxwrightError(reason)


def _read_all(sources: Sequence[Source], params: DataParams) -> Reading:
    """Several sources as one, with each source's name before those of its images."""
    if len(sources) == 1:
        only = read_one(sources[0], params)
        place_loose_images(only.labels, None)
        return only
    readers: dict[str, Callable[[str], bytes]] = {}
    whole = Reading("", Labels(), {}, [], partial(_read_from, readers), set())
    named = find_splits(source.prefix[:-1].partition(".")[0] for source in sources)
    formats: list[str] = []
    for source in sources:
        try:
            part = read_one(source, params)
        except BoxwrightError as error:
            raise type(error)(f"{source.shown}: {error}") from None
        if formats and part.labels.task != whole.labels.task:
            raise BoxwrightError(
                f"Of {sources[0].shown} and {source.shown}, one has boxes and the other a class an "
                "image. Make a project for each."
            )
        prefix = source.prefix
        place_loose_images(part.labels, named.get(prefix[:-1].partition(".")[0]))
        for entry in part.labels.entries:
            entry.in_source = entry.image
            entry.image, entry.origin = prefix + entry.image, prefix + entry.origin
        whole.labels.task = part.labels.task
        whole.labels.absorb(part.labels, prefix)
        whole.labels.notes += [f"{prefix[:-1]}: {note}" for note in part.labels.notes]
        whole.images |= {prefix + name: facts for name, facts in part.images.items()}
        whole.unlabelled += [prefix + name for name in part.unlabelled]
        whole.stated_classes |= part.stated_classes
        readers[prefix[:-1]] = part.read
        formats.append(part.format)
    return replace(whole, format=", ".join(dict.fromkeys(formats)))


def _read_from(readers: Mapping[str, Callable[[str], bytes]], name: str) -> bytes:
    source, _, rest = name.partition("/")
    return readers[source](rest)


def _value_range(labels: Labels, images: Mapping[str, ImageFacts]) -> tuple[float, float] | None:
    """One black and white for all deep images, so that a temperature, say, keeps its grey."""
    deep = [(entry, span) for entry in labels.entries if (span := images[entry.image].value_range)]
    if not deep:
        return None
    spans = [span for entry, span in deep if entry.split == "train"] or [span for _, span in deep]
    lows, highs = np.array(spans).T
    black = float(np.percentile(lows, _OUTLYING_IMAGES, method="nearest"))
    white = float(np.percentile(highs, 100 - _OUTLYING_IMAGES, method="nearest"))
    white = white if white > black else black + 1
    labels.notes.append(f"Images deeper than 8 bits: {black:g} is black and {white:g} is white.")
    for entry, (low, high) in deep:
        if entry.boxes and (min(high, white) - max(low, black)) * 255 < _LEAST_GREY_LEVELS * (
            white - black
        ):
            labels.findings.add(Fault.FEW_LEVELS, f"{entry.image} ({low:g} to {high:g})")
    return black, white


def _samples(
    entries: Sequence[Entry], images: Mapping[str, ImageFacts], classes: Sequence[str]
) -> tuple[Sample, ...]:
    index = {name: position for position, name in enumerate(classes)}
    return tuple(
        Sample(
            entry.image,
            *images[entry.image][:3],
            split=entry.split or "train",
            objects=Detections(
                [box[1:5] for box in entry.boxes],
                class_ids=[index[box.label] for box in entry.boxes],
                ignored=[box.ignored for box in entry.boxes],
            ),
            pixel_digest=images[entry.image].pixel_digest,
        )
        for entry in entries
    )


def _digest(dataset: Dataset) -> str:
    """The same for the same images, labels and splits, whatever the files are called."""
    parts = [
        hashlib.sha256(
            f"{s.digest} {s.split} ".encode()
            + s.objects.boxes.tobytes()
            + s.objects.class_ids.tobytes()
            + s.objects.ignored.tobytes()
        ).digest()
        for s in dataset.samples
    ]
    # What most datasets lack adds nothing, so that models of theirs still know them by it.
    numbered = dataset.category_ids != tuple(range(1, len(dataset.classes) + 1))
    rest = [
        *(dataset.category_ids if numbered else ()),
        *sorted(sample.digest for sample in dataset.unlabelled),
        *sorted(f"withheld {s.digest}" for s in dataset.samples if s.name in dataset.withheld),
        *(dataset.value_range or ()),
    ]
    head = json.dumps([*dataset.classes, *rest]).encode()
    return hashlib.sha256(head + b"".join(sorted(parts))).hexdigest()


def _read_unchanged(read: Callable[[str], bytes], sample: Sample) -> bytes:
    try:
        content = read(sample.name)
    except (OSError, ValueError):
        content = b""
    if hashlib.sha256(content).hexdigest() != sample.digest:
        raise BoxwrightError(f"{sample.name} changed while the source was being read. Run again.")
    return content
