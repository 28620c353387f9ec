"""A source as the readers see it. They open only what is listed here, so nothing outside it."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path
from posixpath import basename, dirname, splitext
from typing import NamedTuple
from urllib.parse import unquote

from boxwright.errors import BoxwrightError
from boxwright.images import IMAGE_SUFFIXES
from boxwright_pipelines.datasets.checks.problems import Fault
from boxwright_pipelines.datasets.formats.labels import Entry, Labels
from boxwright_pipelines.datasets.formats.split_names import split_in
from boxwright_pipelines.datasets.sources.listing import list_files

_MASK_FOLDERS = frozenset({"segmentationclass", "segmentationobject", "masks"})


class _Candidate(NamedTuple):
    name: str
    folders: tuple[str, ...]  # this and `last` as `_plain` spells them
    last: str
    is_photo: bool


class _Fit(NamedTuple):
    """How well an image fits a reference, most telling first."""

    shared_path: int
    closeness: tuple[int, int]
    same_case: bool
    same_suffix: bool
    is_photo: bool


class Folder:
    def __init__(self, root: Path, exclude: Sequence[str] = ()) -> None:
        self.root = root
        self.files = list_files(root, exclude)
        self._by_suffix: dict[str, list[str]] = defaultdict(list)
        for name in self.files:
            self._by_suffix[splitext(name)[1].lower()].append(name)
        self.images = self.with_suffix(*IMAGE_SUFFIXES)

    def with_suffix(self, *suffixes: str) -> list[str]:
        return sorted(name for suffix in suffixes for name in self._by_suffix[suffix])

    def read(self, name: str) -> bytes:
        try:
            return (self.root / name).read_bytes()
        except OSError as error:
            raise ValueError(error.strerror) from None

    def text(self, name: str) -> str:
        """A file's text. Raises ValueError with the reason."""
        try:
            return self.read(name).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError("not UTF-8 text; save it as UTF-8") from None

    def required_text(self, name: str) -> str:
        """The text of a file that all the labels depend on."""
        try:
            return self.text(name)
        except ValueError as error:
            raise BoxwrightError(f"{name}: {error}.") from None

    def has_image_named(self, reference: str) -> bool:
        return _stem(basename(_plain(reference))) in self._by_stem

    def photos(self) -> list[str]:
        """The images, less the segmentation masks that some exports keep beside them."""
        return [name for name in self.images if not _is_mask(dirname(name))]

    def match(self, references: Sequence[str], near: str) -> list[list[str]]:
        """For each image that labels in `near` refer to, the files that fit best: ideally one.

        References come from other machines, so a file needs only the same name, in any case and
        with any image suffix. More of the same path wins, then the folder most like `near`.
        """
        closeness = cache(lambda folder: _closeness(near, folder))
        found: list[tuple[_Fit, list[str]] | None] = []
        for reference in references:
            *parents, last = _plain(reference).split("/")
            spelling = _stem(basename(reference.replace("\\", "/")))
            ranked = defaultdict(list)
            for image in self._candidates(parents[-1] if parents else "", last):
                shared = _shared_tail(parents, image.folders)
                same = spelling in image.name.rpartition("/")[2], image.last == last
                fit = _Fit(shared, closeness(image.folders), *same, image.is_photo)
                ranked[fit].append(image.name)
            found.append(max(ranked.items(), default=None))
        # val/1.txt does not label train/1.jpg, if the rest of val/ has images nearer by.
        by_name_alone = [best[0] for best in found if best and not best[0].shared_path]
        closest = max((fit.closeness for fit in by_name_alone), default=None)
        return [
            best[1] if best and (best[0].shared_path or best[0].closeness == closest) else []
            for best in found
        ]

    def attach(self, labels: Labels, entries: Sequence[Entry], near: str) -> None:
        """Add entries to `labels`, with each reference to an image replaced by its file's name."""
        matches = self.match([entry.image for entry in entries], near)
        for entry, names in zip(entries, matches, strict=True):
            if len(names) == 1:
                entry.image = names[0]
                labels.entries.append(entry)
            elif names:
                labels.refused.update(names)
                labels.findings.add(
                    Fault.UNREADABLE_LABELS,
                    f"{entry.origin} fits both {names[0]} and {names[1]} (put one in data.exclude)",
                )
            else:
                wanted = basename(entry.image.replace("\\", "/"))
                labels.findings.add(Fault.NO_IMAGE, f"{entry.origin} (no image {wanted})")

    def attach_sidecars(self, labels: Labels, entries: Iterable[Entry]) -> None:
        """As `attach`, for formats with one label file an image."""
        by_folder: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            by_folder[dirname(entry.origin)].append(entry)
        for folder, group in by_folder.items():
            self.attach(labels, group, folder)
        for entry in labels.entries:
            entry.split = split_in(dirname(entry.origin)) or split_in(dirname(entry.image))

    def _candidates(self, parent: str, last: str) -> list[_Candidate]:
        named = self._by_stem.get(_stem(last)) or self._by_stem.get(
            _stem(_plain(unquote(last))), []
        )
        if parent in self._folder_names:  # cam1/0001.jpg is missing, whatever cam2 holds
            return [image for image in named if image.folders[-1:] == (parent,)]
        return named

    @cached_property
    def _by_stem(self) -> dict[str, list[_Candidate]]:
        parts = cache(lambda folder: tuple(_plain(folder).split("/")) if folder else ())
        index = defaultdict(list)
        for name in self.images:
            folder, _, last = name.rpartition("/")
            last = _plain(last)
            index[_stem(last)].append(_Candidate(name, parts(folder), last, not _is_mask(folder)))
        return dict(index)

    @cached_property
    def _folder_names(self) -> set[str]:
        return {_plain(basename(folder)) for folder in set(map(dirname, self.images)) if folder}


def _plain(path: str) -> str:
    """macOS stores accents apart from their letters, and Windows ignores case."""
    return unicodedata.normalize("NFC", path.strip().replace("\\", "/")).casefold()


def _stem(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix.lower() in IMAGE_SUFFIXES else name


def _is_mask(folder: str) -> bool:
    return folder.rpartition("/")[2].lower() in _MASK_FOLDERS


def _shared_tail(first: Sequence[str], second: Sequence[str]) -> int:
    shared = 0
    while shared < min(len(first), len(second)) and first[-1 - shared] == second[-1 - shared]:
        shared += 1
    return shared


def _closeness(near: str, folders: tuple[str, ...]) -> tuple[int, int]:
    """Whether two places name the same split (1) or different ones (-1); the names they share."""
    ours, theirs = split_in(near), split_in("/".join(folders))
    agreement = 0 if not ours or not theirs else 1 if ours == theirs else -1
    return agreement, len(set(_plain(near).split("/")) & set(folders))
