import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter

from boxwright import load
from boxwright.detections import Detections
from boxwright.drift import build_reference
from boxwright.drift.comparison import TOLERANCE, compare
from boxwright.drift.reference import MAX_IMAGES, MAX_LABELLED
from boxwright.drift.statistics import Observation, Profile, _sharpness, observe
from boxwright.images import load_image
from boxwright.inference import predict_images
from tests.deploy.onnx_models import CLASSES, picture, write_classifier, write_detector


def blocks(seed, count=50, colours=CLASSES):
    """Images of one block each, of any of these colours."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        x, y, width, height = rng.integers((2, 2, 18, 18), (30, 20, 30, 26)).tolist()
        block = {str(rng.choice(colours)): (x, y, x + width, y + height)}
        yield picture(strength=int(rng.integers(200, 240)), **block)


def with_reference(write, path, count=100):
    model, images = load(write(path), "cpu"), list(blocks(0, count))
    predictions = list(predict_images(model, images))
    reference = build_reference(images, lambda image: image, predictions, model.info.thresholds)
    return write(path, reference=reference)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("references")
    return {
        "detect": with_reference(write_detector, folder / "detector.onnx"),
        "classify": with_reference(write_classifier, folder / "classifier.onnx"),
    }


@pytest.fixture
def drift(cli):
    def run(model, images):
        Path("new").mkdir(exist_ok=True)
        for index, image in enumerate(images):
            image.save(f"new/{index}.png")
        return cli("drift", model, "new")

    return run


def moved(outcome):
    assert outcome.status == 1
    return set(re.search(r"^Drift: (.*)\.$", outcome.stdout, re.MULTILINE)[1].split("; "))


@pytest.mark.parametrize("task", ["detect", "classify"])
def test_other_images_of_the_same_kind_pass(drift, models, task):
    outcome = drift(models[task], blocks(1))
    assert (outcome.status, "No drift" in outcome.stdout) == (0, True)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda image: image.filter(ImageFilter.GaussianBlur(1)), {"sharpness is lower"}),
        (lambda image: image.resize((64, 96), 0), {"height is higher"}),
        (
            lambda image: ImageEnhance.Brightness(image).enhance(0.5),
            {"best score is lower", "detections an image is lower", "brightness is lower"},
        ),
    ],
)
def test_a_change_is_named(drift, models, change, expected):
    assert moved(drift(models["detect"], map(change, blocks(1)))) >= expected


def test_less_light_is_not_taken_for_blur(drift, models):
    dimmed = (ImageEnhance.Brightness(image).enhance(0.4) for image in blocks(1))
    assert "sharpness is lower" not in moved(drift(models["detect"], dimmed))


@pytest.mark.parametrize("task", ["detect", "classify"])
def test_a_new_mix_of_classes_is_named(drift, models, task):
    assert "share of blue is higher" in moved(drift(models[task], blocks(1, colours=["blue"])))


def test_deep_images_are_measured_in_the_models_range(drift):
    def thermal(seed):
        return [
            Image.fromarray(np.asarray(i.convert("L"), np.uint16) * 4 + 7000) for i in blocks(seed)
        ]

    scale, images = (7000, 7500), thermal(0)
    model = load(write_classifier(Path("model.onnx"), value_range=scale), "cpu")
    predictions = list(predict_images(model, images))
    reference = build_reference(images, lambda image: image, predictions, (), value_range=scale)
    path = write_classifier(Path("model.onnx"), value_range=scale, reference=reference)
    assert drift(path, thermal(1)).status == 0


@pytest.mark.parametrize(("suffix", "blur"), [("jpg", 0), ("jpg", 12), ("png", 12)])
def test_a_large_photo_measures_as_all_its_pixels_do(tmp_path, suffix, blur):
    noise = np.random.default_rng(0).integers(0, (255, 200, 150), (50, 500, 3), np.uint8)
    photo = Image.fromarray(noise).resize((4001, 402)).filter(ImageFilter.GaussianBlur(blur))
    (exif := Image.Exif())[0x0112] = 6
    photo.save(file := tmp_path / f"photo.{suffix}", exif=exif)
    whole = load_image(file)
    grey, (red, _, blue) = np.asarray(whole.convert("F").reduce(4)), np.mean(whole, (0, 1))

    measured = observe(file, Detections(), [0.5]).statistics

    assert (measured["width"], measured["height"]) == (402, 4001)
    assert measured["brightness"] == pytest.approx(grey.mean() / 255, rel=0.01)
    assert measured["colour"] == pytest.approx(red / blue, rel=0.01)
    # Rounding shows only where there is no detail, and must not be taken for drift even there.
    allowed = (TOLERANCE - 1) / 2 if blur else 0.01
    assert measured["sharpness"] == pytest.approx(_sharpness(grey), rel=allowed)


def test_an_unreadable_file_is_named_and_is_no_drift(drift, models):
    Path("new").mkdir()
    Path("new/cut.jpg").write_bytes(b"")
    outcome = drift(models["detect"], blocks(1))
    assert (outcome.status, "cut.jpg" in outcome.stderr) == (0, True)


def test_a_comparison_that_could_not_raise_an_alarm_is_refused(drift, models):
    assert drift(models["detect"], blocks(1, 3)).refused("too few", "50 images")
    tiny = with_reference(write_detector, Path("tiny.onnx"), count=3)
    assert drift(tiny, blocks(1)).refused("too few", "Label more")


@pytest.mark.parametrize(
    ("reference", "words"),
    [(None, "dvc repro"), ({"format_version": 1}, "damaged"), ({"format_version": 2}, "Upgrade")],
)
def test_a_file_without_a_usable_reference_is_refused(drift, reference, words):
    model = write_detector(Path("old.onnx"), reference=reference)
    assert drift(model, blocks(1, 1)).refused("old.onnx", words)


def test_the_reference_of_a_large_dataset_is_bounded():
    read, image, count = [], picture(), 100_000
    digests = (f"{index:08x}" * 8 for index in range(MAX_LABELLED + 1000))
    reference = build_reference(
        range(count), lambda i: read.append(i) or image, [Detections()] * count, [0.5], digests
    )
    assert len(set(read)) == MAX_IMAGES
    assert len(json.dumps(reference)) < 1_100_000


def profile(rng, count):
    """Images of a wide spread of brightness, and of twenty classes."""
    values, classes = rng.lognormal(0, 1, count), rng.integers(20, size=count)
    rows = zip(values.tolist(), classes.tolist(), strict=True)
    return Profile.of(Observation({"brightness": value}, {c: 1.0}) for value, c in rows)


def alarms(reference, now):
    return [row.moved for row in compare(reference, now, "abcdefghijklmnopqrst") if row.moved]


@pytest.mark.parametrize(("reference", "sample"), [(10, 50), (100, 50), (300, 8)])
def test_chance_seldom_raises_an_alarm(reference, sample):
    rng = np.random.default_rng(0)
    trials = (alarms(profile(rng, reference), profile(rng, sample)) for _ in range(100))
    assert sum(map(bool, trials)) <= 1


def test_a_steady_camera_may_vary_by_a_tenth_but_not_fail_on_a_third_of_its_images():
    def camera(*values):
        return Profile.of(Observation({"brightness": value}, {}) for value in values * 100)

    assert alarms(camera(0.5, 0.5, 0.5), camera(0.55, 0.55, 0.55)) == []
    assert alarms(camera(0.5, 0.5, 0.5), camera(0.5, 0.5, 0.1)) == ["lower"]
