"""From a detector's anchors to its detections: top-k, NMS and box voting."""

from dataclasses import dataclass

import torch
from torch import Tensor

from boxwright.metadata import SCORE_FLOOR
from boxwright_components.boxes.detection import Detections, select_detections
from boxwright_components.boxes.voting import box_voting
from boxwright_pipelines.config.detect import DetectParams
from boxwright_pipelines.config.section import unless_auto
from boxwright_pipelines.models.base import TrainableModel

MIN_DETECTIONS = 100
DETECTIONS_PER_OBJECT = 4
# Training assigns ten anchors to each object. With the room in the cap, either share covers them.
CANDIDATES_PER_DETECTION, LEAST_CANDIDATES_PER_DETECTION = 5, 3
TENSORRT_MAX_TOP_K = 3840


@dataclass(frozen=True)
class PostProcessor:
    """See `select_detections` and `box_voting`."""

    iou_threshold: float
    max_detections: int
    max_candidates: int
    score_threshold: float = SCORE_FLOOR
    voting_strides: tuple[int, ...] = ()

    @classmethod
    def choose(cls, model: TrainableModel, params: DetectParams) -> "PostProcessor | None":
        """None for a classifier, whose outputs are final."""
        if model.config.task != "detect":
            return None
        roomy = max(MIN_DETECTIONS, DETECTIONS_PER_OBJECT * model.config.most_objects)
        cap = unless_auto(params.max_detections, roomy)
        # A lower cap takes no fewer, or it would lose detections without being reached.
        most = max(cap, roomy)
        ample = min(CANDIDATES_PER_DETECTION * most, TENSORRT_MAX_TOP_K)
        candidates = max(ample, LEAST_CANDIDATES_PER_DETECTION * most)
        strides = model.voting_strides if params.vote else ()
        return cls(params.nms_iou, cap, candidates, voting_strides=strides)

    def nms(self, boxes: Tensor, scores: Tensor) -> Detections:
        return select_detections(
            boxes,
            scores,
            score_threshold=self.score_threshold,
            iou_threshold=self.iou_threshold,
            max_candidates=self.max_candidates,
            max_detections=self.max_detections,
        )

    def vote(self, found: Detections, boxes: Tensor, scores: Tensor, pixels: Tensor) -> Detections:
        """Of `pixels`, the network's (B, H, W, 3) input, only the shape is read."""
        if not self.voting_strides:
            return found
        cells = 1 / torch.tensor(self.voting_strides, device=boxes.device)
        grids = cells * pixels.shape[2], cells * pixels.shape[1]
        return box_voting(found, boxes, scores, *grids, self.score_threshold)
