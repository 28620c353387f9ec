import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from boxwright.detections import Detections
from boxwright.errors import BoxwrightError
from boxwright.images import fit_image
from boxwright_pipelines.augmentation import shards
from boxwright_pipelines.augmentation.recipe import choose_policy
from boxwright_pipelines.config.augment import AugmentParams
from boxwright_pipelines.config.model import ModelParams
from boxwright_pipelines.config.train import TrainParams
from boxwright_pipelines.datasets.dataset import Dataset, Sample
from boxwright_pipelines.models import choose_model, config_class
from boxwright_pipelines.models.config import Setup
from boxwright_pipelines.training.prepare import choose_input
from boxwright_pipelines.training.schedule import choose_schedule


def read(sample):
    file = io.BytesIO()
    colour = (20 * int(sample.name), 90, 10)
    Image.new("RGB", (sample.width, sample.height), colour).save(file, "BMP")
    return file.getvalue()


def dataset(*kinds, task="detect"):
    """Seven images of each (size, side of its one object)."""
    samples = [
        Sample(str(i), f"{i:02}", *size, "train", Detections([0, 0, side, side], None, [0]))
        for size, side in kinds
        for i in range(7)
    ]
    return Dataset(task, "voc", ("thing",), (1,), tuple(samples), (), "", read)


def config(data, name="ssd", effort="quick", **model):
    params = ModelParams(**model)
    chosen = choose_input(name, data, params.image_size)
    return config_class(name).choose(name, Setup(data, chosen, params, TrainParams(), effort))


def policy(data, name="ssd", **augment):
    images = shards.ResizedImages(data, data.samples, config(data, name).input)
    return choose_policy(AugmentParams(**augment), data, images.config, images)


def test_small_objects_get_a_larger_input_and_are_trained_on_windows():
    large, small = (config(dataset(((1600, 1200), side))).input for side in (400, 40))
    assert large.window == large.usual_size == (320, 256)
    assert small.width > 600
    assert small.window[0] < 400


def test_the_scale_follows_the_objects_however_large_the_images():
    for size in ((4096, 2000), (12_000, 9000)):
        data = dataset((size, 40))
        chosen = config(data).input
        assert chosen.resize == "scale"
        assert chosen.size_of(data.samples[0]) == size
        assert max(chosen.width, chosen.height) <= 1280


def test_larger_images_of_the_same_scene_are_brought_to_one_area():
    data = dataset(((2000, 2000), 30), ((4000, 4000), 60))
    chosen = config(data).input
    assert chosen.size_of(data.samples[0]) == chosen.size_of(data.samples[-1])


def test_mixed_shapes_keep_their_aspect_ratio_and_windows_fit_inside_them():
    data = dataset(((900, 300), 40), ((300, 900), 40))
    chosen = config(data).input
    width, height = chosen.size_of(data.samples[0])
    assert width / height == pytest.approx(3, abs=0.02)
    assert chosen.size_of(data.samples[-1]) == (height, width)
    assert max(chosen.window) < height + 32
    assert config(data, image_size=(96, 160)).input.size_of(data.samples[0]) == (96, 160)


def test_objects_that_fill_only_a_strips_width_are_no_close_ups():
    assert not config(dataset(((480, 160), 100), ((160, 480), 100))).close_ups
    assert config(dataset(((200, 160), 120))).close_ups


def test_images_that_are_not_large_are_enlarged_no_more_than_their_objects_need():
    chosen = config(dataset(((1200, 1200), 28))).input
    assert 28 * chosen.scale == pytest.approx(18, abs=3.5)


def test_an_epoch_takes_several_windows_of_a_large_image():
    large, usual = config(dataset(((4000, 4000), 60))), config(dataset(((640, 480), 100)))
    assert choose_schedule(usual, TrainParams(), 30, 8).epoch_size == 30
    assert choose_schedule(large, TrainParams(), 30, 8).epoch_size > 200


