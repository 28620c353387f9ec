"""Where results go: a stream, a file that is whole or absent, or a folder of YOLO labels."""

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TextIO

from boxwright.atomic import replacing
from boxwright.batch.formats import write_coco, write_csv, write_jsonl, write_yolo
from boxwright.batch.image_ids import ids_from_labels, ids_from_names
from boxwright.batch.inputs import Inputs
from boxwright.batch.request import Request
from boxwright.batch.work import Entry
from boxwright.errors import BoxwrightError
from boxwright.frames import has_frames
from boxwright.metadata import ModelInfo

_FORMAT_BY_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".json": "coco"}
_JOURNAL_SUFFIX = ".unfinished"

Writer = Callable[[Iterable[Entry], TextIO], None]


@dataclass(frozen=True)
class Stream:
    """Standard output, or a pipe or device at `path`. Written as results come; cannot resume."""

    writer: Writer
    path: Path | None

    def write(self, entries: Iterable[Entry]) -> None:
        with _open_text(self.path or os.dup(sys.stdout.fileno()), line_buffered=True) as stream:
            self.writer(entries, stream)


@dataclass(frozen=True)
class Stored:
    """Files that are written from the journal, once every result is in it."""

    journal: Path
    files: dict[Path, Writer]
    label_files: Callable[[Iterable[Entry]], None] | None = None

    def write(self, entries: Callable[[], Iterable[Entry]]) -> None:
        if self.label_files:
            self.label_files(entries())
            if hasattr(os, "sync"):
                os.sync()  # once for all the small files, before the journal is deleted
        for path, writer in self.files.items():
            with replacing(path) as scratch, _open_text(scratch) as stream:
                writer(entries(), stream)


def choose_format(request: Request, info: ModelInfo) -> str:
    """The format that was named, or else the one that --out implies."""
    out, name = request.out, request.format
    if name is None:
        if out is None or _is_pipe_or_device(out):
            name = "jsonl"
        elif out.is_dir() or not out.suffix:
            name = "yolo"
        elif not (name := _FORMAT_BY_SUFFIX.get(out.suffix.lower())):
            raise BoxwrightError(
                f"{out}: the name does not tell the format. "
                "End it in .jsonl, .csv or .json (COCO), or add --format."
            )
    if name in ("coco", "yolo") and info.task != "detect":
        raise BoxwrightError(
            f"{name.upper()} results hold boxes, and this model is a classifier. "
            "Write a .jsonl or .csv file."
        )
    return name


def choose_destination(
    request: Request, name: str, info: ModelInfo, inputs: Inputs
) -> Stream | Stored:
    """COCO and YOLO have no place for an error, so JSON Lines records are written beside them."""
    out, image_ids = request.out, request.image_ids
    if image_ids and name != "coco":
        raise BoxwrightError("--image-ids is for COCO results. End --out in .json.")
    if name == "yolo":
        return _label_folder(out, info, request.restart)
    writer: Writer = write_jsonl
    if name == "csv":
        frames = any(has_frames(item.path) for item in inputs)
        writer = partial(write_csv, info=info, frames=frames)
    if name == "coco":
        image_id = ids_from_labels(inputs, image_ids) if image_ids else ids_from_names(inputs)
        writer = partial(write_coco, info=info, image_id=image_id)
    if out is None or _is_pipe_or_device(out):
        return Stream(writer, out)
    if out.is_dir():
        raise BoxwrightError(f"{out} is a folder. Give --out the name of a file.")
    if out.is_symlink():
        out = out.resolve()
    records = {out.with_suffix(".records.jsonl"): write_jsonl} if name == "coco" else {}
    return Stored(out.with_name(out.name + _JOURNAL_SUFFIX), {**records, out: writer})


def _label_folder(out: Path | None, info: ModelInfo, restart: bool) -> Stored:
    if out is None:
        raise BoxwrightError("YOLO text is one file an image. Give --out a folder.")
    records = out / "records.jsonl"
    journal = out / f"{records.name}{_JOURNAL_SUFFIX}"
    # Labels that are there may be someone's work, or another model's.
    resuming = journal.exists() and not restart
    others = (path for path in out.glob("*") if not path.name.startswith(journal.name))
    if out.is_file() or (not resuming and any(others)):
        raise BoxwrightError(f"{out} is not an empty folder. Give --out a new one for YOLO text.")
    return Stored(journal, {records: write_jsonl}, partial(write_yolo, folder=out, info=info))


def _is_pipe_or_device(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device()


def _open_text(file: Path | int, line_buffered: bool = False) -> TextIO:
    # UTF-8 whatever the locale. An image's name need not be valid text.
    buffering = 1 if line_buffered else -1
    return open(file, "w", buffering, "utf-8", errors="backslashreplace", newline="")  # noqa: PTH123
