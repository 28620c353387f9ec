"""How `ssd` is built and how it learns."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from boxwright.errors import BoxwrightError
from boxwright_components.models.backbone import FeatureMaps
from boxwright_components.models.pruning import Bottleneck, narrow, prune
from boxwright_components.models.refiner import BoxRefiner, RefinerSize
from boxwright_components.models.ssd import SSD, SSDOutput
from boxwright_pipelines.models.backbones import create_backbone, pretrained_config
from boxwright_pipelines.models.base import to_images
from boxwright_pipelines.models.dense import DenseDetector
from boxwright_pipelines.models.ssd.config import Config

CHANNELS = 48
REFINER = RefinerSize(channels=24, across=7, along=4)
CLOSE_UP_BACKBONE_RATE = 0.1
CLOSE_UP_DROP_PATH_RATE = 0.2


class Model(DenseDetector[Config]):
    learning_rate = 8e-3
    backbone_rate = 0.35

    def build(self, weights: str) -> nn.Module:
        name = str(self.config.backbone)
        if pretrained_config(name).fixed_input_size:
            self.config = self.config.model_copy(update={"input": self.config.input.as_fixed()})
        config, (width, height) = self.config, self.config.input.window
        options: dict[str, object] = {"features_only": True}
        if config.close_ups:
            self.backbone_rate = CLOSE_UP_BACKBONE_RATE
            options["drop_path_rate"] = CLOSE_UP_DROP_PATH_RATE
        try:
            network = create_backbone(name, weights, (width, height), **options)
            backbone = FeatureMaps(network, config.strides, self.example())
        except (ValueError, RuntimeError, AssertionError) as error:
            raise BoxwrightError(
                f"params.yaml: model.backbone: {name} cannot serve a detector at "
                f"{width} x {height}: {error}. Try resnet50.a1_in1k."
            ) from error
        self.freeze(backbone)
        # The neck grows with the backbone that feeds it.
        channels = min(128, max(CHANNELS, backbone.channels[-2] // 64 * 16))
        network = SSD(backbone, len(config.classes), config.strides, config.reg_max, channels)
        if config.refined:
            network.refiner = BoxRefiner(channels, REFINER)
        if config.pruned:
            narrow(_bottlenecks(network))
        return network

    def pruned(self, pixels: Tensor) -> Self:
        model = type(self)(self.config, "none")
        model.load_state_dict(self.state_dict())
        prune(model.network, _bottlenecks(model.network), to_images(pixels))
        model.config = self.config.model_copy(update={"pruned": True})
        return model.to(memory_format=torch.channels_last)

    @property
    def refined(self) -> int:
        return self.config.refined

    def head_outputs(self, inputs: Sequence[Tensor]) -> SSDOutput:
        return self.network(to_images(inputs[0]))

    @property
    def voting_strides(self) -> tuple[int, ...]:
        return self.config.strides


def _bottlenecks(network: Any) -> list[Bottleneck]:
    """Of the usual backbone, and of the neck's towers."""
    mobilenet = network.backbone.network
    blocks = mobilenet.blocks
    return [
        Bottleneck([mobilenet.conv_stem, mobilenet.bn1], blocks[0][0].conv, blocks[0][0].bn1),
        *(Bottleneck([first], second.conv, second.bn1) for first, second in blocks[:2]),
        *(
            Bottleneck([block.pw_exp, block.dw_mid], block.pw_proj.conv, block.pw_proj.bn)
            for block in (*blocks[2], *blocks[3])
        ),
        *(Bottleneck([first], second[0], second[1]) for first, second in network.towers),
    ]
