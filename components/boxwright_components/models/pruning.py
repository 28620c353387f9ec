"""Thins a pretrained network to the channels that the images at hand need (He et al., 2017).

The layer that read the dropped channels reads their least-squares estimate from the kept ones.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

KEPT_SHARE = 1 / 3
BLOCK = 16  # channels that a CPU's convolution handles at once, so that fewer save nothing
RIDGE = 1e-4  # of the channels' mean energy
MAX_CELLS = 20_000


class Bottleneck(NamedTuple):
    """Channels that only `reader` reads."""

    makers: Sequence[nn.Module]  # a dense convolution, and the norms and depthwise ones after it
    reader: nn.Conv2d
    norm: nn.Module  # what follows the reader

    @property
    def kept(self) -> int:
        return max(1, round(KEPT_SHARE * self.reader.in_channels / BLOCK)) * BLOCK


@torch.no_grad()
def prune(network: nn.Module, bottlenecks: Sequence[Bottleneck], images: Tensor) -> None:
    """In one pass over `images`, so that each choice is made on what the earlier ones left."""
    hooks = [each.reader.register_forward_pre_hook(partial(_thin, each)) for each in bottlenecks]
    network.eval()(images)
    for hook in hooks:
        hook.remove()


@torch.no_grad()
def narrow(bottlenecks: Sequence[Bottleneck]) -> None:
    """Give the layers the shapes that `prune` leaves, so that pruned weights can be loaded."""
    for each in bottlenecks:
        kept = torch.arange(each.kept)
        _keep(each, kept, each.reader.weight[:, kept])


def _thin(bottleneck: Bottleneck, reader: nn.Conv2d, arguments: tuple[Tensor]) -> Tensor:
    (maps,) = arguments
    cells = maps.permute(0, 2, 3, 1).flatten(0, 2)
    cells = cells[:: len(cells) // MAX_CELLS | 1].double()
    gram = cells.T @ cells
    gram.diagonal().add_(RIDGE * gram.diagonal().mean() + 1e-12)
    weights = reader.weight.double()
    if isinstance(norm := bottleneck.norm, nn.BatchNorm2d):
        assert norm.running_var is not None
        weights = weights * (norm.weight / (norm.running_var + norm.eps).sqrt()).view(-1, 1, 1, 1)
    kept = _choose(gram, torch.einsum("oahw,obhw->ab", weights, weights), bottleneck.kept)
    estimate = torch.linalg.solve(gram[kept][:, kept], gram[kept]).float()
    _keep(bottleneck, kept, torch.einsum("ochw,kc->okhw", reader.weight, estimate))
    return maps[:, kept]


def _choose(gram: Tensor, importance: Tensor, count: int) -> Tensor:
    """Greedily, the channel that explains most of what the reader's output still lacks."""
    left, weighted = gram.clone(), importance @ gram
    chosen: list[int] = []
    for _ in range(count):
        gains = (left * weighted).sum(0) / left.diagonal()
        gains[chosen] = -torch.inf
        chosen.append(best := int(gains.argmax()))
        share = left[best] / left[best, best]
        for matrix in (weighted, left):
            matrix.addr_(matrix[:, best].clone(), share, alpha=-1)
    return torch.tensor(sorted(chosen))


def _keep(bottleneck: Bottleneck, kept: Tensor, reader_weight: Tensor) -> None:
    # The layout picks the kernel, and so the rounding: a loaded network must get the same one.
    reader_weight = reader_weight.contiguous()
    bottleneck.reader.weight = nn.Parameter(reader_weight, bottleneck.reader.weight.requires_grad)
    bottleneck.reader.in_channels = len(kept)
    for layer in nn.ModuleList(bottleneck.makers).modules():
        for tensor in (*layer.parameters(recurse=False), *layer.buffers(recurse=False)):
            if tensor.ndim:
                tensor.data = tensor[kept]
        if isinstance(layer, nn.BatchNorm2d):
            layer.num_features = len(kept)
        elif isinstance(layer, nn.Conv2d):
            layer.out_channels = len(kept)
            if layer.groups > 1:
                layer.groups = layer.in_channels = len(kept)
