"""Where training runs: one device, or this process's place in a torchrun job."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from torch import distributed

from boxwright.errors import BoxwrightError
from boxwright.parallel import core_count

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """The leader validates, prints and writes files."""
        return self.rank == 0

    def follow(self, value: T) -> T:
        """The leader's `value`, in every process."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    @property
    def low_precision(self) -> torch.dtype | None:
        if self.device.type != "cuda":
            return None
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16

    @property
    def loader_workers(self) -> int:
        """A GPU must be kept fed. On a CPU, one worker fills the gaps between the layers."""
        cores = core_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return min(max(0, cores - 1), 12 if self.device.type == "cuda" else 1)


def choose_device(asked: str, index: int = 0) -> torch.device:
    gpus = 0 if asked == "cpu" else torch.cuda.device_count()
    if not gpus and asked != "cuda":
        _keep_freed_memory()
        return torch.device("cpu")
    if index >= gpus:
        raise BoxwrightError(
            f"params.yaml: train.device and train.devices ask for more than the {gpus} GPUs that "
            "torch sees. Check nvidia-smi, or change them."
        )
    torch.cuda.set_device(index)
    torch.backends.cudnn.benchmark = True
    return torch.device("cuda", index)


@contextmanager
def join_team(asked: str) -> Iterator[Team]:
    device = choose_device(asked, int(os.environ.get("LOCAL_RANK", 0)))
    if not distributed.is_torchelastic_launched():
        yield Team(device)
        return
    # The others wait while the leader validates, which is slow on a large split.
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=timedelta(hours=1))
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def _keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel, to be faulted in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
