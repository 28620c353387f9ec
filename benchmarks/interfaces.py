"""Every interface that users call, on kinds of input that the defaults were not tuned to.

    python benchmarks/interfaces.py [--cases usual 300-boxes ...]

Training is one epoch, so that all the rest shows. The data is generated; accuracy is not scored.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw
from training import repro

from boxwright.drawing import class_colour
from boxwright_pipelines.project.paths import Project


@dataclass(frozen=True)
class Case:
    images: int = 200
    size: tuple[int, int] = (640, 480)
    classes: int = 3
    boxes: int = 8
    side: float = 0.15  # of a box, as a share of the image's width


CASES = {
    "usual": Case(),
    "80-classes": Case(classes=80),
    "300-boxes": Case(boxes=300, side=0.03),
    "12-megapixel": Case(size=(4000, 3000)),
    "ten-times": Case(images=2000),
}
VIDEO_FRAMES = 200

COMMAND = ("-m", "boxwright")
PREDICT = """
import glob, sys, boxwright
boxwright.load(sys.argv[1]).predict(glob.glob("*.jpg"), score=0.001)
"""
API = """
import sys, boxwright_pipelines as pipelines
{"check": lambda: pipelines.check("."),
 "train": lambda: pipelines.train(".", sys.argv[2], {"train.epochs": 1}),
 "evaluate": lambda: pipelines.evaluate(sys.argv[2], ".", split="all")}[sys.argv[1]]()
"""
# Targets and detections for ten batches of 32, with the textbook network's 5,444 anchors.
COMPONENTS = """
import sys, torch
from boxwright_components import TinySSD, multibox_detection, multibox_target
classes, boxes = map(int, sys.argv[1:])
with torch.no_grad():
    anchors, logits, offsets = TinySSD(classes)(torch.rand(1, 3, 256, 256))
corner = 0.8 * torch.rand(32, boxes, 2)
labels = torch.cat([torch.randint(classes, (32, boxes, 1)), corner, corner + 0.15], 2)
shares = torch.randn(32, classes + 1, anchors.shape[1]).softmax(1)
for _ in range(10):
    multibox_target(anchors, labels)
    multibox_detection(shares, offsets.expand(32, -1), anchors)
"""


def write_dataset(case: Case, folder: Path) -> None:
    """Coloured discs on noise, labelled as YOLO."""
    random = np.random.default_rng(0)
    folder.mkdir()
    noise = random.integers(60, 190, (case.size[1] // 4, case.size[0] // 4, 3), np.uint8)
    backdrop = Image.fromarray(noise).resize(case.size, Image.Resampling.BILINEAR)
    for index in range(case.images):
        image = backdrop.copy()
        rows = []
        for box in range(case.boxes):
            label = (index * case.boxes + box) % case.classes
            centre = random.uniform(0.12, 0.88, 2) * case.size
            radius = random.uniform(0.4, 0.6) * case.side * case.size[0]
            ImageDraw.Draw(image).circle(tuple(centre), radius, class_colour(label))
            fractions = [*(centre / case.size), *(2 * radius / np.array(case.size))]
            rows.append(" ".join(map(str, [label, *fractions])))
        image.save(folder / f"{index}.jpg", quality=85)
        (folder / f"{index}.txt").write_text("\n".join(rows))


def write_video(folder: Path, file: Path) -> None:
    """The first images, as VGA frames."""
    with av.open(file, "w") as container:
        stream = container.add_stream("mpeg4", 25, width=640, height=480)
        for index in range(VIDEO_FRAMES):
            with Image.open(folder / f"{index}.jpg") as image:
                image.draft("RGB", (640, 480))
                container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def timed(folder: Path, *arguments: object, worst_status: int = 0) -> float:
    """The seconds of a new Python process."""
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if not 0 <= result.returncode <= worst_status:
        sys.exit(result.stderr)
    return time.perf_counter() - start


def measure(case: Case, work: Path) -> dict[str, float]:
    data, project = work / "data", Project(work / "project")
    write_dataset(case, data)
    model = project.model

    def boxwright(*arguments: object) -> float:
        return timed(project.root if project.params.exists() else work, *COMMAND, *arguments)

    row = {"`--help`": boxwright("--help"), "`check`": boxwright("check", data)}
    row["`init`"] = boxwright("init", project.root, "--data", data, "--set=train.epochs=1")
    row["`dvc repro`"], by_stage = repro(project)
    row |= {f"- {name}": seconds for name, seconds in by_stage.items()}
    row["`dvc repro`, nothing changed"] = repro(project)[0]
    row["`run`, first release"] = boxwright("run", "--force")
    row["`run`, nothing changed"] = boxwright("run")
    row["`releases`"] = boxwright("releases")
    row["`evaluate --split all`"] = boxwright("evaluate", model, data, "--split=all")
    row["`predict`, one image"] = boxwright("predict", model, data / "0.jpg")
    # After one epoch the model is sure of nothing, so this asks for all that it has.
    everything = "predict", model, data, "--score=0.001"
    row["`predict`, to JSON Lines"] = boxwright(*everything, "--out=all.jsonl")
    row["`predict`, to CSV"] = boxwright(*everything, "--out=all.csv")
    row["`predict --draw`, 20 images"] = boxwright(
        "predict", model, *sorted(data.glob("*.jpg"))[:20], "--score=0.001", "--draw=drawn"
    )
    write_video(data, work / "video.mp4")
    row[f"`predict`, a video of {VIDEO_FRAMES} frames"] = boxwright(
        "predict", model, work / "video.mp4", "--score=0.001", "--out=video.jsonl"
    )
    row["`label`"] = boxwright("label", model, data, "--out=labels")
    row["`drift`"] = timed(data, *COMMAND, "drift", model, data, worst_status=1)
    row["`check()`"] = timed(data, "-c", API, "check")
    row["`train()`"] = timed(data, "-c", API, "train", work / "api")
    row["`evaluate()`"] = timed(data, "-c", API, "evaluate", model)
    row["`load().predict`"] = timed(data, "-c", PREDICT, model)
    row["`boxwright_components`"] = timed(data, "-c", COMPONENTS, case.classes, case.boxes)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    names = parser.parse_args().cases
    columns = []
    for name in names:
        with tempfile.TemporaryDirectory() as work:
            columns.append(measure(CASES[name], Path(work)))
            print(name, columns[-1], file=sys.stderr)
    print(f"| Seconds | {' | '.join(names)} |\n{'|---' * (len(names) + 1)}|")
    for title in columns[0]:
        cells = (f"{column[title]:.2f}" for column in columns)
        print(f"| {title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
