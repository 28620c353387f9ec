"""Trains YOLO11n from scratch on a dataset's own splits, and scores it by Boxwright's code.

Ultralytics is AGPL: install it in an environment of its own.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from boxwright.detections import Detections
from boxwright.images import load_image
from boxwright_pipelines.datasets.dataset import SPLITS, Dataset
from boxwright_pipelines.evaluation.scoring import score

PEER = """
import json, os, sys, time, torch
from ultralytics import YOLO, settings
from ultralytics.engine import trainer

settings.update(sync=False)
trainer.check_amp = lambda model: True  # which would download a model
trainer.BaseTrainer.read_results_csv = lambda self: {}  # only for its checkpoints, and needs polars
device, epochs, size = sys.argv[1], *map(int, sys.argv[2:])
model = YOLO("yolo11n.yaml")
options = {}
if device == "cpu":
    options = {"batch": 8, "nbs": 8, "amp": False}
    # Ultralytics would leave one core idle.
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(os.cpu_count()))
start = time.perf_counter()
model.train(data="data.yaml", epochs=epochs, imgsz=size, cache="ram", plots=False, val=False,
            device=device, project=os.path.abspath("runs"), **options)
seconds = time.perf_counter() - start
results = model.predict("images/test", imgsz=size, conf=0.001, stream=True, verbose=False)
rows = {os.path.basename(result.path): result.boxes.data.tolist() for result in results}
json.dump({"seconds": seconds, "rows": rows}, open("result.json", "w"))
"""


def add_yolo_options(parser: argparse.ArgumentParser, size: int) -> None:
    parser.add_argument("--peer-python", type=Path)
    parser.add_argument("--peer-epochs", type=int, default=40)
    parser.add_argument("--peer-size", type=int, default=size)


def train_yolo(
    dataset: Dataset, folder: Path, args: argparse.Namespace, device: str
) -> dict[str, float]:
    """The seconds of training, and the metrics on the test split."""
    for split in SPLITS:
        for part in ("images", "labels"):
            (folder / part / split).mkdir(parents=True)
        for index, sample in enumerate(dataset.split(split)):
            load_image(dataset.read(sample)).save(
                folder / f"images/{split}/{index}.png", compress_level=1
            )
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
        [
            args.peer_python.absolute(),
            "-c",
            PEER,
            device,
            str(args.peer_epochs),
            str(args.peer_size),
        ],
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
