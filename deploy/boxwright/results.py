"""What a user is told about one image: class names, thresholds applied, plain numbers."""

import difflib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from boxwright.decoding import Frame, ImageSource
from boxwright.detections import Detections
from boxwright.errors import BoxwrightError
from boxwright.inference import Probabilities, SizedPrediction
from boxwright.metadata import ModelInfo

if TYPE_CHECKING:
    from PIL import Image

# Where there is nothing to go by: a file without thresholds, or a model that found nothing.
DEFAULT_THRESHOLD = 0.25
RUNNERS_UP = 4

# Far finer than anything that moves a metric, and half the text of full precision.
_SCORE_DECIMALS = 5
_PIXEL_DECIMALS = 2

# The least score to report: for all classes, or by class name, where None stands for the others.
Scores = float | Mapping[str, float] | Mapping[str | None, float] | None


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
class _Result:
    image: str | None  # the path, or None for an image from memory
    width: int
    height: int
    frame: int | None = field(default=None, kw_only=True)  # of a video or a TIFF's pages, from 0
    time: float | None = field(default=None, kw_only=True)  # in seconds, for a video

    if TYPE_CHECKING:  # no fields, so that `asdict` and comparisons see only the record
        _info: ModelInfo = field(init=False)
        _source: ImageSource | None = field(init=False)

    def plot(self, image: ImageSource | None = None) -> "Image.Image":
        """The image with this result drawn on it. A notebook shows it; `.save(path)` saves it."""
        from boxwright.plotting import plot_result

        return plot_result(self, self._info, self._source if image is None else image)

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as one sent to another process, leaves the pixels behind."""
        return vars(self) | {"_source": None}


@dataclass(frozen=True)
class Detected(_Result):
    """A detector's result for one image."""

    detections: tuple[Detection, ...]  # by falling score
    capped: bool = False  # the model's `max_detections` was reached, so there may be more

    @property
    def boxes(self) -> NDArray[np.float32]:
        """(n, 4): x1, y1, x2, y2 in pixels."""
        return np.array([each.box for each in self.detections], np.float32).reshape(-1, 4)

    @property
    def scores(self) -> NDArray[np.float32]:
        return np.array([each.score for each in self.detections], np.float32)

    @property
    def class_ids(self) -> NDArray[np.int64]:
        """Indices into the model's `info.classes`."""
        classes = self._info.classes
        return np.array([classes.index(each.label) for each in self.detections], np.int64)

    def to_supervision(self) -> Any:
        """A `supervision.Detections`, for that library's annotators, zones and trackers."""
        try:
            import supervision
        except ModuleNotFoundError as error:
            raise BoxwrightError("to_supervision() needs: pip install supervision") from error
        names = np.array([each.label for each in self.detections], str)
        return supervision.Detections(
            self.boxes, confidence=self.scores, class_id=self.class_ids, data={"class_name": names}
        )


@dataclass(frozen=True)
class Classified(_Result):
    """A classifier's result for one image."""

    label: str
    score: float
    runners_up: tuple[ClassScore, ...]  # by falling score


@dataclass(frozen=True)
class Failed:
    """A file of a batch run that could not be used, or one `frame` of it."""

    image: str
    error: str
    frame: int | None = None


Result = Detected | Classified
Record = Result | Failed


def to_json(record: Record) -> str:
    """The record as one line of JSON. `capped`, `frame` and `time` appear only where they apply."""
    fields = {k: v for k, v in vars(record).items() if v is not False and not k.startswith("_")}
    if record.frame is None:
        del fields["frame"]
        fields.pop("time", None)
    return _ENCODER.encode(fields)


_ENCODER = json.JSONEncoder(check_circular=False, default=vars)


def from_json(line: str) -> Record:
    """The inverse of `to_json`."""
    fields = json.loads(line)
    if "error" in fields:
        return Failed(**fields)
    if "detections" in fields:
        found = (Detection(d["label"], d["score"], tuple(d["box"])) for d in fields["detections"])
        return Detected(**fields | {"detections": tuple(found)})
    runners_up = tuple(ClassScore(**each) for each in fields["runners_up"])
    return Classified(**fields | {"runners_up": runners_up})


