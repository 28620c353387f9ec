import pytest
import timm
import torch

from boxwright_components.models.backbone import FeatureMaps
from boxwright_components.models.classifier import balanced_cross_entropy, resnet18
from boxwright_components.models.freezing import freeze_all_layers, freeze_early_layers
from boxwright_components.models.ssd import SSD, SSDOutput, boxes_to_distances, sides_to_boxes
from boxwright_components.models.ssd_loss import ssd_loss

STRIDES = (8, 16, 32)
IMAGES = 255 * torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))


def feature_maps(name="mobilenetv4_conv_small"):
    torch.manual_seed(0)
    return FeatureMaps(timm.create_model(name, features_only=True), STRIDES, IMAGES)


def free_output():
    """An output whose logits are leaves, to see which of them a loss pulls on."""
    with torch.no_grad():
        output = SSD(feature_maps(), 2, STRIDES, 11, 16)(IMAGES)
    leaves = (tensor.clone().requires_grad_() for tensor in output[:2])
    return SSDOutput(*leaves, *output[2:])


@pytest.mark.parametrize("name", ["mobilenetv3_large_100", "resnet18", "convnext_atto"])
def test_any_backbone_gives_one_anchor_a_cell(name):
    output = SSD(feature_maps(name), 3, STRIDES, 11, 16)(IMAGES)
    assert output.logits.shape == (2, 8 * 12 + 4 * 6 + 2 * 3, 3)
    assert output.points[[0, 1, 12, -1]].tolist() == [[4, 4], [12, 4], [4, 12], [80, 48]]


def test_a_backbone_whose_maps_miss_the_rim_is_refused():
    network = timm.create_model("inception_v3", features_only=True)
    with pytest.raises(ValueError, match="does not cover the whole input"):
        FeatureMaps(network, STRIDES, torch.zeros(1, 3, 96, 96))


def test_sides_and_distances_are_inverses():
    output = free_output()
    boxes = sides_to_boxes(output.sides, output.points, output.strides)
    means = (output.sides.unflatten(2, (4, 12)).softmax(3) * torch.arange(12)).sum(3)
    torch.testing.assert_close(boxes_to_distances(boxes, output.points, output.strides), means)


def test_an_empty_image_teaches_background_except_in_ignored_regions():
    output = free_output()
    ignored = torch.tensor([[[0.0, 0, 32, 64]], [[0, 0, 0, 0]]])
    terms = ssd_loss(output, torch.zeros(2, 1, 4), torch.full((2, 1), -1), ignored, STRIDES[0])
    sum(terms.values()).backward()
    pushed_down = (output.logits.grad > 0).all(2)
    assert torch.equal(pushed_down[0], output.points[:, 0] > 32)
    assert pushed_down[1].all()
    assert not output.sides.grad.any()


def test_the_loss_leads_to_the_true_box():
    output = free_output()
    boxes, labels = torch.tensor([[[10.0, 14, 61, 43]]] * 2), torch.tensor([[1], [0]])
    optimizer = torch.optim.Adam(output[:2], lr=0.3)
    for _ in range(150):
        optimizer.zero_grad()
        sum(ssd_loss(output, boxes, labels, torch.zeros(2, 1, 4), STRIDES[0]).values()).backward()
        optimizer.step()
    best = output.logits.flatten(1).argmax(1)
    assert (best % 2).tolist() == [1, 0]
    torch.testing.assert_close(output.boxes()[[0, 1], best // 2], boxes[:, 0], atol=1, rtol=0)


@pytest.mark.parametrize("name", ["mobilenetv4_conv_small", "mobilenetv3_large_100", "resnet18"])
def test_freezing_changes_no_output_and_leaves_the_late_layers_learning(name):
    network = feature_maps(name)
    for _ in range(3):
        network.train()(IMAGES)  # so that batch norm has statistics worth folding
    before = network.eval()(IMAGES)
    freeze_early_layers(network, IMAGES, 8)
    after = network.eval()(IMAGES)
    torch.testing.assert_close(after, before, atol=1e-3, rtol=1e-3)
    assert [feature_map.requires_grad for feature_map in after] == [False, True, True]
    freeze_all_layers(network, IMAGES)
    torch.testing.assert_close(network.train()(IMAGES), before, atol=1e-3, rtol=1e-3)


def test_a_rare_class_is_not_outvoted_where_the_evidence_is_even():
    logits = torch.zeros(1, 2, requires_grad=True)
    labels = torch.tensor([0] * 95 + [1] * 5)
    balanced_cross_entropy(logits.expand(100, 2), labels, labels.bincount()).backward()
    torch.testing.assert_close(logits.grad, torch.zeros(1, 2))


def test_the_small_image_stem_halves_only_once():
    assert resnet18(32).forward_features(torch.zeros(2, 3, 32, 32)).shape == (2, 512, 2, 2)
