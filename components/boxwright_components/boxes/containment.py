"""Which points lie strictly inside which boxes, without a table of every pair at once."""

import numpy as np
import torch
from torch import Tensor

from boxwright_components.boxes.ranges import expand_ranges

# Pairs of a box and a point that are held at once, at 20 to 100 bytes each. A GPU takes more,
# because there each chunk costs its launches.
CPU_PAIRS = 1 << 22
GPU_PAIRS = 1 << 26


def rows_per_chunk(points: Tensor, boxes: Tensor) -> int:
    """How many of the M rows of (B, M, 4) boxes to set against all (A, 2) points at a time."""
    pairs = CPU_PAIRS if boxes.is_cpu else GPU_PAIRS
    return max(1, pairs // max(1, len(boxes) * len(points)))


def inside_mask(points: Tensor, boxes: Tensor, least_side: float = 0.0) -> Tensor:
    """1.0 where one of (A, 2) points lies in one of (B, M, 4) boxes, else 0.0: (B, M, A).

    A side shorter than `least_side` is widened to that about its centre. The CPU compares into
    floats, and multiplies by them, faster than with booleans.
    """
    centre, half = _centre_and_half(boxes, least_side)
    x, y = (points.T.contiguous() - centre[..., None]).abs_().lt_(half[..., None]).unbind(2)
    return x * y


def points_in_any_box(points: Tensor, boxes: Tensor) -> Tensor:
    """Whether each of (A, 2) points lies in any of an image's (B, M, 4) boxes: (B, A)."""
    count = points.new_zeros(len(boxes), len(points))
    for chunk in boxes.split(rows_per_chunk(points, boxes), dim=1):
        count += inside_mask(points, chunk).sum(1)
    return count > 0


class PointIndex:
    """(A, 2) points on the CPU in reading order, where those in a box are one run for each line."""

    def __init__(self, points: Tensor) -> None:
        self.points = points.detach().numpy()
        # NumPy orders complex numbers by the real part, then the imaginary.
        keys = self.points[:, 1] + 1j * self.points[:, 0]
        self.order = keys.argsort(kind="stable")
        self.keys = keys[self.order]
        self.lines = np.unique(self.keys.real)

    def pairs(self, boxes: Tensor, least_side: float) -> tuple[Tensor, Tensor]:
        """The (box, point) indices that `inside_mask` marks for (N, 4) boxes, by rising box."""
        centre, half = (each.numpy() for each in _centre_and_half(boxes, least_side))
        (left, top), (right, bottom) = (centre - half).T, (centre + half).T
        start, stop = self.lines.searchsorted(top), self.lines.searchsorted(bottom, "right")
        box, line = expand_ranges(np.arange(len(boxes)), start, stop)
        y = self.lines[line]
        start = self.keys.searchsorted(y + 1j * left[box])
        stop = self.keys.searchsorted(y + 1j * right[box], "right")
        box, place = expand_ranges(box, start, stop)
        point = self.order[place]
        # The search took in the edges, which were rounded. This is the exact test.
        inside = abs(self.points.take(point, 0) - centre.take(box, 0)) < half.take(box, 0)
        inside = inside[:, 0] & inside[:, 1]
        return torch.from_numpy(box[inside]), torch.from_numpy(point[inside])


def _centre_and_half(boxes: Tensor, least_side: float) -> tuple[Tensor, Tensor]:
    low, high = boxes[..., :2], boxes[..., 2:]
    return (low + high) / 2, (high - low).clamp(min=least_side) / 2
