"""Labels that the model firmly contradicts, ranked for a person to check."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boxwright.batch.formats import as_text
from boxwright.inference import Prediction
from boxwright.metadata import Task
from boxwright_pipelines.datasets.dataset import Sample, Split
from boxwright_pipelines.evaluation.outcomes import Doubt, Ranking
from boxwright_pipelines.evaluation.scoring import SCORERS

# A model may cast doubt on labels only in classes where it has earned that: at or above the
# median score of its right predictions, it must be right this often and this share of the time.
MIN_SURE_RIGHT = 5
MIN_SURE_PRECISION = 2 / 3
MIN_FIRMNESS = 0.7  # a doubt's score, over that median

CORNERS = ("x1", "y1", "x2", "y2")
COLUMNS = (
    *("image", "split", "kind", "score", "labelled", "suggested", *CORNERS),
    *(f"labelled_{corner}" for corner in CORNERS),
)


@dataclass(frozen=True, slots=True)
class LabelMistake:
    image: str
    digest: str
    split: Split
    doubt: Doubt


def find_label_mistakes(
    task: Task, classes: Sequence[str], samples: Sequence[Sample], predictions: Sequence[Prediction]
) -> list[LabelMistake]:
    """The likeliest first."""
    scorer = SCORERS[task]
    sure = [_sure_score(ranking) for ranking in scorer.rankings(classes, samples, predictions)]
    least = MIN_FIRMNESS * np.array(sure)
    found = [
        LabelMistake(sample.name, sample.digest, sample.split, doubt)
        for sample, prediction in zip(samples, predictions, strict=True)
        for doubt in scorer.doubts(sample, prediction, least)
        # A class that the model has not learned is always taken for another.
        if doubt.labelled is None or np.isfinite(least[doubt.labelled])
    ]
    return sorted(found, key=lambda mistake: -mistake.doubt.score)


def as_csv(mistakes: Sequence[LabelMistake], classes: Sequence[str]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    for mistake in mistakes:
        doubt, blank = mistake.doubt, ("",) * len(CORNERS)
        labelled = "" if doubt.labelled is None else classes[doubt.labelled]
        row = [mistake.image, mistake.split, doubt.kind, round(doubt.score, 3), labelled]
        row += [classes[doubt.suggested], *(doubt.box or blank), *(doubt.labelled_box or blank)]
        writer.writerow(map(as_text, row))
    # A file's name need not be valid Unicode.
    return text.getvalue().encode(errors="replace")


def _sure_score(ranking: Ranking) -> float:
    median = float(np.median(ranking.scores[ranking.right])) if ranking.right.any() else np.inf
    sure = ranking.right[ranking.scores >= median]
    return median if sure.sum() >= max(MIN_SURE_RIGHT, MIN_SURE_PRECISION * len(sure)) else np.inf
