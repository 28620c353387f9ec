"""Time the box operations beside torchvision's, and check that both give the same results.

    python benchmarks/box_ops.py [--device cpu|cuda] [--quick]

Prints a Markdown table for the CPU, and one for CUDA if present. Exits with 1 if a result differs.
"""

import argparse
import platform
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import torchvision
from torch import Tensor
from torchvision.models.detection._utils import BoxCoder, SSDMatcher
from torchvision.models.detection.ssd import SSD

import boxwright_components as ours
from boxwright_components.boxes import kernels

CODER = BoxCoder((10.0, 10.0, 5.0, 5.0))
# 3,234 anchors, as many as torchvision's SSDlite has.
ANCHORS = ours.multiscale_anchors(
    [(cells, cells) for cells in (20, 10, 5, 3, 2, 1)],
    [(size, size + 0.07) for size in (0.1, 0.25, 0.4, 0.55, 0.7, 0.85)],
    (1, 2, 1 / 2, 3, 1 / 3),
)
MOST_BOXES = 30  # an image has from 1 to this many


@dataclass(frozen=True)
class Job:
    operation: str
    size: str
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    same: Callable[[Any, Any], bool] = torch.equal


def close(a: Tensor, b: Tensor) -> bool:
    """For coordinates, which the two libraries compute in a different order."""
    return a.shape == b.shape and torch.allclose(a, b, atol=1e-4)


def random_boxes(count: int) -> Tensor:
    corner = torch.rand(count, 2) * 0.7
    return torch.cat([corner, corner + 0.05 + torch.rand(count, 2) * 0.25], dim=1)


def random_labels(batch: int, classes: int) -> Tensor:
    """Padded labels in which no two boxes have the same best anchor.

    Where two do, MXNet's rule finds the loser another anchor and torchvision's leaves it out.
    """
    labels = torch.full((batch, MOST_BOXES, 5), -1.0)
    for image in labels:
        boxes = random_boxes(int(torch.randint(1, MOST_BOXES + 1, ())))
        best = torchvision.ops.box_iou(boxes, ANCHORS).argmax(dim=1).tolist()
        boxes = boxes[[best.index(anchor) for anchor in dict.fromkeys(best)]]
        image[: len(boxes)] = torch.cat([torch.randint(classes, (len(boxes), 1)), boxes], dim=1)
    return labels


def lone_jobs(count: int, device: str) -> Iterator[Job]:
    boxes, others = random_boxes(count).to(device), random_boxes(count).to(device)
    scores = (torch.randperm(count) / count).to(device)  # torchvision does not fix tie order
    labels = torch.randint(8, (count,)).to(device)
    offsets = torch.randn(count, 4).to(device)
    side = min(count, 3000 if device == "cpu" else 10_000)
    for name, size, arguments in (
        ("box_iou", f"{side:,} x {side:,}", (boxes[:side], others[:side])),
        ("generalized_box_iou", f"{side:,} x {side:,}", (boxes[:side], others[:side])),
        ("nms", f"{count:,} boxes", (boxes, scores, 0.5)),
        ("batched_nms", f"{count:,} boxes, 8 classes", (boxes, scores, labels, 0.5)),
        ("box_convert", f"{count:,} boxes", (boxes, "xyxy", "cxcywh")),
    ):
        versions = (partial(getattr(each, name), *arguments) for each in (ours, torchvision.ops))
        yield Job(f"`{name}`", size, next(versions), next(versions))
    for mine, theirs, first in (
        (ours.encode_offsets, CODER.encode_single, boxes),
        (ours.decode_offsets, CODER.decode_single, offsets),
    ):
        calls = partial(mine, first, others), partial(theirs, first, others)
        yield Job(f"`{mine.__name__}`", f"{count:,} boxes", *calls, close)


def target_job(batch: int, device: str) -> Job:
    """Against the matching in `SSD.forward` and the encoding in `SSD.compute_loss`."""
    anchors, labels = ANCHORS.to(device), random_labels(batch, 3).to(device)
    images = [
        (rows[:, 1:].contiguous(), rows[:, 0].long() + 1)
        for rows in (image[image[:, 0] >= 0] for image in labels)
    ]
    matcher = SSDMatcher(0.5)

    def theirs() -> list[tuple[Tensor, Tensor]]:
        targets = []
        for boxes, classes in images:
            matches = matcher(torchvision.ops.box_iou(boxes, anchors))
            matched = torch.where(matches >= 0)[0]
            rows = matches[matched]
            anchor_classes = classes.new_zeros(len(anchors))
            anchor_classes[matched] = classes[rows]
            targets.append((CODER.encode_single(boxes[rows], anchors[matched]), anchor_classes))
        return targets

    def same(mine: Any, targets: list[tuple[Tensor, Tensor]]) -> bool:
        offsets, classes = zip(*targets, strict=True)
        return torch.equal(mine.classes.long(), torch.stack(classes)) and close(
            mine.offsets[mine.mask > 0], torch.cat(offsets).flatten()
        )

    mine = partial(ours.multibox_target, anchors[None], labels)
    return Job("assign targets", f"batch of {batch}", mine, theirs, same)


