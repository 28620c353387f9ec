"""The splits that a source states, in the names of its folders and in lists of images."""

import re
from functools import lru_cache

from boxwright_pipelines.datasets.dataset import Split

_WORDS: dict[str, Split] = {
    **dict.fromkeys(["train", "training", "trainval", "trainset", "traindata"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "valset", "minival"], "val"),
    **dict.fromkeys(["eval", "evaluation"], "val"),
    **dict.fromkeys(["test", "testing", "testset", "testdata", "holdout"], "test"),
}


def words(name: str) -> list[str]:
    """The words of `bananas_train`, `val2017` or `TestImages`, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


@lru_cache(maxsize=4096)
def split_in(path: str) -> Split | None:
    """The split named by the last part of `path` that names one."""
    for part in reversed(path.split("/")):
        named = {_WORDS[word] for word in words(part) if word in _WORDS}
        if len(named) == 1:
            return named.pop()
        if named == {"train", "val"}:
            return "train"
    return None
