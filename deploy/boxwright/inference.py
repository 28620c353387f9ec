"""From images to predictions, before any threshold or class name: the one path for every caller."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from boxwright.decoding import ImageError, ImageSource, OpenImage, open_image
from boxwright.detections import Detections
from boxwright.images import Pixels, Resized, require_visible, shown_size
from boxwright.merging import merge_tiles
from boxwright.metadata import ModelInfo, Task
from boxwright.parallel import batched, core_count, map_in_threads, with_results
from boxwright.tiling import PADDING, Layout, Size, Tile, TileMode, check_tile_mode, plan_layout

T = TypeVar("T")
R = TypeVar("R")

BATCH_SIZE = 16
# A batch holds fewer tiles where they are large, and an image with more pixels is not cut ahead.
_BATCH_PIXELS = BATCH_SIZE * 512 * 512


@dataclass(frozen=True)
class Probabilities:
    """A classifier's prediction."""

    values: NDArray[np.float32]  # (classes,), summing to 1


Prediction = Detections | Probabilities


@dataclass(frozen=True)
class SizedPrediction:
    """A prediction, with the size at which a viewer shows its image."""

    prediction: Prediction
    width: int
    height: int
    cutoff: float = 0.0  # the model's limit on detections may have cost some that score up to this


Source = ImageSource | ImageError  # the fault that ends a video keeps its place after the frames
Outcome = SizedPrediction | ImageError


class Model(Protocol):
    """An ONNX file or a checkpoint, ready to run.

    `run` is called from the caller's thread alone, unless the model has a true attribute
    `one_run_a_core`, which says that a run uses one core and that several may go on at once.
    """

    @property
    def info(self) -> ModelInfo: ...

    def run(self, pixels: Pixels) -> Sequence[np.ndarray]:
        """The ONNX file's outputs, in its order, for a (batch, height, width, 3) array."""


def read_outputs(
    task: Task, outputs: Sequence[np.ndarray], sizes: Sequence[Size]
) -> list[Prediction]:
    """Split a batch's outputs by image, with boxes in pixels of each one's (width, height)."""
    if task == "classify":
        return [Probabilities(row) for row in outputs[0]]
    return [
        Detections(boxes[:count] * np.array(size * 2, np.float32), scores[:count], labels[:count])
        for boxes, scores, labels, count, size in zip(*outputs, sizes, strict=True)
    ]


def predict_images(
    model: Model,
    sources: Iterable[ImageSource],
    batch_size: int = BATCH_SIZE,
    tile: TileMode = "auto",
) -> Iterator[Prediction]:
    """One prediction an image, in order. An unusable image raises an ImageError that names it."""
    for index, (source, outcome) in enumerate(try_images(model, sources, batch_size, tile=tile)):
        if isinstance(outcome, ImageError):
            name = source if isinstance(source, str | Path) else f"image {index}"
            raise ImageError(f"{name}: {outcome}") from outcome
        yield outcome.prediction


def try_images(
    model: Model,
    sources: Iterable[ImageSource],
    batch_size: int = BATCH_SIZE,
    threads: int | None = None,
    tile: TileMode = "auto",
) -> Iterator[tuple[ImageSource, Outcome]]:
    """Each source with its prediction or its fault, in order, holding only a few at a time."""
    runner = Runner(model, tile, batch_size, threads or core_count())
    return with_results(sources, runner.many)


