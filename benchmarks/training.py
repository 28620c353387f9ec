"""Time to a model and its accuracy: a whole `dvc repro`, scored from the ONNX file.

    python benchmarks/training.py SOURCE [--vary seed=0,1,2] [--set KEY=VALUE ...]
    python benchmarks/training.py SOURCE --peer-python ULTRALYTICS_ENV/bin/python

The peer is YOLO11n from scratch, trained on the same split and scored by the same code. Only its
training is timed. Ultralytics is AGPL: install it in an environment of its own.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from peer_training import add_yolo_options, train_yolo
from ruamel.yaml import YAML

from boxwright import load
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.evaluation.scoring import predict_samples, score
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.project.scaffold import create_project

SHOWN = ("map", "map50", "accuracy", "val_map", "val_map50", "val_accuracy")


def parse_settings(settings: list[str]) -> dict[str, object]:
    """`KEY=VALUE` arguments as the `params` of the Python API."""
    pairs = (setting.split("=", 1) for setting in settings)
    return {key: YAML(typ="safe").load(value) for key, value in pairs}


def repro(project: Project) -> tuple[float, dict[str, float]]:
    """The seconds of a `dvc repro`, and their split by stage."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    marks, lines = [("dvc", time.perf_counter())], []
    with subprocess.Popen(
        [sys.executable, "-u", "-m", "dvc", "repro"],
        cwd=project.root,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        for line in process.stdout:
            lines.append(line)
            if stage := re.match(r"Running stage '(\w+)'", line):
                marks.append((stage[1], time.perf_counter()))
    if process.returncode:
        sys.exit("".join(lines))
    ends = [start for _, start in marks[1:]] + [time.perf_counter()]
    parts = {name: end - start for (name, start), end in zip(marks, ends, strict=True)}
    return ends[-1] - marks[0][1], parts


def show(name: str, row: dict[str, float], note: str = "") -> None:
    metrics = ", ".join(f"{key} {row[key]:.3f}" for key in SHOWN if key in row)
    print(f"| {name} | {row['seconds']:.0f} s | {metrics} | {note} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source")
    parser.add_argument("--vary", default="seed=0", metavar="KEY=A,B", help="one run a value")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--val", action="store_true", help="score the validation split too")
    parser.add_argument("--keep", type=Path, help="a folder to move the last project to")
    add_yolo_options(parser, size=320)
    args = parser.parse_args()

    key, values = args.vary.split("=")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for index, value in enumerate(values.split(",")):
            settings = [*args.set, f"{key}={value}"]
            project = create_project(Path(scratch, str(index)), args.source, settings)
            seconds, by_stage = repro(project)
            dataset = load_dataset(project.dataset)
            model, row = load(project.model, "cpu"), {"seconds": seconds}
            for split, prefix in [("test", ""), *[("val", "val_")] * args.val]:
                samples = dataset.split(split)
                predictions = predict_samples(model, dataset, samples)
                metrics = score(dataset.task, dataset.classes, samples, predictions).summary
                row |= {prefix + name: value for name, value in metrics.items()}
            rows.append(row)
            show(settings[-1], rows[-1], ", ".join(f"{k} {v:.1f}" for k, v in by_stage.items()))
        if len(rows) > 1:
            shared = set.intersection(*map(set, rows))
            show("mean", {name: statistics.mean(row[name] for row in rows) for name in shared})
        if args.keep:
            dataset = load_dataset(Project(Path(shutil.move(project.root, args.keep))).dataset)
        if args.peer_python:
            show("YOLO11n", train_yolo(dataset, Path(scratch, "peer"), args, "cpu"))


if __name__ == "__main__":
    main()