def detection_job(batch: int, classes: int, device: str) -> Job:
    """Against `SSD.postprocess_detections` at its defaults, on noisy copies of true targets."""
    targets = ours.multibox_target(ANCHORS[None], random_labels(batch, classes))
    logits = 5 * torch.nn.functional.one_hot(targets.classes.long(), classes + 1)
    logits = (logits + torch.randn(logits.shape)).to(device)
    offsets = (targets.offsets + torch.randn_like(targets.offsets) / 2).view(batch, -1, 4)
    anchors, offsets = ANCHORS.to(device), offsets.to(device)
    ssd = SimpleNamespace(
        box_coder=CODER,
        score_thresh=0.01,
        nms_thresh=0.45,
        topk_candidates=400,  # for each class
        detections_per_img=200,
    )

    def mine() -> ours.Detections:
        return ours.select_detections(
            ours.decode_offsets(offsets, anchors).clamp_(0, 1),
            logits.softmax(dim=2)[..., 1:],
            score_threshold=ssd.score_thresh,
            iou_threshold=ssd.nms_thresh,
            max_candidates=1000,
            max_detections=ssd.detections_per_img,
        )

    def same(found: ours.Detections, images: list[dict[str, Tensor]]) -> bool:
        return all(
            torch.equal(labels[:count] + 1, image["labels"])
            and torch.equal(scores[:count], image["scores"])
            and close(boxes[:count], image["boxes"])
            for boxes, scores, labels, count, image in zip(*found, images, strict=True)
        )

    outputs = {"bbox_regression": offsets, "cls_logits": logits}
    theirs = partial(SSD.postprocess_detections, ssd, outputs, [anchors] * batch, [(1, 1)] * batch)
    return Job("decode and NMS", f"batch of {batch}, {classes} classes", mine, theirs, same)


def jobs(device: str, quick: bool) -> Iterator[Job]:
    torch.manual_seed(0)
    for count in (100,) if quick else (100, 10_000):
        yield from lone_jobs(count, device)
    for batch in (2,) if quick else (2, 32):
        yield target_job(batch, device)
        yield detection_job(batch, 3, device)
        yield detection_job(batch, 80, device)


def milliseconds(job: Job, device: str, budget: float) -> tuple[float, float]:
    """The median times of ours and theirs, taken in turns so that drift hits both alike."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    times: tuple[list[float], list[float]] = ([], [])
    deadline = time.perf_counter() + budget
    while len(times[0]) < 5 or time.perf_counter() < deadline:
        for call, record in zip((job.ours, job.theirs), times, strict=True):
            wait()
            start = time.perf_counter()
            call()
            wait()
            record.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[0]), statistics.median(times[1])


def print_table(device: str, quick: bool) -> bool:
    """Print one device's table; return whether all results were the same."""
    hardware = f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
    if device == "cuda":
        route = "Triton" if kernels.usable(ANCHORS.cuda()) else "no Triton"
        hardware = f"{torch.cuda.get_device_name()}, {route}"
    print(f"\n{hardware}; torch {torch.__version__}, torchvision {torchvision.__version__}\n")
    print("| Operation | Input | Boxwright, ms | torchvision, ms | Speed-up | Same results |")
    print("|---|---|--:|--:|--:|---|")
    all_same = True
    for job in jobs(device, quick):
        same = job.same(job.ours(), job.theirs())  # also compiles and warms up
        all_same &= same
        mine, theirs = milliseconds(job, device, budget=0 if quick else 0.5)
        figures = f"{mine:.3f} | {theirs:.3f} | {theirs / mine:.2f}x"
        print(f"| {job.operation} | {job.size} | {figures} | {'yes' if same else 'NO'} |")
    return all_same


def main() -> int:
    present = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=present, help="only this one")
    parser.add_argument("--quick", action="store_true", help="only the small inputs")
    options = parser.parse_args()
    devices = [options.device] if options.device else present
    results = [print_table(device, options.quick) for device in devices]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
