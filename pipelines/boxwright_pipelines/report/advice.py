"""What to do next, each step with the evidence for it."""

from collections.abc import Iterator
from dataclasses import dataclass

from boxwright.progress import counted, first_few
from boxwright_pipelines.datasets.dataset import Dataset
from boxwright_pipelines.evaluation.coco import object_counts
from boxwright_pipelines.evaluation.metrics import CLASS_METRICS, TITLES
from boxwright_pipelines.evaluation.results import Results
from boxwright_pipelines.report.history import History
from boxwright_pipelines.report.wording import WORDINGS

RISING = 0.02  # over a run's last third; less can come from noise or the falling learning rate
WEAK = 0.85  # of the classes' mean
MAX_WEAK_CLASSES = 2
MAX_TARGET_WARNINGS = 3


@dataclass(frozen=True)
class Step:
    action: str
    evidence: str
    section: str  # of the page, where there is more


def next_steps(results: Results, dataset: Dataset, history: History) -> list[Step]:
    """The cheapest first: a parameter, then correcting labels, then collecting images."""
    return [
        *_train_longer(results, history),
        *_review_targets(results),
        *_fix_labels(results),
        *_label_more(results, dataset),
        *_add_background(results, dataset),
    ]


def _train_longer(results: Results, history: History) -> Iterator[Step]:
    epochs = history.last("epoch")
    if history.last("out_of_time"):
        yield Step(
            "Give training more time",
            f"train.max_minutes cut the run short, after {epochs} of its "
            f"{history.last('planned_epochs')} epochs. Raise it.",
            "curves",
        )
    elif evidence := _still_learning(history, TITLES[results.test.primary_name]):
        remedy = f"Raise train.epochs above {epochs}."
        if history.last("full_effort") == 0:
            remedy = "Set train.effort: full, with train.epochs at auto."
        yield Step("Train with more effort", f"{evidence} {remedy}", "curves")


def _still_learning(history: History, metric: str) -> str | None:
    scores = history.series("val_score")
    if not scores or scores[-1][1] > 1 - RISING:
        return None
    last_epoch, final = scores[-1]
    early = [score for epoch, score in scores if epoch <= last_epoch * 2 / 3]
    if not early:
        return f"The run was too short to show validation {metric} levelling off."
    if final - max(early) < RISING:
        return None
    return (
        f"Validation {metric} was still rising, from {max(early):.3f} to {final:.3f} in the last "
        "third of the run."
    )


def _review_targets(results: Results) -> Iterator[Step]:
    if warnings := results.target_warnings:
        more = len(warnings) - MAX_TARGET_WARNINGS
        rest = [f"{more:,} more are under Thresholds."] if more > 0 else []
        evidence = " ".join([*warnings[:MAX_TARGET_WARNINGS], *rest])
        yield Step("Look again at the targets", evidence, "thresholds")


def _fix_labels(results: Results) -> Iterator[Step]:
    if count := results.label_search.count:
        yield Step(
            "Check the likely label mistakes",
            f"The model firmly contradicts the labels in {counted(count, 'place')}. "
            "label_mistakes.csv ranks them.",
            "labels",
        )


def _label_more(results: Results, dataset: Dataset) -> Iterator[Step]:
    scored, words = results.test.weakest_first, WORDINGS[dataset.task]
    mean = sum(c.primary or 0 for c in scored) / max(len(scored), 1)
    counts = object_counts(len(dataset.classes), dataset.split("train")).sum(axis=0)
    for c in [c for c in scored if (c.primary or 0) < WEAK * mean][:MAX_WEAK_CLASSES]:
        count = int(counts[dataset.classes.index(c.name)])
        evidence = (
            f"Its {CLASS_METRICS[results.test.primary_name]} is {c.primary:.3f}, against "
            f"{mean:.3f} for the average class, with {counted(count, words.unit)} to learn from"
        )
        if count <= counts.mean():
            yield Step(f"Label more {c.name}", f"{evidence}.", "classes")
        else:
            evidence += ", which is more than the average. Are they labelled consistently?"
            yield Step(f"Look at the errors on {c.name}", evidence, "mistakes")


def _add_background(results: Results, dataset: Dataset) -> Iterator[Step]:
    if results.found_in_blank and all(len(sample.objects) for sample in dataset.split("train")):
        yield Step(
            "Add images without objects",
            f"Training has none, and the model reports {first_few(results.found_in_blank)} in a "
            "blank frame. Give them empty label files, or set data.unlabelled_as_background.",
            "images",
        )
