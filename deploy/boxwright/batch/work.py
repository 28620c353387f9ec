"""From inputs to records: the same code on this machine and on a cluster's workers."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from boxwright.batch.drawings import Drawings
from boxwright.batch.inputs import Input
from boxwright.decoding import Frame, ImageError, VideoFrame
from boxwright.frames import sources_of
from boxwright.inference import Outcome, Runner, Source
from boxwright.parallel import core_count, map_in_threads, with_results
from boxwright.predictor import Predictor
from boxwright.results import Failed, Interpreter, Record, from_json, to_json
from boxwright.tiling import TileMode

Status = Literal["done", "failed"]


@dataclass(frozen=True)
class Entry:
    """An input's record, as the line of JSON in which it is stored, sent and often written."""

    item: Input
    status: Status
    line: str

    @classmethod
    def of(cls, item: Input, record: Record) -> "Entry":
        entry = cls(item, "failed" if isinstance(record, Failed) else "done", to_json(record))
        vars(entry)["record"] = record  # so that it need not be parsed again
        return entry

    @cached_property
    def record(self) -> Record:
        return from_json(self.line)

    def __reduce__(self) -> tuple[Any, ...]:
        return Entry, (self.item, self.status, self.line)


@dataclass(frozen=True)
class Work:
    """What to do with each image. Relative paths start from the folder `start`."""

    interpreter: Interpreter
    drawings: Drawings | None
    start: str
    tile: TileMode = "auto"
    every: int = 1

    def entries(
        self, predictor: Predictor, items: Iterable[Input], threads: int | None = None
    ) -> Iterator[Entry]:
        """One an image or frame, in order. An image's drawing is on disk before it is yielded."""
        parts = (
            (item, source)
            for item in items
            for source in sources_of(self._path(item), self.every, item.first_frame)
        )
        runner = Runner(predictor, self.tile, threads=threads or core_count(), strict=True)
        outcomes = with_results(parts, lambda each: runner.many(source for _, source in each))
        if self.drawings:
            records = map_in_threads(
                lambda each: self._record(*each[0], each[1]), outcomes, threads
            )
        else:
            records = (self._record(*part, outcome) for part, outcome in outcomes)
        return (Entry.of(item, record) for item, record in records)

    def _path(self, item: Input) -> str:
        return os.path.join(self.start, item.path)  # noqa: PTH118

    def _record(self, item: Input, source: Source, outcome: Outcome) -> tuple[Input, Record]:
        frame = source if isinstance(source, Frame) else None
        if not isinstance(outcome, ImageError):
            result = self.interpreter.interpret(item.path, outcome, frame)
            try:
                if self.drawings and not isinstance(source, VideoFrame | ImageError):
                    self.drawings.draw_image(item, result, source)
                return item, result
            except ImageError as error:  # the file has changed since the model saw it
                outcome = error
        return item, Failed(item.path, str(outcome), frame.index if frame else None)
