"""Training images at the size at which the network sees them, packed once in a few large files."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from boxwright.errors import BoxwrightError
from boxwright.images import Pixels, fit_image
from boxwright.parallel import map_in_threads
from boxwright.progress import progress
from boxwright.tiling import Size
from boxwright_pipelines.augmentation.geometry import LabelledImage
from boxwright_pipelines.augmentation.sizing import InputConfig
from boxwright_pipelines.datasets.dataset import Dataset, Sample

IMAGES_PER_SHARD = 2048
# Past this size plain pixels would cost more in disk and hashing than JPEG does in decoding.
PLAIN_BYTES_LIMIT = 1 << 30
# A JPEG is decoded whole for each window, so the limit grows with the windows that an image holds.
MOST_WINDOWS = 16


@dataclass(frozen=True)
class ResizedImages(Sequence[LabelledImage]):
    """The samples' images, resized as `predict` will resize them.

    The first are read from `shards`, as far as those go and hold them at that size, and the rest
    are decoded on request. It holds no open file, so that a loader's workers can copy it.
    """

    dataset: Dataset
    samples: Sequence[Sample]
    config: InputConfig
    shards: "Shards | None" = None

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> LabelledImage:  # type: ignore[override]
        sample = self.samples[index]
        width, height = size = self.config.size_of(sample)
        pixels = self.shards.read(index, size) if self.shards else None
        if pixels is None:
            pixels = self.decode(sample, size)
        objects = sample.objects.scale(width / sample.width, height / sample.height)
        return LabelledImage(pixels, objects)

    def decode(self, sample: Sample, size: Size) -> Pixels:
        return fit_image(self.dataset.read(sample), *size, self.dataset.value_range).pixels


class Shards:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            self._places = np.load(folder / "index.npy")  # offset, length, width, height
        except FileNotFoundError:
            raise BoxwrightError(f"{folder} is missing. Rebuild it: dvc repro -s augment") from None

    def read(self, index: int, size: Size) -> Pixels | None:
        if index >= len(self._places) or tuple(self._places[index, 2:]) != size:
            return None
        offset, length, width, height = self._places[index].tolist()
        # Mapped, so that a window of a large image reads only its own rows.
        path = str(_shard(self._folder, index))  # numpy would resolve a Path, at every read
        stored = np.asarray(np.memmap(path, np.uint8, "r", offset, length))
        if length == width * height * 3:
            return stored.reshape(height, width, 3)
        return np.asarray(Image.open(io.BytesIO(stored.data)))


def write_shards(images: ResizedImages, folder: Path) -> Shards:
    sizes = [images.config.size_of(sample) for sample in images.samples]
    areas = np.prod(sizes, axis=1)
    windows = np.clip(areas.mean() / np.prod(images.config.window), 1, MOST_WINDOWS)
    plain = 3 * areas.sum() <= PLAIN_BYTES_LIMIT * windows

    def encode(index: int) -> bytes:
        pixels, encoded = images[index].pixels, io.BytesIO()
        if not plain:
            Image.fromarray(pixels).save(encoded, "JPEG", quality=95, subsampling=0)
        return encoded.getvalue() if 0 < encoded.tell() < pixels.size else pixels.tobytes()

    folder.mkdir(parents=True, exist_ok=True)
    places = []
    with progress("Packing training images", len(images)) as advance:
        for first in range(0, len(images), IMAGES_PER_SHARD):
            indices = range(len(images))[first : first + IMAGES_PER_SHARD]
            with _shard(folder, first).open("wb") as shard:
                for encoded in map_in_threads(encode, indices):
                    places.append((shard.tell(), shard.write(encoded)))
                    advance(1)
    np.save(folder / "index.npy", np.column_stack([places, sizes]).astype(np.int64))
    return Shards(folder)


def _shard(folder: Path, index: int) -> Path:
    return folder / f"train-{index // IMAGES_PER_SHARD:04}.bin"
