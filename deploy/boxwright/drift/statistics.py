"""The few numbers that drift knows an image and its prediction by."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import ImageStat

from boxwright.decoding import open_image
from boxwright.images import ImageSource, ValueRange, shown_image, shown_size
from boxwright.inference import Prediction, Probabilities

# Blocks of pixels are averaged first. The finest detail is mostly noise, which blur leaves in.
_LEAST_BLOCK = 2
_LONGEST_SIDE = 1024
_COARSE_STEP = 8


@dataclass(frozen=True)
class Observation:
    """One image. `class_shares` is each class's share of the image's reported objects."""

    statistics: dict[str, float]
    class_shares: dict[int, float]


@dataclass(frozen=True)
class Profile:
    """Many images. Each list is sorted by itself, so nothing ties two values to one image."""

    images: int
    statistics: dict[str, list[float]] = field(default_factory=dict)
    class_shares: dict[str, list[float]] = field(default_factory=dict)  # by class id; no zeros

    @classmethod
    def of(cls, observations: Iterable[Observation]) -> "Profile":
        rows = list(observations)
        profile = cls(len(rows))
        for row in rows:
            for name, value in row.statistics.items():
                profile.statistics.setdefault(name, []).append(round(value, 4))
            for class_id, share in row.class_shares.items():
                profile.class_shares.setdefault(str(class_id), []).append(round(share, 3))
        for values in (*profile.statistics.values(), *profile.class_shares.values()):
            values.sort()
        return profile

    def shares_of(self, class_id: str) -> list[float]:
        """A value for every image, in rising order."""
        shares = self.class_shares.get(class_id, [])
        return [0.0] * (self.images - len(shares)) + shares


def observe(
    source: ImageSource,
    prediction: Prediction,
    thresholds: Sequence[float],
    value_range: ValueRange = None,
) -> Observation:
    """Measure an image as a viewer shows it. `thresholds` are a detector's, by class."""
    with open_image(source) as opened:
        width, height = shown_size(opened)
        block = max(_LEAST_BLOCK, math.ceil(max(width, height) / _LONGEST_SIDE))
        # A JPEG decoder averages for nothing. It must leave the last step to floating point, as
        # means that are rounded to 8 bits would pass for fine detail.
        first = next(side for side in (8, 4, 2, 1) if side < block and block % side == 0)
        image = shown_image(opened, value_range, first)
    pixels = np.asarray(image.convert("F").reduce(block // first))
    red, _, blue = ImageStat.Stat(image).mean
    statistics = {
        "brightness": float(pixels.mean()) / 255,
        "colour": (red + 1) / (blue + 1),
        "sharpness": _sharpness(pixels),
        "width": width,
        "height": height,
    }
    if isinstance(prediction, Probabilities):
        statistics["score"] = float(prediction.values.max())
        return Observation(statistics, {int(prediction.values.argmax()): 1.0})
    reported = prediction[prediction.scores >= np.array(thresholds, "f")[prediction.class_ids]]
    statistics["detections"] = len(reported)
    statistics["score"] = float(prediction.scores.max(initial=0))
    counts = Counter(reported.class_ids.tolist())
    return Observation(statistics, {c: count / len(reported) for c, count in counts.items()})


def _sharpness(pixels: np.ndarray) -> float:
    """Fine detail over coarse detail, so that light and contrast cancel out.

    The lesser of the two directions counts, since a moving camera smears only one.
    """

    def curvature(rows: np.ndarray, step: int) -> float:
        second = rows[2 * step :] - 2 * rows[step:-step] + rows[: -2 * step]
        return math.sqrt(np.square(second).mean()) if second.size else 0.0

    def ratio(rows: np.ndarray) -> float:
        coarse = curvature(rows, min(_COARSE_STEP, len(rows) // 4) or 1)
        return curvature(rows, 1) / coarse if coarse else 0.0

    return min(ratio(pixels), ratio(pixels.T))
