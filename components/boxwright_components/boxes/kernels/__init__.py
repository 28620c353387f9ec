from torch import Tensor


def usable(*tensors: Tensor) -> bool:
    return False
