"""The model families: one package each, named as in `model.name`.

A family's `config.Config` says what it is and derives from the data, and needs no torch. Its
`network.Model` is the network, with its loss and its parameter groups.
"""

from importlib import import_module
from typing import TYPE_CHECKING, get_args

from boxwright.errors import BoxwrightError
from boxwright.metadata import Task
from boxwright_pipelines.config.model import ModelName

if TYPE_CHECKING:
    from boxwright_pipelines.models.base import TrainableModel
    from boxwright_pipelines.models.config import ModelConfig

DEFAULT_MODELS: dict[Task, ModelName] = {"detect": "ssd", "classify": "classifier"}


def config_class(name: ModelName) -> "type[ModelConfig]":
    return import_module(f"{__name__}.{name}.config").Config


def build_model(config: "ModelConfig", weights: str = "none") -> "TrainableModel":
    """`weights` is the backbone's start, as in `model.weights`."""
    return import_module(f"{__name__}.{config.model}.network").Model(config, weights)


def choose_model(asked: ModelName | str, task: Task) -> ModelName:
    if asked == "auto":
        return DEFAULT_MODELS[task]
    fitting = [name for name in get_args(ModelName) if config_class(name).task == task]
    if asked not in fitting:
        raise BoxwrightError(
            f"params.yaml: model.name is {asked}, but the data is labelled to {task}. "
            f"Use {' or '.join(fitting)}, or auto."
        )
    return fitting[fitting.index(asked)]
