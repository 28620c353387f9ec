"""What every family's configuration holds. A checkpoint stores it, to rebuild the network from."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel

from boxwright.metadata import Task
from boxwright_pipelines.augmentation.sizing import DataShape, InputConfig
from boxwright_pipelines.config.model import ImageSize, ModelName, ModelParams
from boxwright_pipelines.config.section import unless_auto
from boxwright_pipelines.config.train import Effort, TrainParams
from boxwright_pipelines.datasets.dataset import Dataset

REFERENCE_IMAGES = 200


@dataclass(frozen=True)
class Setup:
    """All that a family may derive its configuration from."""

    dataset: Dataset
    input: InputConfig
    model: ModelParams
    train: TrainParams
    effort: Effort

    @property
    def shape(self) -> DataShape:
        return DataShape(self.dataset.split("train"))

    def backbone_fields(self, backbone: str, frozen_stride: int) -> dict[str, Any]:
        """`backbone` and `frozen`, given the family's own choices for a small dataset."""
        stride = frozen_stride >> size_class(len(self.dataset.split("train")))
        frozen = unless_auto(self.train.frozen_stride, stride)
        return {
            "backbone": unless_auto(self.model.backbone, backbone),
            "frozen": None
            if self.model.weights == "none"
            else ("all" if self.train.backbone_rate == 0 else frozen),
        }


class ModelConfig(BaseModel, frozen=True):
    """A subclass's own fields are its structure, which a fine-tuned model inherits."""

    task: ClassVar[Task]
    batch_size: ClassVar[int]  # for a small dataset; see `size_class`
    teacher: ClassVar[tuple[ModelName, Effort] | None] = None  # labels its unlabelled images
    quick_epochs: ClassVar[float]  # for `REFERENCE_IMAGES` training images, seen whole
    full_cost: ClassVar[float]  # about how many times as long full effort trains as quick
    label_search: ClassVar[int] = 2000  # training images that it is cheap to predict once more

    model: ModelName
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]
    input: InputConfig
    most_objects: int  # in one labelled image
    data_hash: str = ""
    code_hash: str = ""
    backbone: str | None = None
    # The stride up to which the backbone is frozen, with its batch norm folded in. None if it
    # started from nothing.
    frozen: int | Literal["all"] | None = None

    @classmethod
    def choose_input(cls, shape: DataShape, asked: ImageSize) -> InputConfig:
        raise NotImplementedError

    @classmethod
    def derive(cls, setup: Setup) -> dict[str, Any]:
        """The values of the family's own fields, and of `backbone` and `frozen` if it has one."""
        return {}

    def epochs(self, effort: Effort) -> float:
        return self.quick_epochs * (self.full_cost if effort == "full" else 1)

    @property
    def prunable(self) -> bool:
        return False

    @classmethod
    def choose(cls, name: ModelName, setup: Setup, code_hash: str = "") -> Self:
        dataset = setup.dataset
        labelled = dataset.split("train") + dataset.split("val")
        fields = {
            "model": name,
            "classes": dataset.classes,
            "category_ids": dataset.category_ids,
            "input": setup.input,
            "most_objects": max(len(sample.objects) for sample in labelled),
            "data_hash": dataset.digest,
            "code_hash": code_hash,
        }
        return cls(**fields | cls.derive(setup))

    def with_structure_of(self, earlier: Self) -> Self:
        own = type(self).model_fields.keys() - ModelConfig.model_fields.keys()
        return self.model_copy(update=earlier.model_dump(include={"backbone", "frozen", *own}))


def size_class(images: int) -> int:
    """0 to 3, rising at 2,000, 8,000 and 32,000 training images.

    Each doubles the batch and halves the frozen stride: more data can teach more layers.
    """
    return sum(images >= least for least in (2_000, 8_000, 32_000))
