"""Check and pack large datasets through the real command line and DVC.

    python benchmarks/datasets.py [--counts 5000 50000] [--work DIR] [--check-only]

The images are distinct VGA JPEGs with Pascal VOC labels; 50,000 need about 10 GB under DIR. Each
project trains a tiny model for three seconds, twice, since `dvc repro` has nothing to do only once
every stage has run. `--skip-training` stops after the download stage, and `--check-only` after
`check` and the near-copy search. Linux and macOS only.
"""

import argparse
import io
import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops

from boxwright.parallel import core_count, map_in_threads
from boxwright_pipelines.datasets.checks.near_copies import group_copies, signature
from boxwright_pipelines.datasets.demo import write_demo

SCENES = 200
ADDED = 10
SMALL_MODEL = ("model.name=tiny_ssd", "model.image_size=[64, 64]", "train.max_minutes=0.05")


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of the largest process


def run(folder: Path, program: str, *arguments: str) -> Cost:
    scripts = Path(sys.executable).parent
    environment = {**os.environ, "PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            [scripts / program, *arguments], cwd=folder, env=environment, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            sys.exit(f"{program} {' '.join(arguments)} failed:\n{log.read()}")
    return Cost(
        seconds,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3),
    )


def add_images(scenes: Path, source: Path, names: list[str]) -> int:
    """The scenes in turn, each rolled so that no two are alike. Their labels stay in place."""
    source.mkdir(exist_ok=True)

    def add(index: int) -> int:
        scene, name = f"picnic_{index % SCENES:05}", names[index]
        rng, file = random.Random(name), io.BytesIO()
        with Image.open(scenes / "JPEGImages" / f"{scene}.jpg") as image:
            ImageChops.offset(image, rng.randrange(640), rng.randrange(480)).save(
                file, "JPEG", quality=90
            )
        labels = (scenes / "Annotations" / f"{scene}.xml").read_text().replace(scene, name)
        (source / f"{name}.xml").write_text(labels)
        return (source / f"{name}.jpg").write_bytes(file.getvalue())

    return sum(map_in_threads(add, range(len(names))))


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def near_copy_search(scenes: Path, count: int) -> dict[str, str]:
    """On thumbnails of random parts of the scenes, a tenth of them mirrored, noisy copies."""
    rng = np.random.default_rng(0)
    greys = [Image.open(path).convert("L").reduce(4) for path in sorted(scenes.rglob("*.jpg"))]
    copies = count // 10
    thumbnails = []
    for index in range(count - copies):
        part = ImageChops.offset(greys[index % SCENES], *rng.integers(0, 160, 2).tolist())
        thumbnails.append(
            np.asarray(part.rotate(rng.uniform(0, 90)).crop((35, 15, 125, 105)).resize((32, 32)))
        )
    thumbnails += [
        (t[:, ::-1] * 0.8 + rng.uniform(0, 6, t.shape)).astype(np.uint8)
        for t in thumbnails[:copies]
    ]
    signatures = list(map(signature, thumbnails))
    start = time.process_time()
    groups, _ = group_copies(list(map(str, range(count))), signatures, [""] * count)
    return {
        "Near-copy search, CPU s": f"{time.process_time() - start:.2f}",
        "Planted copies found": f"{np.equal(groups[:copies], groups[-copies:]).mean():.1%}",
    }


def measure(scenes: Path, work: Path, count: int, train: bool, check_only: bool) -> dict[str, str]:
    source, project = work / "source", work / "project"
    size = add_images(scenes, source, [f"{index:06}" for index in range(count)]) / 1e6
    check = run(work, "boxwright", "check", str(source))
    checking = {
        "Images, MB": f"{size:,.0f}",
        "`check`, s": f"{check.seconds:.1f}",
        "`check`, CPU s": f"{check.cpu_seconds:.1f}",
        "`check`, images a second": f"{count / check.seconds:,.0f}",
        "`check`, peak MB": f"{check.megabytes:.0f}",
        **near_copy_search(scenes, count),
    }
    if check_only:
        return checking
    settings = [f"--set={setting}" for setting in SMALL_MODEL]
    run(work, "boxwright", "init", str(project), "--data", str(source), *settings)
    pack = run(project, "dvc", "repro", "download")
    repro = ("dvc", "repro") if train else ("dvc", "repro", "download")
    run(project, *repro)
    idle = sorted(run(project, *repro).seconds for _ in range(3))[1]

    # Names spread through the dataset are the worst case: each lands in another pack.
    cache = project / ".dvc" / "cache"
    before = megabytes(cache)
    added = add_images(scenes, source, [f"{i * count // ADDED:06}b" for i in range(ADDED)]) / 1e6
    run(project, "dvc", "repro", "download")
    after_download = megabytes(cache)
    run(project, *repro)
    return {
        **checking,
        "First `dvc repro download`, s": f"{pack.seconds:.1f}",
        "First `dvc repro download`, peak MB": f"{pack.megabytes:.0f}",
        f"No-op `{' '.join(repro)}`, s (median of 3)": f"{idle:.2f}",
        f"{ADDED} new images, MB": f"{added:.1f}",
        "Cache growth from the dataset, MB": f"{after_download - before:.1f}",
        "Cache growth from later stages, MB": f"{megabytes(cache) - after_download:.1f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--counts", type=int, nargs="+", default=[5_000, 50_000])
    parser.add_argument("--work", type=Path, help="where to make the scratch folders")
    parser.add_argument("--skip-training", action="store_true")
    parser.add_argument("--check-only", action="store_true")
    options = parser.parse_args()

    columns = []
    with tempfile.TemporaryDirectory(dir=options.work) as scenes:
        write_demo(Path(scenes), images=SCENES, size=(640, 480))
        for count in options.counts:
            with tempfile.TemporaryDirectory(dir=options.work) as work:
                train = not options.skip_training
                columns.append(
                    measure(Path(scenes), Path(work).resolve(), count, train, options.check_only)
                )
    print(
        f"| Cores: {core_count()} | " + " | ".join(f"{n:,} images" for n in options.counts) + " |"
    )
    print("|---" * (len(columns) + 1) + "|")
    for row in columns[0]:
        print(f"| {row} | " + " | ".join(column[row] for column in columns) + " |")


if __name__ == "__main__":
    main()
