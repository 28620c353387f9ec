"""Brightness, contrast, saturation and hue, as one matrix and so one pass over the pixels."""

import math

import numpy as np
from PIL import Image

from boxwright_pipelines.augmentation.policy import Policy

_TO_GREY = np.tile([0.299, 0.587, 0.114], (3, 1))
# The cross product with the unit vector along the grey axis, about which hues turn.
_ACROSS_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
_MID_GREY = 127.5


def jitter_colour(image: Image.Image, policy: Policy, random: np.random.Generator) -> Image.Image:
    limits = np.array([policy.brightness, policy.contrast, policy.saturation, policy.hue])
    if not limits.any():
        return image
    brightness, contrast, saturation, hue = random.uniform(-limits, limits)
    angle = 2 * math.pi * hue
    turn = (
        np.eye(3)
        + math.sin(angle) * _ACROSS_GREY
        + (1 - math.cos(angle)) * _ACROSS_GREY @ _ACROSS_GREY
    )
    saturate = np.eye(3) + saturation * (np.eye(3) - _TO_GREY)
    matrix = (1 + brightness) * (1 + contrast) * saturate @ turn
    offset = np.full(3, -contrast * _MID_GREY)
    return image.convert("RGB", tuple(np.column_stack([matrix, offset]).ravel()))
