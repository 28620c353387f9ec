"""A learner as a `Model`: the same outputs as the ONNX file that it will become."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from boxwright.images import Pixels
from boxwright.metadata import SCORE_FLOOR, ModelInfo
from boxwright_components.boxes.detection import Detections, select_detections
from boxwright_components.boxes.voting import Grid, vote
from boxwright_pipelines.config.detect import DetectParams
from boxwright_pipelines.config.section import unless_auto
from boxwright_pipelines.training.learners import Learner

LEAST_CAP = 100
CAP_PER_OBJECT = 4
# Training asks ten anchors to answer for each object. With the room in the cap, this covers them.
CANDIDATES_PER_DETECTION = 5


@dataclass(frozen=True)
class Selection:
    """How a detector's anchors become detections; see `select_detections` and `vote`."""

    iou_threshold: float
    max_detections: int
    max_candidates: int
    score_threshold: float = SCORE_FLOOR
    voters: tuple[Grid, ...] = ()

    @classmethod
    def choose(cls, learner: Learner, params: DetectParams) -> "Selection | None":
        """None for a classifier, whose outputs are final."""
        if learner.blueprint.task != "detect":
            return None
        roomy = max(LEAST_CAP, CAP_PER_OBJECT * learner.blueprint.most_objects)
        cap = unless_auto(params.max_detections, roomy)
        voters = learner.voters if params.vote else ()
        return cls(params.nms_iou, cap, CANDIDATES_PER_DETECTION * cap, voters=voters)

    def suppress(self, boxes: Tensor, scores: Tensor) -> Detections:
        return select_detections(
            boxes,
            scores,
            score_threshold=self.score_threshold,
            iou_threshold=self.iou_threshold,
            max_candidates=self.max_candidates,
            max_detections=self.max_detections,
        )

    def refine(self, found: Detections, boxes: Tensor, scores: Tensor) -> Detections:
        if not self.voters:
            return found
        return vote(found, boxes, scores, self.voters, self.score_threshold)


class TorchModel:
    def __init__(self, learner: Learner, params: DetectParams) -> None:
        blueprint = learner.blueprint
        self.learner = learner.eval()
        self.selection = Selection.choose(learner, params)
        self.info = ModelInfo(
            task=blueprint.task,
            model=blueprint.model,
            classes=blueprint.classes,
            category_ids=blueprint.category_ids,
            width=blueprint.size[0],
            height=blueprint.size[1],
            max_detections=self.selection.max_detections if self.selection else 0,
            data_hash=blueprint.data_hash,
            code_hash=blueprint.code_hash,
        )

    @torch.no_grad()
    def before_nms(self, pixels: Pixels) -> Sequence[Tensor]:
        return self.learner(torch.tensor(pixels, device=next(self.learner.parameters()).device))

    def run(self, pixels: Pixels) -> Sequence[np.ndarray]:
        outputs = self.before_nms(pixels)
        if self.selection:
            outputs = self.selection.refine(self.selection.suppress(*outputs), *outputs)
        return [output.cpu().numpy() for output in outputs]
