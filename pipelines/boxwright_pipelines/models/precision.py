"""Mixed precision: which type a device trains in, and what stays in float32."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    if device.type != "cuda":
        return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


@contextmanager
def autocast(device: torch.device, dtype: torch.dtype | None) -> Iterator[None]:
    with (
        torch.autocast(device.type, dtype, enabled=bool(dtype)),
        _Float32Depthwise() if dtype and device.type == "cpu" else nullcontext(),
    ):
        yield


class _Float32Depthwise(TorchFunctionMode):
    """oneDNN's bfloat16 gradient of a depthwise convolution takes up to ten times float32's."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is not torch.conv2d or args[1].shape[1] > 1 or not args[1].requires_grad:
            return func(*args, **kwargs or {})
        with torch.autocast("cpu", enabled=False):
            return func(args[0].float(), *args[1:], **kwargs or {}).to(args[0].dtype)
