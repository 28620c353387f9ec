"""Scoring a detector. This module is a `Scorer`."""

import numpy as np
from numpy.typing import NDArray

from boxwright.answers import Boxes
from boxwright_pipelines.evaluation.coco import coco_figures

figures = coco_figures


def translate(answer: Boxes, places: NDArray[np.int64], class_count: int) -> Boxes:
    """Drop what the data has no class for: nobody was asked to label those objects."""
    labels = places[answer.labels]
    known = labels < class_count
    return Boxes(answer.boxes[known], answer.scores[known], labels[known])
