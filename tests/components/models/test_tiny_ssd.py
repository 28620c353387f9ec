import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from boxwright_components import (
    TinySSD,
    box_iou,
    decode_offsets,
    multibox_detection,
    multibox_prior,
    multibox_target,
    tiny_ssd_loss,
)

LABELS = torch.tensor([[[0, 0.1, 0.2, 0.5, 0.6]], [[-1, 0, 0, 0, 0]]])


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def outputs():
    anchors = multibox_prior(torch.empty(1, 1, 4, 4), [0.4, 0.5], [1, 2])
    return anchors, torch.randn(2, 48, 3, requires_grad=True), 2 * torch.randn(2, 192)


def test_the_network_has_the_books_shapes_and_layers():
    model = TinySSD(num_classes=1)
    anchors, logits, offsets = model(torch.zeros(2, 3, 256, 256))
    assert (anchors.shape, logits.shape, offsets.shape) == ((1, 5444, 4), (2, 5444, 2), (2, 21776))
    assert_close(anchors[0, -4], torch.tensor([0.06, 0.06, 0.94, 0.94]))

    def convolution(inputs, outputs):
        return (9 * inputs + 1) * outputs

    blocks = [(3, 16), (16, 32), (32, 64), (64, 128), (128, 128), (128, 128)]
    body = sum(convolution(i, o) + convolution(o, o) + 4 * o for i, o in blocks)
    predictors = sum(convolution(channels, 4 * (2 + 4)) for channels in (64, 128, 128, 128, 128))
    assert sum(weights.numel() for weights in model.parameters()) == body + predictors


def test_the_loss_and_figures_are_the_tutorials(outputs):
    anchors, logits, offsets = outputs
    target_offsets, mask, classes = multibox_target(anchors, LABELS)
    cross_entropy = -logits.log_softmax(2).gather(2, classes.long()[..., None]).mean()
    error = ((offsets - target_offsets) * mask).abs()
    smooth_l1 = torch.where(error < 1, error**2 / 2, error - 0.5).mean()
    loss = tiny_ssd_loss(*outputs, LABELS)
    assert_close(loss.total, 0.1 * cross_entropy + smooth_l1)
    assert_close(loss.box_mae, error.mean())
    assert_close(loss.class_accuracy, (logits.argmax(2) == classes).float().mean())


@pytest.mark.parametrize(("ratio", "taught"), [(None, 48), (3, 3)])
def test_an_image_without_boxes_teaches_background(outputs, ratio, taught):
    tiny_ssd_loss(*outputs, LABELS, negative_ratio=ratio).total.backward()
    assert (outputs[1].grad[1, :, 0] < 0).sum() == taught


def test_a_wholly_ignored_batch_teaches_nothing(outputs):
    everything = torch.tensor([-1.0, -1, 2, 2]).expand(2, 1, 4)
    loss = tiny_ssd_loss(*outputs, torch.empty(2, 0, 5), ignore=everything)
    loss.total.backward()
    assert loss.total == 0
    assert not outputs[1].grad.any()


def test_it_learns_to_find_a_square():
    images = torch.zeros(2, 3, 64, 64)
    images[0, :, 13:38, 6:32] = 1
    model = TinySSD(num_classes=1)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.02)
    for _ in range(25):
        optimiser.zero_grad()
        tiny_ssd_loss(*model(images), LABELS, negative_ratio=3, class_weight=1).total.backward()
        optimiser.step()
    anchors, logits, offsets = model(images)
    best = multibox_detection(logits.softmax(2).mT, offsets, anchors)[:, 0]
    assert best[0, 1] > 0.5 > best[1, 1]
    assert box_iou(best[:1, 2:], LABELS[0, :, 1:]) > 0.7


def test_an_export_takes_any_batch_at_an_odd_size():
    class Decoded(TinySSD):
        def forward(self, images):
            anchors, logits, offsets = super().forward(images)
            return decode_offsets(offsets.unflatten(1, (-1, 4)), anchors), logits

    model, images = Decoded(2).eval(), torch.rand(3, 3, 72, 100)
    batch = torch.export.Dim("batch")
    program = torch.export.export(model, (images[:2],), dynamic_shapes=[{0: batch}])
    assert_close(program.module()(images), model(images))


def test_importing_the_package_loads_no_slow_library():
    script = "import sys, torch; had = set(sys.modules); import boxwright_components; "
    script += "print(*{'timm', 'torchvision', 'triton'} & (set(sys.modules) - had), end='')"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == ""
