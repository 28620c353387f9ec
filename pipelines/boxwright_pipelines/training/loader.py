"""This process's share of each epoch, in an order fixed by the seed and the epoch."""

from collections.abc import Iterator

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
        self._shape = (self.steps, state.world_size, schedule.batch_size)
        self._seed = seed
        self._state = state
        self._keys: list[Key] = []  # the loader reads this list anew for each epoch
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
        order = np.random.default_rng([self._seed, epoch]).permutation(np.prod(self._shape))
        own = order.reshape(self._shape)[:, self._state.rank]
        self._keys[:] = [(epoch, indices, close_mosaic) for indices in own.tolist()]
        for batch in self._loader:
            yield batch.to(self._state.device)


class _Batches(Dataset[Batch]):
    def __init__(self, source: BatchSource) -> None:
        self._source = source

    def __getitem__(self, key: Key) -> Batch:
        return self._source(*key)
