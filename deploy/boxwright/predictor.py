"""An exported file, loaded and ready to run."""

import hashlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import cast

import numpy as np
import onnxruntime as ort

from boxwright.decoding import Frame, ImageError, ImageSource
from boxwright.devices import CudaUnusable, cause_of, cpu_session, cuda_session
from boxwright.errors import BoxwrightError
from boxwright.frames import check_every, sources_of
from boxwright.images import Pixels
from boxwright.inference import Outcome, Runner, Source
from boxwright.metadata import INPUT_NAME, METADATA_KEY, OUTPUT_NAMES, ModelInfo
from boxwright.parallel import core_count, with_results
from boxwright.results import Interpreter, Result, Scores
from boxwright.tiling import TileMode

Images = ImageSource | Iterable[ImageSource]

_MOST_THREADS_A_RUN = 8  # the layers of these networks are too small to share among more
DEVICES = ("auto", "cpu", "cuda")
_HINT = (
    "Give a model file: `dvc repro` makes artifacts/export/model.onnx, "
    "and `boxwright run` releases/current.onnx."
)


class Predictor:
    """A Boxwright ONNX file on a device. Safe to share between threads.

    `info` is the file's metadata, `device` is "cpu" or "cuda", and `device_note` says why `auto`
    did not choose CUDA, if it did not. `gpu` is the number of the card to use.
    """

    def __init__(
        self, content: bytes, device: str = "auto", name: str = "model", gpu: int = 0
    ) -> None:
        if device not in DEVICES:
            raise BoxwrightError(f"The device must be auto, cpu or cuda, not {device!r}.")
        # On the CPU first, so that a bad file is never blamed on the GPU.
        self._session, self.info = _open(content, name)
        self._all_cores = _AllCores(self.info, content, self._session) if core_count() > 1 else None
        self.device, self.device_note = "cpu", ""
        if device == "cpu":
            return
        try:
            self._session = cuda_session(content, (self.info.width, self.info.height), gpu)
            self.device, self._all_cores = "cuda", None
        except CudaUnusable as cause:
            if device == "cuda":
                raise BoxwrightError(
                    f"Cannot use CUDA: {cause}.\nTo run without it, choose the device cpu."
                ) from cause
            self.device_note = str(cause)

    @property
    def one_run_a_core(self) -> bool:
        """See `inference.Model`."""
        return self.device == "cpu"

    def run(self, pixels: Pixels) -> Sequence[np.ndarray]:
        """The file's outputs for uint8 RGB `pixels` of (batch, height, width, 3)."""
        return _run(self._session, self.info, pixels)

    def predict(
        self, images: Images, score: Scores = None, tile: TileMode = "auto", every: int = 1
    ) -> list[Result]:
        """One result an image, in order; a single image gives a list of one.

        An image is a path, a file's bytes, a Pillow image, or an array of (height, width, 3) in RGB
        order. A video or a TIFF of several pages gives a result for each `every`th frame. `score`
        replaces the file's thresholds: 0.5, or {"RBC": 0.4}. An unusable image raises ImageError.
        """
        return list(self._results(images, score, tile, every, lazy=False))

    def stream(
        self, frames: Images, score: Scores = None, tile: TileMode = "auto", every: int = 1
    ) -> Iterator[Result]:
        """As `predict`, but lazily, for a video file or a source without end.

        An iterator may be a live camera, so each of its frames is answered before the next is read.
        """
        return self._results(frames, score, tile, every, lazy=True)

    def _results(
        self, images: Images, score: Scores, tile: TileMode, every: int, lazy: bool
    ) -> Iterator[Result]:
        check_every(every)
        interpreter, runner = Interpreter(self.info, score), Runner(self, tile, strict=True)
        is_stack = isinstance(images, np.ndarray) and images.ndim == 4
        single = isinstance(images, ImageSource) and not is_stack
        given = cast(Iterable[ImageSource], [images] if single else images)
        in_memory = isinstance(given, Sequence | np.ndarray)
        parts = (
            (index, image, source)
            for index, image in enumerate(given)
            for source in sources_of(image, every)
        )
        ahead = in_memory or not lazy
        for (index, image, source), outcome in with_results(
            parts, lambda each: self._outcomes(runner, (part[2] for part in each), ahead)
        ):
            path = str(image) if isinstance(image, str | Path) else None
            if isinstance(outcome, ImageError):
                raise ImageError(f"{path or f'image {index}'}: {outcome}") from outcome
            frame = source if isinstance(source, Frame) else None
            # A result keeps its image for `plot`, but a list of them must not fill the memory.
            keep = lazy or (in_memory and not frame)
            yield interpreter.interpret(
                path, outcome, frame, cast(ImageSource, source) if keep else None
            )

    def _outcomes(
        self, runner: Runner, sources: Iterator[Source], ahead: bool
    ) -> Iterator[Outcome]:
        if ahead and len(first := list(islice(sources, 2))) > 1:
            return runner.many(chain(first, sources))
        return (runner.one(source, self._all_cores) for source in (first if ahead else sources))


