"""The frozen networks' maps on disk, by the pixels that they were computed from."""

import copy
import hashlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from boxwright.atomic import write_atomically
from boxwright.images import Pixels
from boxwright_components.models.foundation import MAP_CHANNELS, MAP_STRIDES, FoundationFeatures
from boxwright_pipelines.models.base import to_images
from boxwright_pipelines.models.precision import autocast_dtype

VERSION = 1  # of what an entry holds. Raise it when the features change.
Network = Literal["detr", "dino"]
MAPS: dict[Network, tuple[int, ...]] = {"detr": (0, 1, 2), "dino": (3,)}

# A map in a byte a value: (H, W, C) uint8, and each channel's lowest value and step.
Quantized = tuple[Tensor, Tensor, Tensor]


class FeatureCache:
    """Holds at most `gigabytes`: the entries that were used longest ago make room.

    A map is always served as it is stored, so no result depends on what was in the cache.
    """

    def __init__(self, backbone: FoundationFeatures, folder: Path, gigabytes: float) -> None:
        self.max_bytes = gigabytes * 1e9
        self.dtype = autocast_dtype(torch.device("cpu")) or torch.float32
        self._backbone = backbone
        self._folder = folder
        self._kept: set[Path] = set()
        self._bytes = sum(path.stat().st_size for path in folder.glob("*.safetensors"))

    def __deepcopy__(self, _memo: object) -> Self:
        return self

    def maps(self, pixels: Pixels) -> list[Tensor]:
        """One image's (H, W, C) maps, as the backbone gives them."""
        entries = [read_entry(self.entry(network, pixels)) for network in MAPS]
        return [dequantize(each, torch.float32) for entry in entries for each in entry]

    def entry(self, network: Network, pixels: Pixels, *, keep: bool = False) -> Path:
        """The file of one network's maps, computed if need be. `keep` holds it for this run."""
        digest = hashlib.sha256(f"{self._identity} {network} {pixels.shape}".encode())
        digest.update(np.ascontiguousarray(pixels).data)
        path = self._folder / f"{digest.hexdigest()[:32]}.safetensors"
        if keep:
            self._kept.add(path)
        with suppress(OSError, SafetensorError), safe_open(path, "pt"):
            path.touch()
            return path
        content = save(self._compute(network, pixels))
        self._make_room(len(content))
        write_atomically(path, content)
        return path

    @torch.no_grad()
    def _compute(self, network: Network, pixels: Pixels) -> dict[str, Tensor]:
        images = self._backbone.normalize(to_images(torch.tensor(pixels.copy())[None]))
        tensors: dict[str, Tensor] = {}
        for index, (values,) in enumerate(self._networks[network](images.to(self.dtype))):
            cells = values.float().flatten(0, 1)
            low = cells.amin(0)
            step = (cells.amax(0) - low).clamp(min=1e-6) / 255
            levels = ((cells - low) / step).round().byte().reshape(values.shape).contiguous()
            tensors |= {f"levels{index}": levels, f"low{index}": low, f"step{index}": step}
        return tensors

    @cached_property
    def _networks(self) -> torch.nn.ModuleDict:
        networks = torch.nn.ModuleDict({name: getattr(self._backbone, name) for name in MAPS})
        return networks if self.dtype == torch.float32 else copy.deepcopy(networks).to(self.dtype)

    @cached_property
    def _identity(self) -> str:
        digest = hashlib.sha256(f"{VERSION} {self.dtype}".encode())
        for tensor in self._backbone.state_dict().values():
            digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()

    def _make_room(self, size: int) -> None:
        self._bytes += size
        if self._bytes <= self.max_bytes:
            return
        stats = {path: path.stat() for path in self._folder.glob("*.safetensors")}
        self._bytes = size + sum(stat.st_size for stat in stats.values())
        for path in sorted(stats.keys() - self._kept, key=lambda path: stats[path].st_mtime_ns):
            if self._bytes <= 0.9 * self.max_bytes:  # so that the next entry need not list them
                break
            path.unlink(missing_ok=True)
            self._bytes -= stats[path].st_size


def entry_bytes(network: Network, pixels: float) -> float:
    return sum(pixels * MAP_CHANNELS[i] / MAP_STRIDES[i] ** 2 for i in MAPS[network])


def read_entry(path: Path) -> list[Quantized]:
    """The levels are mapped, not read, so that a window costs only its own part."""
    with safe_open(path, "pt") as file:
        return [
            (
                file.get_slice(f"levels{index}")[:],
                file.get_tensor(f"low{index}"),
                file.get_tensor(f"step{index}"),
            )
            for index in range(len(file.keys()) // 3)
        ]


def dequantize(stored: Quantized, dtype: torch.dtype) -> Tensor:
    levels, low, step = (each.to(dtype) for each in stored)
    return torch.addcmul(low, levels, step)
