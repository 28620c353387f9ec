"""How many planted label mistakes come near the top of reports/label_mistakes.csv.

    python benchmarks/label_mistakes.py SOURCE [--share 0.05] [--seed 0] [--work DIR]

A share of the training boxes is spoiled, half dropped and half given another class, and a model is
trained on the spoiled labels with the default parameters. The source's own mistakes stay in the
list and count against it. With --work, a second run scores the project that the first one left.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import hotcoco
import numpy as np

from boxwright_pipelines.config.params import source_params
from boxwright_pipelines.datasets.coco_export import to_coco
from boxwright_pipelines.datasets.dataset import SPLITS, Dataset
from boxwright_pipelines.datasets.loading import read_source

STAGES = ("plan", "download", "augment", "train", "evaluate", "export", "report")
KINDS = ("missing", "wrong_class")
CORNERS = ("x1", "y1", "x2", "y2")


@dataclass(frozen=True)
class Planted:
    image: str
    kind: str
    label: str  # the true class
    box: np.ndarray


def spoil(dataset: Dataset, share: float, seed: int) -> tuple[Dataset, list[Planted]]:
    """The dataset with each image renamed to SPLIT/NUMBER, and what was done to its labels."""
    random = np.random.default_rng(seed)
    samples = [
        replace(s, name=f"{s.split}/{i}{Path(s.name).suffix}")
        for i, s in enumerate(dataset.samples)
    ]
    boxes = [
        (i, j) for i, s in enumerate(samples) if s.split == "train" for j in range(len(s.objects))
    ]
    chosen = random.choice(boxes, round(share * len(boxes)), replace=False).tolist()
    planted = []
    # Last boxes first, so that dropping one does not renumber those still to come.
    for order, (i, j) in sorted(enumerate(chosen), key=lambda pair: pair[1], reverse=True):
        objects, kind, count = samples[i].objects, KINDS[order % 2], len(dataset.classes)
        class_ids = objects.class_ids.copy()
        planted.append(
            Planted(samples[i].name, kind, dataset.classes[class_ids[j]], objects.boxes[j])
        )
        if kind == "missing":
            objects = objects[np.arange(len(objects)) != j]
        else:
            class_ids[j] = (class_ids[j] + random.integers(1, count)) % count
            objects = replace(objects, class_ids=class_ids)
        samples[i] = replace(samples[i], objects=objects)
    return replace(dataset, samples=tuple(samples)), planted


def train(original: Dataset, spoiled: Dataset, work: Path) -> None:
    for source, sample in zip(original.samples, spoiled.samples, strict=True):
        path = work / "data" / sample.name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(original.read(source))
    for split in SPLITS:
        if samples := tuple(s for s in spoiled.samples if s.split == split):
            document = to_coco(replace(spoiled, samples=samples))
            (work / "data" / f"{split}.json").write_text(json.dumps(document))
    boxwright = [sys.executable, "-m", "boxwright"]
    subprocess.run([*boxwright, "init", work / "project", "--data", work / "data"], check=True)
    for stage in STAGES:
        subprocess.run([*boxwright, "stage", stage], cwd=work / "project", check=True)


def rank_of(planted: Planted, rows: list[dict[str, str]]) -> float:
    """The first row that names the place, the kind of mistake and the true class."""
    for rank, row in enumerate(rows, 1):
        if (row["image"], row["kind"], row["suggested"]) == (
            planted.image,
            planted.kind,
            planted.label,
        ):
            pair = np.array([planted.box, [row[corner] for corner in CORNERS]], np.float64)
            pair[:, 2:] -= pair[:, :2]
            if hotcoco.primitives.bbox_iou(pair[:1], pair[1:], [False]).item() >= 0.5:
                return rank
    return np.inf


def print_table(planted: list[Planted], rows: list[dict[str, str]]) -> None:
    ranks = np.array([rank_of(mistake, rows) for mistake in planted])
    kinds = np.array([mistake.kind for mistake in planted])
    print(f"Planted: {len(planted)}. Rows of the training split: {len(rows)}.\n")
    print("| Rows read | Dropped boxes found | Wrong classes found | All found | Rows planted |")
    print("|--:|--:|--:|--:|--:|")
    tops = (len(planted) // 2, len(planted), 2 * len(planted), len(rows))
    for top in sorted({min(top, len(rows)) for top in tops} - {0}):
        found = ranks <= top
        shares = [*(found[kinds == kind].mean() for kind in KINDS), found.mean(), found.sum() / top]
        print(f"| {top} | " + " | ".join(f"{share:.0%}" for share in shares) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source")
    parser.add_argument("--share", type=float, default=0.05)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", type=Path)
    options = parser.parse_args()

    original = read_source(source_params(options.source, ()))
    spoiled, planted = spoil(original, options.share, options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        work = (options.work or Path(scratch)).resolve()
        listed = work / "project" / "reports" / "label_mistakes.csv"
        if not listed.exists():
            train(original, spoiled, work)
        with listed.open(encoding="utf-8-sig", newline="") as file:
            print_table(planted, [row for row in csv.DictReader(file) if row["split"] == "train"])


if __name__ == "__main__":
    main()
