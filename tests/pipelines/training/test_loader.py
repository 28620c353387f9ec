import math
from dataclasses import dataclass

import pytest
import torch

from boxwright_pipelines.models.batch import Batch
from boxwright_pipelines.training.devices import DistributedState
from boxwright_pipelines.training.loader import Loader
from boxwright_pipelines.training.schedule import Schedule


@dataclass
class Echo:
    """Its batches hold what they were asked for."""

    max_workers = math.inf

    def __call__(self, epoch, indices, close_mosaic):
        return Batch([torch.tensor([epoch, close_mosaic, *indices])], *torch.zeros(3, 1))


def loader(workers):
    schedule = Schedule("quick", 9, 12, 4, 1, 1, 0, 0, math.inf)
    return Loader(Echo(), schedule, 0, DistributedState(torch.device("cpu")), workers)


def drawn(source, epoch, close_mosaic):
    return [each.inputs[0].tolist() for each in source.epoch(epoch, close_mosaic=close_mosaic)]


@pytest.mark.parametrize("workers", [0, 2])
def test_an_epoch_is_the_same_whatever_was_drawn_before_it(workers):
    running = loader(workers)
    next(running.epoch(0, close_mosaic=False))  # left unfinished
    for asked in [(1, False), (2, False), (3, True), (4, True), (0, False)]:
        batches = drawn(running, *asked)
        assert batches == drawn(loader(0), *asked)
        assert {tuple(batch[:2]) for batch in batches} == {asked}
        assert sorted(index for batch in batches for index in batch[2:]) == list(range(12))
