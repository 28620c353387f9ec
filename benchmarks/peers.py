"""Ultralytics and SAHI as commands, kept off the network, for the benchmarks of inference.

Ultralytics is AGPL: install it, with onnx, onnxslim, onnxruntime and sahi, in an environment of its
own. Add openvino with --no-deps, which leaves its telemetry package out.

A peer has our class count and random weights. Its speed is that of a trained one, except that a
YOLO finds nothing to suppress, merge or write, which is in its favour. RT-DETR, which needs no
suppression, writes all its 300 boxes.
"""

import argparse
import math
import os
import shutil
import tempfile
from pathlib import Path

from PIL import ImageFont
from processes import run_process

from boxwright.metadata import ModelInfo

NETWORKS = {"yolo11n": "YOLO11n", "yolo11l": "YOLO11l", "rtdetr-l": "RT-DETR-l"}
RUNTIMES = {"onnx": "ONNX Runtime", "openvino": "OpenVINO"}

EXPORT = """
import shutil, sys
from ultralytics import RTDETR, YOLO

name, runtime, target, classes, width, height = *sys.argv[1:4], *map(int, sys.argv[4:])
model = (RTDETR if name.startswith("rtdetr") else YOLO)(f"{name}.yaml")
network = type(model.model)(f"{name}.yaml", nc=classes, verbose=False)
network.args, network.task = model.model.args, "detect"
model.model = network
shutil.move(model.export(format=runtime, imgsz=(height, width), device="cpu"), target)
"""

PREDICT = """
import json, sys
from ultralytics import RTDETR, YOLO

name, path, width, height, out, source = sys.argv[1:]
model = RTDETR(path) if name.startswith("rtdetr") else YOLO(path, task="detect")
size = int(height), int(width)
with open(out, "w") as stream:
    for result in model.predict(source, imgsz=size, device="cpu", stream=True, verbose=False):
        record = {"image": result.path, "detections": result.boxes.data.tolist()}
        print(json.dumps(record), file=stream)
"""

SLICED_PREDICT = """
import json, pathlib, sys
from sahi import AutoDetectionModel
from sahi.predict import get_sliced_prediction

path, tile, side, out, folder = sys.argv[1:]
model = AutoDetectionModel.from_pretrained(
    "ultralytics", model_path=path, task="detect", image_size=int(tile), device="cpu"
)
with open(out, "w") as stream:
    for image in sorted(map(str, pathlib.Path(folder).iterdir())):
        result = get_sliced_prediction(image, model, int(side), int(side), verbose=0)
        print(json.dumps({"image": image, "detections": result.to_coco_predictions()}), file=stream)
"""


def add_peer_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--peer-python", type=Path, required=True)
    parser.add_argument("--runtimes", nargs="+", choices=RUNTIMES, default=list(RUNTIMES))
    parser.add_argument("--cache", type=Path, help="keeps the peers' exports and generated files")
    parser.add_argument("--repeats", type=int, default=1)


def dimensions(text: str) -> tuple[int, int]:
    """A width and a height, from "640x480"."""
    width, height = map(int, text.split("x"))
    return width, height


def usual_input(info: ModelInfo) -> tuple[int, int]:
    """The width and height at which a model of ours sees its median training image."""
    if info.resize == "stretch":
        return info.width, info.height
    width, height = (32 * math.ceil(round(side * info.scale) / 32) for side in info.image_size)
    return min(width, info.width), min(height, info.height)


class Peers:
    """Makes commands that take OUT SOURCE, and exports what the cache lacks."""

    def __init__(self, python: Path, cache: Path) -> None:
        self.python, self.cache = python.absolute(), cache
        settings = cache / "settings"
        os.environ.update(
            YOLO_OFFLINE="1",
            YOLO_AUTOINSTALL="false",
            YOLO_CONFIG_DIR=str(settings),
            ORT_DISABLE_TELEMETRY="1",
        )
        font = settings / "Ultralytics" / "Arial.ttf"  # which it would otherwise download
        if not font.exists():
            font.parent.mkdir(parents=True, exist_ok=True)
            no_sync = "from ultralytics import settings; settings.update(sync=False)"
            run_process([self.python, "-c", no_sync], settings)
            font.write_bytes(ImageFont.load_default(10).font_bytes)

    def ultralytics(self, network: str, runtime: str, classes: int, size: tuple[int, int]) -> list:
        path = self.export(network, runtime, classes, size)
        return [self.python, "-c", PREDICT, network, path, *size]

    def sahi(self, runtime: str, classes: int, tile: int, scale: float) -> list:
        """YOLO11n on slices that become `tile` pixels at `scale`, with SAHI's other defaults."""
        path = self.export("yolo11n", runtime, classes, (tile, tile))
        return [self.python, "-c", SLICED_PREDICT, path, tile, round(tile / scale)]

    def export(self, network: str, runtime: str, classes: int, size: tuple[int, int]) -> Path:
        ending = ".onnx" if runtime == "onnx" else "_openvino_model"
        path = self.cache / f"{network}-{classes}-{size[0]}x{size[1]}{ending}"
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=self.cache) as scratch:
                made = Path(scratch, "made")
                command = [self.python, "-c", EXPORT, network, runtime, made, classes, *size]
                run_process(command, made.parent)
                shutil.move(made, path)
        return path
