"""The `image_id` of each input in COCO results."""

import json
import os
from collections.abc import Callable
from pathlib import Path, PurePath, PureWindowsPath

from boxwright.batch.inputs import Input, Inputs
from boxwright.errors import BoxwrightError
from boxwright.frames import has_frames

ImageId = Callable[[Input, int | None], int | str]  # for an input, or a frame of it


def ids_from_names(inputs: Inputs) -> ImageId:
    """Numbers where files are numbered as COCO's own are (000000000139.jpg is 139), else names.

    Invented numbers could match the wrong images of a labels file. Names fail loudly instead.
    """
    # Of two numbers with as many digits, or with no leading zero, neither can be the other padded.
    numbered = all(item.name.isdecimal() and not has_frames(item.path) for item in inputs) and (
        len({len(item.name) for item in inputs}) == 1
        or all(item.name == str(int(item.name)) for item in inputs)
    )
    return lambda item, frame: int(item.name) if numbered else item.name_of(frame)


def ids_from_labels(inputs: Inputs, labels: Path) -> ImageId:
    """The id of the image in a COCO labels file whose `file_name` ends as the input's path does."""
    by_ending: dict[tuple[str, ...], list[int | str]] = {}
    try:
        for image in json.loads(labels.read_bytes())["images"]:
            parts = PureWindowsPath(image["file_name"]).parts  # takes either kind of slash
            for start in range(len(parts)):
                by_ending.setdefault(parts[start:], []).append(image["id"])
    except (ValueError, KeyError, TypeError) as error:
        raise BoxwrightError(
            f'{labels} is not a COCO labels file: it needs "images", with "id" and "file_name".'
        ) from error

    ids: dict[str, int | str] = {}
    taken = set()
    for item in inputs:
        parts = PurePath(os.path.abspath(item.path)).parts  # noqa: PTH100
        endings = (parts[start:] for start in range(len(parts)))
        matches = next((by_ending[ending] for ending in endings if ending in by_ending), [])
        if len(matches) != 1 or matches[0] in taken or has_frames(item.path):
            raise BoxwrightError(
                f"{labels} has no image that is {item.path} and no other. "
                "Give only the images that it lists, or leave out --image-ids."
            )
        ids[item.path] = matches[0]
        taken.add(matches[0])
    return lambda item, frame: ids[item.path]
