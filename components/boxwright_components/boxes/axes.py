"""Arithmetic that treats a box's x and y alike, in the layout that is fastest for its size."""

from collections.abc import Callable

import torch
from torch import Tensor

MANY = 4 * 4000  # coordinates from which fewer, slower calls no longer pay on the CPU


def map_axes(function: Callable[..., tuple[Tensor, Tensor]], *boxes: Tensor) -> Tensor:
    """(..., 4) results of an elementwise `function` from halves of boxes to the result's halves.

    It is given the first and second half of each (..., 4) tensor, for one axis or for both.
    """
    first = boxes[0]
    exporting = torch.jit.is_tracing() or torch.compiler.is_compiling()  # ONNX has no complex type
    if exporting or first.numel() < MANY or not first.is_cpu or first.dtype != torch.float32:
        halves = [half for each in boxes for half in each.split_with_sizes((2, 2), -1)]
        return torch.cat(function(*halves), dim=-1)
    # The CPU is slow on rows of two, and interleaves four columns three times as fast if they go as
    # real and imaginary parts. No complex arithmetic is done, so every bit is kept.
    columns = [column for each in boxes for column in each.unbind(-1)]
    pairs = map(torch.complex, function(*columns[0::2]), function(*columns[1::2]))
    return torch.view_as_real(torch.stack(list(pairs), dim=-1)).flatten(-2)
