"""Triton kernels, and the choice between them and the torch versions.

Only the submodules import Triton. The kernels do the torch versions' float32 operations in the
same order, with rounded division and no fused multiply-add, so that an IoU falls on the same side
of a threshold on every device.
"""

import warnings
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor


def usable(*tensors: Tensor) -> bool:
    """Whether the tensors are float32, on one CUDA device, and Triton works there."""
    first = tensors[0]
    return (
        first.is_cuda
        and all(each.dtype == torch.float32 and each.device == first.device for each in tensors)
        and not torch.compiler.is_compiling()  # a tracer can follow only the torch versions
        and triton_works(first.device)
    )


@cache
def triton_works(device: torch.device) -> bool:
    """Try one kernel: an installed Triton still needs a C compiler and a GPU that it supports."""
    if find_spec("triton") is None:
        return False
    try:
        from boxwright_components.boxes.kernels.iou import pairwise_iou

        box = torch.zeros(1, 4, dtype=torch.float32, device=device)
        pairwise_iou(box, box, generalized=False)
    except Exception as error:  # Triton, its compiler and the driver each raise their own kinds
        warnings.warn(
            f"Triton does not work on {device}, so box operations use their slower torch "
            f"versions: {error}",
            stacklevel=2,
        )
        return False
    return True
