"""The drawn copies that --draw asks for."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from boxwright.atomic import replacing
from boxwright.batch.inputs import Input, Inputs
from boxwright.decoding import ImageSource, Page, VideoFrame
from boxwright.errors import BoxwrightError
from boxwright.frames import is_video, sources_of
from boxwright.metadata import ModelInfo
from boxwright.results import Failed, Result

if TYPE_CHECKING:
    from boxwright.batch.work import Entry

# Each drawing carries this comment, so that a later run can tell it from a user's own file.
_MARK = "Drawn by Boxwright"
_MARK_WITHIN = 256  # bytes of a JPEG's start, or of an MP4's end


@dataclass(frozen=True)
class Drawings:
    """A folder of drawn images and videos. `folder` has its links resolved."""

    folder: Path
    info: ModelInfo

    def holds(self, path: str | Path) -> bool:
        """Whether `path` was drawn into this folder."""
        file = Path(path)
        try:
            if not file.parent.resolve().is_relative_to(self.folder):
                return False
            with file.open("rb") as stream:
                if is_video(file):
                    stream.seek(-_MARK_WITHIN, os.SEEK_END)
                return _MARK.encode() in stream.read(_MARK_WITHIN)
        except OSError:
            return False

    def prepare(self, inputs: Inputs) -> None:
        """Make the folder, unless drawing would replace anything but an earlier drawing."""
        for item in inputs:
            for source in [None] if is_video(item.path) else sources_of(item.path):
                target = self._path(item, source.index if isinstance(source, Page) else None)
                if target.exists() and (inputs.holds(target) or not self.holds(target)):
                    raise BoxwrightError(
                        f"Drawing would overwrite {target}. Give --draw a folder of its own."
                    )
        self.folder.mkdir(parents=True, exist_ok=True)

    def draw_image(self, item: Input, result: Result, source: ImageSource) -> None:
        image = result.plot(source)
        with replacing(self._path(item, result.frame)) as scratch:
            # Full colour resolution keeps the edges of coloured captions sharp.
            image.save(scratch, "JPEG", quality=90, subsampling=0, comment=_MARK)

    def drawing_videos(self, entries: Iterable["Entry"]) -> Iterator["Entry"]:
        """Pass entries on, and draw those of videos.

        Each video is decoded anew, so its records may come from a cluster or from an earlier run.
        """
        for item, group in groupby(entries, lambda entry: entry.item):
            if is_video(item.path):
                yield from self._drawing_video(item, group)
            else:
                yield from group

    def _drawing_video(self, item: Input, entries: Iterator["Entry"]) -> Iterator["Entry"]:
        from boxwright.plotting import plot_result
        from boxwright.video import video_writer

        frames = (frame for frame in sources_of(item.path) if isinstance(frame, VideoFrame))
        with ExitStack() as stack:
            add = None
            for entry in entries:
                if not isinstance(record := entry.record, Failed):
                    frame = next((each for each in frames if each.index == record.frame), None)
                    if frame is None:
                        raise BoxwrightError(f"{item.path} has changed. Run the command again.")
                    if add is None:  # a video that gave no frame gets no drawing
                        scratch = stack.enter_context(replacing(self._path(item)))
                        add = stack.enter_context(video_writer(scratch, _MARK))
                    add(plot_result(record, self.info, frame), frame.time)
                yield entry

    def _path(self, item: Input, frame: int | None = None) -> Path:
        return self.folder / f"{item.name_of(frame)}.{'mp4' if is_video(item.path) else 'jpg'}"
