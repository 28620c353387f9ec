"""The splits that a source states in the names of its folders and files."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from posixpath import basename, dirname, splitext

from boxwright_pipelines.datasets.dataset import Split

_WORDS: dict[str, Split] = {
    **dict.fromkeys(["train", "training", "trainval", "trainset", "traindata"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "valset", "minival"], "val"),
    **dict.fromkeys(["eval", "evaluation"], "val"),
    **dict.fromkeys(["test", "testing", "testset", "testdata", "holdout"], "test"),
}
# Words that say what kind of file a name holds, and nothing about what the images show.
_FILLER = re.compile(
    r"(image|img|photo|frame|label|annotation|anno?|instance|file|list|sample|set|split|dataset"
    r"|xml|json|txt|csv)s?|data|obj|b?box(es)?|coco|voc|yolo|folder|dir|new|final|v|and"
)


def words(name: str) -> list[str]:
    """The words of `bananas_train`, `val2017` or `TestImages`, in lower case."""
    return [
        word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\x00-\x7f]+", name)
    ]


@lru_cache(maxsize=4096)
def split_named(name: str) -> Split | None:
    """The split that `name` mentions, whatever else it says."""
    named = {_WORDS[word] for word in words(name) if word in _WORDS}
    return named.pop() if len(named) == 1 else "train" if named == {"train", "val"} else None


def find_splits(paths: Iterable[str]) -> dict[str, Split]:
    """Those of the paths whose last part names a split.

    `test` and `test_images` always do. `parts_test` does beside `parts_train` or `parts`, but
    `test_tube` beside `beaker` and `flask` does not.
    """
    siblings = defaultdict(list)
    for path in paths:
        siblings[dirname(path), splitext(path)[1]].append(path)
    found = {}
    for group in siblings.values():
        named = {path: split for path in group if (split := split_named(basename(path)))}
        if not named:
            continue
        topics = defaultdict(set)
        for path in group:
            topics[_topic(path)].add(named.get(path))
        all_splits = len(named) == len(group) and len(set(named.values())) > 1 and "" in topics
        for path, split in named.items():
            if not _topic(path) or len(topics[_topic(path)]) > 1 or all_splits:
                found[path] = split
    return found


def _topic(path: str) -> str:
    said = words(re.sub(r"\.(rec|tsv|jsonl|bin)$", "", basename(path)))
    return " ".join(word for word in said if word not in _WORDS and not _FILLER.fullmatch(word))
