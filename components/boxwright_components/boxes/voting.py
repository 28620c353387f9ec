"""After NMS, the anchors around each detection vote on where it is and how sure that is.

Training assigns ten anchors to an object, and NMS keeps only one of their boxes. Their mean is a
better box, and a box that its neighbours do not repeat is more often a false alarm.
"""

from torch import Tensor

from boxwright_components.boxes.detection import Detections
from boxwright_components.boxes.iou import planar_area, planar_intersection, planes

# A vote weighs score x exp(-(1 - IoU)^2 / SPREAD): 0.8 of the score at an IoU of 0.9, 0.04 at 0.6.
SPREAD = 0.05
AMPLE_VOTES = 2.0  # support is 1 - exp(-votes / AMPLE_VOTES)
OWN_VOTE = 1e-3  # of its score; it keeps a box in place that no neighbour resembles


def box_voting(
    found: Detections,
    boxes: Tensor,
    scores: Tensor,
    columns: Tensor,
    rows: Tensor,
    score_threshold: float,
) -> Detections:
    """Refine what `select_detections` found among (B, A, 4) boxes with (B, A, C) scores.

    Boxes are fractions of the image. The anchors are the cells of L grids, of (L,) `columns` and
    `rows`, row by row, and the 3 x 3 around a detection's centre in each grid vote. Its box becomes
    their weighted mean, and its score the geometric mean of its own and their support. What then
    scores `score_threshold` or less is dropped. The work grows with the detections alone, and all
    of it traces to ONNX.
    """
    # Detections go along the last axis: ONNX Runtime broadcasts slowly along a short one.
    batch, count = found.scores.shape[0], int(found.scores.shape[1])
    own = planes(found.boxes)[:, :, None]  # (4, B, 1, K)
    voters = _anchors_around((own[0] + own[2]) / 2, (own[1] + own[3]) / 2, columns, rows)
    theirs = planes(boxes).gather(2, voters.flatten(1).expand(4, -1, -1))
    theirs = theirs.reshape(4, batch, -1, count)
    pairs = voters * int(scores.shape[2]) + found.labels[:, None]
    weights = scores.flatten(1).gather(1, pairs.flatten(1)).reshape(batch, -1, count)

    shared = planar_intersection(own, theirs)
    iou = shared / (planar_area(own) + planar_area(theirs) - shared).clamp(min=1e-12)
    weights = weights * ((1 - iou) * (iou - 1) / SPREAD).exp()
    votes = (weights.sum(1) + OWN_VOTE * found.scores).clamp(min=1e-12)
    moves = ((theirs - own) * weights).sum(2) / votes
    voted_boxes = (own[:, :, 0] + moves).permute(1, 2, 0)
    voted_scores = (found.scores * (1 - (votes / -AMPLE_VOTES).exp())).sqrt()

    voted_scores, order = voted_scores.topk(count)
    kept = voted_scores > score_threshold
    return Detections(
        voted_boxes.gather(1, order[..., None].expand(-1, -1, 4)) * kept[..., None],
        voted_scores * kept,
        found.labels.gather(1, order) * kept,
        kept.sum(1),
    )


def _anchors_around(x: Tensor, y: Tensor, columns: Tensor, rows: Tensor) -> Tensor:
    """(B, 9 L, K) anchors for (B, 1, K) points. At an edge its cells stand in for the rest."""
    cells = columns * rows
    first, columns, rows = (
        each[:, None, None] for each in (cells.cumsum(0) - cells, columns, rows)
    )
    steps = x.new_tensor([[-1], [0], [1]])
    column, row = (
        ((along[:, None] * count).floor() + steps).clamp(min=0).minimum(count - 1)
        for along, count in ((x, columns), (y, rows))
    )
    return ((first + row * columns)[:, :, :, None] + column[:, :, None]).flatten(1, 3).long()
