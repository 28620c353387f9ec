"""From a source to a checked, repaired and split dataset."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from boxwright.detections import Detections
from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.checks.inspection import ImageFacts, inspect_images
from boxwright_pipelines.datasets.checks.problems import Fault
from boxwright_pipelines.datasets.checks.repair import list_classes, merge_spellings, repair_boxes
from boxwright_pipelines.datasets.dataset import Dataset, Sample
from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import Entry, Labels
from boxwright_pipelines.datasets.formats.recognition import name_files, read_labels, reconcile
from boxwright_pipelines.datasets.sources.fetch import fetch
from boxwright_pipelines.datasets.sources.listing import known_hashes
from boxwright_pipelines.datasets.splits import (
    assign_splits,
    find_leaks,
    report_missing_classes,
)

_UNREAD_IMAGE_SUFFIXES = (".heic", ".heif", ".jp2", ".jxl", ".dcm", ".dng", ".cr2", ".nef", ".arw")


def read_source(params: DataParams, state: Path | None = None) -> Dataset:
    """Fetch, read, check, repair and split. `state` is the project's folder for caches."""
    folder = Folder(fetch(params, state), params)
    found = read_labels(folder, params.format)
    format_name, labels = next(iter(found.items()))
    findings = labels.findings
    for name in folder.with_suffix(*_UNREAD_IMAGE_SUFFIXES):
        findings.add(Fault.OTHER_IMAGE_FORMAT, name)
    if labels.task == "detect":
        labels.notes.insert(0, f"Labels: {name_files(labels)}")
        if not labels.read:
            _add_unlabelled(folder, found, params.unlabelled_as_background)

    read = labels.read or folder.read
    names = [entry.image for each in found.values() for entry in each.entries if not entry.error]
    images = inspect_images(
        names, read, known_hashes(folder.root, folder.files, state), state, findings
    )
    reconcile(found, images)
    merge_spellings(labels, params.case_sensitive_classes)
    _keep_usable(labels, images)
    findings.require_mostly_usable(len(labels.entries), params.max_unusable)
    if not labels.entries:
        raise BoxwrightError(f"The source's {format_name} labels list no image. Export them again.")

    made = assign_splits(labels, images, params)
    withheld = find_leaks(labels.entries, images, findings)
    report_missing_classes(labels.entries, findings)
    classes = list_classes(labels.entries, labels)
    samples = _samples(labels.entries, images, list(classes))
    filled = {sample.split for sample in samples if not sample.objects.ignored.all()}
    return Dataset(
        task=labels.task,
        format=format_name,
        classes=tuple(classes),
        category_ids=tuple(classes.values()),
        samples=samples,
        problems=findings.problems(),
        digest=_digest(list(classes), samples),
        read=partial(_read_unchanged, read),
        notes=tuple(labels.notes),
        unfilled=tuple(split for split in made if split not in filled),
        withheld=withheld,
        own_splits=labels.own_splits,
    )


def require_trainable(dataset: Dataset) -> None:
    """Refuse a dataset that was read well but is too small to train on and measure."""
    if reason := dataset.shortfall():
        raise BoxwrightError(reason)


def _add_unlabelled(folder: Folder, found: Mapping[str, Labels], as_background: bool) -> None:
    labels = next(iter(found.values()))
    known = labels.refused | {entry.image for entry in labels.entries}
    shows_something = {e.image for other in found.values() for e in other.entries if e.boxes}
    for image in folder.photos:
        if image in known:
            continue
        if as_background and image not in shows_something:
            labels.findings.add(Fault.TAKEN_AS_BACKGROUND, image)
            split = labels.listed.get(image) or folder.split_of(image)
            labels.entries.append(Entry(image, image, [], split))
        else:
            labels.findings.add(Fault.UNLABELLED, image)
    labels.entries.sort(key=lambda entry: entry.image)


def _keep_usable(labels: Labels, images: Mapping[str, ImageFacts]) -> None:
    for entry in labels.entries:
        if entry.image in images:
            repair_boxes(entry, images[entry.image], labels.findings)
        if entry.error:
            labels.findings.add(Fault.UNREADABLE_LABELS, entry.error)
    labels.entries = [e for e in labels.entries if e.image in images and not e.error]


def _samples(
    entries: Sequence[Entry], images: Mapping[str, ImageFacts], classes: Sequence[str]
) -> tuple[Sample, ...]:
    index = {name: position for position, name in enumerate(classes)}
    return tuple(
        Sample(
            entry.image,
            *images[entry.image],
            split=entry.split or "train",
            objects=Detections(
                [box[1:5] for box in entry.boxes],
                class_ids=[index[box.label] for box in entry.boxes],
                ignored=[box.ignored for box in entry.boxes],
            ),
        )
        for entry in entries
    )


def _digest(classes: Sequence[str], samples: Sequence[Sample]) -> str:
    """The same for the same pictures, labels and splits, whatever the files are called."""
    parts = sorted(
        hashlib.sha256(
            f"{s.digest} {s.split} ".encode()
            + s.objects.boxes.tobytes()
            + s.objects.class_ids.tobytes()
            + s.objects.ignored.tobytes()
        ).digest()
        for s in samples
    )
    return hashlib.sha256(json.dumps(classes).encode() + b"".join(parts)).hexdigest()


def _read_unchanged(read: Callable[[str], bytes], sample: Sample) -> bytes:
    try:
        content = read(sample.name)
    except (OSError, ValueError):
        content = b""
    if hashlib.sha256(content).hexdigest() != sample.digest:
        raise BoxwrightError(f"{sample.name} changed while the source was being read. Run again.")
    return content
