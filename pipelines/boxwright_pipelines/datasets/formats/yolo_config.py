"""What a YOLO source says about classes and splits: data.yaml, obj.data and lists of names."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from posixpath import basename, dirname, join, splitext
from typing import Any

from ruamel.yaml import YAML, YAMLError

from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets.dataset import Split
from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import class_name, most_held_out

_NAME_LISTS = re.compile(
    r".*\.(names|labels)|_?(classes|class_?names|class_?list|labels|names)\.txt", re.IGNORECASE
)
_SPLIT_KEYS: dict[str, Split] = {"train": "train", "val": "val", "valid": "val", "test": "test"}


@dataclass(frozen=True, eq=False)
class Names:
    file: str
    by_id: dict[int, str]


@dataclass
class Config:
    names: list[Names] = field(default_factory=list)
    lists: dict[str, Split] = field(default_factory=dict)
    folders: list[tuple[str, Split]] = field(default_factory=list)  # each ends in a slash
    has_keypoints: bool = False
    files: set[str] = field(default_factory=set)
    respelled: list[str] = field(default_factory=list)

    def names_for(self, folder: str) -> Names | None:
        """The names for the labels in `folder`: those in or above it, else any in the source."""
        above = [n for n in self.names if f"{folder}/".startswith(join(dirname(n.file), ""))]
        candidates = above or self.names
        longest = max(candidates, key=lambda names: len(names.by_id), default=None)
        for names in candidates:
            if longest and not names.by_id.items() <= longest.by_id.items():
                raise BoxwrightError(
                    f"{longest.file} and {names.file} give the class ids different names. "
                    "Put the wrong one in data.exclude."
                )
        return longest

    def split_of(self, image: str) -> Split | None:
        return most_held_out([split for folder, split in self.folders if image.startswith(folder)])


def read_config(folder: Folder) -> Config:
    config = Config()
    for name in folder.mentioning(r"\bnames['\"]?\s*:", folder.with_suffix(".yaml", ".yml")):
        _add_yaml(folder, config, name, folder.required_text(name))
    from_yaml = list(config.names)
    for name in folder.with_suffix(".data"):
        for key, value in re.findall(r"(?m)^\s*(\w+)\s*=\s*(.*\S)", folder.required_text(name)):
            _add_split(folder, config, name, key, value)
    for name in folder.with_suffix(".names", ".labels", ".txt"):
        if _NAME_LISTS.fullmatch(basename(name)) and not folder.has_image_named(splitext(name)[0]):
            config.names.append(Names(name, _listed_names(folder.required_text(name))))
    notes = [name for name in folder.with_suffix(".json") if basename(name) == "notes.json"]
    for name, document in folder.json_files('"categories"', notes).items():  # Label Studio's
        with suppress(KeyError, TypeError, ValueError):
            by_id = {int(c["id"]): class_name(c["name"]) for c in document["categories"]}
            config.names.append(Names(name, by_id))
    config.files = {names.file for names in config.names}
    for main in from_yaml:
        for other in config.names[len(from_yaml) :]:
            if differences := _respellings(main, other):
                config.names.remove(other)
                config.respelled += [
                    f"{other.file} has {b}, {main.file} {a}" for a, b in differences
                ]
    config.names = [names for names in config.names if names.by_id]
    return config


def _respellings(main: Names, other: Names) -> list[tuple[str, str]]:
    """The names that differ, if the lists are the same classes in the same order."""
    if main.by_id.keys() != other.by_id.keys():
        return []
    pairs = [(name, other.by_id[i]) for i, name in main.by_id.items() if name != other.by_id[i]]

    def likeness(first: str, second: str) -> float:
        return SequenceMatcher(None, first.casefold(), second.casefold()).ratio()

    for ours, theirs in pairs:
        rivals = [likeness(name, theirs) for name in main.by_id.values() if name != ours]
        if likeness(ours, theirs) <= max([0.7, *rivals]):
            return []
    return pairs


def _listed_names(text: str) -> dict[int, str]:
    """A name a line, perhaps after its id."""
    lines = [class_name(line) for line in text.splitlines() if line.strip()]
    numbered = [re.fullmatch(rf"{index}[:,. ] ?(.+)", line) for index, line in enumerate(lines)]
    return dict(enumerate([match[1] for match in numbered if match] if all(numbered) else lines))


def _add_yaml(folder: Folder, config: Config, name: str, text: str) -> None:
    try:
        # The base loader makes only strings, so the classes `no` and `010` keep their names.
        document: Any = YAML(typ="base").load(text)
        if not isinstance(document, dict) or "names" not in document:
            return
        names = document["names"]
        pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
        if isinstance(names, str) or not all(isinstance(label, str) for _, label in pairs):
            raise ValueError("names must be a list, or a mapping from id to name")
        config.names.append(Names(name, {int(index): class_name(label) for index, label in pairs}))
    except (YAMLError, ValueError, RecursionError) as error:
        raise BoxwrightError(f"{name}: {' '.join(str(error).split())}.") from None
    config.has_keypoints |= "kpt_shape" in document
    for key, value in document.items():
        for path in value if isinstance(value, list) else [value]:
            if isinstance(path, str):
                _add_split(folder, config, name, key, path)


def _add_split(folder: Folder, config: Config, name: str, key: str, path: str) -> None:
    """Paths are often those of another machine, so the longest ending that exists here counts."""
    if key not in _SPLIT_KEYS:
        return
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    for start in range(len(parts)):
        if start and parts[start:] == ["images"]:
            return  # all that is left of ../valid/images would match every split
        here = join(dirname(name), *parts[start:])
        if here in folder.files:
            config.lists[here] = _SPLIT_KEYS[key]
            return
        if any(image.startswith(f"{here}/") for image in folder.images):
            config.folders.append((f"{here}/", _SPLIT_KEYS[key]))
            return
