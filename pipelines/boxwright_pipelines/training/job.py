"""One training process from its inputs to its checkpoint. torchrun starts one for each device."""

import csv
import hashlib
import io
from pathlib import Path

import numpy as np
import torch

from boxwright.atomic import write_atomically
from boxwright.errors import BoxwrightError
from boxwright.progress import say
from boxwright_pipelines.augmentation.pictures import Augmenter
from boxwright_pipelines.augmentation.recipe import Recipe
from boxwright_pipelines.augmentation.shards import PackedSplit
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.export.settings import DetectParams
from boxwright_pipelines.plans import TrainPlan, starting_checkpoint
from boxwright_pipelines.project import Project
from boxwright_pipelines.section import unless_auto
from boxwright_pipelines.training.answering import TorchModel
from boxwright_pipelines.training.batches import Batches
from boxwright_pipelines.training.checkpoint import save_checkpoint
from boxwright_pipelines.training.devices import Team
from boxwright_pipelines.training.lineage import trained_on
from boxwright_pipelines.training.loop import DivergedError, Loop
from boxwright_pipelines.training.resume import ResumeFile
from boxwright_pipelines.training.schedule import choose_schedule
from boxwright_pipelines.training.start import first_learner
from boxwright_pipelines.training.trainer import Trainer
from boxwright_pipelines.training.validation import validate


def train(project: Project, plan: TrainPlan, team: Team) -> None:
    recipe, dataset = Recipe.load(project.recipe), load_dataset(project.dataset)
    training = PackedSplit(dataset, "train", project.shards)
    validation = PackedSplit(dataset, "val", project.shards)
    earlier = starting_checkpoint(project, plan.train)
    seen = {sample.digest for sample in training.samples} | (
        trained_on(earlier) if earlier else set()
    )

    torch.manual_seed(plan.seed)
    learner = first_learner(plan, recipe, dataset, earlier, project.root)
    labels = np.concatenate([sample.labels for sample in training.samples])
    class_counts = torch.from_numpy(np.bincount(labels, minlength=len(dataset.classes)))
    schedule = choose_schedule(recipe, plan.train, len(training), len(validation))
    inputs = plan.model_dump_json(exclude={"train": {"workers"}}) + recipe.model_dump_json()
    loop = Loop(
        Trainer(learner, plan.train, class_counts, team),
        Batches(
            Augmenter(training, recipe.policy, recipe.window, plan.seed, dataset.task),
            schedule.batch_size,
            team,
            unless_auto(plan.train.workers, team.loader_workers),
        ),
        schedule,
        lambda average: validate(TorchModel(average, DetectParams()), validation),
        ResumeFile(project.state / "resume", hashlib.sha256(inputs.encode()).hexdigest()),
        team,
        plan.seed,
        plan.train.patience,
    )
    if team.leads:
        backbone = learner.blueprint.backbone
        say(
            f"Training {recipe.model}{f' on {backbone}' if backbone else ''}: {len(training)} "
            f"images, {schedule.epochs} epochs, batches of {schedule.batch_size}, "
            f"on {team.size} x {team.device.type}"
        )
    try:
        run = loop.fit()
    except DivergedError as error:
        kept = ""
        if team.leads and (last := loop.resume.load()).history:
            loop.trainer.load_state_dict(last.trainer)
            path = project.state / "last-good.safetensors"
            save_checkpoint(path, learner.blueprint, loop.trainer.average.state_dict(), seen)
            kept = f"\nThe model as it stood after epoch {len(last.history)} is in {path}."
        raise BoxwrightError(
            f"Training diverged: the loss or its gradients were not finite {error}. "
            f"Lower train.learning_rate in params.yaml.{kept}"
        ) from None
    if team.leads:
        save_checkpoint(project.checkpoint, learner.blueprint, run.best_weights, seen)
        _write_history(project.history, run.history)
        # For DVC's plot, which would draw the epochs that were not validated as zeros.
        _write_history(project.validation_history, [r for r in run.history if "val_score" in r])
        say(f"Kept epoch {run.best_epoch}, whose validation score is {run.best_score:.3f}")


def _write_history(path: Path, history: list[dict[str, float]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: None for row in history for name in row}))
    writer.writeheader()
    writer.writerows({name: round(value, 4) for name, value in row.items()} for row in history)
    write_atomically(path, text.getvalue())
