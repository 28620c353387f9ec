"""The built-in dataset: fruit composited onto tables, generated offline from a seed."""

from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from boxwright_pipelines.datasets.dataset import SPLITS
from boxwright_pipelines.datasets.demo import art
from boxwright_pipelines.datasets.formats.labels import Box

CLASSES = art.CLASSES

_EMPTY_EVERY = 13  # images
_MAX_HIDDEN = 0.3  # of a box, by any one other
_TRIES = 8  # to find an object a place
_SPLIT_CYCLE = ("train", "val", "test", "train", "train", "train", "train")


def write_demo(
    folder: Path, *, images: int = 300, size: tuple[int, int] = (320, 256), seed: int = 0
) -> None:
    """Write a Pascal VOC dataset with splits. `size` is (width, height).

    More `images` with the same seed leave the earlier ones, and their splits, as they were.
    """
    for part in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    members: dict[str, list[str]] = {split: [] for split in SPLITS}
    for index in range(images):
        name = f"picnic_{index:05}"
        rng = np.random.default_rng([seed, index])
        count = 0 if index % _EMPTY_EVERY == _EMPTY_EVERY - 1 else int(rng.integers(2, 7))
        image, boxes = _scene(rng, size, count)
        image.save(folder / "JPEGImages" / f"{name}.jpg", quality=90)
        (folder / "Annotations" / f"{name}.xml").write_text(_voc(name, size, boxes))
        members[_SPLIT_CYCLE[index % len(_SPLIT_CYCLE)]].append(f"{name}\n")
    for split, names in members.items():
        (folder / "ImageSets" / "Main" / f"{split}.txt").write_text("".join(names))


def _scene(rng: Generator, size: tuple[int, int], count: int) -> tuple[Image.Image, list[Box]]:
    image = art.background(rng, size)
    for kind in rng.choice(art.DISTRACTORS, rng.integers(1, 5)):
        cutout = _cutout(rng, kind, min(size) * rng.uniform(0.12, 0.28))
        _lay(image, cutout, _place(rng, kind, cutout, size))
    boxes: list[Box] = []
    for kind in rng.choice(CLASSES, count):
        scale = np.exp(rng.uniform(np.log(0.19), np.log(0.48)))
        cutout = _cutout(rng, kind, min(size) * scale)
        places = (_place(rng, kind, cutout, size) for _ in range(_TRIES))
        if box := next((new for new in places if not any(_hides(new, old) for old in boxes)), None):
            _lay(image, cutout, box)
            boxes.append(box)
    return image, boxes


def _cutout(rng: Generator, kind: str, side: float) -> Image.Image:
    """A sprite scaled, stretched a little, turned, and cropped to what shows."""
    sprite = art.sprite(kind, int(rng.integers(art.VARIANTS)))
    if rng.random() < 0.5:
        sprite = sprite.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    width, height = (max(8, round(side * stretch)) for stretch in rng.uniform(0.92, 1.08, 2))
    sprite = sprite.resize((width, height), Image.Resampling.BILINEAR)
    sprite = sprite.rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR, expand=True)
    return sprite.crop(sprite.getchannel("A").point([0] * 48 + [255] * 208).getbbox())


def _place(rng: Generator, kind: str, cutout: Image.Image, size: tuple[int, int]) -> Box:
    x = int(rng.integers(max(1, size[0] - cutout.width + 1)))
    y = int(rng.integers(max(1, size[1] - cutout.height + 1)))
    return Box(str(kind), x, y, x + cutout.width, y + cutout.height)


def _hides(first: Box, second: Box) -> bool:
    width = min(first.x2, second.x2) - max(first.x1, second.x1)
    height = min(first.y2, second.y2) - max(first.y1, second.y1)
    smaller = min((box.x2 - box.x1) * (box.y2 - box.y1) for box in (first, second))
    return max(width, 0) * max(height, 0) > _MAX_HIDDEN * smaller


def _lay(image: Image.Image, cutout: Image.Image, box: Box) -> None:
    x, y, blur = int(box.x1), int(box.y1), max(1, max(cutout.size) // 22)
    margin = 3 * blur
    alpha = cutout.getchannel("A").point([value * 2 // 5 for value in range(256)])
    shadow = alpha.crop((-margin, -margin, cutout.width + margin, cutout.height + margin))
    shadow = shadow.filter(ImageFilter.GaussianBlur(blur))
    image.paste((20, 14, 10), (x - margin + blur, y - margin + blur), shadow)
    image.paste(cutout, (x, y), cutout)


def _voc(name: str, size: tuple[int, int], boxes: list[Box]) -> str:
    objects = "".join(
        f"  <object>\n    <name>{box.label}</name>\n    <bndbox><xmin>{box.x1}</xmin>"
        f"<ymin>{box.y1}</ymin><xmax>{box.x2}</xmax><ymax>{box.y2}</ymax></bndbox>\n  </object>\n"
        for box in boxes
    )
    return (
        f"<annotation>\n  <filename>{name}.jpg</filename>\n"
        f"  <size><width>{size[0]}</width><height>{size[1]}</height></size>\n"
        f"{objects}</annotation>\n"
    )
