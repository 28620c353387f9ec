"""The training loop, the same for every model."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from boxwright.progress import progress, say
from boxwright_pipelines.evaluation.figures import Figures
from boxwright_pipelines.training.batches import Batches
from boxwright_pipelines.training.devices import Team
from boxwright_pipelines.training.learners import Learner
from boxwright_pipelines.training.resume import ResumeFile, Run
from boxwright_pipelines.training.schedule import CALM_SHARE, Schedule
from boxwright_pipelines.training.trainer import Trainer

# Enough for float16's loss scale to come down from its start of 2^16.
MOST_SKIPPED_STEPS = 20


class DivergedError(Exception):
    """The loss or its gradients stay non-finite."""


@dataclass
class Loop:
    trainer: Trainer
    batches: Batches
    schedule: Schedule
    validate: Callable[[Learner], Figures]
    resume: ResumeFile
    team: Team
    seed: int
    patience: int

    def fit(self) -> Run:
        """Train to the end, from the last finished epoch of an earlier try if there was one."""
        run = self.team.follow(self.resume.load() if self.team.leads else Run())
        if run.history:
            self.trainer.load_state_dict(run.trainer)
            self._say(f"Resuming after epoch {len(run.history)}")
        self._started = time.monotonic() - run.seconds
        self._skipped = 0
        left = 1 - self._progress(len(run.history))
        with progress("Training", left, shown=self.team.leads) as self._advance:
            while not run.finished:
                row = self._train_epoch(len(run.history))
                run.history.append(row)
                run.finished = self._progress(len(run.history)) >= 1
                if self.team.leads:
                    self._close_epoch(run, row)
                run.finished = self.team.follow(run.finished)
        return run

    def _train_epoch(self, epoch: int) -> dict[str, float]:
        entropy = np.random.SeedSequence([self.seed, epoch, self.team.rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        done = self._progress(epoch)
        steps = []
        for index, batch in enumerate(self.batches.epoch(epoch, mosaic=done < 1 - CALM_SHARE)):
            figures = self.trainer.step(batch, done)
            self._skipped = 0 if figures else self._skipped + 1
            if self._skipped >= MOST_SKIPPED_STEPS:
                raise DivergedError(f"in epoch {epoch + 1}, {self._skipped} steps in a row")
            if figures:
                steps.append(figures)
            before, done = done, self._progress(epoch + (index + 1) / self.batches.per_epoch)
            self._advance(done - before)
            if done >= 1:
                break
        if not steps and self._precision_is_settled():
            raise DivergedError(f"in every step of epoch {epoch + 1}")
        means = (
            {name: torch.stack([s[name] for s in steps]).mean().item() for name in steps[0]}
            if steps
            else {}
        )
        return {"epoch": epoch + 1, "seconds": time.monotonic() - self._started, **means}

    def _precision_is_settled(self) -> bool:
        """Under float16 a few skipped steps are how the loss scale is found."""
        return self.team.low_precision != torch.float16

    def _close_epoch(self, run: Run, row: dict[str, float]) -> None:
        epoch = len(run.history)
        if run.finished or epoch % self.schedule.validate_every == 0:
            figures = self.validate(self.trainer.average)
            logged = ("map", "map50", "accuracy")
            row |= {f"val_{k}": figures.summary[k] for k in logged if k in figures.summary}
            row["val_score"] = figures.headline
            # A tie goes to the later epoch, which has learned more.
            if figures.headline >= run.best_score:
                run.best_epoch, run.best_score = epoch, figures.headline
                weights = self.trainer.average.state_dict()
                run.best_weights = {name: w.to("cpu", copy=True) for name, w in weights.items()}
            elif 0 < self.patience <= epoch - run.best_epoch:
                say(f"Stopping early: no better validation score since epoch {run.best_epoch}")
                run.finished = True
        shown = (k for k in row if k not in ("epoch", "seconds", "val_score") and "_loss" not in k)
        say(
            f"Epoch {epoch}/{self.schedule.epochs}: "
            + ", ".join(f"{k} {row[k]:.3f}" for k in shown)
        )
        run.seconds = time.monotonic() - self._started
        run.trainer = self.trainer.state_dict()
        self.resume.save(run)

    def _progress(self, epochs_done: float) -> float:
        seconds = time.monotonic() - self._started
        if math.isfinite(self.schedule.max_seconds):
            seconds = self.team.follow(seconds)
        return self.schedule.progress(epochs_done, seconds)

    def _say(self, message: str) -> None:
        if self.team.leads:
            say(message)
