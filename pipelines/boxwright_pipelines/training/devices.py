"""Where training runs: one device, or this process's place in a torchrun job."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from torch import distributed

from boxwright.errors import BoxwrightError
from boxwright.parallel import core_count
from boxwright.progress import say

T = TypeVar("T")


@dataclass(frozen=True)
class DistributedState:
    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main(self) -> bool:
        """The main process validates, prints and writes files."""
        return self.rank == 0

    def broadcast(self, value: T) -> T:
        """The main process's `value`, in every process."""
        box = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    @property
    def loader_workers(self) -> int:
        """A GPU must be kept fed. On two cores, a worker would cost more than it saves."""
        cores = core_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return min(max(0, cores - 1), 12) if self.device.type == "cuda" else int(cores > 2)


def choose_device(asked: str, index: int = 0) -> torch.device:
    """A GPU is chosen only once it has run a kernel: torch also counts those that it cannot use."""
    if asked == "cpu" or (asked == "auto" and not torch.cuda.device_count()):
        return torch.device("cpu")
    require_gpus(index + 1)
    device = torch.device("cuda", index)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the error says it too
            torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        fault = (
            f"torch cannot use the GPU: {cause}\nThis torch is built for CUDA "
            f"{torch.version.cuda}: update the NVIDIA driver, or install a torch for this card."
        )
        if asked == "cuda" or distributed.is_torchelastic_launched():
            raise BoxwrightError(f"params.yaml: train.device: {fault}") from error
        say(f"Using the CPU, as {fault}")
        return torch.device("cpu")
    return device


def require_gpus(count: int) -> None:
    """Counting makes no CUDA context, which would hold memory on the card."""
    if count > (gpus := torch.cuda.device_count()):
        raise BoxwrightError(
            f"params.yaml: train.device and train.devices ask for more than the {gpus} GPUs that "
            "torch sees. Check nvidia-smi, or change them."
        )


@contextmanager
def distributed_state(asked: str) -> Iterator[DistributedState]:
    """torch's random state and cuDNN's settings are as they were once the block ends."""
    device = choose_device(asked, int(os.environ.get("LOCAL_RANK", 0)))
    gpus = [device] if device.type == "cuda" else []
    with (
        torch.random.fork_rng(gpus),
        torch.cuda.device(gpus[0] if gpus else -1),
        _setting(torch.backends.cudnn, "benchmark", True),
    ):
        if not distributed.is_torchelastic_launched():
            yield DistributedState(device)
            return
        # The others wait while the main process trains a teacher or validates.
        distributed.init_process_group("nccl" if gpus else "gloo", timeout=timedelta(hours=12))
        try:
            yield DistributedState(device, distributed.get_rank(), distributed.get_world_size())
        finally:
            distributed.destroy_process_group()


@contextmanager
def without_tf32() -> Iterator[None]:
    """As ONNX Runtime will predict, so that thresholds are chosen on the scores that it gives."""
    with (
        _setting(torch.backends.cudnn, "allow_tf32", False),
        _setting(torch.backends.cuda.matmul, "allow_tf32", False),
        _setting(torch.backends.cudnn, "benchmark", False),  # a search for each image's shape
    ):
        yield


@contextmanager
def _setting(owner: object, name: str, value: bool) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
