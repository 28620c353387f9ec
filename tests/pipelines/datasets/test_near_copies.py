import random
from collections import Counter, defaultdict

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from boxwright_pipelines.datasets.checks.near_copies import group_copies, signature
from boxwright_pipelines.datasets.checks.summary import describe
from tests.pipelines.datasets.writers import (
    BOX,
    csv_text,
    encoded,
    jpeg,
    photo,
    plain_labels,
    problem,
    put,
    read,
    write_csv,
)

AUGMENTATIONS = (
    lambda image: image,
    lambda image: ImageEnhance.Brightness(image.transpose(Image.Transpose.ROTATE_90)).enhance(0.7),
    lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).resize((160, 160)),
    lambda image: image.crop((1, 1, 79, 59)),
)


def write(folder, images):
    for name, image in images.items():
        put(folder / f"{name}.jpg", encoded(image))
    put(folder / "labels.csv", csv_text({name: [BOX] for name in images}))
    return folder


def assert_together(dataset):
    splits = defaultdict(set)
    for sample in dataset.samples:
        splits[sample.name.partition("_")[0]].add(sample.split)
    assert {frozenset(found) for found in splits.values()} == {
        frozenset([split]) for split in ("train", "val", "test")
    }


def test_augmented_copies_stay_together_by_content(tmp_path):
    images = {
        f"{n}_{i}": change(photo(str(n)))
        for n in range(40)
        for i, change in enumerate(AUGMENTATIONS)
    }
    assert_together(read(write(tmp_path, images)))


@pytest.mark.parametrize("name", ["{0}_x_jpg.rf.{0:016x}{1:016x}", "{0}_x_aug{1}"])
def test_copies_that_no_longer_look_alike_stay_together_by_name(tmp_path, name):
    images = {name.format(n, i): photo(f"{n} {i}") for n in range(40) for i in range(3)}
    assert_together(read(write(tmp_path, images)))


def test_a_fixed_cameras_frames_are_not_chained_into_one_group(tmp_path):
    rng, frames = random.Random(0), {}
    for index in range(300):
        frames[f"frame{index}"] = frame = photo("belt", (160, 120))
        for _ in range(3):
            x, y = rng.randrange(150), rng.randrange(110)
            ImageDraw.Draw(frame).ellipse((x, y, x + 10, y + 10), "white")
    dataset = read(write(tmp_path, frames))
    counts = Counter(sample.split for sample in dataset.samples)
    assert counts == pytest.approx({"train": 225, "val": 30, "test": 45}, abs=20)
    assert not dataset.problems
    assert "data.group_by" in describe(dataset)


def test_near_copies_across_the_sources_splits_are_reported(tmp_path):
    write_csv(tmp_path / "train", plain_labels(20))
    write(tmp_path / "test", {"a": AUGMENTATIONS[2](photo("img3")), "b": photo("b")})
    leak = problem(read(tmp_path), "near copies across")
    assert leak.examples == ("test/a.jpg = train/images/img3.jpg",)


def test_unlabelled_images_are_never_masks_held_out_or_copies_of_those(tmp_path):
    write_csv(tmp_path / "train", plain_labels(20))
    write_csv(tmp_path / "valid", plain_labels(5, "held"))
    put(tmp_path / "new" / "good.jpg", jpeg("good"))
    put(tmp_path / "new" / "mirrored.jpg", encoded(AUGMENTATIONS[2](photo("held1"))))
    put(tmp_path / "test" / "secret.jpg", jpeg("secret"))
    put(tmp_path / "masks" / "img1.png", encoded(Image.new("L", (80, 60)), "PNG"))
    dataset = read(tmp_path)
    (sample,) = dataset.unlabelled
    assert (sample.name, sample.split, len(sample.objects)) == ("new/good.jpg", "train", 0)
    assert dataset.read(sample) == jpeg("good")
    assert not dataset.problems
    assert read(tmp_path, exclude=["good.jpg"]).digest != dataset.digest
    assert not read(tmp_path, unlabelled_as_background=True).unlabelled


def test_the_search_among_many_images_finds_the_planted_copies():
    rng = np.random.default_rng(0)
    originals = rng.integers(0, 256, (1500, 8, 8)).repeat(4, 1).repeat(4, 2)
    copies = (originals[:, ::-1] + rng.normal(0, 10, originals.shape)).clip(0, 255)
    signatures = [signature(t.astype(np.uint8)) for t in (*originals, *copies)]
    groups, _ = group_copies(list(map(str, range(3000))), signatures, [""] * 3000)
    assert np.equal(groups[:1500], groups[1500:]).mean() > 0.99
    assert len(set(groups)) >= 1500
