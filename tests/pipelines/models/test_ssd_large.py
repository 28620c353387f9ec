import io
import os
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from boxwright import load
from boxwright.detections import Detections
from boxwright.errors import BoxwrightError
from boxwright_components.models.foundation import MAP_CHANNELS, MAP_STRIDES
from boxwright_components.models.ssd_large import LargeSSD
from boxwright_pipelines import check, evaluate, train
from boxwright_pipelines.augmentation.policy import Policy
from boxwright_pipelines.augmentation.shards import ResizedImages
from boxwright_pipelines.augmentation.sizing import InputConfig
from boxwright_pipelines.datasets.dataset import Dataset, Sample
from boxwright_pipelines.datasets.demo import write_demo
from boxwright_pipelines.models.ssd_large.cache import FeatureCache
from boxwright_pipelines.models.ssd_large.views import FeatureBatches, compute_views
from boxwright_pipelines.training.lineage import trained_on
from tests.projects import bare_project, boxwright, run_stages, set_params

PARAMS = {"model.name": "ssd_large", "model.image_size": 128, "train.device": "cpu"}


class Pooling(torch.nn.Module):
    """A backbone whose every channel is the mean red of its cell, which shows where a box is."""

    def __init__(self):
        super().__init__()
        self.normalize = torch.nn.Identity()
        self.detr, self.dino = _Pools((8, 256), (16, 512), (32, 512)), _Pools((16, 768))


class _Pools(torch.nn.Module):
    def __init__(self, *maps):
        super().__init__()
        self.maps = maps

    def forward(self, images):
        return [
            torch.nn.functional.avg_pool2d(images[:, :1].float(), stride)
            .permute(0, 2, 3, 1)
            .expand(-1, -1, -1, channels)
            for stride, channels in self.maps
        ]


def red_boxes(size=(384, 256), tile=1024):
    def read(sample):
        image, file = Image.new("RGB", size), io.BytesIO()
        image.paste("red", tuple(sample.objects.boxes[0].astype(int)))
        image.save(file, "BMP")
        return file.getvalue()

    boxes = [[30 + 40 * i, 20 * i, 150 + 40 * i, 90 + 20 * i] for i in range(5)]
    samples = [
        Sample(str(i), f"{i:08x}", *size, "train", Detections(box, None, [0]))
        for i, box in enumerate(boxes)
    ]
    dataset = Dataset("detect", "voc", ("red",), (1,), tuple(samples), (), "", read)
    shape = {"resize": "scale", "scale": 1.0, "image_size": size, "window": (224, 224)}
    return ResizedImages(dataset, samples, InputConfig(width=tile, height=tile, **shape))


@pytest.mark.parametrize("tile", [1024, 256])
def test_boxes_move_with_the_maps_through_views_windows_and_zooms(tmp_path, tile):
    policy = Policy(flip_left_right=0.5, flip_up_down=0.5, quarter_turn=0.5, scale=0.35)
    views = compute_views(
        red_boxes(tile=tile), policy, "full", FeatureCache(Pooling(), tmp_path, 1)
    )
    padding = [torch.zeros(channels) for channels in (256, 512, 512, 768)]
    batches = FeatureBatches(views, policy, (224, 224), 0, torch.float32, padding)
    drawn = [batches(epoch, range(5), close_mosaic=False) for epoch in range(10)]
    assert {batch.boxes.shape[1] for batch in drawn} == {1, 2}  # some are mixed up
    assert {batches(epoch, range(5), close_mosaic=True).boxes.shape[1] for epoch in range(5)} == {1}
    for batch in drawn:
        for maps in (batch.inputs[0], batch.inputs[3]):
            for red, boxes in zip(maps[..., 0].numpy() / 255, batch.boxes.numpy(), strict=True):
                area, box = (boxes[:, 2:] - boxes[:, :2]).prod(1).mean() / 224**2, boxes[0]
                assert red.mean() == pytest.approx(area, abs=0.03)
                if area > 0.05 and len(boxes) == 1:
                    for axis, profile in enumerate((red.sum(0), red.sum(1))):
                        places = (np.arange(len(profile)) + 0.5) * 224 / len(profile)
                        middle = (profile * places).sum() / profile.sum()
                        assert middle == pytest.approx((box[axis] + box[axis + 2]) / 2, abs=4)


