"""Training on one GPU beside torchvision's SSDlite: images a second, time to accuracy, GPU use.

    python benchmarks/training_gpu.py SOURCE [--weights FILE] [--peer-weights FILE]

Needs neither DVC nor Prefect. Both models get the same loader and mixed precision. SSDlite has the
same augmentation, without mosaic. Accuracy is validation mAP; the target is the
best that SSDlite reaches.
"""

import argparse
import csv
import math
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import torch
from torchvision.models import MobileNet_V3_Large_Weights
from torchvision.models.detection import ssdlite320_mobilenet_v3_large

from boxwright.detections import Detections
from boxwright_pipelines.augmentation.augmenter import Augmenter
from boxwright_pipelines.augmentation.recipe import Recipe
from boxwright_pipelines.augmentation.shards import ResizedImages, Shards
from boxwright_pipelines.config.params import Params, apply_settings, render_params
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.evaluation.scoring import score
from boxwright_pipelines.models.base import to_images
from boxwright_pipelines.models.batch import ImageBatches
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.stages import augment, download, plan, train
from boxwright_pipelines.training.devices import DistributedState, choose_device
from boxwright_pipelines.training.loader import Loader
from boxwright_pipelines.training.schedule import Schedule

Curve = list[tuple[float, float]]  # seconds, mAP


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


def train_ours(project: Project) -> Curve:
    train.run(project)
    with project.history.open() as file:
        rows = [row for row in csv.DictReader(file) if row["val_map"]]
    return [(float(row["seconds"]), float(row["val_map"])) for row in rows]


def train_peer(project: Project, args: argparse.Namespace) -> Curve:
    dataset, recipe = load_dataset(project.dataset), Recipe.load(project.recipe)
    state = DistributedState(choose_device(args.device))
    if args.peer_weights not in ("pretrained", "none"):
        cached = Path(torch.hub.get_dir(), "checkpoints")
        cached.mkdir(parents=True, exist_ok=True)
        shutil.copy(args.peer_weights, cached / Path(MobileNet_V3_Large_Weights.DEFAULT.url).name)
    model = ssdlite320_mobilenet_v3_large(
        num_classes=len(dataset.classes) + 1,
        weights_backbone=None
        if args.peer_weights == "none"
        else MobileNet_V3_Large_Weights.DEFAULT,
    ).to(state.device)
    policy = recipe.policy.model_copy(update={"mosaic": 0.0})
    config = recipe.input.as_fixed()
    images = ResizedImages(dataset, dataset.split("train"), config, Shards(project.shards))
    validation = ResizedImages(dataset, dataset.split("val"), config)
    schedule = Schedule("quick", args.epochs, len(images), args.batch_size, 1, 5, 0, 0, math.inf)
    source = ImageBatches(Augmenter(images, policy, config.window, 0))
    loader = Loader(source, schedule, 0, state, state.loader_workers)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    rates = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, args.epochs * loader.steps)
    curve, seconds = [], 0.0
    for epoch in range(args.epochs):
        start = time.perf_counter()
        model.train()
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
        seconds += time.perf_counter() - start  # its validation is not charged to it
        if (args.epochs - 1 - epoch) % schedule.validate_every == 0:
            predictions = [
                predict_peer(model.eval(), validation, i, state.device)
                for i in range(len(validation))
            ]
            curve.append(
                (seconds, score("detect", dataset.classes, validation.samples, predictions).primary)
            )
    return curve


@torch.no_grad()
def predict_peer(
    model: torch.nn.Module, images: ResizedImages, index: int, device: torch.device
) -> Detections:
    sample = images.samples[index]
    width, height = images.config.size_of(sample)
    pixels = torch.tensor(images[index].pixels[None], device=device)
    found = {k: v.cpu().numpy() for k, v in model(to_images(pixels) / 255)[0].items()}
    detections = Detections(found["boxes"], found["scores"], found["labels"] - 1)
    return detections.scale(sample.width / width, sample.height / height)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--weights", default="pretrained", help="as model.weights")
    parser.add_argument(
        "--peer-weights", default="pretrained", help="or none, or torchvision's file"
    )
    args = parser.parse_args()

    source, weights = (
        Path(name).resolve() if Path(name).exists() else name
        for name in (args.source, args.weights)
    )
    settings = [f"data.source={source}", f"model.weights={weights}", f"train.device={args.device}"]
    settings += [f"train.epochs={args.epochs}", f"train.batch_size={args.batch_size}"]
    with tempfile.TemporaryDirectory() as scratch:
        project = Project(Path(scratch))
        project.pipeline.write_bytes(files("boxwright_pipelines").joinpath("dvc.yaml").read_bytes())
        project.params.write_text(render_params(apply_settings(Params(), settings)), "utf-8")
        for stage in (plan, download, augment):
            stage.run(project)
        images = args.epochs * len(load_dataset(project.dataset).split("train"))
        with gpu_use(args.device) as peer_use:
            peer = train_peer(project, args)
        with gpu_use(args.device) as our_use:
            ours = train_ours(project)

    target = max(value for _, value in peer)
    print(torch.cuda.get_device_name() if args.device == "cuda" else "CPU")
    print(f"| Model | Images a second | Best mAP | Seconds to {target:.3f} | GPU busy |")
    print("|---|---|---|---|---|")
    for name, curve, use in (("SSDlite", peer, peer_use), ("Boxwright", ours, our_use)):
        reached = next((f"{seconds:.1f}" for seconds, value in curve if value >= target), "never")
        busy = f"{statistics.mean(use):.0f}%" if use else "-"
        best = max(value for _, value in curve)
        print(f"| {name} | {images / curve[-1][0]:.0f} | {best:.3f} | {reached} | {busy} |")


if __name__ == "__main__":
    main()