def parse_scores(texts: Iterable[str] | None) -> Scores:
    """The values of a repeated `--score`, each such as "0.5" or "RBC=0.4"."""
    scores: dict[str | None, float] = {}
    for text in texts or ():
        name, equals, number = text.rpartition("=")
        try:
            score = float(number)
        except ValueError:
            raise BoxwrightError(f"--score takes 0.5 or CLASS=0.5, not {text!r}.") from None
        if scores.setdefault(name.strip() if equals else None, score) is not score:
            raise BoxwrightError(f"--score is given twice for {name or 'all classes'}. Keep one.")
    return scores if scores.keys() - {None} else scores.get(None)


def choose_thresholds(info: ModelInfo, score: Scores = None) -> tuple[float, ...]:
    """The least score to report for each class: what `score` says, else the model's own."""
    given: dict[Any, float] = {}
    if score is not None:
        given = dict(score.items()) if isinstance(score, Mapping) else {None: score}
    for name, value in given.items():
        if name is not None and name not in info.classes:
            like = difflib.get_close_matches(str(name), info.classes) or info.classes[:10]
            raise BoxwrightError(f"The model has no class {name!r}. It has {', '.join(like)}.")
        if not 0 <= value <= 1:
            raise BoxwrightError(f"The score must be from 0 to 1, such as 0.5, not {value:g}.")
    default = DEFAULT_THRESHOLD if info.task == "detect" else 0.0
    own = info.thresholds or (default,) * len(info.classes)
    pairs = zip(info.classes, own, strict=True)
    return tuple(given.get(name, given.get(None, threshold)) for name, threshold in pairs)


class Interpreter:
    """Turns a model's predictions into results.

    A detection is kept if it scores at least its class's threshold. A classifier always names its
    best class, and thresholds only drop runners-up.
    """

    def __init__(self, info: ModelInfo, score: Scores = None) -> None:
        self.info = info
        self.thresholds = np.array(choose_thresholds(info, score), np.float32)

    def interpret(
        self,
        image: str | None,
        sized: SizedPrediction,
        frame: Frame | None = None,
        source: ImageSource | None = None,
    ) -> Result:
        """`source` is kept for `plot`."""
        prediction, place = sized.prediction, (image, sized.width, sized.height)
        when: Any = {"frame": frame.index, "time": frame.time} if frame else {}
        result: Result
        if isinstance(prediction, Probabilities):
            best, *runners_up = self._best_classes(prediction)
            result = Classified(*place, best.label, best.score, tuple(runners_up), **when)
        else:
            capped = bool(sized.cutoff and sized.cutoff >= self.thresholds.min())
            result = Detected(*place, self._detections(prediction), capped, **when)
        vars(result).update(_info=self.info, _source=source)
        return result

    def _best_classes(self, prediction: Probabilities) -> list[ClassScore]:
        best, *rest = np.argsort(-prediction.values, kind="stable")[: 1 + RUNNERS_UP]
        order = [best, *(i for i in rest if prediction.values[i] >= self.thresholds[i])]
        scores = _rounded(prediction.values[order], _SCORE_DECIMALS)
        return [ClassScore(self.info.classes[i], s) for i, s in zip(order, scores, strict=True)]

    def _detections(self, prediction: Detections) -> tuple[Detection, ...]:
        kept = prediction.scores >= self.thresholds[prediction.class_ids]
        labels = [self.info.classes[index] for index in prediction.class_ids[kept].tolist()]
        scores = _rounded(prediction.scores[kept], _SCORE_DECIMALS)
        boxes = map(tuple, _rounded(prediction.boxes[kept], _PIXEL_DECIMALS))
        return tuple(map(Detection, labels, scores, boxes))


def _rounded(values: np.ndarray, decimals: int) -> list:
    # In float64, since a rounded float32 prints as 0.9300000071525574.
    return values.astype(np.float64).round(decimals).tolist()
