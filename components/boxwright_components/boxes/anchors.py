"""Anchors, as fractions of the image's width and height."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def anchor_shapes(sizes: Sequence[float], ratios: Sequence[float]) -> list[tuple[float, float]]:
    """A cell's (size, ratio) pairs: each size at the first ratio, then the first at the others."""
    for name, values in (("sizes", sizes), ("ratios", ratios)):
        if len(values) == 0 or not all(0 < value < math.inf for value in values):
            raise ValueError(f"{name} must be one or more positive numbers, not {list(values)}")
    return [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]


def grid_anchors(
    height: int,
    width: int,
    sizes: Sequence[float],
    ratios: Sequence[float],
    device: torch.device | str | None = None,
) -> Tensor:
    """The (height x width x K, 4) float32 anchors of a grid, not clipped.

    Cells come row by row, each with the K `anchor_shapes` about its centre. A size is a fraction
    of the image's height, and a ratio is width over height where cells are square.
    """
    if height < 1 or width < 1:
        raise ValueError(f"the grid must have at least one cell, not {height} x {width}")
    shapes = anchor_shapes(sizes, ratios)
    halves = [(s * math.sqrt(r) * height / width / 2, s / math.sqrt(r) / 2) for s, r in shapes]
    rows = (torch.arange(height, dtype=torch.float32, device=device) + 0.5) / height
    columns = (torch.arange(width, dtype=torch.float32, device=device) + 0.5) / width
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    corners = torch.tensor([[-w, -h, w, h] for w, h in halves], dtype=torch.float32)
    centres = torch.stack([x, y, x, y], dim=-1).reshape(-1, 1, 4)
    return (centres + corners.to(centres.device, non_blocking=True)).reshape(-1, 4)


def multiscale_anchors(
    grids: Sequence[Sequence[int]],
    sizes: Sequence[Sequence[float]],
    ratios: Sequence[float],
    device: torch.device | str | None = None,
) -> Tensor:
    """The (A, 4) anchors of several (height, width) grids in turn, each with its own sizes."""
    if len(grids) != len(sizes):
        raise ValueError(f"{len(grids)} grids need {len(grids)} lists of sizes, not {len(sizes)}")
    return torch.cat(
        [
            grid_anchors(height, width, scale_sizes, ratios, device)
            for (height, width), scale_sizes in zip(grids, sizes, strict=True)
        ]
    )
