"""Text files that list a split's images, as VOC and Darknet keep them."""

import re
from collections import defaultdict
from collections.abc import Mapping
from posixpath import basename, dirname, splitext

from boxwright_pipelines.datasets.checks.problems import Fault
from boxwright_pipelines.datasets.dataset import Split
from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import Labels, most_held_out
from boxwright_pipelines.datasets.formats.split_names import find_splits, words

_PRESENCE = re.compile(r"\S+\s+(-1|0|1)")  # a line of VOC's lists by class, such as cat_train.txt
_LABEL_FILE = re.compile(r"\s+\S+\.xml$")  # which some lists give after the image
_OTHER_TASKS = re.compile(r"ImageSets/(Action|Layout|Segmentation)/", re.IGNORECASE)


def find_lists(folder: Folder) -> dict[str, Split]:
    """The text files that are named after a split, and not after an image."""
    texts = folder.with_suffix(".txt")
    lists = find_splits(name for name in texts if not folder.has_image_named(splitext(name)[0]))
    return {name: split for name, split in lists.items() if not _OTHER_TASKS.search(name)} or lists


def apply_lists(folder: Folder, labels: Labels, lists: Mapping[str, Split]) -> None:
    """Give each listed image its list's split."""
    listed: dict[str, list[Split]] = defaultdict(list)
    pooled: set[str] = set()
    for name, split in lists.items():
        lines = [line.strip() for line in folder.required_text(name).splitlines() if line.strip()]
        if all(_PRESENCE.fullmatch(line) and not folder.has_image_named(line) for line in lines):
            labels.used.add(name)
            continue
        lines = [_LABEL_FILE.sub("", line) for line in lines]
        images = [image for names in folder.match(lines, dirname(name)) for image in names]
        if images:
            labels.used.add(name)
        if "trainval" in "".join(words(basename(name))):
            pooled.update(images)
        else:
            for image in images:
                listed[image].append(split)
    labels.listed.update({image: "train" for image in pooled if image not in labels.listed})
    for image, splits in listed.items():
        labels.listed[image] = most_held_out(splits) or "train"
        if len(set(splits)) > 1:
            labels.findings.add(Fault.TWO_SPLITS, image)
    for entry in labels.entries:
        entry.split = labels.listed.get(entry.image, entry.split)
