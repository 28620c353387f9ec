"""How images are brought to a model's input, chosen from their shapes and their objects' sizes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel

from boxwright.metadata import ModelInfo
from boxwright.tiling import STRIDE, Size, resized_size
from boxwright_pipelines.config.model import ImageSize
from boxwright_pipelines.datasets.dataset import Sample

SMALL_SHARE = 0.1
PHOTO_LONGER = math.sqrt(4 / 3)
MIXED_SHAPES = 1.5  # the widest images' aspect ratio over the tallest's, outliers aside
# Windows cost the same to train on at any scale, so large images get one that fits boxes tightly.
TILED_SMALL_PIXELS = 60


class InputConfig(BaseModel, frozen=True):
    """`ModelInfo` describes all fields but `window`."""

    width: int
    height: int
    window: Size  # of an augmented image
    resize: Literal["stretch", "area", "scale"] = "stretch"
    scale: float = 0.0
    image_size: tuple[int, ...] = ()
    aspect_range: tuple[float, ...] = ()
    max_pixels: int = 0
    max_object: float = 0.0
    value_range: tuple[float, ...] = ()

    @property
    def info_fields(self) -> dict[str, Any]:
        return self.model_dump(exclude={"window"})

    @property
    def usual_size(self) -> Size:
        """The size at which the network sees the median training image."""
        if self.resize == "stretch":
            return self.width, self.height
        return in_cells(np.array(self.image_size) * self.scale)

    def size_of(self, sample: Sample) -> Size:
        """The size at which `predict` will run the network on this image."""
        if self.resize == "stretch":
            return self.width, self.height
        info = ModelInfo("detect", "", (), (), **self.info_fields)
        return resized_size(info, sample.width, sample.height)

    def as_fixed(self) -> Self:
        """For a network that takes one size alone: whole images, stretched to it."""
        width, height = size = self.usual_size
        update = {"resize": "stretch", "width": width, "height": height, "window": size}
        return self.model_copy(update=update)

    def describe(self) -> str:
        width, height = size = self.usual_size
        text = f"{width} x {height}"
        if self.resize != "stretch":
            text = f"about {text}, keeping each image's shape"
        if self.window != size:
            text += f", trained on windows of {self.window[0]} x {self.window[1]}"
        return text


@dataclass(frozen=True)
class DataShape:
    """The sizes of the training images and of their objects."""

    samples: Sequence[Sample]

    @cached_property
    def sizes(self) -> NDArray[np.float64]:
        return np.array([(sample.width, sample.height) for sample in self.samples], float)

    @cached_property
    def objects(self) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.int64]]:
        """Each object's width and height, its image's, and its class."""
        parts = [sample.objects[~sample.objects.ignored] for sample in self.samples]
        boxes = np.concatenate([part.boxes for part in parts]).astype(float)
        images = np.repeat(self.sizes, [len(part) for part in parts], axis=0)
        return boxes[:, 2:] - boxes[:, :2], images, np.concatenate([p.class_ids for p in parts])

    @property
    def aspects(self) -> NDArray[np.float64]:
        return self.sizes[:, 0] / self.sizes[:, 1]

    @property
    def aspect_spread(self) -> float:
        low, high = np.quantile(self.aspects, [0.05, 0.95])
        return float(high / low)

    @property
    def side(self) -> float:
        """Of a square as large as the median image."""
        return float(np.median(np.sqrt(self.sizes.prod(1))))

    @cached_property
    def small(self) -> float:
        """The top of the smallest tenth of the objects, as a share of their images' sides."""
        sides, images, class_ids = self.objects
        shares = np.sqrt((sides / images).prod(1))
        # By object or by class, whichever is smaller. The floor keeps a class of a handful of
        # objects from deciding for all the others.
        weights = 1 / np.maximum(np.bincount(class_ids), 20)[class_ids]
        by_class = np.quantile(shares, SMALL_SHARE, weights=weights, method="inverted_cdf")
        return float(min(by_class, np.quantile(shares, SMALL_SHARE)))

    @property
    def shares_a_pixel_scale(self) -> bool:
        """Whether larger images show more of a scene, and not the same objects in more pixels."""
        sides, images, _ = self.objects
        pixels = np.log(sides.prod(1))
        return bool(pixels.std() <= (pixels - np.log(images.prod(1))).std() + 1e-6)

    def longer_sides(self, config: InputConfig) -> NDArray[np.float64]:
        """Of the objects, in the input's pixels."""
        sides, images, _ = self.objects
        if config.resize == "stretch":
            return (sides / images * (config.width, config.height)).max(1)
        area = np.sqrt(math.prod(config.image_size) / images.prod(1))
        return sides.max(1) * config.scale * (area if config.resize == "area" else 1)

    def stretched(self, size: Size) -> InputConfig:
        """Whole images, stretched to `size`."""
        aspect = math.sqrt(np.median(self.aspects))
        image_size = max(1, round(self.side * aspect)), max(1, round(self.side / aspect))
        config = InputConfig(
            width=size[0],
            height=size[1],
            window=size,
            scale=math.sqrt(math.prod(size) / math.prod(image_size)),
            image_size=image_size,
            aspect_range=(self.aspects.min(), self.aspects.max()),
            max_pixels=int(self.sizes.prod(1).max()),
        )
        return self.with_max_object(config)

    def with_max_object(self, config: InputConfig) -> InputConfig:
        longest = round(float(np.quantile(self.longer_sides(config), 0.99)), 1)
        return config.model_copy(update={"max_object": longest})


