"""Reads and writes video files through PyAV, which the `video` extra brings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from boxwright.decoding import ImageError, Raster, VideoFrame, decoding_errors
from boxwright.errors import BoxwrightError

# Containers only. FFmpeg also follows playlists, which can name other files and hosts.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,asf,flv,mxf,h264,hevc"
_SECONDS_OF_SLACK = 0.5  # between a video's stated length and its last frame
_UNREADABLE = (
    "holds no video that can be read; an MP4 whose recording was cut short lacks its index"
)
_TIME_BASE = Fraction(1, 90_000)

# The EXIF orientation for the signs of a display matrix's a, b, c and d.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


def require_pyav() -> Any:
    try:
        import av
    except ModuleNotFoundError as error:
        raise BoxwrightError(
            'Video needs the video extra. In Boxwright\'s folder, run: pip install ".[video]"'
        ) from error
    return av


def decode_video(path: str | Path, every: int, first: int) -> Iterator[VideoFrame]:
    """See `frames.sources_of`. Times count from the first frame."""
    with decoding_errors(), _open(path) as (container, stream):
        damaged: list[object] = []
        start, end, orientation, index = None, 0.0, 1, -1
        for index, frame in enumerate(_decode(container, stream, damaged)):
            # AVI has no presentation times, and FFmpeg's stand-ins come out of order.
            ticks = frame.dts if container.format.name == "avi" else frame.pts
            time = end if ticks is None else float(ticks * stream.time_base)
            if start is None:
                start, orientation = time, _orientation(frame)
            end = time + float(
                (frame.duration or 0) * stream.time_base or 1 / (stream.guessed_rate or 25)
            )
            if index >= first and index % every == 0:
                size, convert = (frame.width, frame.height), partial(_convert, frame)
                seconds = round(time - start, 6)
                yield VideoFrame(index, seconds, orientation, size, _grey_bits(frame) > 8, convert)
        if start is None:
            raise ImageError("is a video with no frame that can be decoded")
        if (length := _stated_length(container, stream)) > end + _SECONDS_OF_SLACK:
            raise ImageError(
                f"is cut short: it ends after {index + 1:,} frames, at {end:.1f} of {length:.1f} s"
            )
        if damaged:
            raise ImageError(f"is damaged: {len(damaged):,} of its frames could not be decoded")


def count_frames(path: str | Path) -> int:
    """About how many frames the file's header promises, for a progress bar."""
    try:
        with decoding_errors(), _open(path) as (container, stream):
            seconds = (container.duration or 0) / 1e6
            return stream.frames or round(seconds * (stream.guessed_rate or 0))
    except ImageError:
        return 0


@contextmanager
def video_writer(path: Path, comment: str) -> Iterator[Callable[[Image.Image, float], None]]:
    """Yield a function that adds an image, at a time in seconds, to an H.264 video in an MP4."""
    av = require_pyav()
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        container.metadata["comment"] = comment
        stream = container.add_stream("h264", options={"preset": "veryfast", "crf": "20"})
        stream.codec_context.pix_fmt, stream.codec_context.time_base = "yuv420p", _TIME_BASE
        last = -1

        def add(image: Image.Image, time: float) -> None:
            nonlocal last
            # Colour is stored at half size, so the sides must be even.
            image = image.crop(
                (0, 0, image.width + image.width % 2, image.height + image.height % 2)
            )
            if last < 0:
                stream.codec_context.width, stream.codec_context.height = image.size
            frame = av.VideoFrame.from_image(image)
            last = max(last + 1, round(time / _TIME_BASE))
            frame.pts, frame.time_base = last, _TIME_BASE
            container.mux(stream.encode(frame))

        yield add
        container.mux(stream.encode())


@contextmanager
def _open(path: str | Path) -> Iterator[tuple[Any, Any]]:
    av = require_pyav()
    # As an open file, since FFmpeg would take a name such as "10:30.mp4" for an address.
    with Path(path).open("rb") as file:
        try:
            options = {"format_whitelist": _CONTAINERS}
            container = av.open(file, container_options=options)
        except (av.FFmpegError, OSError) as error:
            raise ImageError(_UNREADABLE) from error
        with container:
            if (stream := container.streams.best("video")) is None:
                raise ImageError(_UNREADABLE)
            stream.codec_context.thread_type = "AUTO"
            yield container, stream


def _decode(container: Any, stream: Any, damaged: list[object]) -> Iterator[Any]:
    """Goes on past a damaged packet, as a player does, and notes it in `damaged`."""
    invalid = require_pyav().InvalidDataError
    for packet in container.demux(stream):
        try:
            yield from packet.decode()
        except invalid:
            damaged.append(packet.pts)


def _stated_length(container: Any, stream: Any) -> float:
    """0 if unknown. The container's own length may be that of its sound."""
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / 1e6 if len(container.streams) == 1 else 0


def _orientation(frame: Any) -> int:
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5] / (1 << 16)
    return _ORIENTATIONS.get((round(a), round(b), round(c), round(d)), 1)


def _grey_bits(frame: Any) -> int:
    """0 for colour. Thermal cameras record deep grey, whose values a model's range must see."""
    first, *others = frame.format.components
    return 0 if others else first.bits


def _convert(frame: Any, size: tuple[int, int]) -> Raster:
    """FFmpeg's bilinear filter antialiases as Pillow's does."""
    flags = require_pyav().video.reformatter.Interpolation
    options = {"interpolation": flags.BILINEAR | flags.FULL_CHR_H_INT, "threads": 1}
    if _grey_bits(frame) > 8:
        resized = frame.reformat(*size, **options)  # in its own format, so that values stay
        return np.array(resized.to_ndarray())
    # Four bytes a pixel, as Pillow keeps them, so that it needs no copy.
    plane = frame.reformat(*size, "rgb0", **options).planes[0]
    return Image.frombuffer("RGBX", size, plane, "raw", "RGBX", plane.line_size, 1)
