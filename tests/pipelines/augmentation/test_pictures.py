import numpy as np
import pytest
from boxwright_pipelines.augmentation.pictures import Augmenter
from PIL import Image, ImageDraw

from boxwright_pipelines.augmentation.colour import jitter_colour
from boxwright_pipelines.augmentation.geometry import Picture
from boxwright_pipelines.config.augment import AugmentParams

OFF = dict.fromkeys(AugmentParams.model_fields, 0.0)
SIZE = (160, 128)


def original(seed):
    """A red object of class 0 and a green one of class 1, on black."""
    random = np.random.default_rng(seed)
    image = Image.new("RGB", SIZE)
    boxes = []
    for colour, left in (((255, 0, 0), 0), ((0, 255, 0), 80)):
        x, y = left + random.integers(4, 36), random.integers(4, 80)
        width, height = random.integers(20, 40, 2)
        ImageDraw.Draw(image).rectangle([x, y, x + width - 1, y + height - 1], fill=colour)
        boxes.append([x, y, x + width, y + height])
    return Picture(image, np.float32(boxes), np.array([0, 1]), np.zeros(2, bool))


ORIGINALS = [original(seed) for seed in range(5)]


def augmenter(window=SIZE, **policy):
    return Augmenter(ORIGINALS, AugmentParams(**OFF | policy), window, seed=3)


def covered(picture, label, margin):
    mask = np.zeros(picture.image.size[::-1], bool)
    for box in picture.boxes[picture.labels == label]:
        x1, y1, x2, y2 = np.round(box + np.array([-1, -1, 1, 1]) * margin).astype(int).clip(0)
        mask[y1:y2, x1:x2] = True
    return mask


@pytest.mark.parametrize("window", [SIZE, (96, 96)])
@pytest.mark.parametrize(
    "policy",
    [
        {"flip_left_right": 0.5, "flip_up_down": 0.5},
        {"scale": 1.0, "stretch": 0.5, "shift": 0.3},
        {"crop": 1.0, "min_visible": 0.5},
        {"mosaic": 1.0, "scale": 0.5, "flip_left_right": 0.5, "shift": 0.1},
    ],
)
def test_boxes_move_with_their_pixels(policy, window):
    for epoch in range(25):
        picture = augmenter(window, **policy).draw(epoch, epoch)
        pixels = np.asarray(picture.image)
        for label in (0, 1):
            coloured = (pixels[..., label] > 200) & (pixels[..., 2] < 50)
            assert not (coloured & ~covered(picture, label, 1)).any()
            assert coloured[covered(picture, label, -2)].all()


def test_with_everything_off_a_picture_is_its_original():
    picture = augmenter().draw(4, 2)
    assert picture.image.tobytes() == ORIGINALS[2].image.tobytes()
    assert np.array_equal(picture.boxes, ORIGINALS[2].boxes)


def test_a_picture_depends_only_on_seed_epoch_and_index():
    def draw(seed, epoch, index):
        return Augmenter(ORIGINALS, AugmentParams(), SIZE, seed).draw(epoch, index).image.tobytes()

    assert draw(0, 1, 2) == draw(0, 1, 2)
    assert len({draw(0, 1, 2), draw(1, 1, 2), draw(0, 2, 2), draw(0, 1, 2 + len(ORIGINALS))}) == 4


def test_a_crop_keeps_enough_of_each_object_and_a_shift_ignores_what_it_cuts():
    def ignored(**policy):
        drawn = (augmenter(min_visible=0.6, **policy).draw(epoch, 0) for epoch in range(40))
        return sum(picture.ignored.sum() for picture in drawn)

    assert ignored(crop=1.0) == 0
    assert ignored(shift=0.5) > 0


def test_a_classifiers_picture_always_keeps_its_one_label():
    whole = Picture(
        Image.new("RGB", SIZE), np.float32([[0, 0, *SIZE]]), np.array([2]), np.zeros(1, bool)
    )
    harsh = AugmentParams(scale=3, shift=0.5, crop=0.5, min_visible=1, mosaic=1)
    for epoch in range(100):
        picture = Augmenter([whole], harsh, SIZE, 0, "classify").draw(epoch, 0)
        assert picture.labels[~picture.ignored].tolist() == [2]


@pytest.mark.parametrize("change", ["brightness", "contrast", "saturation", "hue"])
def test_each_colour_change_acts_and_keeps_grey_grey(change):
    image = Image.fromarray(np.uint8([[[200, 60, 30], [90, 90, 90]]]))
    policy = AugmentParams(**OFF | {change: 0.4})
    colour, grey = np.asarray(jitter_colour(image, policy, np.random.default_rng(0)))[0].astype(int)
    assert np.abs(colour - [200, 60, 30]).max() > 10
    assert np.ptp(grey) <= 1
    assert (abs(grey[0] - 90) > 1) == (change in ("brightness", "contrast"))


def test_a_calm_picture_shows_one_image_nearly_in_place():
    lively = augmenter(scale=0.35, stretch=0.1, shift=0.1, mosaic=1)
    for index, source in enumerate(ORIGINALS):
        calm = lively.draw(0, index, calm=True)
        assert 0 < np.abs(calm.boxes - source.boxes).max() < 0.1 * max(SIZE)
        assert not np.array_equal(lively.draw(0, index).boxes, calm.boxes)
