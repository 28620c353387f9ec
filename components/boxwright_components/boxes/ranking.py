"""Top-k whose ties fall the same way on every device, which `torch.topk` does not promise."""

import torch
from torch import Tensor


def stable_top(scores: Tensor, count: int) -> Tensor:
    """The (B, min(count, N)) indices of each row's best scores, falling; ties keep their order."""
    scores = scores.detach()
    length = scores.shape[1]
    if count >= length or scores.dtype != torch.float32:
        return scores.argsort(dim=1, descending=True, stable=True)[:, :count]
    # One integer holds the score above the position, so no two are equal. A float's bits sort as
    # a sign and a magnitude.
    bits = scores.view(torch.int32)
    keys = (bits & 0x7FFFFFFF).mul_(bits.sign()).long().mul_(1 << 32)
    return keys.sub_(torch.arange(length, device=scores.device)).topk(count, dim=1).indices
