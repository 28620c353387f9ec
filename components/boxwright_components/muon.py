"""Muon (Jordan et al., 2024): momentum, with each weight matrix's update made orthogonal.

torch has one, but it takes only 2-D weights and works in bfloat16, which most CPUs emulate slowly.
"""

from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

MOMENTUM = 0.9
# A quintic that takes singular values in (0, 1] to near 1 in few rounds.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ROUNDS = 5
WIDEST = 160
ADAM_RMS = 0.2  # about the size of AdamW's updates, so that one rate suits both


def suits_muon(layer: nn.Module) -> bool:
    """Dense convolutions, unless so wide that orthogonalising would cost as much as the step."""
    if not isinstance(layer, nn.Conv2d) or layer.groups > 1:
        return False
    return min(layer.weight.flatten(1).shape) <= WIDEST


class Muon(torch.optim.Optimizer):
    # As for torch's fused optimizers: 1 keeps this step's gradients out, without asking the host.
    found_inf: Tensor | None = None

    def __init__(self, params: ParamsT, lr: float = 1e-3, weight_decay: float = 0.0) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self._update(weights, group["lr"], group["weight_decay"])

    def _update(self, weights: list[Tensor], rate: float, decay: float) -> None:
        """Step weights of one shape together."""
        gradients = torch.stack([weight.grad for weight in weights]).flatten(2)  # type: ignore[misc]
        if self.found_inf is not None:
            gradients.masked_fill_(self.found_inf > 0, 0)
        state = self.state[weights[0]]
        if not state:
            state["momentum"] = torch.zeros_like(gradients)
        momentum = state["momentum"].lerp_(gradients, 1 - MOMENTUM)
        updates = orthogonalise(gradients.lerp_(momentum, MOMENTUM))
        size = rate * ADAM_RMS * max(updates.shape[1:]) ** 0.5
        torch._foreach_mul_(weights, 1 - rate * decay)
        torch._foreach_add_(weights, updates.reshape(-1, *weights[0].shape).unbind(), alpha=-size)


def orthogonalise(matrices: Tensor) -> Tensor:
    """(N, rows, columns) with the same singular vectors, and singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    # Each round multiplies x by a polynomial of its Gram matrix. Following only that small
    # matrix, and applying the product of the polynomials once, halves the work on a wide x.
    gram, product = x @ x.mT, None
    for rounds_left in reversed(range(ROUNDS)):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor if product is None else factor @ product
        if rounds_left:
            gram = factor @ gram @ factor
    return product @ x
