"""Files that name the source's images, but that no reader took. They may be the real labels."""

import re
from collections import defaultdict
from collections.abc import Iterable
from posixpath import basename, dirname, splitext
from typing import NamedTuple

from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import Labels

# These name images for other reasons than to label them.
_NO_LABELS = re.compile(
    r"licen[cs]e|readme|copying|credit|attribution|submission|checksum|(md5|sha\d+)(sums?)?\b"
    r"|\.(html?|md|py|ipynb|log|xmp|aae|mov|mp4|heic|heif|dng|cr[23]|nef|arw|cache|zip|idx|lst|rec)$",
    re.IGNORECASE,
)
_OPAQUE = (".xls", ".parquet", ".arrow", ".feather", ".mat", ".h5", ".tfrecord", ".record")
_COLUMN = (
    r"(file|image|img|photo)?[ _]?(name|path|id|size|url)?|bytes|width|height|date|time(stamp)?|"
    r"author|photographer|credit|licen[cs]e|source|hash|md5|sha\d+|notes?|comments?"
)
_INVENTORY = rf'(?i:\A\ufeff?("?({_COLUMN})"?[,;\t] ?)+"?({_COLUMN})"?[\r\n])'
_BARE_LIST = r"\A\s*[\w./-]+([\r\n]+[\w./-]+)++\s*\Z"
_MANY = 20  # images; a page of notes names a few


class Unread(NamedTuple):
    name: str
    images: set[str]  # empty for a binary table, which cannot be looked into
    is_inventory: bool = False  # it lists the files, and says nothing of what they show


def find_unread(folder: Folder, found: Iterable[Labels]) -> list[Unread]:
    used = set(folder.images)
    has_label_files = False  # if not, a list of some of the images may be a class
    for labels in found:
        has_label_files |= labels.task == "detect" or bool(labels.files)
        used.update(labels.files, labels.used)
    # Among label files of its own kind, one that names a single image is worth a word.
    kinds = {splitext(name)[1] for name in used} - {".txt"}
    many = max(1, min(_MANY, len(folder.photos) / 2))
    unread = []
    sidecars = defaultdict(list)
    for name in folder.files:
        if name in used or _NO_LABELS.search(basename(name)):
            continue
        stem, suffix = splitext(name)
        enough = 1 if suffix in kinds else many
        if folder.has_image_named(stem):
            sidecars[suffix].append(name)
        elif suffix.lower() in _OPAQUE:
            unread.append(Unread(name, set()))
        elif len(images := folder.images_named_in(name)) >= enough:
            is_list = len(images) == len(folder.photos) or has_label_files
            marker = _INVENTORY + (f"|{_BARE_LIST}" if is_list else "")
            unread.append(Unread(name, images, bool(folder.mentioning(marker, [name]))))
    for suffix, names in sidecars.items():
        if len(names) >= many or suffix in kinds:
            matches = folder.match([splitext(name)[0] for name in names], dirname(names[0]))
            unread.append(Unread(names[0], {image for images in matches for image in images}))
    return unread
