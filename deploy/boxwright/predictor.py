"""An exported file, loaded and ready to run."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import tee
from pathlib import Path
from typing import cast

import numpy as np
import onnxruntime as ort

from boxwright.devices import CudaUnusable, cpu_session, cuda_session, first_line
from boxwright.errors import BoxwrightError
from boxwright.images import ImageSource, Pixels
from boxwright.inference import predict_or_raise
from boxwright.metadata import INPUT_NAME, METADATA_KEY, OUTPUT_NAMES, ModelInfo
from boxwright.results import Interpreter, Result

DEVICES = ("auto", "cpu", "cuda")
_HINT = (
    "Give a model file: `dvc repro` makes artifacts/export/model.onnx, "
    "and `boxwright run` releases/current.onnx."
)


class Predictor:
    """A Boxwright ONNX file on a device. Safe to share between threads.

    `info` is the file's metadata, `device` is "cpu" or "cuda", and `device_note` says why `auto`
    did not choose CUDA, if it did not.
    """

    def __init__(self, content: bytes, device: str = "auto", name: str = "model") -> None:
        if device not in DEVICES:
            raise BoxwrightError(f"The device must be auto, cpu or cuda, not {device!r}.")
        # On the CPU first, so that a bad file is never blamed on the GPU.
        self._session, self.info = _open(content, name)
        self.device, self.device_note = "cpu", ""
        if device == "cpu":
            return
        try:
            self._session, self.device = cuda_session(content), "cuda"
        except CudaUnusable as cause:
            if device == "cuda":
                raise BoxwrightError(
                    f"Cannot use CUDA: {cause}.\nTo run without it, choose the device cpu."
                ) from cause
            self.device_note = str(cause)

    @property
    def one_run_a_core(self) -> bool:
        """See `answers.Model`."""
        return self.device == "cpu"

    def run(self, pixels: Pixels) -> Sequence[np.ndarray]:
        """The file's outputs for uint8 RGB `pixels` of (batch, info.height, info.width, 3)."""
        try:
            return self._session.run(OUTPUT_NAMES[self.info.task], {INPUT_NAME: pixels})
        except Exception as error:  # such as a GPU that has run out of memory
            message = f"The model failed on {self.device}: {first_line(error)}"
            raise BoxwrightError(message) from error

    def predict(
        self, images: ImageSource | Iterable[ImageSource], score: float | None = None
    ) -> list[Result]:
        """One prediction an image, in order; a single image gives a list of one.

        An image is a path, a file's bytes, a Pillow image, or a uint8 array of (height, width, 3)
        in RGB order. `score` replaces the file's thresholds. An unusable image raises ImageError.
        """
        interpreter = Interpreter(self.info, score)
        is_stack = isinstance(images, np.ndarray) and images.ndim == 4
        single = isinstance(images, ImageSource) and not is_stack
        sources, names = tee(cast(Iterable[ImageSource], [images] if single else images))
        paths = (str(source) if isinstance(source, str | Path) else None for source in names)
        return list(map(interpreter.interpret, paths, predict_or_raise(self, sources)))


def read_model(path: str | Path) -> bytes:
    """The file's bytes. Read once, they stay the same even if a release replaces the file."""
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise BoxwrightError(f"{path}: {error.strerror}. {_HINT}") from error


def model_digest(content: bytes) -> str:
    """Tells one model from another, whatever their files are called."""
    return hashlib.sha256(content).hexdigest()


def _open(content: bytes, name: str) -> tuple[ort.InferenceSession, ModelInfo]:
    try:
        session = cpu_session(content)
    except Exception as error:  # ONNX Runtime's exceptions share no other base
        if "INVALID_PROTOBUF" in str(error):
            raise BoxwrightError(f"{name} is damaged, or is not an ONNX file. {_HINT}") from error
        raise BoxwrightError(
            f"{name} is damaged, is not an ONNX file, or needs a newer ONNX Runtime. "
            f"Copy or export it again.\n{first_line(error)}"
        ) from error
    metadata = session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
    if metadata is None:
        raise BoxwrightError(
            f"{name} is an ONNX file, but not one that Boxwright exported: it has no "
            f"{METADATA_KEY!r} metadata. Use a project's artifacts/export/model.onnx."
        )
    try:
        info = ModelInfo.from_json(metadata)
    except BoxwrightError as error:
        raise BoxwrightError(f"{name}: {error}") from error
    inputs = [(node.name, node.shape[1:]) for node in session.get_inputs()]
    missing = set(OUTPUT_NAMES[info.task]) - {node.name for node in session.get_outputs()}
    if missing or inputs != [(INPUT_NAME, [info.height, info.width, 3])]:
        raise BoxwrightError(
            f"{name}: the model's inputs or outputs do not match its metadata. Export it again."
        )
    return session, info
