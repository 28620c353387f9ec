"""Time to a model and its accuracy: a whole `dvc repro`, scored from the ONNX file.

    python benchmarks/training.py SOURCE [--vary seed=0,1,2] [--set KEY=VALUE ...]
    python benchmarks/training.py SOURCE --peer-python ULTRALYTICS_ENV/bin/python

The peer is YOLO11n from scratch, trained on the same split and scored by the same code. Only its
training is timed. Ultralytics is AGPL: install it in an environment of its own.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML

from boxwright import load
from boxwright.detections import Detections
from boxwright.images import load_image
from boxwright_pipelines.datasets.dataset import SPLITS, Dataset
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.evaluation.scoring import predict_samples, score
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.project.scaffold import create_project

SHOWN = ("map", "map50", "accuracy", "val_map", "val_map50", "val_accuracy")

PEER = """
import json, os, sys, time, torch
from ultralytics import YOLO, settings

settings.update(sync=False)
epochs, size = map(int, sys.argv[1:])
model = YOLO("yolo11n.yaml")
# Ultralytics would leave one core idle.
model.add_callback("on_train_start", lambda _: torch.set_num_threads(os.cpu_count()))
start = time.perf_counter()
model.train(data="data.yaml", epochs=epochs, imgsz=size, batch=8, nbs=8, cache="ram", amp=False,
            plots=False, val=False, device="cpu", project=os.path.abspath("runs"))
seconds = time.perf_counter() - start
results = model.predict("images/test", imgsz=size, conf=0.001, stream=True, verbose=False)
rows = {os.path.basename(result.path): result.boxes.data.tolist() for result in results}
json.dump({"seconds": seconds, "rows": rows}, open("result.json", "w"))
"""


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


def train_peer(dataset: Dataset, folder: Path, args: argparse.Namespace) -> dict[str, float]:
    for split in SPLITS:
        for part in ("images", "labels"):
            (folder / part / split).mkdir(parents=True)
        for index, sample in enumerate(dataset.split(split)):
            load_image(dataset.read(sample)).save(folder / f"images/{split}/{index}.png")
            corners = sample.objects.boxes.reshape(-1, 2, 2) / (sample.width, sample.height)
            rows = np.column_stack(
                [sample.objects.class_ids, corners.mean(1), np.diff(corners, axis=1)[:, 0]]
            )
            np.savetxt(folder / f"labels/{split}/{index}.txt", rows[~sample.objects.ignored], "%g")
    data = {"path": str(folder), "names": dataset.classes} | {s: f"images/{s}" for s in SPLITS}
    (folder / "data.yaml").write_text(json.dumps(data))
    # It downloads a font unless it finds one of this name. Nothing is drawn, so any will do.
    (folder / "settings/Ultralytics").mkdir(parents=True)
    (folder / "settings/Ultralytics/Arial.ttf").touch()
    offline = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false"}
    subprocess.run(
        [args.peer_python.absolute(), "-c", PEER, str(args.peer_epochs), str(args.peer_size)],
        cwd=folder,
        env=os.environ | offline | {"YOLO_CONFIG_DIR": str(folder / "settings")},
        stdout=sys.stderr,
        check=True,
    )
    result = json.loads((folder / "result.json").read_text())
    samples = dataset.split("test")
    tables = [np.float32(result["rows"][f"{i}.png"]).reshape(-1, 6) for i in range(len(samples))]
    predictions = [
        Detections(table[:, :4], table[:, 4], table[:, 5].astype(np.int64)) for table in tables
    ]
    return {
        "seconds": result["seconds"],
        **score("detect", dataset.classes, samples, predictions).summary,
    }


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
    parser.add_argument("--peer-python", type=Path)
    parser.add_argument("--peer-epochs", type=int, default=40)
    parser.add_argument("--peer-size", type=int, default=320)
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
            shutil.move(project.root, args.keep)
        if args.peer_python:
            show("YOLO11n", train_peer(dataset, Path(scratch, "peer"), args))


if __name__ == "__main__":
    main()
