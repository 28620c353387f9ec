"""What a killed run needs in order to go on. It is kept outside DVC's outputs."""

import hashlib
import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from boxwright.atomic import write_atomically
from boxwright.progress import say
from boxwright_pipelines.training.history import Row

DIGEST_BYTES = 32


@dataclass
class Run:
    """A run as it stands at the end of an epoch."""

    seconds: float = 0.0
    finished: bool = False
    history: list[Row] = field(default_factory=list)  # a row an epoch
    best_epoch: int = 0
    best_score: float = -1.0
    kept_epoch: int = 0  # the last one that tied with the best
    kept_weights: list[Tensor] = field(default_factory=list)
    trainer: dict[str, Any] = field(default_factory=dict)

    @property
    def kept(self) -> Row:
        return self.history[self.kept_epoch - 1]


class ResumeFile:
    """`key` is a hash of all the run's inputs, its code included: any other run starts afresh."""

    def __init__(self, folder: Path, key: str) -> None:
        self._path = folder / f"{key}.pt"

    def load(self) -> Run:
        if not self._path.exists():
            return Run()
        content = self._path.read_bytes()
        # torch would not notice damage within a tensor.
        if hashlib.sha256(content[DIGEST_BYTES:]).digest() != content[:DIGEST_BYTES]:
            say(f"{self._path} is damaged, so training starts afresh")
            return Run()
        return Run(**torch.load(io.BytesIO(content[DIGEST_BYTES:]), "cpu", weights_only=True))

    def save(self, run: Run) -> None:
        content = io.BytesIO()  # torch's own writer would hide a full disk behind another error
        torch.save(vars(run), content)
        digest = hashlib.sha256(content.getbuffer()).digest()
        write_atomically(self._path, digest + content.getvalue())
        for other in self._path.parent.iterdir():
            if other != self._path:
                other.unlink()
