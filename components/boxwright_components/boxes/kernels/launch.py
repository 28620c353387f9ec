"""The one way in which kernels are started."""

from typing import Any

import torch
from torch import Tensor


def launch(kernel: Any, grid: tuple[int, ...], first: Tensor, *rest: Any, **options: Any) -> None:
    """Run a kernel on the device of its first argument, which need not be the current one."""
    if 0 not in grid:
        with torch.cuda.device_of(first):
            kernel[grid](first, *rest, enable_fp_fusion=False, **options)
