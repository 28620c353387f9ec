from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from boxwright_components import multibox_detection, multibox_prior, multibox_target
from tests.components.boxes.obvious import scattered, seeded

BOOK_LABELS = torch.tensor([[[0, 0.1, 0.08, 0.52, 0.92], [1, 0.55, 0.2, 0.9, 0.88]]])
STRIP = torch.tensor([[[left, 0, left + 1.0, 1] for left in range(8)]])  # anchors side by side


@pytest.fixture(params=["case0_", "case1_", "case2_", "case3_"])
def mxnet(request):
    """The inputs and answers of MXNet 1.9.1's own operators."""
    with np.load(Path(__file__).with_name("mxnet-multibox.npz")) as arrays:
        names = [name for name in arrays if name.startswith(request.param)]
        return SimpleNamespace(
            **{name.removeprefix(request.param): torch.from_numpy(arrays[name]) for name in names}
        )


def test_anchors_are_mxnets(run, mxnet):
    feature_map = torch.empty(2, 3, *mxnet.shape.tolist(), dtype=torch.float16)
    anchors = run(multibox_prior, feature_map, mxnet.sizes.tolist(), mxnet.ratios.tolist())
    assert_close(anchors, mxnet.anchors)


def test_targets_are_mxnets(run, mxnet):
    targets = run(multibox_target, scattered(mxnet.anchors), scattered(mxnet.labels))
    assert_close(tuple(targets), (mxnet.target_offsets, mxnet.target_mask, mxnet.target_classes))


def test_detections_are_mxnets(run, mxnet):
    inputs = map(scattered, (mxnet.class_probs, mxnet.offsets, mxnet.anchors))
    assert_close(run(multibox_detection, *inputs), mxnet.detections)


def test_rows_past_max_candidates_are_dropped(mxnet):
    rows = multibox_detection(mxnet.class_probs, mxnet.offsets, mxnet.anchors, max_candidates=3)
    expected = mxnet.detections.clone()
    expected[:, 3:] = -1
    assert_close(rows, expected)


def test_two_million_anchors_go_through_all_three_operators():
    anchors = multibox_prior(torch.empty(1, 3, 561, 728), [0.75, 0.5, 0.25], [1, 2, 0.5])
    assert anchors.shape == (1, 2042040, 4)
    first = anchors.view(561, 728, 5, 4)[250, 250, 0]
    assert_close(first, torch.tensor([0.0551, 0.0715, 0.6331, 0.8215]), rtol=0, atol=1e-4)

    offsets, _, classes = multibox_target(anchors, BOOK_LABELS)
    probs = torch.stack([classes == label for label in range(3)], dim=1).float()
    rows = multibox_detection(probs, offsets, anchors)[0]
    kept = rows[rows[:, 0] >= 0]
    assert_close(kept[kept[:, 0].argsort()][:, [0, 2, 3, 4, 5]], BOOK_LABELS[0])


def test_the_books_anchors_get_the_books_labels(run):
    anchors = [[0, 0.1, 0.2, 0.3], [0.15, 0.2, 0.4, 0.4], [0.63, 0.05, 0.88, 0.98]]
    anchors += [[0.66, 0.45, 0.8, 0.8], [0.57, 0.3, 0.92, 0.9]]
    offsets, _, classes = run(multibox_target, torch.tensor([anchors]), BOOK_LABELS)
    assert classes.tolist() == [[0, 1, 2, 0, 2]]
    assert offsets[0, 4:8].tolist() == pytest.approx([1.4, 10, 2.594, 7.175], abs=1e-3)


def test_the_books_detections_keep_the_first_and_the_last(run):
    dog, cat = BOOK_LABELS[0, :, 1:].tolist()
    anchors = torch.tensor([[dog, [0.08, 0.2, 0.56, 0.95], [0.15, 0.3, 0.62, 0.91], cat]])
    probs = torch.tensor([[[0, 0, 0, 0], [0.9, 0.8, 0.7, 0.1], [0.1, 0.2, 0.3, 0.9]]])
    rows = run(multibox_detection, probs, torch.zeros(1, 16), anchors)[0]
    assert_close(rows[rows[:, 0] >= 0], torch.tensor([[0, 0.9, *dog], [1, 0.9, *cat]]))


def test_background_never_wins_and_a_score_on_the_threshold_stays(run):
    probs = torch.tensor([[[0.75, 0.875], [0.25, 0.125]]])
    rows = run(multibox_detection, probs, torch.zeros(1, 8), STRIP[:, :2], 0.5, 0.25)
    assert rows.tolist() == [[[0, 0.25, 0, 0, 1, 1], [-1] * 6]]


@pytest.mark.parametrize(("batch", "anchors"), [(0, 8), (2, 0)])
def test_no_images_or_no_anchors_are_ordinary(run, batch, anchors):
    offsets, _, _ = run(multibox_target, STRIP[:, :anchors], torch.ones(batch, 2, 5))
    rows = run(multibox_detection, torch.ones(batch, 2, anchors), offsets, STRIP[:, :anchors])
    assert rows.shape == (batch, anchors, 6)


@pytest.mark.parametrize("rows", [[], [[-1, 0, 0, 1, 1]], [[0, 0.5, 0, 0.5, 1]]])
def test_an_image_without_real_boxes_is_all_background(run, rows):
    targets = run(multibox_target, STRIP, torch.tensor(rows).reshape(1, len(rows), 5))
    assert [each.tolist() for each in targets] == [[[0] * 32], [[0] * 32], [[0] * 8]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_input_is_worked_on_in_float32(run, dtype):
    anchors = multibox_prior(torch.empty(1, 1, 4, 4), [0.5], [1, 0.5]).to(dtype)
    labels = BOOK_LABELS.to(dtype)
    expected = multibox_target(anchors.float(), labels.float())
    assert_close(run(multibox_target, anchors, labels), expected)
    probs, offsets = torch.rand(1, 3, 32, generator=seeded(1)).to(dtype), expected[0].to(dtype)
    expected = multibox_detection(probs.float(), offsets.float(), anchors.float())
    assert_close(run(multibox_detection, probs, offsets, anchors), expected)


def test_mining_keeps_the_hardest_background_even_without_boxes(run):
    labels = torch.tensor([[[0.0, 0, 0, 1, 1]], [[-1, 0, 0, 0, 0]]])
    logits = torch.tensor([[0.0] * 8, [9, 1, 5, 2, 5, 7, 5, 0]]).expand(2, 2, 8)
    classes = run(multibox_target, STRIP, labels, logits, negative_ratio=3).classes
    assert classes.tolist() == [[1, -1, 0, -1, 0, 0, -1, -1], [0, -1, 0, -1, -1, 0, -1, -1]]


def test_unmatched_anchors_mostly_in_an_ignored_region_are_neither(run):
    labels = torch.tensor([[[0.0, 1, 0, 2, 1]]])
    regions = torch.tensor([[[0.25, 0, 3.5, 1], [0, 0, 0, 0]]])
    classes = run(multibox_target, STRIP, labels, ignore=regions).classes
    assert classes.tolist() == [[-1, 1, -1, 0, 0, 0, 0, 0]]
    logits = torch.zeros(1, 2, 8)
    classes = run(multibox_target, STRIP, labels, logits, negative_ratio=2, ignore=regions).classes
    assert classes.tolist() == [[-1, 1, -1, 0, 0, -1, -1, -1]]
