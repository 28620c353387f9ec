"""Small copies of the worst images and of doubted labels, with boxes ready to be drawn on them."""

import base64
import io
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np
from PIL import Image

from boxwright.drawing import free_place
from boxwright.images import load_image
from boxwright_pipelines.datasets.dataset import Dataset, Sample
from boxwright_pipelines.evaluation.label_mistakes import LabelMistake
from boxwright_pipelines.evaluation.outcomes import Box, Kind, Outcome
from boxwright_pipelines.evaluation.review import WORST_IMAGES, Example
from boxwright_pipelines.report.wording import WORDINGS

JPEG_QUALITY = 70
CLOSE_UP_SIZE = 320
CLOSE_UP_CONTEXT = 2.5  # a close-up's side over its box's longer one

MAX_CAPTIONS = 12  # more would hide the image
CAPTION_HEIGHT, LETTER_WIDTH = 22, 10  # for report.css's monospace font
CAPTION_LETTERS = 36
ANY = "any"


@dataclass(frozen=True)
class Mark:
    kind: str  # a class of report.css
    text: str
    box: Box  # in the figure's pixels
    filters: tuple[str, ...] = ()  # the choices of class and kind that show it, as "CLASS-KIND"
    caption: str = ""  # the text as far as it is drawn, and the room that it takes
    caption_box: Box = ()


@dataclass(frozen=True)
class Figure:
    name: str
    url: str
    width: int
    height: int
    marks: list[Mark]  # the most important first
    title: str = ""
    tally: dict[Kind, int] = field(default_factory=dict)
    filters: tuple[str, ...] = ()


def worst_images(examples: Sequence[Example], dataset: Dataset) -> list[Figure]:
    samples = {(sample.name, sample.digest): sample for sample in dataset.split("test")}
    figures = []
    for rank, example in enumerate(examples):
        sample = samples[example.name, example.digest]
        marks = [_mark(outcome, dataset.classes) for outcome in example.outcomes]
        ignored = sample.objects.boxes[sample.objects.ignored].tolist()
        marks += [Mark("ignored", "crowd or difficult: not scored", box) for box in ignored]
        filters = {name for mark in marks for name in mark.filters}
        if rank >= WORST_IMAGES:
            filters.discard(f"{ANY}-{ANY}")
        whole = (0, 0, sample.width, sample.height)
        figure = _figure(dataset, sample, whole, WORDINGS[dataset.task].image_size, marks)
        figures.append(
            replace(
                figure,
                marks=_captioned(figure.marks, figure.width, figure.height),
                title="" if marks[0].box else marks[0].text,
                tally=example.tally if marks[0].box else {},
                filters=tuple(sorted(filters)),
            )
        )
    return figures


def close_ups(mistakes: Sequence[LabelMistake], dataset: Dataset) -> list[Figure]:
    samples = {(sample.name, sample.digest): sample for sample in dataset.samples}
    figures = []
    for mistake in mistakes:
        sample, doubt = samples[mistake.image, mistake.digest], mistake.doubt
        suggested = dataset.classes[doubt.suggested]
        if doubt.labelled is None:
            title = f"Unlabelled {suggested}?"
        elif doubt.kind == "loose_box":
            title = f"Loose box on {suggested}?"
        else:
            title = f"Labelled {dataset.classes[doubt.labelled]}, looks like {suggested}"
        marks = []
        if doubt.box:
            labels = zip(sample.objects.class_ids, sample.objects.boxes.tolist(), strict=True)
            marks.append(Mark("suggested", f"suggested: {suggested}", doubt.box))
            marks += [Mark("label", f"labelled {dataset.classes[c]}", box) for c, box in labels]
        window = _around([box for box in (doubt.box, doubt.labelled_box) if box], sample)
        figures.append(replace(_figure(dataset, sample, window, CLOSE_UP_SIZE, marks), title=title))
    return figures


def _captioned(marks: Sequence[Mark], width: int, height: int) -> list[Mark]:
    """Caption the first errors, each at a corner of its box where it covers no other caption."""
    placed: list[Mark] = []
    taken: list[Box] = []
    for mark in marks:
        caption = mark.text[:CAPTION_LETTERS] + "…" * (len(mark.text) > CAPTION_LETTERS)
        cells = sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in caption)
        if mark.box and mark.filters and len(taken) < MAX_CAPTIONS:
            size = min(cells * LETTER_WIDTH, width), CAPTION_HEIGHT
            if room := free_place(mark.box, size, (width, height), np.reshape(taken, (-1, 4))):
                taken.append(room)
                mark = replace(mark, caption=caption, caption_box=room)
        placed.append(mark)
    return placed


def jpeg_url(content: bytes) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(content).decode()


def _overlap(a: Box, b: Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def _around(boxes: Sequence[Box], sample: Sample) -> Box:
    """A square around the boxes, as far as the image has room; all of it if there are none."""
    size = np.array([sample.width, sample.height])
    corners = np.reshape(boxes or [(0, 0, *size)], (-1, 2))
    low, high = corners.min(axis=0), corners.max(axis=0)
    sides = np.minimum(CLOSE_UP_CONTEXT * max(*(high - low), 1), size).astype(int)
    start = np.clip((low + high - sides) // 2, 0, size - sides)
    return (*start.tolist(), *(start + sides).tolist())


def _figure(
    dataset: Dataset, sample: Sample, window: Box, longer_side: int, marks: Iterable[Mark]
) -> Figure:
    left, top, right, bottom = window
    scale = longer_side / max(right - left, bottom - top)
    width, height = (max(round(side * scale), 1) for side in (right - left, bottom - top))
    image = load_image(dataset.read(sample), dataset.value_range)
    jpeg = io.BytesIO()
    image = image.resize((width, height), Image.Resampling.BILINEAR, (left, top, right, bottom))
    image.save(jpeg, "JPEG", quality=JPEG_QUALITY)

    def moved(box: Box) -> Box:
        return tuple(round((v - o) * scale, 1) for v, o in zip(box, (left, top) * 2, strict=False))

    seen = [replace(m, box=moved(m.box)) for m in marks if not m.box or _overlap(m.box, window)]
    return Figure(sample.name, jpeg_url(jpeg.getvalue()), width, height, seen)


def _mark(outcome: Outcome, classes: Sequence[str]) -> Mark:
    parts = []
    if outcome.predicted is not None:
        parts.append(f"{classes[outcome.predicted]} {outcome.score:.2f}")
    if outcome.actual is not None and not outcome.right:
        parts.append(("labelled " if parts else "missed ") + classes[outcome.actual])
    choices = product([ANY, *(f"c{c}" for c in outcome.classes)], [ANY, outcome.kind])
    filters = () if outcome.right else tuple(map("-".join, choices))
    return Mark(outcome.kind, ", ".join(parts), outcome.box, filters)
