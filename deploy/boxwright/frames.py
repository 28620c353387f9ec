"""The frames of a video file, and the pages of a TIFF."""

import os
from collections.abc import Iterator
from pathlib import Path

from boxwright.decoding import (
    TIFF_SIGNATURES,
    ImageError,
    ImageSource,
    Page,
    decoding_errors,
    tiff_directories,
)
from boxwright.errors import BoxwrightError

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts"}
    | {".mxf", ".ts", ".webm", ".wmv"}
)
_TIFF_SUFFIXES = (".tif", ".tiff")

_NEW_SUBFILE_TYPE = 254
_THUMBNAIL_OR_MASK = 0b101


def is_video(path: str | Path) -> bool:
    return os.path.splitext(path)[1].lower() in VIDEO_SUFFIXES  # noqa: PTH122


def check_every(every: int) -> None:
    if every < 1:
        raise BoxwrightError(f"--every takes a number of frames, 1 or more, not {every}.")


def sources_of(
    source: ImageSource, every: int = 1, first: int = 0
) -> Iterator[ImageSource | ImageError]:
    """A file's frames 0, `every`, 2 * `every` and so on, from number `first`; else the source.

    A video that fails gives the frames that it can, and then its error.
    """
    if not isinstance(source, str | Path):
        yield source
    elif is_video(source):
        from boxwright.video import decode_video

        try:
            yield from decode_video(source, every, first)
        except ImageError as error:
            yield error
    elif len(pages := _pages(source)) > 1:
        yield from (page for page in pages[::every] if page.index >= first)
    else:
        yield source


def has_frames(path: str | Path) -> bool:
    return is_video(path) or len(_pages(path)) > 1


def _pages(path: str | Path) -> list[Page]:
    """Without the smaller copies that slide scanners and maps keep beside an image."""
    if not str(path).lower().endswith(_TIFF_SUFFIXES):
        return []
    offsets = []
    try:
        with decoding_errors(), Path(path).open("rb") as stream:
            if stream.read(4) in TIFF_SIGNATURES:
                for offset, tags in tiff_directories(stream):
                    if not tags.get(_NEW_SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK:
                        offsets.append(offset)
    except BoxwrightError:
        pass  # reading the image will fail again, and say why
    return [Page(path, index, offset) for index, offset in enumerate(offsets)]
