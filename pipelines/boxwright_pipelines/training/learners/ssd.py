"""The default detector."""

import torch
from torch import Tensor, nn

from boxwright.errors import BoxwrightError
from boxwright_components.boxes.voting import Grid
from boxwright_components.models.backbone import FeatureMaps
from boxwright_components.models.ssd import SSD
from boxwright_components.models.ssd_loss import ssd_loss
from boxwright_pipelines.config.train import TrainParams
from boxwright_pipelines.training.backbones import create_backbone
from boxwright_pipelines.training.batches import Batch
from boxwright_pipelines.training.learners.base import Learner, Objective, to_images

CHANNELS = 48
CLOSE_UP_BACKBONE_RATE = 0.1
CLOSE_UP_SKIPPING = 0.2  # the chance that the backbone's last block is skipped for a picture


class SSDLearner(Learner):
    learning_rate = 8e-3
    backbone_rate = 0.35
    weight_decay = 0.05
    averaged_share = 0.2

    def build(self, weights: str) -> nn.Module:
        blueprint = self.blueprint
        assert blueprint.backbone
        options: dict[str, object] = {"features_only": True}
        if blueprint.close_ups:
            self.backbone_rate = CLOSE_UP_BACKBONE_RATE
            options["drop_path_rate"] = CLOSE_UP_SKIPPING
        try:
            network = create_backbone(blueprint.backbone, weights, blueprint.size, **options)
            backbone = FeatureMaps(network, blueprint.strides, self.example())
        except (ValueError, RuntimeError, AssertionError) as error:
            raise BoxwrightError(
                f"params.yaml: model.backbone: {blueprint.backbone} cannot serve a detector at "
                f"{blueprint.size[0]} x {blueprint.size[1]}: {error}. Try resnet50.a1_in1k."
            ) from error
        self.freeze(backbone)
        # The pyramid grows with the backbone that feeds it.
        channels = min(128, max(CHANNELS, backbone.channels[-2] // 64 * 16))
        return SSD(backbone, len(blueprint.classes), blueprint.strides, blueprint.steps, channels)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        output = self.network(to_images(pixels))
        size = torch.tensor(self.blueprint.size * 2, dtype=torch.float32, device=pixels.device)
        return (output.boxes() / size).clamp(0, 1), output.logits.sigmoid()

    @property
    def voters(self) -> tuple[Grid, ...]:
        width, height = self.blueprint.size
        return tuple((width // stride, height // stride) for stride in self.blueprint.strides)

    def objective(self, params: TrainParams, class_counts: Tensor) -> Objective:
        def loss(batch: Batch) -> dict[str, Tensor]:
            output = self.network(to_images(batch.pixels))
            with torch.autocast(batch.pixels.device.type, enabled=False):
                finest = self.blueprint.strides[0]
                terms = ssd_loss(output, batch.boxes, batch.labels, batch.ignored, finest)
            return {"loss": torch.stack(list(terms.values())).sum(), **terms}

        return loss

    def class_views(self) -> dict[str, Tensor]:
        weights = self.network.state_dict()
        return {name: w for name, w in weights.items() if name.startswith("class_outputs.")}