@pytest.mark.parametrize(("blocks", "sees"), [(0, False), (5, True)])
def test_context_lets_the_finest_anchors_see_a_far_side(blocks, sees):
    torch.manual_seed(0)
    network = LargeSSD(Pooling(), 1, 15, blocks).eval()
    sizes = zip(MAP_STRIDES, MAP_CHANNELS, strict=True)
    maps = [torch.randn(1, 384 // s, 384 // s, c, requires_grad=True) for s, c in sizes]
    network(maps).sides[0, 0].sum().backward()
    assert maps[3].grad[0, 0, 320 // 16].any() == sees


def test_the_cache_keeps_to_its_bound_and_mends_a_damaged_entry(tmp_path):
    cache = FeatureCache(Pooling(), tmp_path, gigabytes=0.0005)
    images = np.random.default_rng(0).integers(0, 256, (30, 64, 64, 3), np.uint8)
    kept, first = cache.entry("detr", images[0], keep=True), cache.maps(images[1])
    for image in images[2:]:
        cache.maps(image)
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 500_000
    assert kept.exists()
    cache.entry("dino", images[1]).write_bytes(b"damaged")
    torch.testing.assert_close(cache.maps(images[1]), first, rtol=0, atol=0)


def test_features_that_cannot_fit_are_refused_at_once(tmp_path):
    with pytest.raises(BoxwrightError, match=r"train\.cache_gb of 1 or more"):
        compute_views(red_boxes(), Policy(), "full", FeatureCache(Pooling(), tmp_path, 0.001))
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large") / "data"
    write_demo(folder, images=56, size=(128, 128))
    return folder


def test_it_goes_to_one_proved_file_and_a_second_run_computes_only_new_images(data, tmp_path):
    trained = train(data, tmp_path, PARAMS | {"train.epochs": 30})
    assert load(trained.model_path).info.model == "ssd_large"
    assert trained.metrics["test"]["map50"] > 0.5
    scored = evaluate(trained.model_path, data, split="test")
    assert scored["map"] == pytest.approx(trained.metrics["test"]["map"], abs=0.03)

    def written():
        return {path: path.stat().st_ino for path in (tmp_path / ".boxwright/features").iterdir()}

    before, checkpoints = written(), []
    project = bare_project(tmp_path, data, "model.weights=pretrained", "train.epochs=1")
    set_params(project, *(f"{key}={value}" for key, value in PARAMS.items()))
    for _ in range(2):
        checkpoints.append(run_stages(project).checkpoint.read_bytes())
        assert written() == before
        shutil.rmtree(project.state / "resume")
    assert checkpoints[0] == checkpoints[1]


def test_without_the_hub_it_says_how_to_use_local_weights(data, tmp_path, monkeypatch):
    project = bare_project(tmp_path, data, "model.name=ssd_large", "model.weights=pretrained")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    result = boxwright(run_stages(project, "augment"), "stage", "train", check=False)
    assert result.returncode == os.EX_TEMPFAIL
    assert "detr.safetensors" in result.stdout


def test_it_labels_the_images_that_have_none_for_the_fast_detector(data, tmp_path):
    source = shutil.copytree(data, tmp_path / "data")
    shutil.rmtree(source / "ImageSets", ignore_errors=True)
    for label in sorted(source.glob("Annotations/*.xml"))[20:]:
        label.unlink()
    dataset = check(source)
    project = bare_project(tmp_path / "project", source, "model.weights=pretrained")
    set_params(project, "train.unlabelled=5", "train.max_minutes=0.02")
    seen = trained_on(run_stages(project).checkpoint)
    assert sum(sample.digest in seen for sample in dataset.unlabelled) == 5
    assert not any(sample.digest in seen for sample in dataset.samples if sample.split != "train")
