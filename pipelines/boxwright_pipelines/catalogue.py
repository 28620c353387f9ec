"""The models on offer, and what each needs from the stages. Needs no torch."""

from dataclasses import dataclass

from boxwright.errors import BoxwrightError
from boxwright.metadata import Task
from boxwright_pipelines.training.settings import ModelName, ModelParams


@dataclass(frozen=True)
class ModelKind:
    task: Task
    backbone: str | None  # the default one, if the model takes a timm backbone
    side: int | None  # of a square input; None if size and shape follow the boxes
    least_side: int
    epochs: int  # for `REFERENCE_IMAGES` training images
    batch_size: int


REFERENCE_IMAGES = 200

MODELS: dict[ModelName, ModelKind] = {
    "ssd": ModelKind("detect", "mobilenetv4_conv_small.e2400_r224_in1k", None, 256, 36, 8),
    "tiny_ssd": ModelKind("detect", None, 256, 256, 30, 8),
    "classifier": ModelKind("classify", "mobilenetv3_large_100.ra_in1k", 224, 128, 16, 16),
    "resnet18_scratch": ModelKind("classify", None, 224, 32, 100, 32),
}
DEFAULT_MODELS: dict[Task, ModelName] = {"detect": "ssd", "classify": "classifier"}


def choose_model(params: ModelParams, task: Task) -> ModelName:
    if params.name == "auto":
        return DEFAULT_MODELS[task]
    if MODELS[params.name].task != task:
        fitting = " or ".join(name for name, kind in MODELS.items() if kind.task == task)
        raise BoxwrightError(
            f"params.yaml: model.name is {params.name}, but the data is labelled to {task}. "
            f"Use {fitting}, or auto."
        )
    return params.name
