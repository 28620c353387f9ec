"""Does `boxwright label --top` pick better images than chance?

    python benchmarks/active_learning.py DATASET [--seeds 0 1 2] [--set KEY=VALUE ...] [--work DIR]

For each seed, a model learns from a random tenth of the training images. As many again are then
chosen from the rest, by `boxwright label --top` or at random, and given their true labels, and a
new model learns from both tenths. Each is scored on the validation split; the test split is not
used. With `--work`, a model whose images and settings are unchanged is not trained again.
"""

import argparse
import hashlib
import json
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from training import parse_settings

from boxwright_pipelines import train
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.coco_export import to_coco
from boxwright_pipelines.datasets.dataset import Dataset, Sample
from boxwright_pipelines.datasets.loading import read_source

SHARE = 0.1


@dataclass(frozen=True)
class Run:
    model: str
    map: float
    map50: float
    boxes: int


def write_images(dataset: Dataset, samples: Sequence[Sample], folder: Path) -> None:
    for sample in samples:
        (folder / sample.name).parent.mkdir(parents=True, exist_ok=True)
        (folder / sample.name).write_bytes(dataset.read(sample))


def fit(dataset: Dataset, samples: Sequence[Sample], params: dict, work: Path) -> Run:
    """Train on `samples`, with the dataset's validation images as the only ones held out."""
    samples = sorted(samples, key=lambda sample: sample.name)
    key = json.dumps([[sample.digest for sample in samples], params], sort_keys=True)
    folder = work / hashlib.sha256(key.encode()).hexdigest()[:16]
    record = folder / "run.json"
    if not record.exists():
        subset = replace(dataset, samples=(*samples, *dataset.split("val")))
        write_images(dataset, subset.samples, folder / "data")
        (folder / "data" / "labels.json").write_text(json.dumps(to_coco(subset)))
        result = train(str(folder / "data"), folder / "project", params=params)
        val, boxes = result.metrics["val"], sum(len(sample.objects) for sample in samples)
        record.write_text(json.dumps([str(result.model_path), val["map"], val["map50"], boxes]))
    return Run(*json.loads(record.read_text()))


def choose_top(model: str, dataset: Dataset, pool: Sequence[Sample], count: int) -> list[Sample]:
    with tempfile.TemporaryDirectory() as scratch:
        images, out = Path(scratch, "pool"), Path(scratch, "out")
        write_images(dataset, pool, images)
        arguments = ["label", model, str(images), "--out", str(out), "--top", str(count)]
        paths = subprocess.check_output([sys.executable, "-m", "boxwright", *arguments], text=True)
    by_path = {str(images / sample.name): sample for sample in pool}
    return [by_path[path] for path in paths.splitlines()]


def compare(dataset: Dataset, params: dict, work: Path) -> dict[str, Run]:
    samples = dataset.split("train")
    random.Random(params["seed"]).shuffle(samples)
    count = round(SHARE * len(samples))
    first, pool = samples[:count], samples[count:]
    start = fit(dataset, first, params, work)
    at_random = fit(dataset, first + pool[:count], params, work)
    top = fit(dataset, first + choose_top(start.model, dataset, pool, count), params, work)
    return {"First tenth": start, "And a tenth at random": at_random, "And a tenth by `--top`": top}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--work", type=Path, help="a folder that keeps the models")
    options = parser.parse_args()

    params = parse_settings(options.set)
    dataset = read_source(DataParams(source=options.dataset))
    with tempfile.TemporaryDirectory() as scratch:
        work = (options.work or Path(scratch)).resolve()
        seeds = [compare(dataset, params | {"seed": seed}, work) for seed in options.seeds]
    print("| Labels | Boxes | mAP by seed | mAP | mAP50 |\n|---|--:|---|--:|--:|")
    for arm in seeds[0]:
        runs = [seed[arm] for seed in seeds]
        print(
            f"| {arm} | {statistics.mean(run.boxes for run in runs):.0f} "
            f"| {', '.join(f'{run.map:.3f}' for run in runs)} "
            f"| {statistics.mean(run.map for run in runs):.3f} "
            f"| {statistics.mean(run.map50 for run in runs):.3f} |"
        )


if __name__ == "__main__":
    main()
