"""A torch model that predicts with the same outputs as the ONNX file that it will become."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from boxwright.images import Pixels
from boxwright.metadata import ModelInfo
from boxwright_pipelines.config.detect import DetectParams
from boxwright_pipelines.models.base import TrainableModel
from boxwright_pipelines.models.postprocess import PostProcessor
from boxwright_pipelines.training.devices import without_tf32

MAX_PIXEL_CLASSES = 1 << 28  # of the images that run at once; bounds the memory of their scores
MAX_PIXELS = 1 << 22


class TorchModel:
    def __init__(self, model: TrainableModel, params: DetectParams) -> None:
        config = model.config
        self.model = model.eval()
        self.processor = PostProcessor.choose(model, params)
        self.info = ModelInfo(
            task=config.task,
            model=config.model,
            classes=config.classes,
            category_ids=config.category_ids,
            max_detections=self.processor.max_detections if self.processor else 0,
            data_hash=config.data_hash,
            code_hash=config.code_hash,
            **config.input.info_fields,
        )

    @torch.no_grad()
    def before_nms(self, pixels: Pixels) -> Sequence[Tensor]:
        with without_tf32():
            return self.model(torch.tensor(pixels, device=next(self.model.parameters()).device))

    def run(self, pixels: Pixels) -> Sequence[np.ndarray]:
        room = min(MAX_PIXELS, MAX_PIXEL_CLASSES // len(self.info.classes))
        step = max(1, room // pixels[0, ..., 0].size)
        parts = [self._run(pixels[first : first + step]) for first in range(0, len(pixels), step)]
        return [torch.cat(output).cpu().numpy() for output in zip(*parts, strict=True)]

    def _run(self, pixels: Pixels) -> Sequence[Tensor]:
        outputs = self.before_nms(pixels)
        if not self.processor:
            return outputs
        boxes, scores = outputs
        shaped = torch.empty(pixels.shape, device="meta")
        return self.processor.vote(self.processor.nms(boxes, scores), boxes, scores, shaped)
