"""Sizes the model to the data, packs the resized images, and previews their augmentation."""

from boxwright.atomic import write_atomically
from boxwright.progress import say
from boxwright_pipelines.augmentation.pictures import Augmenter
from boxwright_pipelines.augmentation.preview import draw_preview
from boxwright_pipelines.augmentation.recipe import choose_recipe
from boxwright_pipelines.augmentation.shards import PackedSplit, pack_split
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.project.plans import AugmentPlan


def run(project: Project) -> None:
    plan = AugmentPlan.read(project)
    dataset = load_dataset(project.dataset)
    recipe = choose_recipe(dataset, plan.model, plan.augment)
    say(recipe.describe())
    pack_split(dataset, "train", recipe.size, project.shards)
    pack_split(dataset, "val", recipe.size, project.shards)
    originals = PackedSplit(dataset, "train", project.shards)
    augmenter = Augmenter(originals, recipe.policy, recipe.window, 0, dataset.task)
    draw_preview(augmenter, dataset.classes).save(project.preview, quality=88)
    write_atomically(project.recipe, recipe.model_dump_json(indent=2))
