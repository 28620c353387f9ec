"""Top-k whose ties fall the same way on every device, which `torch.topk` does not promise."""

import numpy as np
import torch
from torch import Tensor


def stable_top(scores: Tensor, count: int) -> Tensor:
    """The (B, min(count, N)) indices of each row's best scores, falling; ties keep their order."""
    scores = scores.detach()
    length = scores.shape[1]
    count = min(count, length)
    if count == 0 or scores.dtype != torch.float32:
        return scores.argsort(dim=1, descending=True, stable=True)[:, :count]
    # One integer holds the score above the position, so no two are equal. A float's bits sort as
    # a sign and a magnitude.
    bits = scores.view(torch.int32)
    keys = (bits & 0x7FFFFFFF).mul_(bits.sign()).long().mul_(1 << 32)
    keys.sub_(torch.arange(length, device=scores.device))
    if not scores.is_cpu:
        return keys.topk(count, dim=1).indices
    # NumPy's selection and sort are vectorised and torch's are not.
    ranks = keys.neg_().numpy()
    ranks.partition(count - 1)
    return torch.from_numpy(np.sort(ranks[:, :count]) & 0xFFFFFFFF)
