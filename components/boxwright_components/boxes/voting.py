"""After NMS, the anchors around each detection vote on where it is and how sure that is.

Training asks ten anchors to answer for an object, and NMS keeps only one answer. Their mean is a
better box, and a box that its neighbours do not repeat is more often a false alarm.
"""

from collections.abc import Sequence
from itertools import accumulate, product

from torch import Tensor

from boxwright_components.boxes.detection import Detections
from boxwright_components.boxes.iou import planar_area, planar_intersection, planes

# A vote weighs score x exp(-(1 - IoU)^2 / SPREAD): 0.8 of the score at an IoU of 0.9, 0.04 at 0.6.
SPREAD = 0.05
AMPLE_VOTES = 2.0  # support is 1 - exp(-votes / AMPLE_VOTES)
OWN_VOTE = 1e-3  # of its score; it keeps a box in place that no neighbour resembles

Grid = tuple[int, int]  # columns and rows


def vote(
    found: Detections, boxes: Tensor, scores: Tensor, grids: Sequence[Grid], score_threshold: float
) -> Detections:
    """Refine what `select_detections` found among (B, A, 4) boxes with (B, A, C) scores.

    Boxes are fractions of the image. The anchors are the cells of `grids`, row by row, and the
    3 x 3 around a detection's centre in each grid vote. Its box becomes their weighted mean, and
    its score the geometric mean of its own and their support. What then scores `score_threshold`
    or less is dropped. The work grows with the detections alone, and all of it traces to ONNX.
    """
    own = planes(found.boxes)[..., None]
    voters = _anchors_around((own[0] + own[2]) / 2, (own[1] + own[3]) / 2, grids)
    rows = voters.shape[1:]
    theirs = planes(boxes).gather(2, voters.flatten(1).expand(4, -1, -1)).reshape(4, -1, *rows)
    pairs = voters * scores.shape[2] + found.labels[..., None]
    weights = scores.flatten(1).gather(1, pairs.flatten(1)).reshape(-1, *rows)

    shared = planar_intersection(own, theirs)
    iou = shared / (planar_area(own) + planar_area(theirs) - shared).clamp(min=1e-12)
    weights = weights * ((1 - iou) * (iou - 1) / SPREAD).exp()
    votes = (weights.sum(2) + OWN_VOTE * found.scores).clamp(min=1e-12)
    moves = ((theirs - own) * weights).sum(3) / votes
    voted_boxes = (own[..., 0] + moves).permute(1, 2, 0)
    voted_scores = (found.scores * (1 - (votes / -AMPLE_VOTES).exp())).sqrt()

    voted_scores, order = voted_scores.topk(int(rows[0]))
    kept = voted_scores > score_threshold
    return Detections(
        voted_boxes.gather(1, order[..., None].expand(-1, -1, 4)) * kept[..., None],
        voted_scores * kept,
        found.labels.gather(1, order) * kept,
        kept.sum(1),
    )


def _anchors_around(x: Tensor, y: Tensor, grids: Sequence[Grid]) -> Tensor:
    """(B, K, 9 a grid) anchors for (B, K, 1) points. At an edge its cells stand in for the rest."""
    firsts = accumulate((columns * rows for columns, rows in grids), initial=0)
    table = [
        (first, *grid, *step)
        for first, grid in zip(firsts, grids, strict=False)
        for step in product((-1, 0, 1), repeat=2)
    ]
    first, columns, rows, right, down = (x.new_tensor(each) for each in zip(*table, strict=True))
    column = ((x * columns).floor() + right).clamp(min=0).minimum(columns - 1)
    row = ((y * rows).floor() + down).clamp(min=0).minimum(rows - 1)
    return (first + row * columns + column).long()
