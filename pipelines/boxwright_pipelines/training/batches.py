"""Turns augmented pictures into padded batches, in an order fixed by the seed and the epoch."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from boxwright_pipelines.augmentation.geometry import Picture
from boxwright_pipelines.augmentation.pictures import Augmenter
from boxwright_pipelines.training.devices import Team

Key = tuple[int, int, bool]  # epoch, index, whether the picture is calm


class Batch(NamedTuple):
    pixels: Tensor  # (B, H, W, 3) uint8
    boxes: Tensor  # (B, M, 4): the objects' corners in pixels; M is at least 1
    labels: Tensor  # (B, M): -1 marks padding
    ignored: Tensor  # (B, R, 4): neither object nor background; padded with empty boxes

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in self))


def collate(pictures: list[Picture]) -> Batch:
    def padded(rows: list[np.ndarray], filler: int) -> Tensor:
        longest = max(1, *map(len, rows))
        block = np.full((len(rows), longest, *rows[0].shape[1:]), filler, rows[0].dtype)
        for target, row in zip(block, rows, strict=True):
            target[: len(row)] = row
        return torch.from_numpy(block)

    return Batch(
        torch.from_numpy(np.stack([np.asarray(p.image) for p in pictures])),
        padded([p.boxes[~p.ignored] for p in pictures], 0),
        padded([p.labels[~p.ignored] for p in pictures], -1),
        padded([p.boxes[p.ignored] for p in pictures], 0),
    )


class Batches:
    """This process's share of each epoch. Every batch is full: the last is topped up."""

    def __init__(self, augmenter: Augmenter, batch_size: int, team: Team, workers: int) -> None:
        self.per_epoch = -(-len(augmenter.originals) // (batch_size * team.size))
        self._shape = (self.per_epoch, team.size, batch_size)
        self._seed = augmenter.seed
        self._team = team
        self._keys: list[list[Key]] = []  # the loader reads this list anew for each epoch
        self._loader = DataLoader(
            _Pictures(augmenter),
            batch_sampler=self._keys,
            collate_fn=collate,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=team.device.type == "cuda",
            generator=torch.Generator(),  # or it would draw from the one that dropout uses
        )

    def epoch(self, epoch: int, *, calm: bool) -> Iterator[Batch]:
        order = np.random.default_rng([self._seed, epoch]).permutation(np.prod(self._shape))
        own = order.reshape(self._shape)[:, self._team.rank]
        self._keys[:] = [[(epoch, index, calm) for index in batch] for batch in own.tolist()]
        for batch in self._loader:
            yield batch.to(self._team.device)


class _Pictures(Dataset[Picture]):
    def __init__(self, augmenter: Augmenter) -> None:
        self._augmenter = augmenter

    def __getitem__(self, key: Key) -> Picture:
        epoch, index, calm = key
        return self._augmenter.draw(epoch, index, calm=calm)
