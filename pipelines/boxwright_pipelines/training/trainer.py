"""One step of learning, and all the state that steps change."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from boxwright_pipelines.config.train import TrainParams
from boxwright_pipelines.training.batches import Batch
from boxwright_pipelines.training.devices import Team
from boxwright_pipelines.training.learners import Learner
from boxwright_pipelines.training.learners.base import Objective
from boxwright_pipelines.training.schedule import rate_share

GRADIENT_LIMIT = 10.0


class Trainer:
    def __init__(
        self, learner: Learner, params: TrainParams, class_counts: Tensor, team: Team
    ) -> None:
        self.learner = learner.to(team.device)
        self.average = copy.deepcopy(learner).eval().requires_grad_(False)
        self.steps = 0
        self._averaged_share = learner.averaged_share if params.average_weights else 0.0
        self._device = team.device
        self._precision = team.low_precision
        self._weights = [weight for weight in learner.parameters() if weight.requires_grad]
        self._optimizers = learner.optimizers(params)
        self._groups = [group for each in self._optimizers for group in each.param_groups]
        self._rates = [group["lr"] for group in self._groups]
        self._scaler = torch.GradScaler(team.device.type, enabled=self._precision == torch.float16)
        self._loss: nn.Module = _Loss(
            learner, learner.objective(params, class_counts.to(team.device))
        )
        if team.size > 1:
            # Some backbones have layers past the last feature map that is used.
            self._loss = DistributedDataParallel(self._loss, find_unused_parameters=True)
        moving = {name for name, weight in learner.named_parameters() if weight.requires_grad}
        moving |= {name for name, buffer in learner.named_buffers() if buffer.is_floating_point()}
        self._live, self._averaged = (
            [tensor for name, tensor in model.state_dict().items() if name in moving]
            for model in (learner, self.average)
        )
        learner.train()

    def step(self, batch: Batch, progress: float) -> dict[str, Tensor] | None:
        """Learn from a batch and return its figures, or None if they were not finite."""
        self.learner.zero_grad()
        with torch.autocast(self._device.type, self._precision, enabled=bool(self._precision)):
            metrics = self._loss(batch)
        self._scaler.scale(metrics["loss"]).backward()
        for optimizer in self._optimizers:
            self._scaler.unscale_(optimizer)
        # Gradients are the same in every process, so all of them skip together.
        finite = bool(nn.utils.clip_grad_norm_(self._weights, GRADIENT_LIMIT).isfinite())
        if finite:
            self._apply_gradients(progress)
        else:
            # The forward pass has already let the batch into batch norm's statistics.
            for live, averaged in zip(self.learner.buffers(), self.average.buffers(), strict=True):
                live.copy_(averaged)
        self._scaler.update()
        return {name: value.detach() for name, value in metrics.items()} if finite else None

    def _apply_gradients(self, progress: float) -> None:
        for group, rate in zip(self._groups, self._rates, strict=True):
            group["lr"] = rate * rate_share(self.steps, progress)
        for optimizer in self._optimizers:
            optimizer.step()
        self.steps += 1
        newest = 1 / max(1.0, self._averaged_share * self.steps)
        torch._foreach_lerp_(self._averaged, self._live, newest)

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "parts": [part.state_dict() for part in self._parts()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for part, saved in zip(self._parts(), state["parts"], strict=True):
            part.load_state_dict(saved)
        self._groups = [group for each in self._optimizers for group in each.param_groups]

    def _parts(self) -> list[Any]:
        return [self.learner, self.average, self._scaler, *self._optimizers]


class _Loss(nn.Module):
    """DistributedDataParallel must see the weights, and the loss come out of `forward`."""

    def __init__(self, learner: Learner, objective: Objective) -> None:
        super().__init__()
        self.learner = learner
        self._objective = objective

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self._objective(batch)
