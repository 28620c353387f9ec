"""Scoring a model outside any project, on data that it may never have met."""

from dataclasses import dataclass
from typing import Literal

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from boxwright.errors import BoxwrightError
from boxwright.inference import Model
from boxwright.metadata import ModelInfo
from boxwright.progress import first_few, say
from boxwright.results import Scores, choose_thresholds
from boxwright_pipelines.datasets.dataset import Dataset, Split
from boxwright_pipelines.evaluation.label_mistakes import LabelMistake, find_label_mistakes
from boxwright_pipelines.evaluation.metrics import TITLES
from boxwright_pipelines.evaluation.results import VAL_IS_TEST
from boxwright_pipelines.evaluation.review import Review, review
from boxwright_pipelines.evaluation.scoring import predict_samples, require_same_task

Images = Split | Literal["all"]

HEADERS = {"image_recall": "flagged\nwith it", "image_false_alarm_rate": "flagged\nwithout"}


@dataclass(frozen=True)
class Evaluation:
    split: Images
    review: Review
    label_mistakes: list[LabelMistake]
    notes: tuple[str, ...]

    def as_json(self) -> dict[str, object]:
        return {
            "split": self.split,
            "images": self.review.images,
            **self.review.metrics,
            "by_class": self.review.by_class(),
            "notes": self.notes,
        }

    def print_table(self) -> None:
        rows = [(c, self.review.class_metrics(c)) for c in self.review.weakest_first]
        columns = list(dict.fromkeys(name for _, metrics in rows for name in metrics))
        headers = (Column(HEADERS.get(name, name), justify="right") for name in ("count", *columns))
        classes = Table("class", *headers, box=None, pad_edge=False, collapse_padding=True)
        for c, metrics in rows:
            cells = (f"{metrics[name]:.3f}" if name in metrics else "-" for name in columns)
            classes.add_row(Text(c.name), f"{c.count:,}", *cells)
        overall = Table.grid(padding=(0, 2))
        for name, value in self.review.metrics.items():
            overall.add_row(TITLES[name], f"{value:.3f}")
        Console(stderr=True).print("", classes, "", overall, "")
        for note in self.notes:
            say(note)


def choose_split(info: ModelInfo, dataset: Dataset, split: Images | Literal["auto"]) -> Images:
    if split != "auto":
        return split
    return "test" if info.data_hash == dataset.digest or dataset.own_splits else "all"


def evaluate_source(
    model: Model, dataset: Dataset, split: Images | Literal["auto"], score: Scores = None
) -> Evaluation:
    """`score` replaces the model's thresholds, as it does in `predict`."""
    info = model.info
    require_same_task(info, dataset)
    class_notes = _compare_classes(info, dataset)
    trained_on_it = info.data_hash == dataset.digest
    split = choose_split(info, dataset, split)
    samples = list(dataset.samples) if split == "all" else dataset.split(split)
    if all(sample.objects.ignored.all() for sample in samples):
        which = "The source" if split == "all" else f"The source's {split} split"
        raise BoxwrightError(
            f"{which} has nothing labelled to score against. `boxwright check` shows what it "
            "holds, and --split chooses other images."
        )

    thresholds = _thresholds(info, dataset, score)
    predictions = predict_samples(model, dataset, samples)
    result = review(info.task, dataset.classes, samples, predictions, thresholds)
    notes = [
        _say_which(dataset, split, len(samples)),
        *_warn_of_optimism(dataset, split, trained_on_it),
        *class_notes,
        *result.caveats,
        *(f"{p.what} ({p.count:,}): {p.action}" for p in dataset.problems),
    ]
    mistakes = find_label_mistakes(info.task, dataset.classes, samples, predictions)
    return Evaluation(split, result, mistakes, tuple(notes))


def _thresholds(info: ModelInfo, dataset: Dataset, score: Scores) -> list[float | None]:
    if info.task == "detect":
        by_name = dict(zip(info.classes, choose_thresholds(info, score), strict=True))
        return [by_name.get(name) for name in dataset.classes]
    if score is not None:
        raise BoxwrightError(
            "A classifier is scored on its best class, which no score changes. Leave --score out."
        )
    return []


def _say_which(dataset: Dataset, split: Images, count: int) -> str:
    if split == "all":
        return f"Scored all {count:,} images."
    which = "held-out" if split != "train" and dataset.val_is_test else split
    scored = f"Scored the {which} split: {count:,} of {len(dataset.samples):,} images."
    return f"{scored} {dataset.split_note}"


def _warn_of_optimism(dataset: Dataset, split: Images, trained_on_it: bool) -> list[str]:
    if split in ("all", "train"):
        if trained_on_it:
            return ["The model was trained on images among these, so the metrics are optimistic."]
        return ["If the model was trained on some of them, the metrics are optimistic."]
    return [VAL_IS_TEST] if trained_on_it and dataset.val_is_test else []


def _compare_classes(info: ModelInfo, dataset: Dataset) -> list[str]:
    unknown = [name for name in dataset.classes if name not in info.classes]
    if len(unknown) == len(dataset.classes):
        raise BoxwrightError(
            f"The model's classes ({first_few(info.classes)}) and the data's "
            f"({first_few(dataset.classes)}) share no name. Rename the data's to match."
        )
    notes = []
    if unknown:
        notes.append(f"The model lacks these classes, which score 0: {first_few(unknown)}.")
    if absent := [name for name in info.classes if name not in dataset.classes]:
        notes.append(f"The data lacks these classes of the model's: {first_few(absent)}.")
    return notes
