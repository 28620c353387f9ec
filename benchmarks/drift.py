"""How often does `boxwright drift` raise an alarm, rightly and wrongly?

    python benchmarks/drift.py MODEL SOURCE OTHER_SOURCE [MODEL SOURCE OTHER_SOURCE ...]

The reference is made from the validation split alone, and samples of 50 are drawn from the test
split, so that no image is in both. The samples are compared as they are, changed, and replaced by
another dataset's images. The samples of a small test split overlap, so false alarms are also
counted with all held-out images dealt afresh, for each trial, into a sample and a reference.
"""

import argparse
import io
import random
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import methodcaller

from PIL import Image, ImageFilter

from boxwright import load
from boxwright.drift.comparison import compare
from boxwright.drift.reference import MAX_IMAGES, draw_sample
from boxwright.drift.statistics import Observation, Profile, observe
from boxwright.images import load_image
from boxwright.inference import predict_images
from boxwright.predictor import Predictor
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.dataset import Dataset, Split
from boxwright_pipelines.datasets.loading import read_source

SAMPLE = 50
TRIALS = 500
MOST_TEST_IMAGES = 120

CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "Saved again": lambda image: image,
    "Blurred": lambda image: image.filter(ImageFilter.GaussianBlur(2)),
    "Half as bright": lambda image: image.point(lambda value: value // 2),
}


def read_split(dataset: Dataset, split: Split, most: int) -> list[bytes]:
    samples = dataset.split(split)
    return [dataset.read(samples[index]) for index in draw_sample(len(samples), most)]


def changed(change: Callable[[Image.Image], Image.Image], file: bytes) -> bytes:
    change(load_image(file)).save(stream := io.BytesIO(), "JPEG", quality=85)
    return stream.getvalue()


def observe_all(model: Predictor, files: Sequence[bytes]) -> list[Observation]:
    pairs = zip(files, predict_images(model, files), strict=True)
    return [observe(file, found, model.info.thresholds) for file, found in pairs]


def alarm_rate(
    trials: Iterable[tuple[list[Observation], list[Observation]]], classes: Sequence[str]
) -> str:
    alarms = [
        any(row.moved for row in compare(Profile.of(reference), Profile.of(sample), classes))
        for reference, sample in trials
    ]
    return f"{sum(alarms) / len(alarms):.1%}"


def measure(model: Predictor, source: str, other: str) -> dict[str, str]:
    dataset = read_source(DataParams(source=source))
    if dataset.val_is_test:
        raise SystemExit(f"{source} needs both a validation and a test split.")
    test = read_split(dataset, "test", MOST_TEST_IMAGES)
    # At the test images' size, or size alone would give them away.
    resize = methodcaller("resize", load_image(test[0]).size)
    foreign = read_split(read_source(DataParams(source=other)), "train", len(test))
    pools = {
        "Unchanged": test,
        **{name: list(map(partial(changed, change), test)) for name, change in CHANGES.items()},
        "Another dataset": [changed(resize, file) for file in foreign],
    }
    reference = observe_all(model, read_split(dataset, "val", MAX_IMAGES))
    observed = {name: observe_all(model, files) for name, files in pools.items()}

    draw, classes = random.Random(0).sample, model.info.classes
    held_out = reference + observed["Unchanged"]
    deals = (draw(held_out, len(held_out)) for _ in range(TRIALS))
    row = {
        "Data": source.rstrip("/").rpartition("/")[2],
        "Reference / test": f"{len(reference)} / {len(test)}",
        "Dealt afresh": alarm_rate(((d[SAMPLE:], d[:SAMPLE]) for d in deals), classes),
    }
    for name, pool in observed.items():
        row[name] = alarm_rate(((reference, draw(pool, SAMPLE)) for _ in range(TRIALS)), classes)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="+", metavar="MODEL SOURCE OTHER_SOURCE")
    words = parser.parse_args().cases
    cases = zip(words[::3], words[1::3], words[2::3], strict=True)
    rows = [measure(load(model), source, other) for model, source, other in cases]
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
