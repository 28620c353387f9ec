"""Sizes the model to the data, packs the resized images, and previews their augmentation."""

from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.project.plans import AugmentPlan
from boxwright_pipelines.training.prepare import prepare


def run(project: Project) -> None:
    plan = AugmentPlan.read(project)
    prepare(project, plan.model, plan.augment)
