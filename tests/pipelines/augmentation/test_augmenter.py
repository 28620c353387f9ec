import numpy as np
import pytest
from PIL import Image, ImageDraw

from boxwright.detections import Detections
from boxwright_pipelines.augmentation.augmenter import Augmenter
from boxwright_pipelines.augmentation.colour import jitter_colour
from boxwright_pipelines.augmentation.geometry import LabelledImage, Orientation
from boxwright_pipelines.augmentation.policy import Policy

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
    return LabelledImage(np.asarray(image), Detections(boxes, None, [0, 1]))


ORIGINALS = [original(seed) for seed in range(5)]


def augmenter(window=SIZE, **policy):
    return Augmenter(ORIGINALS, Policy(**policy), window, seed=3)


def covered(drawn, label, margin):
    mask = np.zeros(drawn.pixels.shape[:2], bool)
    for box in drawn.objects.boxes[drawn.objects.class_ids == label]:
        x1, y1, x2, y2 = np.round(box + np.array([-1, -1, 1, 1]) * margin).astype(int).clip(0)
        mask[y1:y2, x1:x2] = True
    return mask


@pytest.mark.parametrize("window", [SIZE, (96, 96)])
@pytest.mark.parametrize(
    "policy",
    [
        {"flip_left_right": 0.5, "flip_up_down": 0.5},
        {"quarter_turn": 0.7, "flip_left_right": 0.5, "scale": 0.3},
        {"scale": 1.0, "stretch": 0.5, "shift": 0.3},
        {"crop": 1.0, "min_visible": 0.5},
        {"mosaic": 1.0, "scale": 0.5, "flip_left_right": 0.5, "shift": 0.1},
    ],
)
def test_boxes_move_with_their_pixels(policy, window):
    for epoch in range(25):
        drawn = augmenter(window, **policy).draw(epoch, epoch)
        pixels = drawn.pixels
        for label in (0, 1):
            coloured = (pixels[..., label] > 200) & (pixels[..., 2] < 50)
            assert not (coloured & ~covered(drawn, label, 1)).any()
            assert coloured[covered(drawn, label, -2)].all()


def test_with_everything_off_an_image_is_its_original():
    drawn = augmenter().draw(4, 2)
    assert drawn.pixels.tobytes() == ORIGINALS[2].pixels.tobytes()
    assert np.array_equal(drawn.objects.boxes, ORIGINALS[2].objects.boxes)


def test_an_image_depends_only_on_seed_epoch_and_index():
    def draw(seed, epoch, index):
        return (
            Augmenter(ORIGINALS, Policy(scale=0.3, hue=0.1), SIZE, seed)
            .draw(epoch, index)
            .pixels.tobytes()
        )

    assert draw(0, 1, 2) == draw(0, 1, 2)
    assert len({draw(0, 1, 2), draw(1, 1, 2), draw(0, 2, 2), draw(0, 1, 2 + len(ORIGINALS))}) == 4


def test_a_crop_keeps_enough_of_each_object_and_a_shift_ignores_what_it_cuts():
    def ignored(**policy):
        images = (augmenter(min_visible=0.6, **policy).draw(epoch, 0) for epoch in range(40))
        return sum(drawn.objects.ignored.sum() for drawn in images)

    assert ignored(crop=1.0) == 0
    assert ignored(shift=0.5) > 0


def test_a_quarter_turn_never_mirrors():
    random, pixels = np.random.default_rng(0), ORIGINALS[0].pixels
    turns = {Orientation.draw(Policy(quarter_turn=1), random) for _ in range(20)}
    drawn = {turn.of_pixels(pixels).tobytes() for turn in turns}
    assert drawn == {np.rot90(pixels, times).tobytes() for times in (1, 3)}


@pytest.mark.parametrize("change", ["brightness", "contrast", "saturation", "hue"])
def test_each_colour_change_acts_and_keeps_grey_grey(change):
    image = Image.fromarray(np.uint8([[[200, 60, 30], [90, 90, 90]]]))
    policy = Policy(**{change: 0.4})
    colour, grey = np.asarray(jitter_colour(image, policy, np.random.default_rng(0)))[0].astype(int)
    assert np.abs(colour - [200, 60, 30]).max() > 10
    assert np.ptp(grey) <= 1
    assert (abs(grey[0] - 90) > 1) == (change in ("brightness", "contrast"))


def test_once_the_mosaic_is_closed_an_image_is_shown_alone_and_nearly_in_place():
    lively = augmenter(scale=0.35, stretch=0.1, shift=0.1, mosaic=1)
    for index, source in enumerate(ORIGINALS):
        closed = lively.draw(0, index, close_mosaic=True).objects
        assert 0 < np.abs(closed.boxes - source.objects.boxes).max() < 0.1 * max(SIZE)
        assert not np.array_equal(lively.draw(0, index).objects.boxes, closed.boxes)
