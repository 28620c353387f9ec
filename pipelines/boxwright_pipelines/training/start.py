"""The model that training starts from: a pretrained backbone, nothing, or an earlier model."""

from pathlib import Path

from boxwright.errors import BoxwrightError
from boxwright.progress import say
from boxwright_pipelines.augmentation.recipe import Recipe
from boxwright_pipelines.catalogue import CLOSE_UP_SSD, MODELS, data_steps
from boxwright_pipelines.config.section import unless_auto
from boxwright_pipelines.datasets.dataset import Dataset
from boxwright_pipelines.project.plans import TrainPlan, weights_file
from boxwright_pipelines.training.blueprint import Blueprint
from boxwright_pipelines.training.checkpoint import load_checkpoint
from boxwright_pipelines.training.learners import Learner, build_learner


def first_learner(
    plan: TrainPlan, recipe: Recipe, dataset: Dataset, earlier: Path | None, root: Path
) -> Learner:
    # A local file holds the usual backbone's weights, and the deeper one was tuned pretrained.
    ours_to_choose = plan.model.backbone == "auto" and plan.model.weights == "pretrained"
    close_ups = recipe.close_ups and ours_to_choose
    kind = CLOSE_UP_SSD if close_ups else MODELS[recipe.model]
    pretrained = kind.backbone and plan.model.weights != "none"
    early = kind.frozen_stride >> data_steps(len(dataset.split("train")))
    early = unless_auto(plan.train.frozen_stride, early)
    blueprint = Blueprint(
        model=recipe.model,
        backbone=kind.backbone and unless_auto(plan.model.backbone, kind.backbone),
        frozen=("all" if plan.train.backbone_rate == 0 else early) if pretrained else None,
        classes=dataset.classes,
        category_ids=dataset.category_ids,
        size=recipe.size,
        strides=recipe.strides,
        steps=recipe.steps,
        most_objects=recipe.most_objects,
        data_hash=recipe.data_hash,
        code_hash=plan.code,
        close_ups=close_ups,
    )
    if earlier is None:
        return build_learner(blueprint, str(weights_file(root, plan.model) or plan.model.weights))
    return _inherit(blueprint, load_checkpoint(earlier), plan.model.backbone)


def _inherit(blueprint: Blueprint, earlier: Learner, backbone: str) -> Learner:
    before = earlier.blueprint
    if before.model != blueprint.model or backbone not in ("auto", before.backbone):
        raise BoxwrightError(
            f"params.yaml: train.start_from holds model {before.model} with backbone "
            f"{before.backbone}. Set model.name and model.backbone to match, or start afresh."
        )
    structure = before.model_dump(include={"backbone", "frozen", "strides", "steps", "close_ups"})
    learner = build_learner(blueprint.model_copy(update=structure))
    learner.inherit(earlier)
    new = [name for name in blueprint.classes if name not in before.classes]
    say(
        f"Fine-tuning: {len(blueprint.classes) - len(new)} classes carried over by name"
        + (f"; new: {', '.join(new)}" if new else "")
    )
    return learner
