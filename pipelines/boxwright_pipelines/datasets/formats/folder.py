"""A source as the readers see it. They open only what is listed here, so nothing outside it."""

import json
import re
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path
from posixpath import basename, dirname, splitext
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree

from boxwright.errors import BoxwrightError
from boxwright.images import IMAGE_SUFFIXES
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.checks.problems import Fault
from boxwright_pipelines.datasets.dataset import Split
from boxwright_pipelines.datasets.formats.labels import Entry, Labels
from boxwright_pipelines.datasets.formats.masks import find_masks
from boxwright_pipelines.datasets.formats.split_names import find_splits, split_named
from boxwright_pipelines.datasets.sources.listing import list_files

OTHER_IMAGE_SUFFIXES = (".heic", ".heif", ".jp2", ".jxl", ".dcm", ".dng", ".cr2", ".nef", ".arw")
_DECLARED = re.compile(rb"\s*<\?xml[^>]*encoding=[\"']([\w.-]+)")
_PEEK = 4 << 20  # bytes of a file that are searched for names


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
    def __init__(self, root: Path, params: DataParams) -> None:
        self.root = root
        self.encoding = params.encoding
        self.box_format = None if params.box_format == "auto" else params.box_format
        self.files = list_files(root, params.exclude)
        self._by_suffix: dict[str, list[str]] = defaultdict(list)
        for name in self.files:
            self._by_suffix[splitext(name)[1].lower()].append(name)
        self.images = self.with_suffix(*IMAGE_SUFFIXES)
        self.masks = find_masks(self.images, self.read)
        self.photos = [name for name in self.images if name not in self.masks]
        folders: set[str] = set()
        for folder in set(map(dirname, self.files)):
            while folder and folder not in folders:
                folders.add(folder)
                folder = dirname(folder)
        self.splits = find_splits(folders)

    def with_suffix(self, *suffixes: str) -> list[str]:
        return sorted(name for suffix in suffixes for name in self._by_suffix[suffix])

    def read(self, name: str) -> bytes:
        try:
            return (self.root / name).read_bytes()
        except OSError as error:
            raise ValueError(error.strerror) from None

    def text(self, name: str) -> str:
        """A file's text: as its byte-order mark says, else in `data.encoding`, else UTF-8."""
        return self._decode(self.read(name), self.encoding)

    def xml(self, name: str) -> ElementTree.Element:
        """A file's root, with bare tags in lower case. Raises ValueError with the reason."""
        content = self.read(name)
        declared = _DECLARED.match(content)  # the parser itself takes no multi-byte encoding
        text = self._decode(content, declared[1].decode() if declared else self.encoding)
        try:
            root = ElementTree.fromstring(text.lstrip())
        except ElementTree.ParseError as error:
            raise ValueError(f"not valid XML ({error})") from None
        for element in root.iter():  # or an <Object> would make its image background
            element.tag = element.tag.rpartition("}")[2].lower()
        return root

    def json(self, name: str) -> Any:
        """A JSON file's content, or a JSON Lines file's as a list. Raises ValueError."""
        text = self.text(name)
        try:
            if name.lower().endswith(".jsonl"):
                return [json.loads(line) for line in re.split(r"[\r\n]", text) if line.strip()]
            return json.loads(text, object_hook=_without_bulk)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"cannot be read as JSON ({error})") from None

    def json_files(self, marker: str, names: Sequence[str] | None = None) -> dict[str, Any]:
        """The content of those JSON files in which the pattern `marker` is found, by name."""
        documents = {}
        for name in self.mentioning(marker, self.with_suffix(".json") if names is None else names):
            try:
                documents[name] = self.json(name)
            except ValueError as error:
                raise BoxwrightError(
                    f"{name}: {error}. Export it again, or put it in data.exclude."
                ) from None
        return documents

    def mentioning(self, marker: str, names: Sequence[str]) -> list[str]:
        return [name for name in names if re.search(marker, self._peek(name))]

    def sidecar_texts(self, row: re.Pattern[str]) -> dict[str, str | ValueError]:
        """The text files that label an image each with such rows, and the empty or broken beside.

        A folder of other text about the same images, such as calibrations, is passed over.
        """
        by_folder: dict[str, dict[str, str | ValueError]] = defaultdict(dict)
        matching: set[str] = set()
        foreign: set[str] = set()
        for name, text in self._texts.items():
            has_rows = isinstance(text, str) and bool(row.search(text, 0, 1000))
            if self.has_image_named(splitext(name)[0]):
                by_folder[dirname(name)][name] = text
                if has_rows or str(text).strip():
                    (matching if has_rows else foreign).add(dirname(name))
            elif has_rows:  # an orphan, if it lies among labels
                by_folder[dirname(name)][name] = text
        kept = [group for f, group in by_folder.items() if f in matching or f not in foreign]
        return {name: text for group in kept for name, text in group.items()} if matching else {}

    def images_named_in(self, name: str) -> set[str]:
        """The images that a file of any kind mentions. Bare numbers count only if all do."""
        text = _plain(self._peek(name))
        tokens = {*re.findall(r"[\w.-]+", text), *re.findall(r"[^,;\t\r\n\"'<>/|]+", text)}
        tokens |= set(
            re.findall(r"\b[0-9a-f]{8}-([\w.-]+)", text)
        )  # as Label Studio stores uploads
        named = {token.strip() for token in tokens if _stem(token.strip()) in self._by_stem}
        numbers = set(filter(str.isdecimal, named))
        if len(numbers) < 0.9 * len(self._by_stem):
            named -= numbers
        return {image.name for token in named for image in self._by_stem[_stem(token)]}

    def split_of(self, path: str, below: str = "") -> Split | None:
        """The split of the innermost split folder that holds `path`, within `below`."""
        while len(path) > len(below):
            if path in self.splits:
                return self.splits[path]
            path = path.rpartition("/")[0]
        return None

    def required_text(self, name: str) -> str:
        """The text of a file that all the labels depend on."""
        try:
            return self.text(name)
        except ValueError as error:
            raise BoxwrightError(f"{name}: {error}.") from None

    def has_image_named(self, reference: str) -> bool:
        return _stem(basename(_plain(reference))) in self._by_stem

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
            labels.used.add(entry.origin)
            by_folder[dirname(entry.origin)].append(entry)
        for folder, group in by_folder.items():
            self.attach(labels, group, folder)
        for entry in labels.entries:
            entry.split = self.split_of(entry.origin) or self.split_of(entry.image)

    def _decode(self, content: bytes, encoding: str | None) -> str:
        marked = json.detect_encoding(content)
        try:
            return content.decode(encoding if encoding and marked == "utf-8" else marked)
        except (UnicodeError, LookupError):
            raise ValueError(
                f"not {encoding or 'UTF-8'} text; save it as UTF-8, or name its encoding in "
                "data.encoding (cp1252 for Excel in Western Europe)"
            ) from None

    def _peek(self, name: str) -> str:
        """The start of any file as text, good enough to look for words in. Workbooks are zips."""
        try:
            with (self.root / name).open("rb") as file:
                content = file.read(_PEEK)
                if name.lower().endswith((".xlsx", ".xlsm", ".ods")):
                    book = zipfile.ZipFile(file)
                    content = b" ".join(book.open(n).read(_PEEK) for n in book.namelist()[:30])
        except (OSError, zipfile.BadZipFile):
            return ""
        return content.decode(json.detect_encoding(content), "replace")

    @cached_property
    def _texts(self) -> dict[str, str | ValueError]:
        texts: dict[str, str | ValueError] = {}
        for name in self.with_suffix(".txt"):
            try:
                texts[name] = "\n".join(self.text(name).splitlines())
            except ValueError as error:
                texts[name] = error
        return texts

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
            index[_stem(last)].append(_Candidate(name, parts(folder), last, name not in self.masks))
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


def _without_bulk(item: dict[str, Any]) -> dict[str, Any]:
    """Outlines are most of a COCO file; dropping them as they are parsed keeps memory low."""
    if item.get("bbox"):
        item.pop("segmentation", None)
    return item


def _shared_tail(first: Sequence[str], second: Sequence[str]) -> int:
    shared = 0
    while shared < min(len(first), len(second)) and first[-1 - shared] == second[-1 - shared]:
        shared += 1
    return shared


def _closeness(near: str, folders: tuple[str, ...]) -> tuple[int, int]:
    """Whether two places name the same split (1) or different ones (-1); the names they share."""
    ours, theirs = (
        next(filter(None, map(split_named, reversed(parts))), None)
        for parts in (near.split("/"), folders)
    )
    agreement = 0 if not ours or not theirs else 1 if ours == theirs else -1
    return agreement, len(set(_plain(near).split("/")) & set(folders))
