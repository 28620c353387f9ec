"""Starts a training process for each device, under torchrun."""

import os
import subprocess
import sys

import torch
from torch import distributed

from boxwright.errors import BoxwrightError
from boxwright.parallel import core_count
from boxwright_pipelines.config.train import TrainParams
from boxwright_pipelines.lifetime import end_with_parent
from boxwright_pipelines.training.devices import require_gpus

# torchrun takes each of its options from a PET_ variable too, which is how machines are added.
MACHINES_VARIABLE = "PET_NNODES"


def needs_workers(params: TrainParams) -> bool:
    several = params.devices > 1 or MACHINES_VARIABLE in os.environ
    return several and not distributed.is_torchelastic_launched()


def launch_workers(params: TrainParams, job: str) -> None:
    if params.device == "cuda" or (params.device == "auto" and torch.cuda.device_count()):
        require_gpus(params.devices)  # one clear message, not one a worker
    options = [f"--nproc-per-node={params.devices}"]
    defaults = {"OMP_NUM_THREADS": str(max(1, core_count() // params.devices))}
    if MACHINES_VARIABLE not in os.environ:
        options += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        defaults["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    command = [sys.executable, "-m", "torch.distributed.run", *options]
    command += ["-m", str(__package__), job]
    if subprocess.run(
        command, env=defaults | dict(os.environ), preexec_fn=end_with_parent
    ).returncode:
        raise BoxwrightError("A training process failed. Its own message is above.")
