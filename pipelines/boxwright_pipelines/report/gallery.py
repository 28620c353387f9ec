"""Small copies of the worst images, with their mistakes ready to be drawn over them."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from boxwright.images import fit_image
from boxwright_pipelines.datasets.dataset import Dataset, Sample
from boxwright_pipelines.evaluation.outcomes import Outcome
from boxwright_pipelines.evaluation.review import Example
from boxwright_pipelines.report.wording import Wording

JPEG_QUALITY = 75


@dataclass(frozen=True)
class Mark:
    kind: str  # an outcome's, or "ignored"
    text: str
    box: tuple[float, ...]  # x1, y1, x2, y2 in the picture's pixels; empty for the whole image


@dataclass(frozen=True)
class Picture:
    name: str
    url: str
    width: int
    height: int
    marks: list[Mark]  # mistakes first
    tally: dict[str, int]


def pictures(examples: Sequence[Example], dataset: Dataset, words: Wording) -> list[Picture]:
    samples = {(sample.name, sample.digest): sample for sample in dataset.split("test")}
    return [_picture(e, samples[e.name, e.digest], dataset, words) for e in examples]


def jpeg_url(content: bytes) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(content).decode()


def _picture(example: Example, sample: Sample, dataset: Dataset, words: Wording) -> Picture:
    scale = words.picture_size / max(sample.width, sample.height)
    width, height = (max(round(side * scale), 1) for side in (sample.width, sample.height))
    jpeg = io.BytesIO()
    pixels = fit_image(dataset.read(sample), width, height).pixels
    Image.fromarray(pixels).save(jpeg, "JPEG", quality=JPEG_QUALITY)

    def mark(kind: str, text: str, box: Sequence[float]) -> Mark:
        return Mark(kind, text, tuple(round(value * scale, 1) for value in box))

    marks = [mark(o.kind, _text(o, dataset.classes), o.box) for o in example.outcomes]
    ignored = sample.objects.boxes[sample.objects.ignored].tolist()
    marks += [mark("ignored", "crowd or difficult: not scored", box) for box in ignored]
    return Picture(sample.name, jpeg_url(jpeg.getvalue()), width, height, marks, example.tally)


def _text(outcome: Outcome, classes: Sequence[str]) -> str:
    parts = []
    if outcome.predicted is not None:
        parts.append(f"{classes[outcome.predicted]} {outcome.score:.2f}")
    if outcome.actual is not None and not outcome.right:
        parts.append(("labelled " if parts else "missed ") + classes[outcome.actual])
    return ", ".join(parts)
