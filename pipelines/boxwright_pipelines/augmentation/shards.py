"""Images decoded and resized once, in a few large files."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from boxwright.errors import BoxwrightError
from boxwright.images import fit_image
from boxwright.parallel import map_in_threads
from boxwright.progress import progress
from boxwright_pipelines.augmentation.geometry import Picture
from boxwright_pipelines.datasets.dataset import Dataset, Sample, Split

IMAGES_PER_SHARD = 2048
# Past this size plain pixels would cost more in disk and hashing than JPEG does in decoding.
PLAIN_BYTES_LIMIT = 1 << 30


def pack_split(dataset: Dataset, split: Split, size: tuple[int, int], folder: Path) -> None:
    """Write a split's images at `size`, resized as `predict` will resize them."""
    samples = dataset.split(split)
    plain = len(samples) * size[0] * size[1] * 3 <= PLAIN_BYTES_LIMIT

    def encode(sample: Sample) -> bytes:
        encoded = io.BytesIO()
        image = Image.fromarray(fit_image(dataset.read(sample), *size).pixels)
        image.save(encoded, "PPM" if plain else "JPEG", quality=95, subsampling=0)
        return encoded.getvalue()

    folder.mkdir(parents=True, exist_ok=True)
    places = []
    with progress(f"Packing {split} images", len(samples)) as advance:
        for first in range(0, len(samples), IMAGES_PER_SHARD):
            with _shard(folder, split, first).open("wb") as shard:
                for encoded in map_in_threads(encode, samples[first : first + IMAGES_PER_SHARD]):
                    places.append((shard.tell(), shard.write(encoded)))
                    advance(1)
    np.save(folder / f"{split}.npy", np.array(places, dtype=np.int64))


class PackedSplit(Sequence[Picture]):
    """A split's packed images with their labels. It holds no open file, so workers can copy it."""

    def __init__(self, dataset: Dataset, split: Split, folder: Path) -> None:
        self.samples = dataset.split(split)
        self._split = split
        self._folder = folder
        try:
            self._places = np.load(folder / f"{split}.npy")
        except FileNotFoundError:
            raise BoxwrightError(f"{folder} is missing. Rebuild it: dvc repro -s augment") from None

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Picture:  # type: ignore[override]
        sample = self.samples[index]
        offset, length = self._places[index]
        with _shard(self._folder, self._split, index).open("rb") as shard:
            shard.seek(offset)
            image = Image.open(io.BytesIO(shard.read(length)))
        scale = np.array([image.width / sample.width, image.height / sample.height] * 2, np.float32)
        return Picture(
            image, sample.objects.boxes * scale, sample.objects.class_ids, sample.objects.ignored
        )


def _shard(folder: Path, split: Split, index: int) -> Path:
    return folder / f"{split}-{index // IMAGES_PER_SHARD:04}.bin"
