"""Turns files, folders, globs and list files into the paths of images."""

# os.path, not pathlib: it keeps a path as typed, and answers False for a forbidden one.
# ruff: noqa: PTH110, PTH111, PTH112, PTH113, PTH121, PTH122, PTH207

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from boxwright.errors import BoxwrightError
from boxwright.frames import VIDEO_SUFFIXES
from boxwright.images import IMAGE_SUFFIXES
from boxwright.walking import walk

LIST_SUFFIXES = frozenset({".list", ".lst", ".txt"})

# Pillow cannot read a phone's HEIC photos, but they deserve an error each, not silence.
_PHOTO_SUFFIXES = IMAGE_SUFFIXES | {".heic", ".heif"}


class Finder:
    """Searches, and remembers what it searched and what it passed over.

    `is_output` tells files that the job itself wrote, which a search must not take for inputs.
    """

    def __init__(
        self, is_output: Callable[[str], bool] = lambda path: False, videos: bool = False
    ) -> None:
        self._suffixes = _PHOTO_SUFFIXES | VIDEO_SUFFIXES if videos else _PHOTO_SUFFIXES
        self._is_output = is_output
        self.folders: list[str] = []
        self.lists: list[Path] = []
        self.other_suffixes: set[str] = set()

    def groups(self, arguments: Iterable[str]) -> Iterator[Iterable[str]]:
        """The paths, in unsorted groups: one for each argument or line of a list file."""
        for argument in arguments:
            path = Path(argument)
            if path.suffix.lower() in LIST_SUFFIXES and os.path.isfile(path):
                self.lists.append(path)
                yield from map(self._file_or_folder, read_list(path))
            elif os.path.exists(argument):
                yield self._file_or_folder(argument)
            elif any(character in argument for character in "*?["):
                yield self._matches(argument)
            elif path.suffix.lower() in self._suffixes:
                yield [argument]  # one missing image is one error record
            else:
                raise BoxwrightError(f"{argument}: no such file or folder.")

    def _file_or_folder(self, path: str) -> Iterable[str]:
        if not os.path.isdir(path):
            return [path]
        self.folders.append(path)
        return self._search(path)

    def _matches(self, pattern: str) -> Iterator[str]:
        match = None
        for match in glob.iglob(os.path.expanduser(pattern), recursive=True):
            yield from self._search(match)
        if match is None:
            raise BoxwrightError(f"{pattern} matches no file. ** stands for any depth of folders.")

    def _search(self, path: str) -> Iterator[str]:
        """Images at or under `path`."""
        files: Iterable[str] = [path]
        unlisted: list[OSError] = []
        if os.path.isdir(path):
            # Hidden names hold caches, thumbnails and macOS's ._photo.jpg twins.
            found = walk(path, lambda entry, _: entry.name.startswith("."), unlisted.append)
            files = (entry.path for entry, _ in found)
        for file in files:
            suffix = os.path.splitext(file)[1].lower()
            if suffix not in self._suffixes:
                self.other_suffixes.add(suffix)
            elif not self._is_output(file):
                yield file
        # Opening these will fail again, and give each an error record.
        yield from (error.filename or path for error in unlisted)


def read_list(list_file: Path) -> Iterator[str]:
    """The paths in a UTF-8 file of one path a line. Blank lines and # comments are passed over."""
    missing, any_found = None, False
    try:
        with list_file.open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                text = os.fsdecode(line.strip().encode())  # the same file in any locale
                if text[:1] == text[-1:] == '"':  # as Windows copies a path
                    text = text[1:-1]
                if not text:
                    continue
                if "\0" in text:
                    raise UnicodeError
                if found := _locate(text, list_file, number):
                    any_found = True
                    yield found
                elif not text.startswith("#"):
                    missing = missing or f"line {number}, {text[:80]!r}"
                    yield text
    except UnicodeError as error:
        raise BoxwrightError(f"{list_file} is not UTF-8 text. Save it as UTF-8.") from error
    if missing and not any_found:
        raise BoxwrightError(
            f"{list_file} was read as a list of images, but no line names a file ({missing}).\n"
            "Give one path a line: absolute, or relative to the list or the current folder."
        )


def _locate(text: str, list_file: Path, number: int) -> str | None:
    """`find > list` writes paths from the current folder, labelling tools from the list's own."""
    for spelling in dict.fromkeys((text, text.replace("\\", "/"))):
        places = (spelling, str(list_file.parent / spelling))
        found = [place for place in places if os.path.exists(place)]
        if len(found) == 2 and not os.path.samefile(*found):
            raise BoxwrightError(
                f"{list_file}, line {number}: this could be {found[0]} or {found[1]}. "
                "Use absolute paths, or run from the list's folder."
            )
        if found:
            return found[0]
    return None
