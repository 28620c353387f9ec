"""The training loop, the same for every model."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from boxwright.progress import progress, say
from boxwright_pipelines.evaluation.metrics import Metrics
from boxwright_pipelines.models.base import TrainableModel
from boxwright_pipelines.training.devices import DistributedState
from boxwright_pipelines.training.history import Row
from boxwright_pipelines.training.loader import Loader
from boxwright_pipelines.training.resume import ResumeFile, Run
from boxwright_pipelines.training.schedule import Schedule
from boxwright_pipelines.training.trainer import Trainer

# Enough for float16's loss scale to come down from its start of 2^16. The device is asked only
# this often whether its steps were finite.
MAX_SKIPPED_STEPS = 20
LOGGED = ("map", "map50", "accuracy")
PRINTED = ("loss", "class_accuracy", "box_mae", *(f"val_{name}" for name in LOGGED))


class DivergedError(Exception):
    """The loss or its gradients stay non-finite."""


@dataclass
class Loop:
    trainer: Trainer
    loader: Loader
    schedule: Schedule
    validate: Callable[[TrainableModel], Metrics]
    resume: ResumeFile
    state: DistributedState
    seed: int

    def fit(self) -> Run:
        """Train to the end, from the last finished epoch of an earlier try if there was one.

        The main process's `trainer.ema` is then the model of the epoch that was kept.
        """
        run = self.state.broadcast(self.resume.load() if self.state.is_main else Run())
        if run.history:
            self.trainer.load_state_dict(run.trainer)
            if self.state.is_main:
                say(f"Resuming after epoch {len(run.history)}")
        self._started = time.monotonic() - run.seconds
        self._finite: list[Tensor] = []
        left = 1 - self._progress(len(run.history))
        with progress("Training", left, shown=self.state.is_main) as advance:
            while not run.finished:
                run.history.append(self._train_epoch(len(run.history), advance))
                run.finished = self._progress(len(run.history)) >= 1
                if self.state.is_main:
                    self._close_epoch(run)
                run.finished = self.state.broadcast(run.finished)
        for tensor, kept in zip(self.trainer.ema_tensors, run.kept_weights, strict=False):
            tensor.copy_(kept)
        return run

    def _train_epoch(self, epoch: int, advance: Callable[[float], None]) -> Row:
        entropy = np.random.SeedSequence([self.seed, epoch, self.state.rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        done = self._progress(epoch)
        steps = []
        for batch in self.loader.epoch(epoch, close_mosaic=done >= self.schedule.close_mosaic_at):
            steps.append(self.trainer.step(batch, done))
            self._finite.append(steps[-1][1])
            if len(self._finite) == MAX_SKIPPED_STEPS:
                if not torch.stack(self._finite).any():
                    raise DivergedError(f"in epoch {epoch + 1}, {MAX_SKIPPED_STEPS} steps in a row")
                self._finite.clear()
            before, done = done, self._progress(epoch + len(steps) / self.loader.steps)
            advance(done - before)
            if done >= 1:
                break
        finite = torch.stack([finite for _, finite in steps])
        if not finite.any() and self.trainer.dtype != torch.float16:
            raise DivergedError(f"in every step of epoch {epoch + 1}")
        row = {"epoch": epoch + 1, "seconds": time.monotonic() - self._started}
        for name in steps[0][0] if finite.any() else ():
            row[name] = torch.stack([metrics[name] for metrics, _ in steps])[finite].mean().item()
        return row

    def _close_epoch(self, run: Run) -> None:
        schedule, epoch, row = self.schedule, len(run.history), run.history[-1]
        if run.finished or epoch % schedule.validate_every == 0:
            self._keep_if_best(run, row)
        row["planned_epochs"] = schedule.epochs
        row["out_of_time"] = int(run.finished and row["seconds"] >= schedule.max_seconds)
        row["full_effort"] = int(schedule.effort == "full")
        shown = ", ".join(f"{name} {row[name]:.3f}" for name in PRINTED if name in row)
        say(f"Epoch {epoch}/{schedule.epochs}: {shown}")
        stalled = "val_score" in row and 0 < schedule.patience <= epoch - run.best_epoch
        if run.finished and epoch < schedule.epochs:
            say(f"train.max_minutes cut the run short, at epoch {epoch} of {schedule.epochs}")
        elif stalled and not run.finished:
            say(f"Stopping early: no better validation score since epoch {run.best_epoch}")
            run.finished = True
        run.seconds = time.monotonic() - self._started
        run.trainer = self.trainer.state_dict()
        self.resume.save(run)

    def _keep_if_best(self, run: Run, row: Row) -> None:
        metrics = self.validate(self.trainer.ema)
        row |= {f"val_{name}": metrics.summary[name] for name in LOGGED if name in metrics.summary}
        row["val_score"] = metrics.primary
        if metrics.primary >= run.best_score:
            run.best_epoch, run.best_score = len(run.history), metrics.primary
        # A tie goes to the later epoch, which has learned more.
        if metrics.primary >= run.best_score - self.schedule.tie:
            run.kept_epoch = len(run.history)
            run.kept_weights = [tensor.to("cpu", copy=True) for tensor in self.trainer.ema_tensors]

    def _progress(self, epochs_done: float) -> float:
        seconds = time.monotonic() - self._started
        if math.isfinite(self.schedule.max_seconds):
            seconds = self.state.broadcast(seconds)
        return self.schedule.progress(epochs_done, seconds)
