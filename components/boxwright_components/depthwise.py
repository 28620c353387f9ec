"""Depthwise convolutions whose gradients stay on oneDNN's fast kernels, for training on a CPU.

oneDNN has none for the weights of a filter over three columns wide, nor for a strided layer's
input in bfloat16. What it falls back on takes 7 to 100 times as long.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

FAST_COLUMNS = 3


class FastDepthwise(TorchFunctionMode):
    """Inside this context, every plain depthwise convolution that learns gets those gradients."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.conv2d and len(args) == 7:  # as a module calls it
            maps, weight, bias, stride, padding, dilation, groups = args
            depthwise = groups == len(weight) == maps.shape[1] > 1
            plain = dilation == (1, 1) and isinstance(padding, tuple)
            if depthwise and plain and weight.requires_grad:
                if torch.is_autocast_enabled("cpu"):
                    maps = maps.to(torch.get_autocast_dtype("cpu"))
                result = _Depthwise.apply(maps, weight.to(maps.dtype), stride, padding)
                return result if bias is None else result + bias.to(result.dtype)[:, None, None]
        return func(*args, **kwargs or {})


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, weight: Tensor, stride: tuple[int, int], padding: tuple[int, int]
    ) -> Tensor:
        ctx.save_for_backward(maps, weight)
        ctx.stride, ctx.padding = stride, padding
        return F.conv2d(maps, weight, None, stride, padding, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        (maps, weight), stride, padding = ctx.saved_tensors, ctx.stride, ctx.padding
        of_maps = None
        if ctx.needs_input_grad[0]:
            dtype = maps.dtype if stride == (1, 1) else torch.promote_types(maps.dtype, torch.float)
            shaped = torch.empty_like(maps, dtype=dtype)  # only its shape and layout are read
            of_maps = _gradient(0, gradient.to(dtype), shaped, weight.to(dtype), stride, padding)
        width = weight.shape[3]
        if width <= FAST_COLUMNS:
            return of_maps, _gradient(1, gradient, maps, weight, stride, padding), None, None
        strips = []
        for left in range(0, width, FAST_COLUMNS):
            strip = weight[..., left : left + FAST_COLUMNS]
            right = width - left - strip.shape[3]
            seen = F.pad(maps, (padding[1] - left, padding[1] - right))
            strips.append(_gradient(1, gradient, seen, strip, stride, (padding[0], 0)))
        return of_maps, torch.cat(strips, 3), None, None


def _gradient(
    of: int,
    gradient: Tensor,
    maps: Tensor,
    weight: Tensor,
    stride: tuple[int, int],
    padding: tuple[int, int],
) -> Tensor:
    """Of the maps (0) or of the weight (1)."""
    wanted = [index == of for index in range(3)]
    return torch.ops.aten.convolution_backward(
        gradient, maps, weight, None, stride, padding, (1, 1), False, (0, 0), len(weight), wanted
    )[of]