@dataclass(frozen=True)
class SquareSizing:
    """For a network that looks at whole images: a square, not far above the images' own size."""

    side: int
    min_side: int

    def choose(self, shape: DataShape, asked: ImageSize) -> InputConfig:
        if isinstance(asked, tuple):
            return shape.stretched(asked)
        side = max(min(self.side, shape.side), self.min_side) if asked == "auto" else asked
        return shape.stretched(in_cells([side, side]))


@dataclass(frozen=True)
class ObjectSizing:
    """For a fully convolutional detector. Sides are those of a square of the same area."""

    small_pixels: int  # the side that small objects should have in the input
    min_side: int  # enlarging adds no detail, but a network needs some room to work in
    usual_sides: tuple[int, int]  # past the second, an image is large and is run in tiles
    window: int  # training on windows costs less, for the same objects at the same scale
    max_tile: int
    mixed_shapes: float = MIXED_SHAPES

    def choose(self, shape: DataShape, asked: ImageSize) -> InputConfig:
        if isinstance(asked, tuple):
            return self._with_window(shape, shape.stretched(asked))
        aspect = math.sqrt(np.exp(np.log(shape.aspects).mean()))
        unit = np.array([aspect, 1 / aspect])
        mixed, tiled = shape.aspect_spread > self.mixed_shapes, False
        least, most = self.usual_sides
        wanted = self.small_pixels / shape.small
        # The usual image's longer side, over that of a square of its area.
        longer = np.median(np.exp(np.abs(np.log(shape.aspects)) / 2)) if mixed else unit.max()
        if asked != "auto":
            side = asked / longer
        elif tiled := min(wanted, shape.side) > 1.1 * most:
            large = shape.side > 2 * most
            side = min(TILED_SMALL_PIXELS / shape.small if large else wanted, shape.side)
            halvings = 2.0 ** round(math.log2(shape.side / side))
            if 0.85 < shape.side / halvings / side < 1.15:  # a JPEG decodes straight to that size
                side = shape.side / halvings
        else:
            # A strip has room enough once it is as long as a photo would be.
            share = min(1, PHOTO_LONGER / longer) if mixed else 1
            side = max(min(max(wanted, share * least), most, shape.side), share * self.min_side)
        config = shape.stretched(in_cells(unit * side))
        if mixed or tiled:
            update = {
                "resize": "scale" if tiled and shape.shares_a_pixel_scale else "area",
                "scale": float(side / math.sqrt(math.prod(config.image_size))),
                "width": self.max_tile,
                "height": self.max_tile,
            }
            config = shape.with_max_object(config.model_copy(update=update))
        return self._with_window(shape, config)

    def _with_window(self, shape: DataShape, config: InputConfig) -> InputConfig:
        """The whole input, unless it is much larger than both the usual window and its objects."""
        size, room = config.usual_size, 1.25 * np.quantile(shape.longer_sides(config), 0.95)
        side = max(self.window, room)
        if config.resize != "stretch":
            # No wider than the usual image is narrow, or much of it would show padding.
            narrow = np.median([min(config.size_of(sample)) for sample in shape.samples])
            side = min(side, max(narrow, min(room, math.sqrt(math.prod(size)))), self.max_tile)
            size = in_cells([side, side])
        elif math.prod(size) >= 1.3 * side**2:
            size = in_cells(np.minimum(size, side))
        return config.model_copy(update={"window": size})


def in_cells(sides: ArrayLike) -> Size:
    width, height = np.maximum(1, np.floor(np.asarray(sides) / STRIDE + 0.5)).astype(int) * STRIDE
    return int(width), int(height)
