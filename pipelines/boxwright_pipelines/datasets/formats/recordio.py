"""MXNet RecordIO with detection labels. The .idx files add nothing, so they are not needed."""

import struct
from functools import partial
from pathlib import Path
from posixpath import basename
from typing import BinaryIO

import numpy as np

from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import Box, Entry, Labels
from boxwright_pipelines.datasets.formats.split_names import split_named

_MARKER = struct.pack("<I", 0xCED7230A)
_LENGTH_BITS = 29  # the three bits above say whether this is a whole record or which part of one
_WHOLE, _LAST_PART = 0, 3
_HEADER = struct.Struct("<IfQQ")  # how many label values follow, a lone label, two ids


def read(folder: Folder) -> Labels | None:
    places: dict[str, tuple[Path, int]] = {}
    labels = Labels(read=partial(_read_image, places))
    for name in folder.with_suffix(".rec"):
        path, index = folder.root / name, 0
        try:
            with path.open("rb") as file:
                while file.peek(1):
                    image = f"{name}/{index:06}"
                    places[image] = path, file.tell()
                    boxes = _boxes(_unpack(_next_record(file))[0])
                    labels.entries.append(
                        Entry(
                            image,
                            name,
                            boxes,
                            split_named(basename(name)) or folder.split_of(name),
                            True,
                        )
                    )
                    index += 1
        except (OSError, ValueError, struct.error) as error:
            raise BoxwrightError(
                f"{name}, record {index}: {error}. Copy it again, or put it in data.exclude."
            ) from None
    return labels if labels.entries else None


def _next_record(file: BinaryIO) -> bytes:
    """The writer cuts a record wherever it holds the marker, and leaves the marker out."""
    parts = []
    while True:
        head = file.read(8)
        if len(head) < 8 or head[:4] != _MARKER:
            raise ValueError("not a RecordIO record")
        kind, length = divmod(int.from_bytes(head[4:], "little"), 1 << _LENGTH_BITS)
        parts.append(file.read(length))
        if len(parts[-1]) < length:
            raise ValueError("the file is cut off")
        file.read(-length % 4)
        if kind in (_WHOLE, _LAST_PART):
            return _MARKER.join(parts)


def _unpack(record: bytes) -> tuple[np.ndarray, bytes]:
    count = _HEADER.unpack_from(record)[0]
    return np.frombuffer(record, "<f4", count, _HEADER.size), record[_HEADER.size + 4 * count :]


def _boxes(values: np.ndarray) -> list[Box]:
    """`values` is the header's length, a row's length, the rest of the header, then the rows."""
    if len(values) < 2 or not np.isfinite(values).all() or values[0] < 2 or values[1] < 5:
        raise ValueError("it has no detection labels")
    rows = values[int(values[0]) :].reshape(-1, int(values[1])).tolist()
    return [
        Box(str(int(label)), x1, y1, x2, y2, ignored=rest[:1] == [1])
        for label, x1, y1, x2, y2, *rest in rows
        if label >= 0  # -1 pads
    ]


def _read_image(places: dict[str, tuple[Path, int]], image: str) -> bytes:
    path, offset = places[image]
    with path.open("rb") as file:
        file.seek(offset)
        return _unpack(_next_record(file))[1]
