"""What `ssd` derives from the data."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from boxwright.tiling import STRIDE
from boxwright_pipelines.augmentation.sizing import DataShape, InputConfig, ObjectSizing
from boxwright_pipelines.config.model import ImageSize
from boxwright_pipelines.models.config import ModelConfig, Setup

BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
SIZING = ObjectSizing(
    small_pixels=18, min_side=256, usual_sides=(288, 640), window=352, max_tile=1280
)
TINY_PIXELS = 8  # small objects under this get a level of stride 4
MIN_REG_MAX = 11
# The second stage takes an anchor for this many input pixels, which adds about a tenth to a
# prediction's time. It is left out where those are too few for the usual image's objects.
PIXELS_A_REFINED_ANCHOR = 2500
MIN_REFINED_AN_OBJECT = 3

# Close-ups need few pixels, and an object that fills its image takes the image's shape, so
# stretching distorts it little. Where there are classes to tell apart, or time to spare, the saving
# goes to a deeper backbone, which holds on to more of what it has learned.
CLOSE_UP_SMALL_PIXELS = 48
CLOSE_UP_SIDES = (192, 256)
CLOSE_UP_BACKBONE = "efficientnet_b0.ra_in1k"


class Config(ModelConfig, frozen=True):
    task = "detect"
    batch_size = 8
    teacher = ("ssd_large", "quick")
    quick_epochs = 27
    full_cost = 4.0

    strides: tuple[int, ...]  # of the neck's levels
    reg_max: int  # a box's side lies up to this many strides from its anchor
    close_ups: bool = False
    refined: int = 0  # how many of an image's best anchors go through the second stage
    pruned: bool = False

    @property
    def prunable(self) -> bool:
        return self.backbone == BACKBONE and not self.pruned

    @classmethod
    def choose_input(cls, shape: DataShape, asked: ImageSize) -> InputConfig:
        if asked != "auto" or not _are_close_ups(shape):
            return SIZING.choose(shape, asked)
        side = int(np.clip(CLOSE_UP_SMALL_PIXELS / shape.small, *CLOSE_UP_SIDES))
        sizing = replace(SIZING, min_side=side, usual_sides=(side, side), mixed_shapes=3.0)
        return sizing.choose(shape, asked)

    @classmethod
    def derive(cls, setup: Setup) -> dict[str, Any]:
        shape, params = setup.shape, setup.model
        # A local file holds the usual backbone's weights, and the deeper one was tuned pretrained.
        left_to_us = params.image_size == params.backbone == "auto"
        close_ups = left_to_us and params.weights == "pretrained" and _are_close_ups(shape)
        deeper = close_ups and (setup.effort == "full" or len(setup.dataset.classes) > 1)
        frozen_stride = 16 if close_ups else 8
        pixels = math.prod(setup.input.usual_size)
        tiny = shape.small * math.sqrt(pixels) < TINY_PIXELS
        share_in_a_tile = min(1, setup.input.width * setup.input.height / pixels)
        refined = int(share_in_a_tile * pixels / PIXELS_A_REFINED_ANCHOR)
        objects_an_image = share_in_a_tile * len(shape.objects[2]) / len(shape.samples)
        return {
            **setup.backbone_fields(CLOSE_UP_BACKBONE if deeper else BACKBONE, frozen_stride),
            "strides": (4, 8, 16, 32) if tiny else (8, 16, 32),
            "reg_max": choose_reg_max(setup, MIN_REG_MAX),
            "close_ups": close_ups,
            "refined": refined if refined >= MIN_REFINED_AN_OBJECT * objects_an_image else 0,
        }


def choose_reg_max(setup: Setup, least: int) -> int:
    """The anchors that answer for a box lie near its middle, so 0.7 of its side is ample."""
    return max(least, math.ceil(0.7 * setup.shape.longer_sides(setup.input).max() / STRIDE))


def _are_close_ups(shape: DataShape) -> bool:
    sides, images, _ = shape.objects
    fill_images = np.median(sides.max(1) / images.max(1)) > 0.5
    return bool(fill_images and shape.small * SIZING.min_side >= SIZING.small_pixels)
