"""The images that a checkpoint has learned from, which no fair test of it may use."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from boxwright_pipelines.training.checkpoint_format import read_config

TENSOR_NAME = "trained_on"


def pack_digests(digests: Iterable[str]) -> NDArray[np.uint8]:
    return np.array([list(bytes.fromhex(digest)) for digest in sorted(digests)], dtype=np.uint8)


def trained_on(checkpoint: Path) -> frozenset[str]:
    """The digests of its training images, and those of every model it was fine-tuned from."""
    read_config(checkpoint)
    with safe_open(checkpoint, "numpy") as file:
        return frozenset(row.tobytes().hex() for row in file.get_tensor(TENSOR_NAME))
