"""What the detectors with a dense head of one anchor a cell share: their outputs and loss."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from boxwright_components.models.ssd import SSDOutput
from boxwright_components.models.ssd_loss import ssd_loss
from boxwright_pipelines.config.train import TrainParams
from boxwright_pipelines.models.base import C, Criterion, TrainableModel
from boxwright_pipelines.models.batch import Batch


class DenseDetector(TrainableModel[C]):
    ema_share = 0.2

    @abstractmethod
    def head_outputs(self, inputs: Sequence[Tensor]) -> SSDOutput:
        """For a batch's inputs."""

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        output = self.head_outputs([pixels])
        # Added up from the shape's entries, so that a traced graph follows its input's size.
        across = torch.arange(4, device=pixels.device) % 2 == 0
        size = across * pixels.shape[2] + ~across * pixels.shape[1]
        return (output.boxes() / size).clamp(0, 1), output.logits.sigmoid()

    def criterion(self, params: TrainParams, class_counts: Tensor) -> Criterion:
        def loss(batch: Batch) -> dict[str, Tensor]:
            output = self.head_outputs(batch.inputs)
            with torch.autocast(batch.boxes.device.type, enabled=False):
                finest = self.voting_strides[0]
                terms = ssd_loss(output, batch.boxes, batch.labels, batch.ignored, finest)
            return {"loss": torch.stack(list(terms.values())).sum(), **terms}

        return loss

    def class_views(self) -> dict[str, Tensor]:
        weights = self.network.state_dict()
        return {name: w for name, w in weights.items() if name.startswith("class_outputs.")}
