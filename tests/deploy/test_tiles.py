import json
from dataclasses import replace

import numpy as np
import pytest

from boxwright import load
from boxwright.errors import BoxwrightError
from boxwright.inference import Runner, predict_images
from boxwright.metadata import ModelInfo
from boxwright.tiling import PADDING, plan_layout, resized_size
from tests.deploy.onnx_models import picture, write_detector

OLD = ModelInfo("detect", "ssd", ("a", "b"), (1, 2), 128, 96, max_detections=200)
KNOWN = {"scale": 1.0, "image_size": (128, 96), "aspect_range": (4 / 3, 4 / 3), "max_pixels": 12288}
STRETCH = replace(OLD, **KNOWN, max_object=30)
AREA = replace(STRETCH, resize="area", width=192, height=192, aspect_range=(0.5, 2))
SCALE = replace(STRETCH, resize="scale", width=160, height=160)


class Blocks:
    """A faultless detector of `paint`'s blocks, which are told apart by their red."""

    def __init__(self, info, anywhere=True, longest=np.inf):
        self.info, self.one_run_a_core, self._longest = info, anywhere, longest
        self.inputs = []

    def run(self, pixels):
        self.inputs.append(pixels)
        rows = self.info.max_detections
        boxes, labels = np.zeros((len(pixels), rows, 4)), np.zeros((len(pixels), rows), int)
        counts = [0] * len(pixels)
        for i, image in enumerate(pixels):
            ids = np.where(image[..., 2] == 255, image[..., 0], 0)
            for number in np.setdiff1d(ids, [0])[:rows]:
                ys, xs = np.nonzero(ids == number)
                if max(np.ptp(xs), np.ptp(ys)) < self._longest:
                    box = np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
                    boxes[i, counts[i]], labels[i, counts[i]] = (
                        box / (ids.shape[::-1] * 2),
                        number % 2,
                    )
                    counts[i] += 1
        return boxes, np.full(labels.shape, 0.9), labels, counts


def paint(size, boxes):
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    for number, (x1, y1, x2, y2) in enumerate(boxes, 1):
        pixels[y1:y2, x1:x2] = (number, 0, 255)
    return pixels


def scatter(random, size):
    """Boxes that do not touch, from specks to some that are several tiles long."""
    boxes = []
    for longest in [400, 150, 150] + [60] * 20 + [25] * 60:
        sides = np.minimum(random.integers(3, longest, 2), size)
        corner = random.integers(0, size - sides + 1)
        if not any(
            (corner < box[2:] + 8).all() and (corner + sides > box[:2] - 8).all() for box in boxes
        ):
            boxes.append(np.r_[corner, corner + sides])
    return np.array(boxes)


@pytest.mark.parametrize("info", [STRETCH, AREA, SCALE], ids=lambda info: info.resize)
@pytest.mark.parametrize("seed", range(12))
def test_every_object_is_reported_once_and_whole(info, seed):
    random = np.random.default_rng(seed)
    size = random.integers(40, 600, 2)
    boxes = scatter(random, size)
    (found,) = predict_images(Blocks(info, anywhere=seed % 2), [paint(size, boxes)], tile="native")
    np.testing.assert_allclose(sorted(found.boxes.round().tolist()), sorted(boxes.tolist()))


def test_an_object_that_no_tile_recognises_is_found_in_the_overview():
    boxes = [(100, 120, 900, 700), (1000, 50, 1020, 70)]
    (found,) = predict_images(Blocks(SCALE, longest=120), [paint((1200, 1000), boxes)])
    np.testing.assert_allclose(sorted(found.boxes.tolist()), boxes, atol=16)


