"""Training, from the prepared images to a checkpoint, in this process or in one for each device."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import torch
from pydantic import BaseModel

from boxwright.errors import BoxwrightError
from boxwright.progress import say
from boxwright_pipelines.artifacts import Artifacts
from boxwright_pipelines.augmentation.recipe import Recipe
from boxwright_pipelines.augmentation.shards import ResizedImages, Shards, write_shards
from boxwright_pipelines.config.model import ModelParams
from boxwright_pipelines.config.train import TrainParams
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.lifetime import keeping_freed_memory
from boxwright_pipelines.models import build_model, config_class
from boxwright_pipelines.models.config import Setup
from boxwright_pipelines.training.assembly import Training
from boxwright_pipelines.training.checkpoint import save_checkpoint
from boxwright_pipelines.training.devices import DistributedState, distributed_state
from boxwright_pipelines.training.fine_tuning import inherit
from boxwright_pipelines.training.history import write_history
from boxwright_pipelines.training.lineage import trained_on
from boxwright_pipelines.training.loop import DivergedError, Loop
from boxwright_pipelines.training.pruning import prune_if_harmless
from boxwright_pipelines.training.resume import Run
from boxwright_pipelines.training.schedule import choose_effort
from boxwright_pipelines.training.teacher import choose_unlabelled, pseudo_label
from boxwright_pipelines.training.torchrun import launch_workers, needs_workers


class TrainJob(BaseModel, frozen=True):
    root: Path  # of the `Artifacts`
    seed: int
    model: ModelParams
    train: TrainParams
    checkpoint: Path | None = None  # what `train.start_from` names
    weights: Path | None = None  # what `model.weights` names
    starting_hashes: tuple[str, ...] = ()  # of those two
    code_hash: str = ""


@keeping_freed_memory()
def train_model(job: TrainJob) -> None:
    artifacts = Artifacts(job.root)
    if needs_workers(job.train):
        launch_workers(job.train, job.model_dump_json())
        return
    with distributed_state(job.train.device) as state:
        training, loop, seen = _assemble(job, artifacts, state)
        try:
            run = loop.fit()
        except DivergedError as error:
            kept = _keep_last_good(artifacts, loop, seen) if state.is_main else ""
            raise BoxwrightError(
                f"Training diverged: the loss or its gradients were not finite {error}. "
                f"Lower train.learning_rate in params.yaml.{kept}"
            ) from None
        if state.is_main:
            _sum_up(run, loop, job.train)
        model = prune_if_harmless(training, loop, run)
        if state.is_main:
            save_checkpoint(artifacts.checkpoint, model, seen)
            write_history(artifacts, run.history)


def _assemble(
    job: TrainJob, artifacts: Artifacts, state: DistributedState
) -> tuple[Training, Loop, set[str]]:
    """The first loop, and the digests of all that its model will have learned from."""
    recipe, dataset = Recipe.load(artifacts.recipe), load_dataset(artifacts.dataset)
    effort = choose_effort(job.train, state.device)
    params = job.train.model_copy(update={"effort": effort})
    setup = Setup(dataset, recipe.input, job.model, params, effort)
    config = config_class(recipe.model).choose(recipe.model, setup, job.code_hash)
    torch.manual_seed(job.seed)
    if job.checkpoint:
        model = inherit(config, job.checkpoint, job.model.backbone)
    else:
        model = build_model(config, str(job.weights or job.model.weights))
    model.use_cache(artifacts.features, params.cache_gb)

    labelled, taught = dataset.split("train"), choose_unlabelled(dataset, config, job.model, params)
    if taught and state.is_main:
        taught = pseudo_label(
            taught, dataset, config, recipe.policy, params, job.seed, state.device, artifacts
        )
    samples = labelled + state.broadcast(taught)
    images = ResizedImages(dataset, samples, model.config.input, Shards(artifacts.shards))
    if len(samples) > len(labelled):  # or each window of the others would decode a whole file
        folder = artifacts.state / "taught" / str(state.rank)
        images = replace(images, shards=write_shards(images, folder))
    training = Training(images, recipe.policy, params, job.seed, state, artifacts.state)
    loop = training.assemble(model, "resume", f"{job.model} {job.starting_hashes}")
    if state.is_main:
        backbone = f" on {model.config.backbone}" if model.config.backbone else ""
        more = f" and {len(taught):,} that the teacher labelled" if taught else ""
        say(
            f"Training {config.model}{backbone}, {effort} effort: {len(labelled):,} images{more}, "
            f"{loop.schedule.epochs} epochs, batches of {loop.schedule.batch_size}, "
            f"on {state.world_size} x {state.device.type}"
        )
    seen = set(trained_on(job.checkpoint) if job.checkpoint else ())
    return training, loop, seen.union(*(sample.digests for sample in samples))


def _sum_up(run: Run, loop: Loop, params: TrainParams) -> None:
    say(f"Kept epoch {run.kept_epoch}, whose validation score is {run.kept['val_score']:.3f}")
    if params.epochs == "auto" and not run.history[-1]["out_of_time"]:
        cost = loop.trainer.model.config.full_cost
        other, cost = ("full", cost) if loop.schedule.effort == "quick" else ("quick", 1 / cost)
        took, would = (timedelta(seconds=round(run.seconds * share)) for share in (1, cost))
        say(f"The epochs took {took}. With train.effort: {other} they would take about {would}.")


def _keep_last_good(artifacts: Artifacts, loop: Loop, seen: set[str]) -> str:
    """Save the model of the last finished epoch, if there is one, and say where."""
    last = loop.resume.load()
    if not last.history:
        return ""
    loop.trainer.load_state_dict(last.trainer)
    path = artifacts.state / "last-good.safetensors"
    save_checkpoint(path, loop.trainer.ema, seen)
    return f"\nThe model as it stood after epoch {len(last.history)} is in {path}."
