import numpy as np
import pytest
from PIL import Image, ImageDraw

from boxwright.detections import Detections
from boxwright_pipelines.augmentation.geometry import LabelledImage
from boxwright_pipelines.augmentation.symmetry import find_mirrored_classes

ARROW = np.array([(-1, -0.2), (0.2, -0.2), (0.2, -0.7), (1, 0), (0.2, 0.7), (0.2, 0.2), (-1, 0.2)])
OUTLINES = {
    "right": ARROW,
    "left": ARROW * (-1, 1),
    "up": ARROW[:, ::-1] * (1, -1),
    "down": ARROW[:, ::-1],
    "square": np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * 0.7,
    "bar": np.array([(-1, -0.2), (1, -0.2), (1, 0.2), (-1, 0.2)]),
}


def images(names, seed, boxed=False):
    """Shapes of any colour, size and place on noise. Unless `boxed`, the label is the image's."""
    random, drawn = np.random.default_rng(seed), []
    for class_id, name in list(enumerate(names)) * 60:
        ground = random.integers(0, 200, 3)
        image = Image.fromarray((ground + random.integers(0, 50, (64, 64, 3))).astype(np.uint8))
        angle = np.radians(random.uniform(-10, 10))
        turn = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
        points = OUTLINES[name] @ turn * random.uniform(13, 21) + random.uniform(22, 42, 2)
        ImageDraw.Draw(image).polygon(points.ravel().tolist(), tuple((ground + 150) % 256))
        box = [*points.min(0), *points.max(0)] if boxed else [0, 0, 64, 64]
        drawn.append(LabelledImage(np.asarray(image), Detections(box, None, [class_id])))
    return drawn


@pytest.mark.parametrize("boxed", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_classes_that_are_each_others_mirror_image_are_found(seed, boxed):
    drawn = images(["square", "left", "right"], seed, boxed=boxed)
    assert set(find_mirrored_classes(drawn)) == {1, 2}


@pytest.mark.parametrize("names", [["square", "up", "down"], ["up", "bar"], ["left", "square"]])
def test_other_classes_are_mirrored(names):
    assert find_mirrored_classes(images(names, seed=0)) is None
