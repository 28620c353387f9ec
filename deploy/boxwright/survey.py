"""A pass over a user's images that keeps a little of each in memory, for `label` and `drift`."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

from boxwright.batch.finding import Finder
from boxwright.batch.inputs import Input, find_inputs
from boxwright.batch.summary import FAILURES_SHOWN
from boxwright.errors import BoxwrightError
from boxwright.images import ImageError
from boxwright.inference import Model, SizedPrediction, try_images
from boxwright.parallel import map_in_threads
from boxwright.progress import say, track

T = TypeVar("T")


def list_inputs(arguments: Sequence[str]) -> list[Input]:
    """The images that files, folders, globs and lists name, as `predict` finds them."""
    with closing(find_inputs(arguments, Finder())) as inputs:
        return list(inputs)


@dataclass
class Survey:
    model: Model
    failed: int = 0

    def run(self, items: list[Input], examine: Callable[[Input, SizedPrediction], T]) -> list[T]:
        """`examine` each usable image, in order and in threads. The rest are named and counted."""

        def attempt(pair: tuple[Input, SizedPrediction | ImageError]) -> T | ImageError:
            item, outcome = pair
            try:
                return outcome if isinstance(outcome, ImageError) else examine(item, outcome)
            except ImageError as error:  # the file has changed since the model saw it
                return error

        outcomes = (outcome for _, outcome in try_images(self.model, (i.path for i in items)))
        examined = map_in_threads(attempt, zip(items, outcomes, strict=True))
        kept: list[T] = []
        for item, outcome in zip(items, track(examined, "Predicting", len(items)), strict=True):
            if not isinstance(outcome, ImageError):
                kept.append(outcome)
                continue
            self.failed += 1
            if self.failed <= FAILURES_SHOWN:
                say(f"{item.path}: {outcome}")
        if not kept:
            raise BoxwrightError("None of the images could be read. Check the files named above.")
        if self.failed:
            say(f"{self.failed:,} of {len(items):,} images could not be read, and were left out.")
        return kept
