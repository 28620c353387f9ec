"""Mixed precision: which type a device trains in."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from boxwright_components.depthwise import FastDepthwise


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    if device.type != "cuda":
        return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


@contextmanager
def autocast(device: torch.device, dtype: torch.dtype | None) -> Iterator[None]:
    with (
        torch.autocast(device.type, dtype, enabled=bool(dtype)),
        FastDepthwise() if device.type == "cpu" else nullcontext(),
    ):
        yield
