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
_MANY = 20  # images; a page of notes names a few


class Unread(NamedTuple):
    name: str
    images: set[str]  # empty for a binary table, which cannot be looked into


def find_unread(folder: Folder, found: Iterable[Labels]) -> list[Unread]:
    used = set(folder.images)
    for labels in found:
        used.update(labels.files, labels.used)
    enough = max(1, min(_MANY, len(folder.photos) / 2))
    unread = []
    sidecars = defaultdict(list)
    for name in folder.files:
        if name in used or _NO_LABELS.search(basename(name)):
            continue
        stem, suffix = splitext(name)
        if folder.has_image_named(stem):
            sidecars[suffix].append(name)
        elif suffix.lower() in _OPAQUE:
            unread.append(Unread(name, set()))
        elif len(images := folder.images_named_in(name)) >= enough:
            unread.append(Unread(name, images))
    for names in sidecars.values():
        if len(names) >= enough:
            matches = folder.match([splitext(name)[0] for name in names], dirname(names[0]))
            unread.append(Unread(names[0], {image for images in matches for image in images}))
    return unread
