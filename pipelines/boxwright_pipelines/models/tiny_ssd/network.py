"""The textbook detector, trained by the tutorial's recipe or by one that finds objects sooner."""

import torch
from torch import Tensor, nn

from boxwright.errors import BoxwrightError
from boxwright_components.boxes.coding import decode_offsets
from boxwright_components.models.tiny_ssd import ANCHORS_PER_CELL, MIN_SIDE, TinySSD
from boxwright_components.models.tiny_ssd_loss import tiny_ssd_loss
from boxwright_pipelines.config.section import unless_auto
from boxwright_pipelines.config.train import TrainParams
from boxwright_pipelines.models.base import Criterion, TrainableModel, to_images
from boxwright_pipelines.models.batch import Batch
from boxwright_pipelines.models.tiny_ssd.config import Config

TUTORIAL_RATE = 0.2
TUTORIAL_WEIGHT_DECAY = 5e-4
TUTORIAL_CLASS_WEIGHT = 0.1
NEGATIVES_PER_MATCH = 3.0


class Model(TrainableModel[Config]):
    learning_rate = 4e-3

    def build(self, weights: str) -> nn.Module:
        if min(self.config.input.window) < MIN_SIDE:
            raise BoxwrightError(
                f"params.yaml: model.image_size: tiny_ssd needs {MIN_SIDE} or more."
            )
        return TinySSD(len(self.config.classes))

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        anchors, logits, offsets = self.network(to_images(pixels) / 255)
        boxes = decode_offsets(offsets.reshape(-1, anchors.shape[1], 4), anchors)
        return boxes.clamp(0, 1), logits.softmax(2)[..., 1:]

    def criterion(self, params: TrainParams, class_counts: Tensor) -> Criterion:
        size = torch.tensor(self.config.input.window * 2, device=class_counts.device)
        tutorial = params.tutorial_recipe

        def loss(batch: Batch) -> dict[str, Tensor]:
            anchors, logits, offsets = self.network(to_images(batch.inputs[0]) / 255)
            terms = tiny_ssd_loss(
                anchors,
                logits,
                offsets,
                labels=torch.cat([batch.labels[..., None], batch.boxes / size], dim=2),
                negative_ratio=None if tutorial else NEGATIVES_PER_MATCH,
                ignore=batch.ignored / size,
                class_weight=TUTORIAL_CLASS_WEIGHT if tutorial else 1.0,
            )._asdict()
            return {"loss": terms.pop("total"), **terms}

        return loss

    def optimizers(self, params: TrainParams) -> list[torch.optim.Optimizer]:
        if not params.tutorial_recipe:
            return super().optimizers(params)
        rate = unless_auto(params.learning_rate, TUTORIAL_RATE)
        decay = TUTORIAL_WEIGHT_DECAY
        return [torch.optim.SGD(self.parameters(), rate, weight_decay=decay, fused=True)]

    def class_views(self) -> dict[str, Tensor]:
        """Row 0 of each view is the background's."""
        return {
            name: weight.unflatten(0, (ANCHORS_PER_CELL, -1)).transpose(0, 1)
            for name, weight in self.network.state_dict().items()
            if name.startswith("class_predictors.")
        }

    @property
    def class_rows(self) -> tuple[str | None, ...]:
        return (None, *self.config.classes)
