import os

import pytest
import torch
from torch.utils._pytree import tree_map_only

from boxwright_components.boxes import kernels

VERSIONS = [
    "cpu",
    "off_cpu",
    pytest.param("cuda_triton", marks=pytest.mark.gpu),
    pytest.param("cuda_torch", marks=pytest.mark.gpu),
]
if os.environ.get("TRITON_INTERPRET") == "1":
    VERSIONS = ["interpreter"]


@pytest.fixture(params=VERSIONS)
def run(request, monkeypatch):
    """Call a function by one of the routes that it can take, with CPU tensors in and out.

    "off_cpu" is the torch version that a GPU without Triton gets, run on the CPU.
    """
    version = request.param
    device = torch.device("cuda:0" if version.startswith("cuda") else "cpu")
    if version == "cuda_triton":
        assert kernels.triton_works(device)

    def call(function, *args, **options):
        args, options = tree_map_only(torch.Tensor, lambda each: each.to(device), (args, options))
        with monkeypatch.context() as patch:
            if version in ("off_cpu", "interpreter"):
                patch.setattr(torch.Tensor, "is_cpu", False, raising=False)
            if version == "interpreter":
                patch.setattr(kernels, "usable", lambda *ts: ts[0].dtype == torch.float32)
            if version == "cuda_torch":
                patch.setattr(kernels, "usable", lambda *_: False)
            return tree_map_only(torch.Tensor, torch.Tensor.cpu, function(*args, **options))

    return call
