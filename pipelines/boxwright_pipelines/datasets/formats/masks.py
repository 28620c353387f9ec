"""Tells segmentation masks, which many datasets keep beside their images, from the images."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from posixpath import basename, dirname, splitext

import numpy as np

from boxwright.images import ImageError, load_image
from boxwright_pipelines.datasets.formats.split_names import words

_SURE_FOLDERS = frozenset({"segmentationclass", "segmentationobject"})
_HINT = r"masks?|gt|ground_?truths?|seg|segmentations?|labels?|annotations?|trimaps?"
_FOLDER = re.compile(rf"(^|_)({_HINT})($|_)")
_PLAIN_FOLDER = re.compile(r"(^|_)(masks|ground_?truths?)($|_)")  # which needs no paired image
_SUFFIX = re.compile(rf"[-_ .]({_HINT})([-_ ]?\d+)?$", re.IGNORECASE)


def find_masks(images: Sequence[str], read: Callable[[str], bytes]) -> set[str]:
    """Images that are named like masks, share a stem with another image, and have few colours.

    A name alone is not enough: `mask` and `no_mask` are classes in many a dataset.
    """
    folders = {folder: "_".join(words(folder)) for folder in set(map(dirname, images))}
    hinted = {folder for folder, name in folders.items() if _FOLDER.search(name)}
    sure = {folder for folder in folders if basename(folder).lower() in _SURE_FOLDERS}
    masks = {image for image in images if dirname(image) in sure}
    suspects = defaultdict(list)
    plain = set()
    for image in images:
        stem, suffixed = _SUFFIX.subn("", splitext(basename(image))[0])
        if suffixed or dirname(image) in hinted:
            suspects[dirname(image), suffixed].append((image, stem))
        else:
            plain.add(stem)
    for group in suspects.values():
        paired = [image for image, stem in group if stem in plain]
        is_plain = _PLAIN_FOLDER.search(folders[dirname(group[0][0])])
        if (is_plain or 2 * len(paired) > len(group)) and all(
            _is_flat(image, read) for image, _ in group[:3]
        ):
            masks.update(image for image, _ in group)
    return masks


def _is_flat(name: str, read: Callable[[str], bytes]) -> bool:
    """Whether nearly every pixel equals its neighbour, as in no photograph."""
    try:
        grey = np.asarray(load_image(read(name)).convert("L"))
    except (ImageError, ValueError):
        return False
    return bool((grey[1:] == grey[:-1]).mean() > 0.9)
