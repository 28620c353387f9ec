"""Images a second from JPEG files to written results, beside Ultralytics' YOLO11n ONNX.

    python benchmarks/inference.py MODEL.onnx PHOTOS --peer-python ULTRALYTICS_ENV/bin/python

Each contender is a whole process, start-up included; a second figure leaves the start-up out.
model.int8.onnx is measured too if it lies beside the model. The test images are made from the
JPEGs under PHOTOS, which should be of the kind that the model was trained on.

The peer has our input size and class count, and random weights. Its speed is that of a trained
one, except that it finds nothing to suppress or write, which is in its favour. Ultralytics is
AGPL: install it, with onnx, onnxslim and onnxruntime, in an environment of its own.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import cycle, product
from pathlib import Path

from PIL import Image

from boxwright import load
from boxwright.parallel import core_count

VGA = (640, 480)
MULTI_MEGAPIXEL = (2048, 1371)
DISTINCT_IMAGES = 50

PEER_EXPORT = """
import shutil, sys
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel

target, classes, height, width = sys.argv[1], *map(int, sys.argv[2:])
model = YOLO("yolo11n.yaml")
network = DetectionModel("yolo11n.yaml", nc=classes, verbose=False)
network.args, network.task = model.model.args, "detect"
model.model = network
shutil.move(model.export(format="onnx", imgsz=(height, width), device="cpu"), target)
"""

PEER_PREDICT = """
import json, sys
from ultralytics import YOLO

path, height, width, out, folder = sys.argv[1:]
model, size = YOLO(path, task="detect"), (int(height), int(width))
results = model.predict(folder, imgsz=size, device="cpu", stream=True, verbose=False)
with open(out, "w") as stream:
    for result in results:
        print(json.dumps({"image": result.path, "boxes": result.boxes.data.tolist()}), file=stream)
"""


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_megabytes: float


def run_process(command: list, cwd: Path) -> Measured:
    """Run a command to its end, and stop the benchmark with its output if it fails."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=cwd, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            sys.exit(f"{command[0]} failed:\n{log.read()}")
    return Measured(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


def run_over(command: list, folder: Path, count: int) -> Measured:
    """Run `command OUT FOLDER`, and check that it wrote a record for each image."""
    out = folder.parent / "results.jsonl"
    measured = run_process([*command, out, folder], folder.parent)
    with out.open() as records:
        if (written := sum(1 for _ in records)) != count:
            sys.exit(f"{command[0]} wrote {written} records for {count} images")
    out.unlink()
    return measured


def predict_command(model: Path) -> list:
    return [sys.executable, "-m", "boxwright", "predict", model, "--device", "cpu", "--out"]


def make_jpegs(photos: Path, size: tuple[int, int], folder: Path) -> list[Path]:
    """Mosaics of VGA-sized photos. Enlarging one instead would make a file too easy to decode."""
    sources = sorted(p for p in photos.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
    if not sources:
        sys.exit(f"There is no JPEG under {photos}")
    next_source = cycle(sources)
    folder.mkdir()
    for index in range(DISTINCT_IMAGES):
        mosaic = Image.new("RGB", size)
        for corner in product(range(0, size[0], VGA[0]), range(0, size[1], VGA[1])):
            with Image.open(next(next_source)) as photo:
                mosaic.paste(photo.convert("RGB").resize(VGA), corner)
        mosaic.save(folder / f"{index}.jpg", quality=90)
    return sorted(folder.iterdir())


def link_folder(jpegs: list[Path], count: int, folder: Path) -> Path:
    """A folder of `count` hard links. Both programs then read from the page cache."""
    folder.mkdir()
    for index, jpeg in zip(range(count), cycle(jpegs)):
        (folder / f"{index:07}.jpg").hardlink_to(jpeg)
    return folder


def peer_command(python: Path, model: Path, scratch: Path) -> list:
    """Export YOLO11n for our model's input, with Ultralytics kept off the network."""
    (scratch / "settings").mkdir()
    os.environ.update(
        YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(scratch / "settings")
    )
    no_sync = "from ultralytics import settings; settings.update(sync=False)"
    run_process([python, "-c", no_sync], scratch)
    info, peer = load(model, "cpu").info, scratch / "peer.onnx"
    size = [info.height, info.width]
    run_process([python, "-c", PEER_EXPORT, peer, len(info.classes), *size], scratch)
    print(f"Input {info.height} x {info.width}, {core_count()} cores")
    return [python, "-c", PEER_PREDICT, peer, *size]


def compare(contenders: dict[str, list], jpegs: list[Path], count: int, repeats: int) -> None:
    """Print a row for each contender, against the first. They take turns, so drift is shared."""
    source = jpegs[0].parent
    folders = {n: link_folder(jpegs, n, source.with_name(f"{source.name}-{n}")) for n in (1, count)}
    seconds: dict[tuple[str, int], list[float]] = {}
    for _, n, name in product(range(repeats), folders, contenders):
        seconds.setdefault((name, n), []).append(run_over(contenders[name], folders[n], n).seconds)
    peer_rates = None
    for name in contenders:
        start_up, whole = (statistics.median(seconds[name, n]) for n in folders)
        rates = (count / whole, (count - 1) / (whole - start_up))
        peer_rates = peer_rates or rates
        cells = (f"{r:.1f} ({r / peer:.2f}x)" for r, peer in zip(rates, peer_rates, strict=True))
        print(f"| {source.name} | {name} | {' | '.join(cells)} | {start_up:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--peer-python", type=Path, required=True)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    model = args.model.absolute()

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        contenders = {
            "Ultralytics YOLO11n": peer_command(args.peer_python.absolute(), model, scratch),
            "Boxwright": predict_command(model),
        }
        if (int8 := model.with_suffix(".int8.onnx")).exists():
            contenders["Boxwright INT8"] = predict_command(int8)
        print(f"{args.images} images, median of {args.repeats}\n")
        print("| Files | Program | Images a second | Without start-up | One image, seconds |")
        print("|---|---|---|---|---|")
        for size in (VGA, MULTI_MEGAPIXEL):
            jpegs = make_jpegs(args.photos, size, scratch / "{}x{}".format(*size))
            compare(contenders, jpegs, args.images, args.repeats)


if __name__ == "__main__":
    main()
