"""From inputs to results: the same code on this machine and on a cluster's workers."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import tee
from typing import Literal

from boxwright.batch.inputs import Input
from boxwright.batch.pictures import Pictures
from boxwright.images import ImageError
from boxwright.inference import try_images
from boxwright.parallel import map_in_threads
from boxwright.predictor import Predictor
from boxwright.results import Detected, Failed, Interpreter, Record, from_json, to_json

Status = Literal["done", "capped", "failed"]


@dataclass(frozen=True)
class Result:
    """An input's record, as the line of JSON in which it is stored, sent and most often written."""

    item: Input
    status: Status
    line: str

    @classmethod
    def of(cls, item: Input, record: Record) -> "Result":
        if isinstance(record, Failed):
            return cls(item, "failed", to_json(record))
        capped = isinstance(record, Detected) and record.capped
        return cls(item, "capped" if capped else "done", to_json(record))

    @property
    def record(self) -> Record:
        return from_json(self.line)


@dataclass(frozen=True)
class Work:
    """What to do with each image. Relative paths start from the folder `start`."""

    interpreter: Interpreter
    pictures: Pictures | None
    start: str

    def results(
        self, predictor: Predictor, items: Iterable[Input], threads: int | None = None
    ) -> Iterator[Result]:
        """One result an input, in order. Its picture is on disk before a result is yielded."""
        records = self._records(predictor, items, threads)
        if self.pictures:
            pictures, classes = self.pictures, predictor.info.classes
            records = map_in_threads(
                lambda pair: self._draw(pictures, classes, *pair), records, threads
            )
        return (Result.of(item, record) for item, record in records)

    def _records(
        self, predictor: Predictor, items: Iterable[Input], threads: int | None
    ) -> Iterator[tuple[Input, Record]]:
        items, to_read = tee(items)
        outcomes = try_images(predictor, map(self._source, to_read), threads=threads)
        for item, (_, outcome) in zip(items, outcomes, strict=True):
            if isinstance(outcome, ImageError):
                yield item, Failed(item.path, str(outcome))
            else:
                yield item, self.interpreter.interpret(item.path, outcome)

    def _draw(
        self, pictures: Pictures, classes: tuple[str, ...], item: Input, record: Record
    ) -> tuple[Input, Record]:
        if not isinstance(record, Failed):
            try:
                pictures.draw(item, self._source(item), record, classes)
            except ImageError as error:  # the file has changed since the model saw it
                return item, Failed(item.path, str(error))
        return item, record

    def _source(self, item: Input) -> str:
        return os.path.join(self.start, item.path)  # noqa: PTH118
