"""Training on one GPU beside torchvision's SSDlite and YOLO11n: speed, accuracy and GPU use.

    python benchmarks/training_gpu.py SOURCE [--set KEY=VALUE ...] [--peer-python PYTHON]

Needs neither DVC nor Prefect. Boxwright's whole time is that of `train()`, from labels to a proved
ONNX file, which is then scored. The peers start from scratch, and only their training is timed.
SSDlite has Boxwright's loader and augmentation, without mosaic. YOLO11n has its own defaults.
"""

import argparse
import csv
import math
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from peer_training import add_yolo_options, train_yolo
from torchvision.models.detection import ssdlite320_mobilenet_v3_large
from training import parse_settings

from boxwright.detections import Detections
from boxwright_pipelines import evaluate, train
from boxwright_pipelines.artifacts import Artifacts
from boxwright_pipelines.augmentation.augmenter import Augmenter
from boxwright_pipelines.augmentation.recipe import Recipe
from boxwright_pipelines.augmentation.shards import ResizedImages, Shards
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.evaluation.scoring import score
from boxwright_pipelines.models.base import to_images
from boxwright_pipelines.models.batch import ImageBatches
from boxwright_pipelines.training.devices import DistributedState, choose_device
from boxwright_pipelines.training.loader import Loader
from boxwright_pipelines.training.schedule import Schedule

SSDLITE_BATCH = 32


@contextmanager
def gpu_use(device: str) -> Iterator[list[int]]:
    """Fills the list with nvidia-smi's readings, in percent."""
    readings: list[int] = []
    if device != "cuda":
        yield readings
        return
    query = [
        "--id=0",
        "--query-gpu=utilization.gpu",
        "--format=csv,noheader,nounits",
        "-lms",
        "200",
    ]
    with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True) as watcher:
        try:
            yield readings
        finally:
            watcher.terminate()
        readings += map(int, watcher.stdout.read().split())


def train_ours(source: str, project: Artifacts, args: argparse.Namespace) -> None:
    params = parse_settings([f"train.device={args.device}", *args.set])
    start = time.perf_counter()
    with gpu_use(args.device) as use:
        model = train(source, project.root, params).model_path
    whole = time.perf_counter() - start
    with project.history.open() as file:
        history = list(csv.DictReader(file))
    data = {key: value for key, value in params.items() if key.startswith("data.")}
    val, test = (evaluate(model, source, data, split=split) for split in ("val", "test"))
    images = len(history) * len(load_dataset(project.dataset).split("train"))
    show("Boxwright", images, test | {"seconds": float(history[-1]["seconds"])}, use)
    print(f"  {whole:.0f} s in all; validation {val['map']:.3f} / {val['map50']:.3f} from the file")
    for row in history:
        if row["val_map"]:
            print(f"  {float(row['seconds']):.0f} s: validation mAP {float(row['val_map']):.3f}")


def train_ssdlite(project: Artifacts, args: argparse.Namespace) -> dict[str, float]:
    dataset, recipe = load_dataset(project.dataset), Recipe.load(project.recipe)
    state, epochs = DistributedState(choose_device(args.device)), args.peer_epochs
    model = ssdlite320_mobilenet_v3_large(
        num_classes=len(dataset.classes) + 1, weights_backbone=None
    ).to(state.device)
    policy = recipe.policy.model_copy(update={"mosaic": 0.0})
    config = recipe.input.as_fixed()
    images = ResizedImages(dataset, dataset.split("train"), config, Shards(project.shards))
    test = ResizedImages(dataset, dataset.split("test"), config)
    schedule = Schedule("quick", epochs, len(images), SSDLITE_BATCH, 1, 1, 0, 0, math.inf)
    source = ImageBatches(Augmenter(images, policy, config.window, 0))
    loader = Loader(source, schedule, 0, state, state.loader_workers)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    rates = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, epochs * loader.steps)
    start = time.perf_counter()
    for epoch in range(epochs):
        for batch in loader.epoch(epoch, close_mosaic=False):
            targets = [
                {"boxes": boxes[labels >= 0], "labels": labels[labels >= 0] + 1}
                for boxes, labels in zip(batch.boxes, batch.labels, strict=True)
            ]
            with torch.autocast(args.device, torch.bfloat16, enabled=args.device == "cuda"):
                loss = sum(model(list(to_images(batch.inputs[0]) / 255), targets).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            rates.step()
    loss.item()
    seconds = time.perf_counter() - start
    predictions = [predict_ssdlite(model.eval(), test, i, state.device) for i in range(len(test))]
    return {
        "seconds": seconds,
        **score("detect", dataset.classes, test.samples, predictions).summary,
    }


@torch.no_grad()
def predict_ssdlite(
    model: torch.nn.Module, images: ResizedImages, index: int, device: torch.device
) -> Detections:
    sample = images.samples[index]
    width, height = images.config.size_of(sample)
    pixels = torch.tensor(images[index].pixels[None], device=device)
    found = {k: v.cpu().numpy() for k, v in model(to_images(pixels) / 255)[0].items()}
    detections = Detections(found["boxes"], found["scores"], found["labels"] - 1)
    return detections.scale(sample.width / width, sample.height / height)


def show(name: str, images: int, row: dict[str, float], use: list[int]) -> None:
    busy = f", GPU {statistics.mean(use):.0f}% busy" if use else ""
    print(
        f"{name}: trained in {row['seconds']:.0f} s, {images / row['seconds']:.0f} images a second"
        f"{busy}; test {row['map']:.3f} / {row['map50']:.3f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--no-ssdlite", action="store_true")
    add_yolo_options(parser, size=640)
    args = parser.parse_args()

    print(torch.cuda.get_device_name() if args.device == "cuda" else "CPU")
    with tempfile.TemporaryDirectory() as scratch:
        project = Artifacts(Path(scratch))
        train_ours(args.source, project, args)
        dataset = load_dataset(project.dataset)
        images = args.peer_epochs * len(dataset.split("train"))
        if not args.no_ssdlite:
            with gpu_use(args.device) as use:
                row = train_ssdlite(project, args)
            show("SSDlite", images, row, use)
        if args.peer_python:
            with gpu_use(args.device) as use:
                row = train_yolo(dataset, Path(scratch, "peer"), args, args.device)
            show("YOLO11n", images, row, use)


if __name__ == "__main__":
    main()
