import pytest
import torch

from boxwright_components import box_iou
from boxwright_components.boxes.task_aligned import match_task_aligned

STRIDE = 8


def scene(seed, device="cpu"):
    generator = torch.Generator().manual_seed(seed)

    def random(*shape):
        return torch.rand(*shape, generator=generator)

    cells = torch.arange(STRIDE / 2, 96, STRIDE)
    points = torch.cartesian_prod(cells, cells)
    reach = 6 + 20 * random(2, len(points), 4)
    predicted = torch.cat([points - reach[..., :2], points + reach[..., 2:]], dim=2)
    corner = 60 * random(2, 6, 2)
    boxes = torch.cat([corner, corner + 14 + 22 * random(2, 6, 2)], dim=2)
    labels = torch.randint(-1, 3, (2, 6), generator=generator)
    tensors = points, random(2, len(points), 3), predicted, boxes, labels
    return [tensor.to(device) for tensor in tensors]


def slow_match(points, scores, predicted, boxes, labels):
    iou = box_iou(boxes, predicted)
    wanted = {}
    for row, (box, label) in enumerate(zip(boxes, labels, strict=True)):
        inside = ((points > box[:2]) & (points < box[2:])).all(1).nonzero()[:, 0].tolist()
        alignment = {a: scores[a, label] ** 0.5 * iou[row, a] ** 6 for a in inside if label >= 0}
        for anchor in sorted(alignment, key=alignment.get, reverse=True)[:10]:
            wanted.setdefault(anchor, []).append((iou[row, anchor], row, alignment[anchor]))
    winners = {anchor: max(claims) for anchor, claims in wanted.items()}
    box, target = torch.zeros(len(points), dtype=torch.long), torch.zeros(len(points))
    for anchor, (_, row, alignment) in winners.items():
        own = [claim for claim in winners.values() if claim[1] == row]
        box[anchor] = row
        target[anchor] = alignment / max(c[2] for c in own) * max(c[0] for c in own)
    return box, target


@pytest.mark.parametrize("seed", range(10))
def test_agrees_with_a_loop_over_boxes(seed):
    points, *batch = scene(seed)
    found = match_task_aligned(points, *batch, finest_stride=STRIDE)
    for image in range(2):
        box, target = slow_match(points, *(tensor[image] for tensor in batch))
        assert torch.equal(found.box[image], box)
        torch.testing.assert_close(found.target[image], target, atol=1e-5, rtol=1e-4)


def test_a_box_between_anchor_centres_still_gets_anchors():
    points, scores, predicted, _, _ = scene(0)
    tiny = torch.tensor([15.0, 15, 17, 17]).expand(2, 1, 4)
    labels = torch.tensor([[1], [-1]])
    found = match_task_aligned(points, scores, predicted, tiny, labels, finest_stride=STRIDE)
    assert (found.target > 0).sum(1).tolist() == [4, 0]


@pytest.mark.gpu
def test_matches_on_cuda_without_waiting_for_the_device():
    expected = match_task_aligned(*scene(0), finest_stride=STRIDE)
    inputs = scene(0, "cuda")
    match_task_aligned(*inputs, finest_stride=STRIDE)  # compiles the kernel
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = match_task_aligned(*inputs, finest_stride=STRIDE)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(found.target.cpu(), expected.target, atol=1e-4, rtol=1e-3)
