"""CIFAR-10, in its Python and its binary version."""

import io
import pickle
import re
from functools import partial
from posixpath import basename, dirname, join
from typing import Any

import numpy as np
from PIL import Image

from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets.formats.folder import Folder
from boxwright_pipelines.datasets.formats.labels import Entry, Labels, whole_image
from boxwright_pipelines.datasets.formats.split_names import split_named

_BATCH = re.compile(r"(data_batch_\d+|test_batch)(\.bin)?")
_SHAPE = (3, 32, 32)


class _ArraysOnly(pickle.Unpickler):
    """A pickle can run any code, and torchvision's reader accepts only the one published copy."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("numpy", "ndarray"),
            ("numpy", "dtype"),
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.numeric", "_frombuffer"),
            ("_codecs", "encode"),
        }
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in allowed:
            raise pickle.UnpicklingError(f"it holds {module}.{name}, which is not an array")
        return super().find_class(module, name)


def read(folder: Folder) -> Labels | None:
    pixels: dict[str, np.ndarray] = {}
    labels = Labels(task="classify", read=partial(_encode, pixels))
    for name in folder.with_suffix("", ".bin"):
        if not _BATCH.fullmatch(basename(name)):
            continue
        try:
            images, indices, names = _read_batch(folder, name)
            labels.ids.update({label: index for index, label in enumerate(names)})
            split = split_named(basename(name)) or "train"
            for row, (image, index) in enumerate(zip(images, indices, strict=True)):
                entry = Entry(f"{name}/{row:05}", name, whole_image(names[index]), split, True)
                pixels[entry.image] = image
                labels.entries.append(entry)
        except (pickle.UnpicklingError, EOFError, ValueError, LookupError, TypeError) as error:
            raise BoxwrightError(
                f"{name}, with the batches.meta beside it, is not CIFAR-10: {error}. "
                "Download it again."
            ) from None
    return labels if labels.entries else None


def _read_batch(folder: Folder, name: str) -> tuple[np.ndarray, list[int], list[str]]:
    meta = join(dirname(name), "batches.meta")
    if name.endswith(".bin"):
        rows = np.frombuffer(folder.read(name), np.uint8).reshape(-1, 1 + np.prod(_SHAPE))
        names = folder.text(f"{meta}.txt").split()
        return rows[:, 1:].reshape(-1, *_SHAPE), rows[:, 0].tolist(), names
    batch = _unpickle(folder.read(name))
    names = [_text(label) for label in _unpickle(folder.read(meta))["label_names"]]
    return np.asarray(batch["data"], np.uint8).reshape(-1, *_SHAPE), batch["labels"], names


def _unpickle(content: bytes) -> dict[str, Any]:
    loaded = dict(_ArraysOnly(io.BytesIO(content), encoding="latin1").load())
    return {_text(key): value for key, value in loaded.items()}


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _encode(pixels: dict[str, np.ndarray], image: str) -> bytes:
    """As BMP, whose bytes, and so the splits, do not depend on a compressor's version."""
    file = io.BytesIO()
    Image.fromarray(pixels[image].transpose(1, 2, 0)).save(file, "BMP")
    return file.getvalue()
