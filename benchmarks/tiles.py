"""What seams cost in accuracy, and the memory that a huge image and a long video take.

    python benchmarks/tiles.py seams MODEL.onnx PROJECT/artifacts/download [--split test]
    python benchmarks/tiles.py image MODEL.onnx PHOTO.jpg
    python benchmarks/tiles.py video [--minutes 60]

`seams` joins a split's images, which must be of one size, into strips and sheets. `image` repeats
a photo over 200 megapixels. `video` runs the tests' tiny detector on frames of 160 x 120, since
what could grow with a video's length is the records, not the network.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from processes import predict_command, run_over

from boxwright import load
from boxwright.detections import Detections
from boxwright.images import load_image
from boxwright.inference import predict_images
from boxwright.parallel import batched

JOINS = {  # columns, rows, --tile
    "Apart": (1, 1, "auto"),
    "Strips of 8": (8, 1, "auto"),
    "Columns of 8": (1, 8, "auto"),
    "Sheets of 4 x 3": (4, 3, "native"),
    "Strips of 8, untiled": (8, 1, "off"),
}
HUGE = (16320, 12240)
FRAME_RATE = 25


def seams(model_path: Path, dataset_folder: Path, split: str) -> None:
    from boxwright_pipelines.datasets.store import load_dataset
    from boxwright_pipelines.evaluation.scoring import score

    model, dataset = load(model_path, "cpu"), load_dataset(dataset_folder)
    samples = dataset.split(split)
    samples = samples[: len(samples) // 24 * 24]  # so that every join holds the same images
    images = [np.asarray(load_image(dataset.read(sample))) for sample in samples]
    size = (samples[0].width, samples[0].height)
    print(f"{len(samples)} images\n\n| Images | --tile | mAP | mAP50 |\n|---|---|--:|--:|")
    for name, (columns, rows, mode) in JOINS.items():
        found = predict_images(model, join(images, columns, rows), tile=mode)
        # COCO's metrics count 100 detections of a class an image, so score each part by itself.
        parts = [part for each in found for part in split_up(each, size, columns, rows)]
        metrics = score("detect", dataset.classes, samples, parts).summary
        print(f"| {name} | {mode} | {metrics['map']:.3f} | {metrics['map50']:.3f} |", flush=True)


def join(images: Sequence[np.ndarray], columns: int, rows: int) -> Iterator[np.ndarray]:
    for group in batched(images, columns * rows):
        yield np.vstack([np.hstack(row) for row in batched(group, columns)])


def split_up(
    found: Detections, size: tuple[int, int], columns: int, rows: int
) -> Iterator[Detections]:
    """Every box, uncut, goes to the part that holds its centre."""
    centres = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2
    places = np.minimum(centres // size, (columns - 1, rows - 1))
    for row, column in product(range(rows), range(columns)):
        inside = (places == (column, row)).all(axis=1)
        yield found[inside].shift(-column * size[0], -row * size[1])


def write_huge_images(photo: Path, folder: Path) -> None:
    """The costliest kinds: one that must be turned upright, and one with an alpha channel."""
    piece, huge = load_image(photo), Image.new("RGB", HUGE)
    for corner in product(range(0, HUGE[0], piece.width), range(0, HUGE[1], piece.height)):
        huge.paste(piece, corner)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    huge.save(folder / "turned.jpg", exif=exif)
    huge.putalpha(255)
    huge.save(folder / "alpha.tif")


def write_long_video(path: Path, count: int) -> None:
    import av

    from tests.deploy.onnx_models import picture, write_detector

    write_detector(path.with_suffix(".onnx"))
    scenes = [
        picture((160, 120), red=(x, 9, x + 30, 50), blue=(9, x, 50, x + 9)) for x in range(99)
    ]
    frames = [av.VideoFrame.from_image(scene).reformat(format="yuv420p") for scene in scenes]
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", rate=FRAME_RATE, width=160, height=120)
        for index in range(count):
            frames[index % len(frames)].pts = index
            container.mux(stream.encode(frames[index % len(frames)]))
        container.mux(stream.encode())


def measure(name: str, model: Path, source: Path, count: int, *options: str) -> None:
    *command, out = predict_command(model.absolute())
    run = run_over([*command, *options, out], source, count)
    cells = f"{run.seconds:.1f} | {run.cpu_seconds:.1f} | {run.peak_megabytes:.0f}"
    print(f"| {name} | {count:,} | {run.detections:,} | {cells} |", flush=True)


def memory(args: argparse.Namespace) -> None:
    print("| Input | Records | Detections | Seconds | CPU seconds | Peak MB |\n|---|" + "--:|" * 5)
    # Inputs are made in another process, since a child's peak starts from its parent's.
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1) as maker:
        scratch = Path(name)
        if args.part == "video":
            count, video = round(args.minutes * 60 * FRAME_RATE), scratch / "long.mp4"
            maker.submit(write_long_video, video, count).result()
            measure(f"{args.minutes:g} minutes", video.with_suffix(".onnx"), video, count)
            return
        maker.submit(write_huge_images, args.photo, scratch).result()
        measure("JPEG, native", args.model, scratch / "turned.jpg", 1, "--tile", "native")
        measure("RGBA TIFF and JPEG, native", args.model, scratch, 2, "--tile", "native")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = parser.add_subparsers(dest="part", required=True)
    of_seams, of_image, of_video = map(parts.add_parser, ("seams", "image", "video"))
    for part, second in ((of_seams, "dataset"), (of_image, "photo")):
        part.add_argument("model", type=Path)
        part.add_argument(second, type=Path)
    of_seams.add_argument("--split", choices=("val", "test"), default="val")
    of_video.add_argument("--minutes", type=float, default=60)
    args = parser.parse_args()
    if args.part == "seams":
        seams(args.model, args.dataset, args.split)
    else:
        sys.path.append(str(Path(__file__).parents[1]))  # for the tests' detector
        memory(args)


if __name__ == "__main__":
    main()