def test_a_gpu_takes_larger_batches_as_far_as_its_memory_and_the_steps_allow():
    usual, full = config(dataset(((640, 480), 100))), TrainParams(effort="full")

    def batch_size(images, gigabytes, params=full):
        return choose_schedule(usual, params, images, 50, int(gigabytes * 1e9)).batch_size

    assert [batch_size(1900, gigabytes) for gigabytes in (0, 6, 80)] == [8, 16, 32]
    assert batch_size(50, 80) == batch_size(1900, 80, TrainParams(batch_size=8)) == 8


def test_objects_too_large_for_its_tiles_turn_mosaic_off_unless_it_was_asked_for():
    large = dataset(((600, 600), 450))
    assert policy(large).mosaic == 0
    assert policy(dataset(((600, 600), 100))).mosaic == 0.5
    assert policy(large, mosaic=0.3).mosaic == 0.3


def test_a_classifiers_image_always_keeps_its_one_label():
    chosen = policy(dataset(((64, 64), 64), task="classify"), "classifier", mosaic=1, min_visible=1)
    assert chosen.mosaic == chosen.min_visible == 0


def test_close_ups_get_the_least_input_unless_a_size_was_asked_for_or_small_objects_occur():
    data = dataset(((800, 600), 450))
    assert config(data).input.usual_size == (224, 160)
    with_smaller = dataset(((800, 600), 450), ((800, 600), 450), ((800, 600), 100))
    assert config(with_smaller).input.usual_size == (288, 224)
    assert not config(data, image_size=320).close_ups
    assert not config(data, weights="mine.safetensors").close_ups
    assert not config(dataset(((800, 600), 450), ((800, 600), 450), ((800, 600), 30))).close_ups


def test_close_ups_get_the_deeper_backbone_for_several_classes_or_full_effort():
    data = dataset(((800, 600), 450))
    one, two = (replace(data, classes=names) for names in (("a",), ("a", "b")))
    assert config(one).backbone.startswith("mobilenetv4")
    assert config(two).backbone == config(one, effort="full").backbone == "efficientnet_b0.ra_in1k"


def test_boxes_are_refined_where_a_few_anchors_cover_the_objects():
    data = dataset(((640, 480), 100))
    crowd = Detections.concatenate([data.samples[0].objects] * 20)
    crowded = replace(data, samples=tuple(replace(each, objects=crowd) for each in data.samples))
    assert config(data).refined > config(crowded).refined == 0


def test_the_input_takes_the_shape_of_the_images():
    width, height = config(dataset(((500, 2000), 200))).input.usual_size
    assert abs(height / width - 4) < 0.6
    assert config(dataset(((2000, 1000), 200)), image_size=512).input.usual_size == (512, 256)


def test_anchors_follow_the_smallest_and_largest_objects():
    assert config(dataset(((640, 640), 6))).strides == (4, 8, 16, 32)
    whole = config(dataset(((2000, 2000), 2000)), image_size=1280)
    assert whole.reg_max * whole.strides[-1] > 1280 / 2
    assert whole.input.window == whole.input.usual_size


def test_a_model_for_the_other_task_is_refused_with_the_right_names():
    with pytest.raises(BoxwrightError, match="classifier or resnet18_scratch"):
        choose_model("ssd", "classify")


@pytest.mark.parametrize(("limit", "tolerance"), [(1 << 30, 0), (0, 2)])
def test_packed_images_are_what_predict_would_see(tmp_path, monkeypatch, limit, tolerance):
    monkeypatch.setattr(shards, "IMAGES_PER_SHARD", 3)
    monkeypatch.setattr(shards, "PLAIN_BYTES_LIMIT", limit)
    data = dataset(((128, 64), 32))
    images = shards.ResizedImages(data, data.samples, choose_input("ssd", data, (64, 64)))
    stored = shards.write_shards(images, tmp_path)
    packed = replace(images, dataset=replace(data, read=None), shards=stored)
    for sample, image in zip(data.samples, packed, strict=True):
        expected = fit_image(read(sample), 64, 64).pixels.astype(int)
        assert np.abs(image.pixels - expected).max() <= tolerance
        assert image.objects.boxes.tolist() == [[0, 0, 16, 32]]
