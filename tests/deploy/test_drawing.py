from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from boxwright import drawing
from boxwright.drawing import class_colour, draw_boxes

YELLOW = (255, 255, 0)


def ink_height(drawn):
    """The height of dark lettering on a white and yellow image."""
    return np.count_nonzero((np.asarray(drawn)[..., 0] < 128).any(axis=1))


@pytest.mark.parametrize("side", [96, 640, 3000])
@pytest.mark.parametrize("corner", [0, 0.5, 0.97])
def test_a_caption_is_whole_and_legible_at_any_size_and_place(side, corner):
    blank = Image.new("RGB", (side, side), "white")
    drawn = draw_boxes(blank, [[corner * side, corner * side, side, side]], ["HH"], [YELLOW])
    assert ink_height(drawn) >= max(8, side / 80)
    assert ink_height(blank) == 0


def test_boxes_are_drawn_where_they_are_with_corners_in_either_order():
    blank = Image.new("L", (100, 100))
    drawn = draw_boxes(blank, np.array([[60, 70, 20, 30]], np.float32), [""], [YELLOW])
    assert drawn.getbbox() == (20, 30, 61, 71)
    assert (drawn.getpixel((20, 50)), drawn.getpixel((40, 50))) == (YELLOW, (0, 0, 0))
    assert draw_boxes(blank, [], [], []).getbbox() is None


@pytest.mark.parametrize("caption", ["Größe", "кот", "猫", "two\nlines"])
def test_a_caption_in_any_script_leaves_a_mark(caption):
    blank = Image.new("RGB", (200, 200))
    assert draw_boxes(blank, [[50, 50, 90, 90]], [caption], [YELLOW]).getbbox()[1] < 50


@pytest.mark.parametrize("seed", range(5))
def test_captions_never_overprint(seed, monkeypatch):
    places = []
    tag = Image.new("RGB", (50, 14))
    monkeypatch.setattr(drawing, "_tag", lambda *_: tag)
    monkeypatch.setattr(Image.Image, "paste", lambda _, tag, corner: places.append(corner))
    corners = np.random.default_rng(seed).uniform(0, 120, (30, 2))
    boxes = np.hstack([corners, corners + 40])
    draw_boxes(Image.new("RGB", (160, 160)), boxes, ["a"] * 30, [YELLOW] * 30)
    assert len(places) >= 10
    for one, other in combinations(np.array(places), 2):
        assert (abs(one - other) >= tag.size).any()


def test_the_first_classes_have_clearly_different_colours():
    colours = np.array([class_colour(index) for index in range(10)])
    distances = np.linalg.norm(colours[:, None] - colours, axis=2)
    assert distances[np.triu_indices(10, 1)].min() > 60


def test_predict_draws_each_readable_image(cli, save, photos, detector):
    save("photos/a.png", size=(320, 240), red=(80, 60, 160, 180))
    cli("predict", detector, photos, "--draw", "drawn")
    assert sorted(path.name for path in Path("drawn").iterdir()) == ["a.jpg", "b.jpg"]
    with Image.open("drawn/a.jpg") as drawn:
        assert drawn.size == (320, 240)
        assert drawn.getpixel((80, 120)) == pytest.approx(class_colour(0), abs=40)


def test_a_thumbnail_is_enlarged_to_hold_its_class(cli, save, classifier):
    save("a.png", size=(32, 32), blue=(0, 0, 32, 32))
    cli("predict", classifier, "a.png", "--draw", "drawn")
    with Image.open("drawn/a.jpg") as drawn:
        assert drawn.size == (160, 160)
        assert drawn.getpixel((0, 80)) == pytest.approx(class_colour(2), abs=40)


@pytest.mark.parametrize("folder", ["set", "other"])
def test_drawing_never_replaces_a_photo(cli, save, detector, folder):
    save("set/a.jpg")
    save("other/a.jpg")
    before = Path(folder, "a.jpg").read_bytes()
    assert cli("predict", detector, "set", "--draw", folder).refused("overwrite", "a.jpg")
    assert Path(folder, "a.jpg").read_bytes() == before


def test_drawings_inside_the_input_folder_do_not_become_inputs(cli, save, detector):
    save("set/a.jpg")
    for _ in range(2):
        assert cli("predict", detector, "set", "--draw", "set/drawn").images == ["set/a.jpg"]
    assert cli("predict", detector, "set/drawn/a.jpg", "--draw", "set/drawn").refused("overwrite")
