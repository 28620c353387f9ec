"""What the detectors with a dense head of one anchor a cell share: their outputs and loss."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from boxwright_components.models.refiner import BoxRefiner, as_xy
from boxwright_components.models.ssd import SSDOutput
from boxwright_components.models.ssd_loss import ssd_loss
from boxwright_pipelines.config.train import TrainParams
from boxwright_pipelines.models.base import C, Criterion, TrainableModel
from boxwright_pipelines.models.batch import Batch


class DenseDetector(TrainableModel[C]):
    """Its network has a `refiner` if `refined` is not 0."""

    ema_share = 0.2

    @property
    @abstractmethod
    def refined(self) -> int:
        """How many of an image's best anchors go through the second stage."""

    @abstractmethod
    def head_outputs(self, inputs: Sequence[Tensor]) -> SSDOutput:
        """For a batch's inputs."""

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        output = self.head_outputs([pixels])
        size = as_xy(pixels.shape[2], pixels.shape[1], pixels.device).repeat(2)
        boxes, scores = (output.boxes() / size).clamp(0, 1), output.logits.sigmoid()
        if self.refined:
            boxes = self._refiner.refine_best(output.finest, boxes, scores, self.refined).clamp(
                0, 1
            )
        return boxes, scores

    def criterion(self, params: TrainParams, class_counts: Tensor) -> Criterion:
        def loss(batch: Batch) -> dict[str, Tensor]:
            output = self.head_outputs(batch.inputs)
            with torch.autocast(batch.boxes.device.type, enabled=False):
                finest = self.voting_strides[0]
                terms = ssd_loss(output, batch.boxes, batch.labels, batch.ignored, finest)
            if self.refined:
                size = as_xy(*self.config.input.window, batch.boxes.device).repeat(2)
                present = (batch.labels >= 0).float()
                terms["refiner_loss"] = self._refiner.loss(
                    output.finest, batch.boxes / size, present
                )
            return {"loss": torch.stack(list(terms.values())).sum(), **terms}

        return loss

    @property
    def _refiner(self) -> BoxRefiner:
        return cast(BoxRefiner, self.network.refiner)

    def class_views(self) -> dict[str, Tensor]:
        weights = self.network.state_dict()
        return {name: w for name, w in weights.items() if name.startswith("class_outputs.")}
