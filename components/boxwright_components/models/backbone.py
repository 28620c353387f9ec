"""timm networks as backbones. Weights come from the caller, so nothing here reads a file."""

from collections.abc import Sequence

import timm
import torch
from torch import Tensor, nn


class Normalize(nn.Module):
    """Takes RGB values from 0 to 255 to what a timm network was trained on."""

    scale: Tensor
    shift: Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        config = timm.data.resolve_model_data_config(network)
        mean, std = (torch.tensor(config[key]).view(1, 3, 1, 1) for key in ("mean", "std"))
        self.register_buffer("scale", 1 / (255 * std))
        self.register_buffer("shift", -mean / std)

    def forward(self, images: Tensor) -> Tensor:
        # On channels-last images, broadcasting three values is many times slower than a whole row.
        scale, shift = (
            values.expand(1, 3, 1, images.shape[3]).contiguous(memory_format=torch.channels_last)
            for values in (self.scale, self.shift)
        )
        return images * scale + shift


class FeatureMaps(nn.Module):
    """The maps of a `features_only` timm network at the given strides, as (B, C, H, W)."""

    def __init__(self, network: nn.Module, strides: Sequence[int], example: Tensor) -> None:
        super().__init__()
        available = list(network.feature_info.reduction())  # type: ignore[operator,union-attr]
        if not set(strides) <= set(available):
            raise ValueError(f"it has feature maps at strides {available}, not {list(strides)}")
        last_at_stride = {stride: index for index, stride in enumerate(available)}
        self.indices = [last_at_stride[stride] for stride in strides]
        self.channels_trail = getattr(network, "output_fmt", None) == "NHWC"
        self.normalize = Normalize(network)
        self.network = network
        _drop_last_expansion(network)
        with torch.no_grad():
            maps = self.eval()(example)
        self.channels = [feature_map.shape[1] for feature_map in maps]
        for feature_map, stride in zip(maps, strides, strict=True):
            if [side * stride for side in feature_map.shape[2:]] != list(example.shape[2:]):
                raise ValueError(f"its map at stride {stride} does not cover the whole input")

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.network(self.normalize(images))
        chosen = [maps[index] for index in self.indices]
        return [m.permute(0, 3, 1, 2) for m in chosen] if self.channels_trail else chosen


def _drop_last_expansion(network: nn.Module) -> None:
    """MobileNets end in a wide 1x1 convolution for their classifier; a pyramid would undo it."""
    blocks = getattr(network, "blocks", None)
    if isinstance(blocks, nn.Sequential) and isinstance(last := blocks[-1], nn.Sequential):  # noqa: SIM102
        if [type(block).__name__ for block in last] == ["ConvBnAct"]:
            blocks[-1] = nn.Identity()
