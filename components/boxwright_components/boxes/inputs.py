"""What every box operation asks of its arguments."""

import torch
from torch import Tensor


def check_shape(name: str, tensor: Tensor, *expected: int | str) -> None:
    """Raise ValueError unless the tensor has the shape; a name such as "N" allows any size."""
    if tensor.ndim == len(expected):
        for size, wanted in zip(tensor.shape, expected, strict=True):
            if not isinstance(wanted, str) and size != wanted:
                break
        else:
            return
    shape = ", ".join(map(str, expected)) + ("," if len(expected) == 1 else "")
    raise ValueError(f"{name} must have shape ({shape}), not {tuple(tensor.shape)}")


def check_boxes(**tensors: Tensor) -> None:
    """Raise ValueError unless each tensor holds boxes, in leading dimensions that broadcast."""
    for name, tensor in tensors.items():
        if tensor.shape[-1:] != (4,):
            raise ValueError(f"{name} must have shape (..., 4), not {tuple(tensor.shape)}")
    shapes = [tuple(tensor.shape) for tensor in tensors.values()]
    if shapes.count(shapes[0]) == len(shapes):
        return
    for sizes in zip(*map(reversed, shapes), strict=False):
        if any(size != sizes[0] and 1 not in (size, sizes[0]) for size in sizes):
            names, found = " and ".join(tensors), " and ".join(map(str, shapes))
            raise ValueError(f"{names} must have shapes that broadcast, not {found}")


def check_fraction(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be between 0 and 1, not {value}")


def widen(tensor: Tensor) -> Tensor:
    """The tensor in float32, unless it is float64: a 256-pixel square overflows float16."""
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()