@dataclass(frozen=True)
class Runner:
    """Resizes, tiles, runs the model and merges. Its threads are kept from call to call."""

    model: Model
    mode: TileMode = "auto"
    batch_size: int = BATCH_SIZE
    threads: int = field(default_factory=core_count)
    # Whether an image that the model could not make out is an error. In scoring it is a miss.
    strict: bool = False

    def __post_init__(self) -> None:
        check_tile_mode(self.model.info, self.mode)

    def one(self, source: Source, untiled: Model | None = None) -> Outcome:
        """On the caller's thread. `untiled` runs in the model's place if there is only one tile."""
        if isinstance(source, ImageError):
            return source
        try:
            with open_image(source) as image:
                layout = self._plan(image)
                found = self._run_tiles(image, layout, untiled or self.model)
        except ImageError as error:
            return error.with_traceback(None)  # which would keep the decoded image alive
        return self._assemble(layout, found)

    def many(self, sources: Iterable[Source]) -> Iterator[Outcome]:
        if self._runs_anywhere:
            # On a CPU, batches gain nothing, and a core that keeps to one image never waits.
            yield from self._map(self.one, sources, "images")
            return
        # The threads decode the next batch while the model works on this one.
        ahead = self._map(self._cut_ahead, sources, "images", 2 * self.batch_size)
        for batch in batched(ahead, self.batch_size):
            found = self._run_batches(
                p for cut in batch if isinstance(cut, _Cut) for p in cut.tiles
            )
            for cut in batch:
                if isinstance(cut, _Cut):
                    yield self._assemble(cut.layout, list(islice(found, len(cut.tiles))))
                else:
                    yield self.one(cut)

    @property
    def _runs_anywhere(self) -> bool:
        return getattr(self.model, "one_run_a_core", False)

    def _map(
        self, work: Callable[[T], R], items: Iterable[T], pool: str, ahead: int = 0
    ) -> Iterator[R]:
        if self.threads == 1:
            return map(work, items)
        return map_in_threads(work, items, self.threads, ahead, pool)

    def _plan(self, image: OpenImage) -> Layout:
        info = self.model.info
        if self.strict and info.image_size and not info.value_range:  # older files do not tell
            require_visible(image)
        return plan_layout(info, *shown_size(image), self.mode)

    def _run_tiles(self, image: OpenImage, layout: Layout, untiled: Model) -> list[Prediction]:
        resized = Resized(image, layout.resized, self.model.info.value_range)

        def run(tile: Tile, model: Model = self.model) -> Prediction:
            return self._run(model, [_cut(resized, tile)])[0]

        if len(layout.tiles) == 1:
            return [run(layout.grid[0], untiled)]
        if self._runs_anywhere:
            return list(self._map(run, layout.tiles, "tiles"))
        return list(self._run_batches(_cut(resized, tile) for tile in layout.tiles))

    def _cut_ahead(self, source: Source) -> "_Cut | Source":
        """The image's tiles, or the source itself if they would take too much memory."""
        if isinstance(source, ImageError):
            return source
        try:
            with open_image(source) as image:
                layout = self._plan(image)
                if sum(math.prod(tile.padded) for tile in layout.tiles) > _BATCH_PIXELS:
                    return source
                resized = Resized(image, layout.resized, self.model.info.value_range)
                return _Cut(layout, [_cut(resized, tile) for tile in layout.tiles])
        except ImageError as error:
            return error.with_traceback(None)

    def _run_batches(self, tiles: Iterable[Pixels]) -> Iterator[Prediction]:
        """One prediction a tile, in order, from batches that each have one shape."""
        for window in batched(tiles, self.batch_size):
            by_shape = defaultdict(list)
            for index, pixels in enumerate(window):
                by_shape[pixels.shape[:2]].append(index)
            found: dict[int, Prediction] = {}
            for shape, indices in by_shape.items():
                for batch in batched(indices, max(1, _BATCH_PIXELS // math.prod(shape))):
                    predictions = self._run(self.model, [window[index] for index in batch])
                    found.update(zip(batch, predictions, strict=True))
            yield from (found[index] for index in range(len(window)))

    def _run(self, model: Model, tiles: Sequence[Pixels]) -> list[Prediction]:
        height, width, _ = tiles[0].shape
        outputs = model.run(np.stack(tiles))
        return read_outputs(model.info.task, outputs, [(width, height)] * len(tiles))

    def _assemble(self, layout: Layout, found: Sequence[Prediction]) -> SizedPrediction:
        parts = [part for part in found if isinstance(part, Detections)]
        if not parts:
            return SizedPrediction(found[0], *layout.size)
        limit = self.model.info.max_detections
        cutoff = max(_cutoff(part.scores, limit) for part in parts[: len(layout.grid)])
        merged = merge_tiles(layout, list(map(_place, parts, layout.tiles)))
        (width, height), (resized_width, resized_height) = layout.size, layout.resized
        merged = merged.scale(width / resized_width, height / resized_height)
        merged.boxes.clip(0, (width, height) * 2, out=merged.boxes)  # rounding may pass the edge
        return SizedPrediction(merged, width, height, cutoff)


@dataclass(frozen=True)
class _Cut:
    layout: Layout
    tiles: list[Pixels]


def _cut(resized: Resized, tile: Tile) -> Pixels:
    pixels = resized.crop(tile.box, tile.size)
    if tile.size == tile.padded:
        return pixels
    padded = np.full((tile.padded[1], tile.padded[0], 3), PADDING, np.uint8)
    padded[: tile.size[1], : tile.size[0]] = pixels
    return padded


def _place(found: Detections, tile: Tile) -> Detections:
    """From pixels of a tile to those of the resized image, without what lies in the padding."""
    if tile.size != tile.padded:
        found = replace(found, boxes=np.minimum(found.boxes, tile.size * 2))
        found = found[(found.boxes[:, :2] < tile.size).all(axis=1)]
    if tile.box == (0, 0, *tile.size):
        return found
    x1, y1, x2, y2 = tile.box
    return found.scale((x2 - x1) / tile.size[0], (y2 - y1) / tile.size[1]).shift(x1, y1)


def _cutoff(scores: np.ndarray, limit: int) -> float:
    """The score of the last rows, if the model may have had to leave others out."""
    # A file may run out of candidates before it fills its rows: it has 5 a row, and an object takes
    # about 10. A list that was not cut ends in faint rows, which no threshold lets through.
    if not limit or len(scores) < min(limit, max(limit / 3, 5)):
        return 0.0
    # Box voting comes after the limit, and may sink a few rows below what the limit cut off.
    return float(scores[-1 - len(scores) // 10])
