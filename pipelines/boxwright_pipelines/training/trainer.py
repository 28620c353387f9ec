"""One step of learning, and all the state that steps change. A step never waits for the device."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from boxwright_pipelines.config.train import TrainParams
from boxwright_pipelines.models.base import Criterion, TrainableModel
from boxwright_pipelines.models.batch import Batch
from boxwright_pipelines.models.precision import autocast, autocast_dtype
from boxwright_pipelines.training.devices import DistributedState
from boxwright_pipelines.training.schedule import rate_share

MAX_GRADIENT_NORM = 10.0


class Trainer:
    def __init__(
        self,
        model: TrainableModel,
        params: TrainParams,
        class_counts: Tensor,
        state: DistributedState,
    ) -> None:
        self.model = model.to(state.device)
        frozen = {id(weight): weight for weight in model.parameters() if not weight.requires_grad}
        self.ema = copy.deepcopy(model, frozen).eval().requires_grad_(False)
        self.steps = 0
        self.dtype = autocast_dtype(state.device)
        self._ema_share = model.ema_share if params.average_weights else 0.0
        self._device = state.device
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._optimizers = model.optimizers(params)
        self._rates = [group["lr"] for group in self._groups]
        self._scaler = torch.GradScaler(state.device.type, enabled=self.dtype == torch.float16)
        self._loss: nn.Module = _Loss(model, model.criterion(params, class_counts.to(state.device)))
        if state.world_size > 1:
            # Some backbones have layers past the last feature map that is used.
            self._loss = DistributedDataParallel(self._loss, find_unused_parameters=True)
        moving = {name for name, weight in model.named_parameters() if weight.requires_grad}
        moving |= {name for name, buffer in model.named_buffers() if buffer.is_floating_point()}
        self._live, self.ema_tensors = (
            [tensor for name, tensor in each.state_dict().items() if name in moving]
            for each in (model, self.ema)
        )
        self._statistics = [b for name, b in model.named_buffers() if ".running_" in name]
        model.train()

    def step(self, batch: Batch, progress: float) -> tuple[dict[str, Tensor], Tensor]:
        """Learn from a batch. Returns its metrics, and whether its gradients were finite.

        If they were not, nothing is learned from them. They are the same in every process.
        """
        self.model.zero_grad()
        before = self._flat_statistics()
        with autocast(self._device, self.dtype):
            metrics = self._loss(batch)
        self._scaler.scale(metrics["loss"]).backward()
        for optimizer in self._optimizers:
            self._scaler.unscale_(optimizer)
        finite = nn.utils.clip_grad_norm_(self._weights, MAX_GRADIENT_NORM).isfinite()
        if self._statistics:  # the forward pass has already let the batch into batch norm's
            kept = torch.where(finite, self._flat_statistics(), before)
            torch._foreach_copy_(self._statistics, kept.split(list(map(len, self._statistics))))
        for group, rate in zip(self._groups, self._rates, strict=True):
            group["lr"] = rate * rate_share(self.steps, progress)
        for optimizer in self._optimizers:
            optimizer.found_inf = (~finite).float()  # type: ignore[attr-defined]
            optimizer.step()
        self._scaler.update()
        self.steps += 1
        newest = 1 / max(1.0, self._ema_share * self.steps)
        torch._foreach_lerp_(self.ema_tensors, self._live, newest)
        return {name: value.detach() for name, value in metrics.items()}, finite

    def state_dict(self) -> dict[str, Any]:
        """Without the frozen weights, which a run that resumes builds as the first one did."""
        return {
            "steps": self.steps,
            "tensors": self._live + self.ema_tensors,
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "scaler": self._scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for tensor, saved in zip(self._live + self.ema_tensors, state["tensors"], strict=True):
            tensor.copy_(saved)
        for optimizer, saved in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        if state["scaler"]:  # only a run in float16 has one
            self._scaler.load_state_dict(state["scaler"])

    @property
    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self._optimizers for group in optimizer.param_groups]

    def _flat_statistics(self) -> Tensor:
        return torch.cat(self._statistics) if self._statistics else torch.empty(0)


class _Loss(nn.Module):
    """DistributedDataParallel must see the weights, and the loss come out of `forward`."""

    def __init__(self, model: TrainableModel, criterion: Criterion) -> None:
        super().__init__()
        self.model = model
        self._criterion = criterion

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self._criterion(batch)
