"""This process's share of each epoch, in an order fixed by the seed and the epoch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from boxwright_pipelines.models.batch import Batch, BatchSource
from boxwright_pipelines.training.devices import DistributedState
from boxwright_pipelines.training.schedule import Schedule

Key = tuple[int, list[int], bool]  # the arguments of a `BatchSource`


class Loader:
    """Every batch is full: the last is topped up with images seen a second time."""

    def __init__(
        self,
        source: BatchSource,
        schedule: Schedule,
        seed: int,
        state: DistributedState,
        workers: int,
    ) -> None:
        self.steps = -(-schedule.epoch_size // (schedule.batch_size * state.world_size))
        self._device = state.device
        self._keys = _Keys(seed, (self.steps, state.world_size, schedule.batch_size), state.rank)
        self._next: tuple[int, bool] | None = None
        self._loader = DataLoader(
            _Batches(source),
            batch_size=None,
            sampler=self._keys,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=state.device.type == "cuda",
            generator=torch.Generator(),  # or it would draw from the one that dropout uses
        )

    def epoch(self, epoch: int, *, close_mosaic: bool) -> Iterator[Batch]:
        """The workers run on into the next epoch, on the guess that it is drawn as this one is."""
        if self._next != (epoch, close_mosaic):
            self._keys.first, self._keys.close_mosaic = epoch, close_mosaic
            self._batches = iter(self._loader)
        self._next = None  # in case this epoch is left unfinished
        for batch in islice(self._batches, self.steps):
            yield batch.to(self._device)
        self._next = epoch + 1, close_mosaic


@dataclass
class _Keys:
    """One process's batches, from the `first` epoch on and without end."""

    seed: int
    shape: tuple[int, int, int]  # an epoch's steps, processes and images a batch
    rank: int
    first: int = 0
    close_mosaic: bool = False

    def __iter__(self) -> Iterator[Key]:
        for epoch in count(self.first):
            order = np.random.default_rng([self.seed, epoch]).permutation(np.prod(self.shape))
            for indices in order.reshape(self.shape)[:, self.rank].tolist():
                yield epoch, indices, self.close_mosaic


class _Batches(Dataset[Batch]):
    def __init__(self, source: BatchSource) -> None:
        self._source = source

    def __getitem__(self, key: Key) -> Batch:
        return self._source(*key)
