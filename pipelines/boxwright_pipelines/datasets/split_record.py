"""Which split each image has been in, so that none moves when the source changes around it.

The file is text, a sorted line an image, so that git stores only the lines that change. It holds
hashes, and neither names nor images.
"""

import hashlib
import json
import os
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import splitext
from typing import Any, Literal, NamedTuple, cast

from boxwright.atomic import write_atomically
from boxwright.errors import BoxwrightError, require_known_format
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.checks.inspection import ImageFacts, inspect_images
from boxwright_pipelines.datasets.checks.near_copies import NEAR, SIGNATURE_BYTES, distance
from boxwright_pipelines.datasets.checks.problems import Findings
from boxwright_pipelines.datasets.dataset import SPLITS, Dataset, Split

FORMAT_VERSION = 1
PLACES = 2**48

# The source held it out; it was drawn, having no split; it was drawn from the source's training
# images, or left among them; or it is kept from training as a copy of a held-out image.
Reason = Literal["source", "drawn", "train", "copy"]


class Row(NamedTuple):
    pixels: str
    name: str  # a hash of its path without the suffix
    split: Split
    reason: Reason
    place: int  # on the circle from which splits are drawn
    signature: bytes


@dataclass
class Record:
    settings: dict[str, Any] = field(default_factory=dict)  # under which its splits were drawn
    rows: list[Row] = field(default_factory=list)


def settings_of(params: DataParams) -> dict[str, Any]:
    return params.model_dump(include={"val_share", "test_share", "fold", "group_by"})


def place_of(key: str) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(key)).digest()[:6])


def new_row(name: str, facts: ImageFacts) -> Row:
    stem = f"{place_of(splitext(name)[0]):012x}"
    return Row(
        facts.pixel_digest[:16], stem, "train", "drawn", place_of(facts.digest), facts.signature
    )


def recall(present: Sequence[Row], record: Record) -> tuple[list[Row | None], list[Row]]:
    """The recorded row of each present image, and the rows of images that have gone.

    An image is known by its pixels, or once it is re-saved by its name and its looks.
    """
    past: list[Row | None] = [None] * len(present)
    left = sorted(record.rows, key=lambda row: SPLITS.index(row.split))
    for key in (slice(0, 2), slice(0, 1), slice(1, 2)):  # pixels and name; pixels; name
        by_key = defaultdict(list)
        for row in left:
            by_key[row[key]].append(row)
        for index, row in enumerate(present):
            rows = by_key.get(row[key]) if past[index] is None else None
            if rows and (
                rows[-1].pixels == row.pixels or distance(rows[-1].signature, row.signature) < NEAR
            ):
                past[index] = rows.pop()
        left = [row for rows in by_key.values() for row in rows]
    return past, left


def record_of(dataset: Dataset, params: DataParams) -> Record:
    """The record that a stored dataset stands for. `params` are those that it was made with."""
    samples = {sample.name: sample for sample in dataset.samples}
    images = inspect_images(list(samples), lambda n: dataset.read(samples[n]), {}, None, Findings())
    rows = []
    for name, facts in images.items():
        split = samples[name].split
        reason: Reason = (
            "drawn" if not dataset.own_splits else "source" if split == "test" else "train"
        )
        rows.append(new_row(name, facts)._replace(split=split, reason=reason))
    return Record(settings_of(params), rows)


def read_record(path: Path) -> Record:
    if not path.exists():
        return Record()
    try:
        header, *lines = filter(None, path.read_text(encoding="utf-8-sig").splitlines())
        settings = json.loads(header)
        require_known_format(path, settings.pop("format_version"), FORMAT_VERSION)
        return Record(settings, [_parse(*line.split()) for line in lines])
    except (ValueError, TypeError, KeyError, AttributeError):
        raise BoxwrightError(
            f"{path} is damaged. Restore it from git; after a merge, keep the lines of both sides."
        ) from None


def write_record(record: Record, path: Path) -> None:
    header = json.dumps({"format_version": FORMAT_VERSION, **record.settings})
    lines = sorted(
        f"{r.pixels} {r.name} {r.split} {r.reason} {r.place:012x} {b64encode(r.signature).decode()}"
        for r in record.rows
    )
    write_atomically(path, "\n".join([header, *lines, ""]))


def _parse(pixels: str, name: str, split: str, reason: str, place: str, signature: str) -> Row:
    row = Row(
        pixels, name, cast(Split, split), cast(Reason, reason), int(place, 16), b64decode(signature)
    )
    if row.split not in SPLITS or len(row.signature) != SIGNATURE_BYTES:
        raise ValueError
    return row
