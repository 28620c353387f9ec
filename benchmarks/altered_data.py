"""Accuracy on altered copies of a dataset: deeper pixels, mixed shapes, fewer labels.

    python benchmarks/altered_data.py DATASET grey 12-bit narrow-16-bit [--set KEY=VALUE ...]
    python benchmarks/altered_data.py DATASET mixed-shapes padded
    python benchmarks/altered_data.py DATASET quarter quarter-and-unlabelled

Each copy keeps the dataset's splits. It is trained on through the Python API, and its ONNX file is
scored on the held-out images, altered in the same way.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from training import parse_settings

from boxwright.detections import Detections
from boxwright.images import load_image
from boxwright_pipelines import check, evaluate, train
from boxwright_pipelines.datasets.coco_export import to_coco
from boxwright_pipelines.datasets.dataset import Dataset

Labelled = tuple[Image.Image, Detections]
Alteration = Callable[[Image.Image, Detections, np.random.Generator], Labelled]


def unchanged(image: Image.Image, objects: Detections, random: np.random.Generator) -> Labelled:
    return image, objects


def grey(image: Image.Image, objects: Detections, random: np.random.Generator) -> Labelled:
    return image.convert("L"), objects


def deeper(black: int, step: int) -> Alteration:
    """Grey in 16-bit files, each level spread over `step` values."""

    def alter(image: Image.Image, objects: Detections, random: np.random.Generator) -> Labelled:
        levels = np.asarray(image.convert("L"), np.uint16)
        values = black + levels * step + random.integers(step, size=levels.shape)
        return Image.fromarray(values.astype(np.uint16)), objects

    return alter


def strip(image: Image.Image, objects: Detections, random: np.random.Generator) -> Labelled:
    """A crop of 3:1 or 1:3, with the objects of which at least half shows."""
    side = min(image.size)
    size = random.permutation([side, side // 3])
    corner = random.integers(np.subtract(image.size, size), endpoint=True)
    moved = objects.shift(*-corner)
    clipped = moved.boxes.clip(0, np.tile(size, 2))
    shown, whole = ((boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (clipped, moved.boxes))
    crop = image.crop(np.r_[corner, corner + size].tolist())
    return crop, replace(moved, boxes=clipped)[shown >= whole / 2]


def padded(image: Image.Image, objects: Detections, random: np.random.Generator) -> Labelled:
    """The same crop, on a grey square."""
    image, objects = strip(image, objects, random)
    square = Image.new("RGB", (max(image.size),) * 2, (114, 114, 114))
    square.paste(image)
    return square, objects


ALTERATIONS: dict[str, Alteration] = {
    "grey": grey,
    "12-bit": deeper(black=0, step=16),
    "narrow-16-bit": deeper(black=29_000, step=4),
    "mixed-shapes": strip,
    "padded": padded,
    "quarter": unchanged,
    "quarter-and-unlabelled": unchanged,
}


def write_copy(dataset: Dataset, name: str, folder: Path) -> None:
    folder.mkdir()
    samples = []
    for index, sample in enumerate(dataset.samples):
        loses_labels = name.startswith("quarter") and sample.split == "train" and index % 4
        if loses_labels and name == "quarter":
            continue
        image, objects = ALTERATIONS[name](
            load_image(dataset.read(sample)), sample.objects, np.random.default_rng(index)
        )
        image.save(folder / f"{index}.png", compress_level=1)
        size = {"width": image.width, "height": image.height}
        if not loses_labels:
            samples.append(replace(sample, name=f"{index}.png", objects=objects, **size))
    coco = to_coco(replace(dataset, samples=tuple(samples)))
    (folder / "labels.json").write_text(json.dumps(coco))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset")
    parser.add_argument("alterations", nargs="+", choices=ALTERATIONS)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()

    dataset = check(args.dataset)
    print("| Copy | Validation mAP | mAP50 | Test mAP | mAP50 |\n|---|--:|--:|--:|--:|")
    for name in args.alterations:
        with tempfile.TemporaryDirectory() as scratch:
            data = Path(scratch, "data")
            write_copy(dataset, name, data)
            model = train(data, Path(scratch, "run"), parse_settings(args.set)).model_path
            scores = [evaluate(model, data, split=split) for split in ("val", "test")]
        cells = (f"{each[key]:.3f}" for each in scores for key in ("map", "map50"))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
