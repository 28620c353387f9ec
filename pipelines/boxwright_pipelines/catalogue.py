"""The models on offer, and what each needs from the stages. Needs no torch."""

from dataclasses import dataclass, replace

from boxwright.errors import BoxwrightError
from boxwright.metadata import Task
from boxwright_pipelines.config.model import ModelName, ModelParams


@dataclass(frozen=True)
class ModelKind:
    task: Task
    side: int | None  # of a square input; None if size and shape follow the boxes
    least_side: int
    epochs: int  # for `REFERENCE_IMAGES` training images
    batch_size: int  # for a small dataset; see `data_steps`
    backbone: str | None = None  # the default one, if the model takes a timm backbone
    frozen_stride: int = 0  # for a small dataset


REFERENCE_IMAGES = 200

MODELS: dict[ModelName, ModelKind] = {
    "ssd": ModelKind(
        "detect",
        backbone="mobilenetv4_conv_small.e2400_r224_in1k",
        side=None,
        least_side=256,
        epochs=27,
        batch_size=8,
        frozen_stride=8,
    ),
    "tiny_ssd": ModelKind("detect", side=256, least_side=256, epochs=15, batch_size=8),
    "classifier": ModelKind(
        "classify",
        backbone="efficientnet_b0.ra_in1k",
        side=224,
        least_side=128,
        epochs=14,
        batch_size=16,
        frozen_stride=16,
    ),
    "resnet18_scratch": ModelKind("classify", side=224, least_side=32, epochs=120, batch_size=16),
}
# Close-ups need few pixels, and what is hard in them is to tell where an object ends. So `ssd`
# spends the time on a deeper backbone, and holds on to more of what that has learned.
CLOSE_UP_SSD = replace(MODELS["ssd"], backbone="efficientnet_b0.ra_in1k", frozen_stride=16)
DEFAULT_MODELS: dict[Task, ModelName] = {"detect": "ssd", "classify": "classifier"}


def data_steps(images: int) -> int:
    """0 to 3, rising at 2,000, 8,000 and 32,000 training images.

    Each step doubles the batch and halves the frozen stride: more data can teach more layers.
    """
    return sum(images >= least for least in (2_000, 8_000, 32_000))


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
