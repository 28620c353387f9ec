"""What a user is told about one image: class names, thresholds applied, plain numbers."""

import json
from dataclasses import dataclass

import numpy as np

from boxwright.detections import Detections
from boxwright.errors import BoxwrightError
from boxwright.inference import Probabilities, SizedPrediction
from boxwright.metadata import ModelInfo

# For a file that carries no thresholds of its own.
DEFAULT_THRESHOLD = 0.25
RUNNERS_UP = 4

# Far finer than anything that moves a metric, and half the text of full precision.
_SCORE_DECIMALS = 5
_PIXEL_DECIMALS = 2


@dataclass(frozen=True)
class Detection:
    """One object."""

    label: str
    score: float
    box: tuple[float, ...]  # x1, y1, x2, y2 in pixels of the image as shown


@dataclass(frozen=True)
class ClassScore:
    """One class and its probability."""

    label: str
    score: float


@dataclass(frozen=True)
class Detected:
    """A detector's result for one image. `image` is its path, or None if it came from memory."""

    image: str | None
    width: int
    height: int
    detections: tuple[Detection, ...]  # by falling score
    capped: bool = False  # the model's `max_detections` was reached, so there may be more


@dataclass(frozen=True)
class Classified:
    """A classifier's result for one image. `image` is as in `Detected`."""

    image: str | None
    width: int
    height: int
    label: str
    score: float
    runners_up: tuple[ClassScore, ...]  # by falling score


@dataclass(frozen=True)
class Failed:
    """A file of a batch run that could not be used."""

    image: str
    error: str


Result = Detected | Classified
Record = Result | Failed


def to_json(record: Record) -> str:
    """The record as one line of JSON. `capped` appears only where it is true."""
    fields = {key: value for key, value in vars(record).items() if value is not False}
    return json.dumps(fields, default=vars)


def from_json(line: str) -> Record:
    """The inverse of `to_json`."""
    fields = json.loads(line)
    if "error" in fields:
        return Failed(**fields)
    if "detections" in fields:
        found = (Detection(d["label"], d["score"], tuple(d["box"])) for d in fields["detections"])
        return Detected(**fields | {"detections": tuple(found)})
    return Classified(
        **fields | {"runners_up": tuple(ClassScore(**g) for g in fields["runners_up"])}
    )


class Interpreter:
    """Turns a model's answers into predictions.

    A detection is kept if it scores at least its class's threshold, or at least `score` if that is
    given. A classifier always names its best class, and `score` only drops runners-up.
    """

    def __init__(self, info: ModelInfo, score: float | None = None) -> None:
        if score is not None and not 0 <= score <= 1:
            raise BoxwrightError(f"The score must be from 0 to 1, such as 0.5, not {score:g}.")
        self._info = info
        self._least_guess = score or 0.0
        thresholds = (info.thresholds or DEFAULT_THRESHOLD) if score is None else score
        self._thresholds = np.full(len(info.classes), thresholds, np.float32)

    def interpret(self, image: str | None, sized: SizedPrediction) -> Result:
        prediction, width, height = sized.prediction, sized.width, sized.height
        if isinstance(prediction, Probabilities):
            best, *rest = self._guesses(prediction)
            runners_up = tuple(guess for guess in rest if guess.score >= self._least_guess)
            return Classified(image, width, height, best.label, best.score, runners_up)
        return Detected(
            image, width, height, self._detections(prediction), self._is_capped(prediction)
        )

    def _guesses(self, prediction: Probabilities) -> list[ClassScore]:
        order = np.argsort(-prediction.values, kind="stable")[: 1 + RUNNERS_UP]
        scores = _rounded(prediction.values[order], _SCORE_DECIMALS)
        return [ClassScore(self._info.classes[i], s) for i, s in zip(order, scores, strict=True)]

    def _detections(self, prediction: Detections) -> tuple[Detection, ...]:
        kept = prediction.scores >= self._thresholds[prediction.class_ids]
        labels = [self._info.classes[index] for index in prediction.class_ids[kept].tolist()]
        scores = _rounded(prediction.scores[kept], _SCORE_DECIMALS)
        boxes = map(tuple, _rounded(prediction.boxes[kept], _PIXEL_DECIMALS))
        return tuple(map(Detection, labels, scores, boxes))

    def _is_capped(self, prediction: Detections) -> bool:
        full = 0 < self._info.max_detections <= len(prediction.scores)
        # The vote comes after the cap, and may sink a few rows below what the cap cut off.
        nearly_last = -1 - len(prediction.scores) // 10
        return full and bool(prediction.scores[nearly_last] >= self._thresholds.min())


def _rounded(values: np.ndarray, decimals: int) -> list:
    # In float64, since a rounded float32 prints as 0.9300000071525574.
    return values.astype(np.float64).round(decimals).tolist()