class _AllCores:
    """The model for an image that comes alone: one run, spread over the cores."""

    def __init__(self, info: ModelInfo, content: bytes, one_core: ort.InferenceSession) -> None:
        self.info, self._content, self._one_core = info, content, one_core
        self._session: ort.InferenceSession | None = None
        self._lock = threading.Lock()

    def run(self, pixels: Pixels) -> Sequence[np.ndarray]:
        # If another thread is using them, the cores are not idle.
        if not self._lock.acquire(blocking=False):
            return _run(self._one_core, self.info, pixels)
        try:
            if self._session is None:
                self._session = cpu_session(self._content, min(core_count(), _MOST_THREADS_A_RUN))
            return _run(self._session, self.info, pixels)
        finally:
            self._lock.release()


def read_model(path: str | Path) -> bytes:
    """The file's bytes. Read once, they stay the same even if a release replaces the file."""
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise BoxwrightError(f"{path}: {error.strerror}. {_HINT}") from error


def model_digest(content: bytes) -> str:
    """Tells one model from another, whatever their files are called."""
    return hashlib.sha256(content).hexdigest()


def _run(session: ort.InferenceSession, info: ModelInfo, pixels: Pixels) -> Sequence[np.ndarray]:
    try:
        return session.run(OUTPUT_NAMES[info.task], {INPUT_NAME: pixels})
    except Exception as error:  # such as a GPU that has run out of memory
        raise BoxwrightError(f"The model failed: {cause_of(error)}") from error


def _open(content: bytes, name: str) -> tuple[ort.InferenceSession, ModelInfo]:
    try:
        session = cpu_session(content)
    except Exception as error:  # ONNX Runtime's exceptions share no other base
        if "INVALID_PROTOBUF" in str(error):
            raise BoxwrightError(f"{name} is damaged, or is not an ONNX file. {_HINT}") from error
        raise BoxwrightError(
            f"{name} is damaged, is not an ONNX file, or needs a newer ONNX Runtime. "
            f"Copy or export it again.\n{cause_of(error)}"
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
    # A side that is not fixed has a name, or nothing, in place of its length.
    inputs = [
        (node.name, [side if isinstance(side, int) else None for side in node.shape[1:]])
        for node in session.get_inputs()
    ]
    shape = [info.height, info.width, 3] if info.resize == "stretch" else [None, None, 3]
    missing = set(OUTPUT_NAMES[info.task]) - {node.name for node in session.get_outputs()}
    if missing or inputs != [(INPUT_NAME, shape)]:
        raise BoxwrightError(
            f"{name}: the model's inputs or outputs do not match its metadata. Export it again."
        )
    return session, replace(info, id=model_digest(content)[:12])
