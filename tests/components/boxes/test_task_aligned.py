import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from boxwright_components import box_iou
from boxwright_components.boxes import containment, task_aligned
from boxwright_components.boxes.containment import PointIndex, inside_mask, points_in_any_box
from boxwright_components.boxes.task_aligned import match_task_aligned

STRIDE = 8


@pytest.fixture(params=["all pairs", "search", "all pairs in chunks", "search in chunks"])
def route(request, monkeypatch):
    monkeypatch.setattr(task_aligned, "_search_pays", lambda *_: "search" in request.param)
    if "chunks" in request.param:
        monkeypatch.setattr(containment, "CPU_PAIRS", 1200)


class LargestTensor(TorchDispatchMode):
    """The most elements in any tensor that was made, not counting views."""

    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if not function.is_view:
            made = [each.numel() for each in tree_leaves(result) if torch.is_tensor(each)]
            self.elements = max([self.elements, *made])
        return result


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
@pytest.mark.usefixtures("route")
def test_agrees_with_a_loop_over_boxes(seed):
    points, *batch = scene(seed)
    found = match_task_aligned(points, *batch, finest_stride=STRIDE)
    for image in range(2):
        box, target = slow_match(points, *(tensor[image] for tensor in batch))
        assert torch.equal(found.box[image], box)
        torch.testing.assert_close(found.target[image], target, atol=1e-5, rtol=1e-4)


@pytest.mark.usefixtures("route")
def test_a_box_between_anchor_centres_still_gets_anchors():
    points, scores, predicted, _, _ = scene(0)
    tiny = torch.tensor([15.0, 15, 17, 17]).expand(2, 1, 4)
    labels = torch.tensor([[1], [-1]])
    found = match_task_aligned(points, scores, predicted, tiny, labels, finest_stride=STRIDE)
    assert (found.target > 0).sum(1).tolist() == [4, 0]


@pytest.mark.usefixtures("route")
def test_padding_and_boxes_outside_the_image_get_no_anchors():
    points, scores, predicted, boxes, labels = scene(0)
    for rows in ((boxes, labels * 0 - 1), (boxes + 500, labels)):
        found = match_task_aligned(points, scores, predicted, *rows, finest_stride=STRIDE)
        assert not found.target.any()


@pytest.mark.parametrize("seed", range(10))
def test_the_search_finds_exactly_the_points_inside(monkeypatch, seed):
    generator = torch.Generator().manual_seed(seed)
    # Tenths in no order: repeated points, points on edges, and boxes turned inside out.
    points = torch.randint(-9, 30, (200, 2), generator=generator) / 10
    boxes = torch.randint(-9, 30, (2, 20, 4), generator=generator) / 10
    found = PointIndex(points).pairs(boxes[0], seed / 10)
    expected = inside_mask(points, boxes, seed / 10)[0].nonzero().tolist()
    assert sorted(torch.stack(found, dim=1).tolist()) == expected
    monkeypatch.setattr(containment, "CPU_PAIRS", 1200)
    assert torch.equal(points_in_any_box(points, boxes), inside_mask(points, boxes).any(1))


@pytest.mark.parametrize(("rows", "classes"), [(5000, 3), (5000, 1000), (20, 1000)])
def test_off_the_cpu_memory_is_bounded_and_no_value_is_read(rows, classes):
    """Tensors on the meta device have shapes alone, so reading a value raises."""
    shapes = (34_000, 2), (8, 34_000, classes), (8, 34_000, 4), (8, rows, 4)
    points, scores, predicted, boxes = (torch.empty(shape, device="meta") for shape in shapes)
    labels = torch.empty(8, rows, dtype=torch.long, device="meta")
    with LargestTensor() as largest:
        match_task_aligned(points, scores, predicted, boxes, labels, finest_stride=STRIDE)
        points_in_any_box(points, boxes)
    assert 0 < largest.elements <= 2 * containment.GPU_PAIRS


def test_a_crowd_of_small_boxes_is_set_against_only_the_anchors_inside():
    generator = torch.Generator().manual_seed(0)
    cells = torch.arange(STRIDE / 2, 640, STRIDE)
    points = torch.cartesian_prod(cells, cells)
    corner = 620 * torch.rand(1, 5000, 2, generator=generator)
    boxes, labels = torch.cat([corner, corner + 20], dim=2), torch.zeros(1, 5000, dtype=torch.long)
    predicted = torch.cat([points - 10, points + 10], dim=1)[None]
    scores = torch.full((1, len(points), 1000), 0.5)
    with LargestTensor() as largest:
        found = match_task_aligned(points, scores, predicted, boxes, labels, finest_stride=STRIDE)
    assert largest.elements < 20 * 5000
    assert torch.equal(found.target > 0, points_in_any_box(points, boxes))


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