@pytest.mark.parametrize(
    ("info", "size", "mode", "resized"),
    [
        (OLD, (1080, 1920), "auto", (128, 96)),
        (OLD, (4096, 192), "auto", (2048, 96)),
        (OLD, (256, 4000), "auto", (128, 2000)),
        (OLD, (4096, 192), "off", (128, 96)),
        (STRETCH, (600, 400), "auto", (128, 96)),
        (STRETCH, (1280, 720), "auto", (128, 86)),
        (STRETCH, (400, 600), "auto", (128, 192)),
        (STRETCH, (600, 400), "native", (600, 400)),
        (replace(STRETCH, task="classify"), (4096, 192), "auto", (128, 96)),
        (AREA, (900, 1200), "auto", (96, 128)),
        (AREA, (8000, 400), "auto", (1568, 78)),
        (AREA, (8000, 400), "off", (192, 10)),
        (replace(SCALE, scale=0.5), (2000, 10), "auto", (1000, 5)),
        (SCALE, (1600, 800), "off", (160, 80)),
    ],
)
def test_an_image_is_resized_as_the_training_images_were(info, size, mode, resized):
    assert resized_size(info, *size, mode) == resized


@pytest.mark.parametrize("seed", range(20))
def test_tiles_cover_the_image_in_shapes_that_the_file_takes(seed):
    size = np.exp(np.random.default_rng(seed).uniform(0, 8, 2)).astype(int).tolist()
    for info in (STRETCH, AREA, SCALE):
        layout = plan_layout(info, *size, "native")
        covered = np.zeros(layout.resized[::-1], bool)
        for x1, y1, x2, y2 in (tile.box for tile in layout.grid):
            covered[y1:y2, x1:x2] = True
        assert covered.all()
        for width, height in {tile.padded for tile in layout.tiles}:
            assert (width % 32, height % 32) == (0, 0)
            assert max(width / info.width, height / info.height) <= 1


def test_mixed_shapes_are_padded_little_and_batched_by_shape():
    model = Blocks(SCALE, anywhere=False)
    sizes = [(150, 50), (50, 150), (150, 50), (3000, 1500), (50, 150)]
    found = list(predict_images(model, [paint(size, [(10, 20, 50, 45)]) for size in sizes]))
    np.testing.assert_allclose([each.boxes[0] for each in found], [(10, 20, 50, 45)] * 5, atol=0.01)
    assert [pixels.shape for pixels in model.inputs[:2]] == [(2, 64, 160, 3), (2, 160, 64, 3)]
    assert (model.inputs[0][:, 50:] == PADDING).all()


def test_the_limit_on_detections_holds_for_a_tile_and_not_for_the_image():
    runner = Runner(Blocks(replace(SCALE, max_detections=3)))
    spread = runner.one(paint((2000, 20), [(x, 0, x + 9, 9) for x in range(0, 2000, 200)]))
    assert (len(spread.prediction), spread.cutoff) == (10, 0)
    assert runner.one(paint((2000, 20), [(x, 0, x + 9, 9) for x in range(0, 80, 20)])).cutoff > 0


def test_a_file_of_any_input_size_is_format_2_and_gives_boxes_in_the_images_pixels(tmp_path):
    path = write_detector(tmp_path / "m.onnx", **KNOWN, resize="scale", width=96, height=96)
    model = load(path)
    assert json.loads(model.info.to_json())["format_version"] == 2
    for size in ((70, 40), (700, 300)):
        box = (size[0] - 50, 10, size[0], 30)
        assert model.predict(picture(size, red=box))[0].boxes.tolist() == [list(box)]
    with pytest.raises(BoxwrightError, match="auto, native or off"):
        model.predict(picture(), tile="on")


def test_the_summary_names_the_option_for_an_image_far_larger_than_any_in_training(cli, save):
    model = write_detector("m.onnx", **KNOWN)
    save("sheet.png", size=(512, 384), red=(200, 100, 220, 120), blue=(10, 10, 30, 30))
    save("usual.png", size=(160, 120))
    assert "1 image far larger" in (said := cli("predict", model, "sheet.png", "usual.png").stderr)
    assert "--tile native" in said
    native = cli("predict", model, "sheet.png", "--tile", "native")
    assert "far larger" not in native.stderr
    assert [200, 100, 220, 120] in [each["box"] for each in native.records[0]["detections"]]
