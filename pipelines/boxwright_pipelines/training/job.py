"""One training process from its inputs to its checkpoint. torchrun starts one for each device."""

import hashlib

import numpy as np
import torch

from boxwright.errors import BoxwrightError
from boxwright.progress import say
from boxwright_pipelines.augmentation.pictures import Augmenter
from boxwright_pipelines.augmentation.recipe import Recipe
from boxwright_pipelines.augmentation.shards import PackedSplit
from boxwright_pipelines.config.detect import DetectParams
from boxwright_pipelines.config.section import unless_auto
from boxwright_pipelines.datasets.dataset import Dataset
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.project.plans import TrainPlan, starting_checkpoint
from boxwright_pipelines.training.answering import TorchModel
from boxwright_pipelines.training.batches import Batches
from boxwright_pipelines.training.checkpoint import save_checkpoint
from boxwright_pipelines.training.devices import Team
from boxwright_pipelines.training.history import write_history
from boxwright_pipelines.training.learners import Learner
from boxwright_pipelines.training.lineage import trained_on
from boxwright_pipelines.training.loop import DivergedError, Loop
from boxwright_pipelines.training.resume import ResumeFile
from boxwright_pipelines.training.schedule import choose_schedule
from boxwright_pipelines.training.start import first_learner
from boxwright_pipelines.training.trainer import Trainer
from boxwright_pipelines.training.validation import validate


def train(project: Project, plan: TrainPlan, team: Team) -> None:
    recipe, dataset = Recipe.load(project.recipe), load_dataset(project.dataset)
    earlier = starting_checkpoint(project, plan.train)
    samples = dataset.split("train")
    seen = {sample.digest for sample in samples}.union(trained_on(earlier) if earlier else ())

    torch.manual_seed(plan.seed)
    learner = first_learner(plan, recipe, dataset, earlier, project.root)
    loop = _assemble_loop(project, plan, team, recipe, dataset, learner)
    if team.leads:
        backbone = learner.blueprint.backbone
        say(
            f"Training {recipe.model}{f' on {backbone}' if backbone else ''}: {len(samples)} "
            f"images, {loop.schedule.epochs} epochs, batches of {loop.schedule.batch_size}, "
            f"on {team.size} x {team.device.type}"
        )
    try:
        run = loop.fit()
    except DivergedError as error:
        kept = _keep_last_good(project, loop, seen) if team.leads else ""
        raise BoxwrightError(
            f"Training diverged: the loss or its gradients were not finite {error}. "
            f"Lower train.learning_rate in params.yaml.{kept}"
        ) from None
    if team.leads:
        save_checkpoint(project.checkpoint, learner.blueprint, run.kept_weights, seen)
        write_history(project, run.history)
        score = run.history[run.kept_epoch - 1]["val_score"]
        say(f"Kept epoch {run.kept_epoch}, whose validation score is {score:.3f}")


def _assemble_loop(
    project: Project,
    plan: TrainPlan,
    team: Team,
    recipe: Recipe,
    dataset: Dataset,
    learner: Learner,
) -> Loop:
    training = PackedSplit(dataset, "train", project.shards)
    validation = PackedSplit(dataset, "val", project.shards)
    labels = np.concatenate([sample.objects.class_ids for sample in training.samples])
    class_counts = torch.from_numpy(np.bincount(labels, minlength=len(dataset.classes)))
    schedule = choose_schedule(recipe, plan.train, len(training), len(validation))
    augmenter = Augmenter(training, recipe.policy, recipe.window, plan.seed, dataset.task)
    workers = unless_auto(plan.train.workers, team.loader_workers)
    inputs = plan.model_dump_json(exclude={"train": {"workers"}}) + recipe.model_dump_json()
    return Loop(
        Trainer(learner, plan.train, class_counts, team),
        Batches(augmenter, schedule.batch_size, team, workers),
        schedule,
        lambda average: validate(TorchModel(average, DetectParams()), validation),
        ResumeFile(project.state / "resume", hashlib.sha256(inputs.encode()).hexdigest()),
        team,
        plan.seed,
        plan.train.patience,
    )


def _keep_last_good(project: Project, loop: Loop, seen: set[str]) -> str:
    """Save the model of the last finished epoch, if there is one, and say where."""
    last = loop.resume.load()
    if not last.history:
        return ""
    loop.trainer.load_state_dict(last.trainer)
    average, path = loop.trainer.average, project.state / "last-good.safetensors"
    save_checkpoint(path, average.blueprint, average.state_dict(), seen)
    return f"\nThe model as it stood after epoch {len(last.history)} is in {path}."
