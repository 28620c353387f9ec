"""Slow, obvious versions to compare with, and seeded inputs for them."""

import torch


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def random_boxes(generator, *shape):
    corner = torch.rand(*shape, 2, generator=generator) * 0.7
    return torch.cat([corner, corner + 0.02 + torch.rand(*shape, 2, generator=generator) * 0.4], -1)


def grid_boxes(generator, *shape, span=6):
    """Small whole numbers: many duplicates, ties, boxes without area and IoUs on a threshold."""
    corner = torch.randint(span, (*shape, 2), generator=generator)
    return (
        torch.cat([corner, corner + torch.randint(6, (*shape, 2), generator=generator)], -1) * 1.0
    )


def scattered(tensor):
    """The same values with gaps between them in memory."""
    return torch.stack([tensor, tensor], dim=-1)[..., 0]


def area(box):
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def intersection(a, b):
    return area([max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])])


def iou(a, b):
    shared = intersection(a, b)
    return shared and shared / (area(a) + area(b) - shared)


def giou(a, b):
    hull = area([min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])])
    return hull and iou(a, b) - (hull - area(a) - area(b) + intersection(a, b)) / hull


def nms(boxes, scores, labels, threshold):
    kept = []
    for i in sorted(range(len(boxes)), key=lambda i: -scores[i]):
        if all(labels[i] != labels[k] or iou(boxes[i], boxes[k]) <= threshold for k in kept):
            kept.append(i)
    return kept


def match(anchors, boxes, valid, threshold):
    pairs = sorted(
        (-iou(anchor, box), a, b)
        for a, anchor in enumerate(anchors)
        for b, box in enumerate(boxes)
        if valid[b]
    )
    matches = [-1] * len(anchors)
    for negative_iou, a, b in pairs:
        if -negative_iou > 1e-6 and matches[a] < 0 and b not in matches:
            matches[a] = b
    for negative_iou, a, b in pairs:
        if -negative_iou > threshold and matches[a] < 0:
            matches[a] = b
    return matches
