"""Every interface that users call, on kinds of input that the defaults were not tuned to.

    python benchmarks/interfaces.py [--cases usual crowded ...]

Training is one epoch, so that all the rest shows. The data is generated, and accuracy is not scored.
"""

import argparse
import io
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from training import repro

from boxwright import load
from boxwright.drawing import class_colour
from boxwright_pipelines.scaffold import create_project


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
SCENES = 20


def write_dataset(case: Case, folder: Path) -> None:
    """Coloured discs on noise, labelled as YOLO. Scenes repeat, but no two files are alike."""
    random = np.random.default_rng(0)
    folder.mkdir()
    for scene in range(SCENES):
        noise = random.integers(60, 190, (case.size[1] // 4, case.size[0] // 4, 3), np.uint8)
        image = Image.fromarray(noise).resize(case.size, Image.Resampling.BILINEAR)
        rows = []
        for box in range(case.boxes):
            label = (scene * case.boxes + box) % case.classes
            centre = random.uniform(0.12, 0.88, 2) * case.size
            radius = random.uniform(0.4, 0.6) * case.side * case.size[0]
            ImageDraw.Draw(image).circle(tuple(centre), radius, class_colour(label))
            fractions = [*(centre / case.size), *(2 * radius / np.array(case.size))]
            rows.append(" ".join(map(str, [label, *fractions])))
        jpeg = io.BytesIO()
        image.save(jpeg, "JPEG", quality=85)
        for index in range(scene, case.images, SCENES):
            (folder / f"{index}.jpg").write_bytes(jpeg.getvalue() + str(index).encode())
            (folder / f"{index}.txt").write_text("\n".join(rows))


def timed(folder: Path, *arguments: object) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-m", "boxwright", *map(str, arguments)]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return f"{time.perf_counter() - start:.2f}"


def measure(case: Case, work: Path) -> dict[str, str]:
    data = work / "data"
    write_dataset(case, data)
    row = {"`--help`": timed(work, "--help"), "`check`": timed(work, "check", data)}
    project = create_project(work / "project", str(data), ["train.epochs=1"])
    seconds, by_stage = repro(project)
    row["Input"] = "{} x {}".format(*json.loads(project.recipe.read_text())["size"])
    row["`dvc repro`"] = f"{seconds:.1f}"
    row |= {f"of which {name}": value for name, value in map(str.split, by_stage.split(", ")[1:])}
    row["`dvc repro` again"] = f"{repro(project)[0]:.1f}"
    row["`run`, first release"] = timed(project.root, "run")
    row["`evaluate`"] = timed(work, "evaluate", project.model, data)
    row["`predict`, all images"] = timed(work, "predict", project.model, data, "--out=all.jsonl")
    start = time.perf_counter()
    load(project.model).predict(sorted(data.glob("*.jpg")))
    row["`load().predict`, all images"] = f"{time.perf_counter() - start:.2f}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    names = parser.parse_args().cases
    columns = []
    for name in names:
        with tempfile.TemporaryDirectory() as work:
            columns.append(measure(CASES[name], Path(work)))
    print(f"| Seconds | {' | '.join(names)} |\n{'|---' * (len(names) + 1)}|")
    for title in columns[0]:
        print(f"| {title} | {' | '.join(column[title] for column in columns)} |")


if __name__ == "__main__":
    main()
