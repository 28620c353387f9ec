"""Replays a training step as one CUDA graph.

A step launches about a thousand small kernels, which takes the host several times as long as the
GPU takes to run them.
"""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from boxwright_pipelines.models.batch import Batch

Step = Callable[[Batch], dict[str, Tensor]]

LEAST_ROWS = 32  # of objects, and of ignored regions, that a graph has room for in each image
WARM_UP_STEPS = 2  # the first makes the optimizers' state and compiles kernels, and so may wait


class GraphedStep:
    """`step` must read whatever changes between its calls from tensors on the device.

    One that waits for the device, as some backbones do, cannot be recorded and is called as it is.
    """

    def __init__(self, step: Step) -> None:
        self.graph: torch.cuda.CUDAGraph | None = None
        self._step = step
        self._rows = 0
        self._waits = False

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        if self._waits:
            return self._step(batch)
        rows = max(LEAST_ROWS, batch.boxes.shape[1], batch.ignored.shape[1])
        if rows > self._rows:
            self._make_room(batch, 1 << (rows - 1).bit_length())
        self._load(batch)
        if self._warm_up:
            return self._rehearse()
        if self.graph is None:
            self.graph = torch.cuda.CUDAGraph()
            # The loader's thread goes on pinning memory meanwhile.
            with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):
                self._outputs = self._step(self._batch)
        self.graph.replay()
        return {name: value.clone() for name, value in self._outputs.items()}

    def _make_room(self, batch: Batch, rows: int) -> None:
        self.graph, self._rows, self._warm_up = None, rows, WARM_UP_STEPS
        self._batch = Batch(
            [torch.empty_like(each) for each in batch.inputs],
            *(each.new_empty(len(each), rows, *each.shape[2:]) for each in batch[1:]),
        )

    def _load(self, batch: Batch) -> None:
        for target, source in zip(self._batch.inputs, batch.inputs, strict=True):
            target.copy_(source)
        for target, source, padding in zip(self._batch[1:], batch[1:], (0, -1, 0), strict=True):
            target.fill_(padding)[:, : source.shape[1]] = source

    def _rehearse(self) -> dict[str, Tensor]:
        """Run the step as it is, and note whether it waits for the device."""
        self._warm_up -= 1
        before = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                outputs = self._step(self._batch)
            finally:
                torch.cuda.set_sync_debug_mode(before)
        waited = any("called a synchronizing" in str(each.message) for each in caught)
        self._waits = waited and not self._warm_up
        return outputs
