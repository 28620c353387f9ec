"""What the augment stage decides from the data: the model's input, and the augmentation."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from boxwright.progress import say
from boxwright_pipelines.augmentation.geometry import LabelledImage
from boxwright_pipelines.augmentation.policy import MOSAIC, Policy
from boxwright_pipelines.augmentation.sizing import DataShape, InputConfig
from boxwright_pipelines.augmentation.symmetry import find_mirrored_classes
from boxwright_pipelines.config.augment import AugmentParams
from boxwright_pipelines.config.model import ModelName
from boxwright_pipelines.config.section import unless_auto
from boxwright_pipelines.datasets.dataset import Dataset


class Recipe(BaseModel, frozen=True):
    model: ModelName
    input: InputConfig
    policy: Policy
    data_hash: str

    @classmethod
    def load(cls, path: Path) -> "Recipe":
        return cls.model_validate_json(path.read_bytes())


def choose_policy(
    params: AugmentParams, dataset: Dataset, config: InputConfig, images: Sequence[LabelledImage]
) -> Policy:
    """Decide each `auto`, and say what was chosen."""
    mirrored = find_mirrored_classes(images)
    usual = np.median(DataShape(dataset.split("train")).longer_sides(config))
    chosen = {
        "flip_left_right": 0.0 if mirrored else 0.5,
        "mosaic": 0.0 if usual > max(config.window) / 2 else MOSAIC,  # it would cut objects up
    }
    values = {name: unless_auto(value, chosen.get(name, 0.0)) for name, value in params}
    if dataset.task == "classify":  # its one label holds however little of the image shows
        values |= {"mosaic": 0.0, "min_visible": 0.0}
    say("Augmentation: " + ", ".join(f"{name} {values[name]:g}" for name in chosen))
    if mirrored:
        first, second = (dataset.classes[index] for index in mirrored)
        remedy = "Set augment.flip_left_right to auto, or the model cannot tell them apart."
        outcome = remedy if values["flip_left_right"] else "So images are not mirrored."
        say(f"In a mirror, {first} and {second} look like each other. {outcome}")
    return Policy(**values)
