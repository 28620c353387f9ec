"""Large images beside SAHI, and a video beside Ultralytics, both with YOLO11n.

    python benchmarks/large_inputs.py images MODEL.onnx PHOTOS --peer-python PEER
    python benchmarks/large_inputs.py video MODEL.onnx PHOTOS --peer-python PEER

images: the JPEGs under PHOTOS as they are, which should be as large as the model's training images.
SAHI sees them at the model's scale. video: an H.264 file that pans across them; the peer takes the
model's input size. Each contender is a whole process; peers.py says how to install the peers.
"""

import argparse
import math
import shutil
from itertools import cycle, islice
from pathlib import Path

import av
from inference import cache_name, find_jpegs, make_jpegs, scratch_and_cache
from peers import RUNTIMES, Peers, add_peer_options, dimensions, usual_input
from PIL import Image
from processes import compare, our_commands

from boxwright import load

SHOT = 100  # frames from one cut to the next
PAN = 2  # pixels a frame


def make_video(jpegs: list[Path], size: tuple[int, int], frames: int, path: Path) -> Path:
    """A shot for each JPEG, which must be SHOT x PAN pixels wider than the video."""
    if path.exists():
        return path
    partial = path.with_suffix(".partial")
    with av.open(partial, "w", format="mp4") as video:
        stream = video.add_stream("libx264", rate=25, options={"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = size
        for start, jpeg in zip(range(0, frames, SHOT), cycle(jpegs)):
            with Image.open(jpeg) as scene:
                for left in range(0, min(SHOT, frames - start) * PAN, PAN):
                    view = scene.crop((left, 0, left + size[0], size[1]))
                    video.mux(stream.encode(av.VideoFrame.from_image(view)))
        video.mux(stream.encode())
    return partial.rename(path)


def copy_folder(jpegs: list[Path], count: int, folder: Path) -> Path:
    folder.mkdir()
    for index, jpeg in enumerate(islice(cycle(jpegs), count)):
        shutil.copyfile(jpeg, folder / f"{index:07}.jpg")
    return folder


def time_images(args: argparse.Namespace, peers: Peers, scratch: Path) -> None:
    info, jpegs = load(args.model, "cpu").info, find_jpegs(args.photos)
    with Image.open(jpegs[0]) as image:
        size = image.size
    scale = info.scale or info.width / size[0]  # a file of format 1 stretches the whole image
    # Ultralytics would enlarge an image that does not fill the input.
    tile = min(args.tile, 32 * math.ceil(max(size) * scale / 32))
    count = args.count or len(jpegs)
    theirs = {
        f"SAHI on {RUNTIMES[runtime]}": peers.sahi(runtime, len(info.classes), tile, scale)
        for runtime in args.runtimes
    }
    one, many = (copy_folder(jpegs, n, scratch / str(n)) for n in (1, count))
    print(f"Files of {size[0]} x {size[1]} at a scale of {scale:.3f}; SAHI's input is {tile}")
    compare(theirs, our_commands(args.model), one, many, count, args.repeats)


def time_video(args: argparse.Namespace, peers: Peers) -> None:
    info, count = load(args.model, "cpu").info, args.count or 2000
    scene = args.video_size[0] + SHOT * PAN, args.video_size[1]
    jpegs = make_jpegs(args.photos, scene, peers.cache / cache_name(args.photos, scene))
    name = cache_name(args.photos, args.video_size)
    one, many = (
        make_video(jpegs, args.video_size, n, peers.cache / f"{name}-{n}.mp4") for n in (1, count)
    )
    size = args.peer_size or usual_input(info)
    theirs = {
        f"YOLO11n on {RUNTIMES[each]}": peers.ultralytics("yolo11n", each, len(info.classes), size)
        for each in args.runtimes
    }
    print("A video of {} x {}; the peer's input is {} x {}".format(*args.video_size, *size))
    compare(theirs, our_commands(args.model), one, many, count, args.repeats)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kind", choices=["images", "video"])
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    add_peer_options(parser)
    parser.add_argument("--count", type=int, help="images (default: all) or frames (default: 2000)")
    parser.add_argument("--tile", type=int, default=640, help="the side of SAHI's input")
    parser.add_argument("--video-size", type=dimensions, default=(1280, 720), help="WxH")
    parser.add_argument("--peer-size", type=dimensions, help="WxH of the peer's input on video")
    args = parser.parse_args()

    with scratch_and_cache(args.cache) as (scratch, cache):
        peers = Peers(args.peer_python, cache)
        if args.kind == "images":
            time_images(args, peers, scratch)
        else:
            time_video(args, peers)


if __name__ == "__main__":
    main()
