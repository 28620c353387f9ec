"""Images a second from JPEG files to written results, beside Ultralytics.

    python benchmarks/inference.py MODEL.onnx... PHOTOS --peer-python ULTRALYTICS_ENV/bin/python

Each contender is a whole process, start-up included; a second figure leaves the start-up out.
model.int8.onnx is measured too if it lies beside a model. The test images are made from the JPEGs
under PHOTOS, which should be of the kind that the models were trained on. The peer takes each
model's input size; peers.py says how to install it. To time ssd_large beside the large peers, add

    --networks yolo11l rtdetr-l --peer-size 640x640 --files 640x480 --images 36
"""

import argparse
import hashlib
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, product
from pathlib import Path

from peers import NETWORKS, RUNTIMES, Peers, add_peer_options, dimensions, usual_input
from PIL import Image
from processes import compare, our_commands

from boxwright import load

VGA = (640, 480)
MULTI_MEGAPIXEL = (2048, 1371)
DISTINCT_IMAGES = 50


def find_jpegs(photos: Path) -> list[Path]:
    found = sorted(p for p in photos.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
    return found or sys.exit(f"There is no JPEG under {photos}")


def cache_name(photos: Path, size: tuple[int, int]) -> str:
    digest = hashlib.sha256(bytes(photos.resolve())).hexdigest()[:8]
    return f"{photos.name}-{digest}-{size[0]}x{size[1]}"


def make_jpegs(photos: Path, size: tuple[int, int], folder: Path) -> list[Path]:
    """Mosaics of VGA-sized photos. Enlarging one instead would make a file too easy to decode."""
    paths = [folder / f"{index}.jpg" for index in range(DISTINCT_IMAGES)]
    if all(map(Path.exists, paths)):
        return paths
    next_source = cycle(find_jpegs(photos))
    folder.mkdir(exist_ok=True)
    for path in paths:
        mosaic = Image.new("RGB", size)
        for corner in product(range(0, size[0], VGA[0]), range(0, size[1], VGA[1])):
            with Image.open(next(next_source)) as photo:
                mosaic.paste(photo.convert("RGB").resize(VGA), corner)
        mosaic.save(path, quality=90)
    return paths


def link_folder(jpegs: list[Path], count: int, folder: Path) -> Path:
    """A folder of `count` hard links. Both programs then read from the page cache."""
    folder.mkdir()
    for index, jpeg in zip(range(count), cycle(jpegs)):
        (folder / f"{index:07}.jpg").hardlink_to(jpeg)
    return folder


@contextmanager
def scratch_and_cache(cache: Path | None) -> Iterator[tuple[Path, Path]]:
    """Two folders on one file system, as hard links need. Without a cache, nothing is kept."""
    if cache:
        cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as name:
        scratch = Path(name).absolute()
        yield scratch, scratch.parent if cache else scratch


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("photos", type=Path)
    add_peer_options(parser)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=["yolo11n"])
    parser.add_argument("--peer-size", type=dimensions, help="WxH, in place of each model's input")
    parser.add_argument("--files", type=dimensions, nargs="+", default=[VGA, MULTI_MEGAPIXEL])
    parser.add_argument("--images", type=int, default=3000)
    args = parser.parse_args()

    by_peer: dict[tuple[int, tuple[int, int]], dict[str, list]] = {}  # models that share one run
    for model in args.models:
        info = load(model, "cpu").info
        key = len(info.classes), args.peer_size or usual_input(info)
        by_peer.setdefault(key, {}).update(our_commands(model))

    with scratch_and_cache(args.cache) as (scratch, cache):
        peers = Peers(args.peer_python, cache)
        for files in args.files:
            name = cache_name(args.photos, files)
            jpegs = make_jpegs(args.photos, files, cache / name)
            one, many = (link_folder(jpegs, n, scratch / f"{name}-{n}") for n in (1, args.images))
            for (classes, size), ours in by_peer.items():
                theirs = {
                    f"{NETWORKS[n]} on {RUNTIMES[r]}": peers.ultralytics(n, r, classes, size)
                    for n, r in product(args.networks, args.runtimes)
                }
                print("Files of {} x {}; the peer's input is {} x {}".format(*files, *size))
                compare(theirs, ours, one, many, args.images, args.repeats)


if __name__ == "__main__":
    main()
