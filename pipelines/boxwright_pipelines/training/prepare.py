"""Sizes the model to the data, packs the resized images, and previews their augmentation.

Needs no torch.
"""

from dataclasses import replace

from boxwright.atomic import write_atomically
from boxwright.progress import say
from boxwright_pipelines.artifacts import Artifacts
from boxwright_pipelines.augmentation.augmenter import Augmenter
from boxwright_pipelines.augmentation.preview import draw_preview
from boxwright_pipelines.augmentation.recipe import Recipe, choose_policy
from boxwright_pipelines.augmentation.shards import ResizedImages, write_shards
from boxwright_pipelines.augmentation.sizing import DataShape, InputConfig
from boxwright_pipelines.config.augment import AugmentParams
from boxwright_pipelines.config.model import ImageSize, ModelName, ModelParams
from boxwright_pipelines.datasets.dataset import Dataset
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.models import choose_model, config_class


def prepare(artifacts: Artifacts, model: ModelParams, augment: AugmentParams) -> None:
    dataset = load_dataset(artifacts.dataset)
    name = choose_model(model.name, dataset.task)
    config = choose_input(name, dataset, model.image_size)
    say(f"Input for {name}: {config.describe()}")
    images = ResizedImages(dataset, dataset.split("train"), config)
    images = replace(images, shards=write_shards(images, artifacts.shards))
    policy = choose_policy(augment, dataset, config, images)
    preview = draw_preview(Augmenter(images, policy, config.window, 0), dataset.classes)
    preview.save(artifacts.preview, quality=88)
    recipe = Recipe(model=name, input=config, policy=policy, data_hash=dataset.digest)
    write_atomically(artifacts.recipe, recipe.model_dump_json(indent=2))


def choose_input(name: ModelName, dataset: Dataset, asked: ImageSize) -> InputConfig:
    config = config_class(name).choose_input(DataShape(dataset.split("train")), asked)
    return config.model_copy(update={"value_range": dataset.value_range or ()})
