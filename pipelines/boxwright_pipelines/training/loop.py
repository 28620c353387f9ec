"""The training loop, the same for every model."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from boxwright.progress import progress, say
from boxwright_pipelines.evaluation.metrics import Metrics
from boxwright_pipelines.training.batches import Batches
from boxwright_pipelines.training.devices import Team
from boxwright_pipelines.training.history import Row
from boxwright_pipelines.training.learners import Learner
from boxwright_pipelines.training.resume import ResumeFile, Run
from boxwright_pipelines.training.schedule import CALM_SHARE, Schedule
from boxwright_pipelines.training.trainer import Trainer

# Enough for float16's loss scale to come down from its start of 2^16.
MOST_SKIPPED_STEPS = 20
LOGGED = ("map", "map50", "accuracy")
PRINTED = ("loss", "class_accuracy", "box_mae", *(f"val_{name}" for name in LOGGED))


class DivergedError(Exception):
    """The loss or its gradients stay non-finite."""


@dataclass
class Loop:
    trainer: Trainer
    batches: Batches
    schedule: Schedule
    validate: Callable[[Learner], Metrics]
    resume: ResumeFile
    team: Team
    seed: int
    patience: int

    def fit(self) -> Run:
        """Train to the end, from the last finished epoch of an earlier try if there was one."""
        run = self.team.follow(self.resume.load() if self.team.leads else Run())
        if run.history:
            self.trainer.load_state_dict(run.trainer)
            if self.team.leads:
                say(f"Resuming after epoch {len(run.history)}")
        self._started = time.monotonic() - run.seconds
        self._skipped = 0
        left = 1 - self._progress(len(run.history))
        with progress("Training", left, shown=self.team.leads) as advance:
            while not run.finished:
                run.history.append(self._train_epoch(len(run.history), advance))
                run.finished = self._progress(len(run.history)) >= 1
                if self.team.leads:
                    self._close_epoch(run)
                run.finished = self.team.follow(run.finished)
        return run

    def _train_epoch(self, epoch: int, advance: Callable[[float], None]) -> Row:
        entropy = np.random.SeedSequence([self.seed, epoch, self.team.rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        done = self._progress(epoch)
        steps = []
        for count, batch in enumerate(self.batches.epoch(epoch, calm=done >= 1 - CALM_SHARE), 1):
            if metrics := self.trainer.step(batch, done):
                steps.append(metrics)
            self._skipped = 0 if metrics else self._skipped + 1
            if self._skipped >= MOST_SKIPPED_STEPS:
                raise DivergedError(f"in epoch {epoch + 1}, {self._skipped} steps in a row")
            before, done = done, self._progress(epoch + count / self.batches.per_epoch)
            advance(done - before)
            if done >= 1:
                break
        if not steps and self.team.low_precision != torch.float16:
            raise DivergedError(f"in every step of epoch {epoch + 1}")
        row = {"epoch": epoch + 1, "seconds": time.monotonic() - self._started}
        for name in steps[0] if steps else ():
            row[name] = torch.stack([metrics[name] for metrics in steps]).mean().item()
        return row

    def _close_epoch(self, run: Run) -> None:
        epoch, row = len(run.history), run.history[-1]
        if run.finished or epoch % self.schedule.validate_every == 0:
            self._keep_if_best(run, row)
        shown = ", ".join(f"{name} {row[name]:.3f}" for name in PRINTED if name in row)
        say(f"Epoch {epoch}/{self.schedule.epochs}: {shown}")
        if not run.finished and "val_score" in row and 0 < self.patience <= epoch - run.best_epoch:
            say(f"Stopping early: no better validation score since epoch {run.best_epoch}")
            run.finished = True
        run.seconds = time.monotonic() - self._started
        run.trainer = self.trainer.state_dict()
        self.resume.save(run)

    def _keep_if_best(self, run: Run, row: Row) -> None:
        metrics = self.validate(self.trainer.average)
        row |= {f"val_{name}": metrics.summary[name] for name in LOGGED if name in metrics.summary}
        row["val_score"] = metrics.primary
        if metrics.primary >= run.best_score:
            run.best_epoch, run.best_score = len(run.history), metrics.primary
        # A tie goes to the later epoch, which has learned more.
        if metrics.primary >= run.best_score - self.schedule.tie:
            run.kept_epoch = len(run.history)
            weights = self.trainer.average.state_dict()
            run.kept_weights = {name: w.to("cpu", copy=True) for name, w in weights.items()}

    def _progress(self, epochs_done: float) -> float:
        seconds = time.monotonic() - self._started
        if math.isfinite(self.schedule.max_seconds):
            seconds = self.team.follow(seconds)
        return self.schedule.progress(epochs_done, seconds)
