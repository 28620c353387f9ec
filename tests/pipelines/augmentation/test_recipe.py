import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from boxwright.detections import Detections
from boxwright.errors import BoxwrightError
from boxwright.images import fit_image
from boxwright_pipelines.augmentation import shards
from boxwright_pipelines.augmentation.recipe import choose_recipe
from boxwright_pipelines.config.augment import AugmentParams
from boxwright_pipelines.config.model import ModelParams
from boxwright_pipelines.datasets.dataset import Dataset, Sample


def read(sample):
    file = io.BytesIO()
    Image.new("RGB", (sample.width, sample.height), (20 * int(sample.name), 90, 10)).save(
        file, "PNG"
    )
    return file.getvalue()


def dataset(size, side, task="detect"):
    box, label = np.float32([[0, 0, side, side]]), np.array([0])
    samples = [
        Sample(str(i), f"{i:02}", *size, "train", Detections(box, None, label)) for i in range(7)
    ]
    return Dataset(task, "voc", ("thing",), (1,), tuple(samples), (), "", read)


def recipe(data, **model):
    return choose_recipe(data, ModelParams(**model), AugmentParams())


def test_small_objects_get_a_larger_input_and_are_trained_on_windows():
    large, small = recipe(dataset((1600, 1200), 400)), recipe(dataset((1600, 1200), 40))
    assert large.window == large.size == (320, 256)
    assert small.size[0] > 600
    assert small.window[0] < 400


def test_objects_too_large_for_its_tiles_turn_mosaic_off_unless_it_was_asked_for():
    large = dataset((600, 600), 450)
    assert recipe(large).policy.mosaic == 0
    assert recipe(dataset((600, 600), 100)).policy.mosaic == "auto"
    assert choose_recipe(large, ModelParams(), AugmentParams(mosaic=0.3)).policy.mosaic == 0.3


def test_close_ups_get_the_least_input_unless_a_size_was_asked_for_or_small_objects_occur():
    data = dataset((800, 600), 450)
    assert recipe(data).close_ups
    assert recipe(data).size == (288, 224)
    assert not recipe(data, image_size=320).close_ups
    assert not recipe(data, name="tiny_ssd").close_ups
    mixed = replace(data, samples=data.samples + dataset((800, 600), 30).samples[:2])
    assert not recipe(mixed).close_ups


def test_the_input_takes_the_shape_of_the_images():
    width, height = recipe(dataset((500, 2000), 200)).size
    assert height == 4 * width or abs(height / width - 4) < 0.6
    assert recipe(dataset((2000, 1000), 200), image_size=512).size == (512, 256)
    assert recipe(dataset((2000, 1000), 200), image_size=(96, 160)).size == (96, 160)


def test_anchors_follow_the_smallest_and_largest_objects():
    assert recipe(dataset((2000, 2000), 12)).strides == (4, 8, 16, 32)
    whole = recipe(dataset((2000, 2000), 2000), image_size=1280)
    assert (whole.steps - 1) * whole.strides[-1] > 1280 / 2
    assert whole.window == whole.size


def test_a_model_for_the_other_task_is_refused_with_the_right_names():
    with pytest.raises(BoxwrightError, match="classifier or resnet18_scratch"):
        recipe(dataset((64, 64), 64, "classify"), name="ssd")


@pytest.mark.parametrize(("limit", "tolerance"), [(1 << 30, 0), (0, 2)])
def test_packed_images_are_what_predict_would_see(tmp_path, monkeypatch, limit, tolerance):
    monkeypatch.setattr(shards, "IMAGES_PER_SHARD", 3)
    monkeypatch.setattr(shards, "PLAIN_BYTES_LIMIT", limit)
    data = dataset((128, 64), 32)
    shards.pack_split(data, "train", (64, 64), tmp_path)
    for sample, picture in zip(
        data.samples, shards.PackedSplit(data, "train", tmp_path), strict=True
    ):
        expected = fit_image(read(sample), 64, 64).pixels.astype(int)
        assert np.abs(np.asarray(picture.image) - expected).max() <= tolerance
        assert picture.boxes.tolist() == [[0, 0, 16, 32]]
