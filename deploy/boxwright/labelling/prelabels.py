"""A model's results as a dataset to be, with names that every labelling tool can match."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

from boxwright.batch.inputs import LONGEST_STEM
from boxwright.images import IMAGE_SUFFIXES
from boxwright.metadata import ModelInfo
from boxwright.results import Result


class Prelabel(NamedTuple):
    source: Path
    name: str  # the copy's file name, whose stem is unique in the dataset
    result: Result

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0]


@dataclass(frozen=True)
class Prelabels:
    images: list[Prelabel]
    info: ModelInfo
    model_version: str

    @property
    def credit(self) -> str:
        return f"Model-labelled by {self.model_version}"


def flat_names(inputs: Iterable[tuple[str, Path]]) -> Iterator[str]:
    """A file name for each (relative name without suffix, file): cam1/7 becomes cam1_7.jpg.

    Tools match labels to images by the stem alone, and several drop folders on upload.
    """
    taken: set[str] = set()
    for relative, source in inputs:
        # Also replaces what XML cannot hold, and bytes that are not valid text.
        stem = "".join(c if c.isprintable() and c not in '/\\"' else "_" for c in relative)
        stem = stem.encode()[-LONGEST_STEM:].decode(errors="ignore").lstrip(". ") or "image"
        if (inner := Path(stem).suffix).lower() in IMAGE_SUFFIXES:  # a.png.txt could label a.jpg
            stem = f"{stem.removesuffix(inner)}_{inner[1:]}"
        options = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        free = next(option for option in options if option.casefold() not in taken)
        taken.add(free.casefold())
        yield free + (source.suffix if source.suffix.lower() in IMAGE_SUFFIXES else ".jpg")
