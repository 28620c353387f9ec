"""Class folders of plain colours, which a tiny network learns without fail."""

import numpy as np
from PIL import Image

COLOURS = {"red": (200, 30, 30), "blue": (30, 30, 200)}
SETTINGS = (
    "model.backbone=test_resnet",
    "model.weights=none",
    "model.image_size=32",
    "train.epochs=12",
    "train.batch_size=8",
    "train.workers=0",
)


def add_swatches(folder, split, count, seed):
    random = np.random.default_rng(seed)
    for name, colour in COLOURS.items():
        (folder / split / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = np.uint8(colour + random.integers(-30, 30, (32, 32, 3)))
            Image.fromarray(pixels).save(folder / split / name / f"{seed}-{number}.png")


def write_swatches(folder):
    for seed, (split, count) in enumerate({"train": 16, "val": 4, "test": 15}.items()):
        add_swatches(folder, split, count, seed)


def mislabel(folder, split):
    """Swap the two classes."""
    for old, new in (("red", "spare"), ("blue", "red"), ("spare", "blue")):
        (folder / split / old).rename(folder / split / new)
