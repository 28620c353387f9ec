import re

import numpy as np
import pytest
from PIL import Image

from boxwright.drawing import class_colour
from boxwright.errors import BoxwrightError
from boxwright_pipelines.commands.anchors import anchors


@pytest.fixture
def image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "black.jpg"
    Image.new("RGB", (400, 200)).save(path)
    return path


def extent(path, colour):
    """The corners of all that is drawn in a colour."""
    y, x = (np.asarray(Image.open(path)) == colour).all(axis=2).nonzero()
    return [x.min(), y.min(), x.max(), y.max()]


def test_the_point_and_three_scales_are_drawn_by_default(image, capsys):
    anchors(image)
    paths = capsys.readouterr().out.split()
    names = ["point", "4x4-0.15", "2x2-0.4", "1x1-0.8"]
    assert paths == [f"anchors/black-{name}.png" for name in names]
    assert extent(paths[2], class_colour(0)) == pytest.approx([20, 10, 380, 190], abs=1)


def test_the_anchors_of_a_point_keep_their_ratio_on_a_wide_image(image):
    anchors(image, point=(150, 120), size=[0.25], ratio=[4])
    left, _, right, bottom = extent("anchors/black-point.png", class_colour(0))  # captions on top
    assert [left, right, bottom] == pytest.approx([100, 200, 133], abs=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"point": (400, 0)}, "--point 400 0: choose a pixel of the 400 x 200 image"),
        ({"scale": ["4"]}, "such as 4x4:0.15"),
        ({"scale": ["0x4:0.1"]}, "use 1 to 128 rows and columns"),
        ({"size": [float("nan")]}, "--size nan"),
        ({"ratio": [0]}, "--ratio 0"),
    ],
)
def test_a_bad_option_is_named_and_nothing_is_written(image, options, message):
    with pytest.raises(BoxwrightError, match=re.escape(message)):
        anchors(image, **options)
    assert list(image.parent.iterdir()) == [image]


def test_a_missing_image_and_an_unusable_folder_are_named(image):
    with pytest.raises(BoxwrightError, match=r"absent\.jpg"):
        anchors(image.with_name("absent.jpg"))
    with pytest.raises(BoxwrightError, match="another folder with --out"):
        anchors(image, out=image)
