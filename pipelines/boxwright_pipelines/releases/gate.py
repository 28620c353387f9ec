"""The release gate: may a new model replace the live one?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from boxwright.inference import Model, Prediction
from boxwright_pipelines.config.release import ReleaseParams
from boxwright_pipelines.datasets.dataset import Dataset, Sample
from boxwright_pipelines.evaluation.comparison import difference_interval
from boxwright_pipelines.evaluation.metrics import TITLES, Metrics
from boxwright_pipelines.evaluation.scoring import predict_samples, score
from boxwright_pipelines.releases.records import Comparison, Verdict

# A class that the live model hardly knows cannot collapse: half of next to nothing is noise.
LEAST_SCORE_TO_COLLAPSE = 0.05
OVERRIDE = "`boxwright run --force` releases it without a comparison."


@dataclass(frozen=True)
class Contender:
    model: Model
    trained_on: frozenset[str]  # the digests of its training images, and of its ancestors'


def judge(
    dataset: Dataset, new: Contender, live: Contender | None, rules: ReleaseParams
) -> Verdict:
    """Score both models with today's labels on the images that neither was trained on."""
    if live is None and not (rules.min_score or rules.min_class_score):
        return Verdict(passed=True, reason="There is no model to beat and no floor to meet.")
    if live and (task := live.model.info.task) != dataset.task:
        reason = f"The task has changed from {task} to {dataset.task}. {OVERRIDE}"
        return Verdict(passed=False, reason=reason)

    seen = new.trained_on | live.trained_on if live else new.trained_on
    samples, notes = _clean_samples(dataset, seen, rules.min_images)
    if len(samples) < rules.min_images:
        return _too_few(len(samples), "were never trained on", rules, notes)

    predictions = predict_samples(new.model, dataset, samples)
    metrics = score(dataset.task, dataset.classes, samples, predictions)
    if live is None:
        faults = list(_missed_floors(metrics, rules))
        success = f"Its {TITLES[metrics.primary_name]} is {metrics.primary:.3f}."
        reason = " ".join(faults) or f"{success} It meets the floors, and has no model to beat."
        return Verdict(passed=not faults, reason=reason, notes=tuple(notes), images=len(samples))

    notes += _class_changes(dataset.classes, live.model.info.classes, metrics)
    verdict = _compare(dataset, samples, predictions, live.model, rules, notes)
    if faults := list(_missed_floors(metrics, rules)):
        reason = " ".join(faults if verdict.passed else [*faults, verdict.reason])
        return verdict.model_copy(update={"passed": False, "reason": reason})
    return verdict


def _clean_samples(
    dataset: Dataset, seen: frozenset[str], wanted: int
) -> tuple[list[Sample], list[str]]:
    """The test images not in `seen`, or if those are too few, all such held-out images."""
    pool, notes = dataset.split("test"), []
    if sum(sample.digest not in seen for sample in pool) < wanted and not dataset.val_is_test:
        pool = pool + dataset.split("val")
        notes.append("The test split alone was too small, so the validation split was used too.")
    clean = [sample for sample in pool if sample.digest not in seen]
    if left_out := len(pool) - len(clean):
        notes.append(f"Held-out images left out because a model was trained on them: {left_out}.")
    return clean, notes


def _too_few(count: int, which: str, rules: ReleaseParams, notes: list[str]) -> Verdict:
    reason = (
        f"There are too few clean images to judge it: {count} held-out images {which}, and "
        f"release.min_images is {rules.min_images}. Add new images to the test split."
    )
    return Verdict(passed=False, reason=reason, notes=tuple(notes), images=count)


def _compare(
    dataset: Dataset,
    samples: Sequence[Sample],
    predictions: Sequence[Prediction],
    live_model: Model,
    rules: ReleaseParams,
    notes: list[str],
) -> Verdict:
    """Compare on the classes that both know, or a new class would hide a loss on the old ones."""
    task, classes = dataset.task, dataset.classes
    known = np.array([name in live_model.info.classes for name in classes])
    narrowed = [_with_only(sample, known) for sample in samples]
    new_predictions = [
        prediction for prediction, sample in zip(predictions, narrowed, strict=True) if sample
    ]
    shared = [sample for sample in narrowed if sample]
    new = score(task, classes, shared, new_predictions)
    if not new.by_class:
        reason = f"No clean image shows a class that the live model knows. {OVERRIDE}"
        return Verdict(passed=False, reason=reason, notes=tuple(notes))
    if len(shared) < rules.min_images:
        return _too_few(len(shared), "are fair to both models", rules, notes)

    live_predictions = predict_samples(live_model, dataset, shared)
    live = score(task, classes, shared, live_predictions)
    low, high = difference_interval(task, classes, shared, new_predictions, live_predictions)
    figure = TITLES[new.primary_name]
    evidence = (
        f"{figure} {new.primary:.3f} against {live.primary:.3f} on {len(shared):,} images "
        f"(difference {new.primary - live.primary:+.3f}, 95% interval {low:+.3f} to {high:+.3f})"
    )
    good_enough = new.primary >= live.primary
    standing = "at least as good as" if good_enough else "worse than"
    collapses = list(_collapses(new, live, rules))
    if untested := [n for n in np.array(classes)[known].tolist() if n not in new.by_class]:
        notes = [*notes, f"Not compared, as no clean image shows them: {', '.join(untested)}."]
    return Verdict(
        passed=good_enough and not collapses,
        reason=" ".join([*collapses, f"Overall it is {standing} the live model: {evidence}."]),
        notes=tuple(notes),
        images=len(shared),
        comparison=Comparison(
            figure=figure, new=new.primary, live=live.primary, interval=(low, high)
        ),
    )


def _with_only(sample: Sample, known: np.ndarray) -> Sample | None:
    """The sample without its labels of other classes; None if those are all that it shows."""
    keep = known[sample.objects.class_ids]
    if len(keep) and not keep.any():
        return None
    return replace(sample, objects=sample.objects[keep])


def _collapses(new: Metrics, live: Metrics, rules: ReleaseParams) -> Iterator[str]:
    for name, metrics in live.by_class.items():
        before, after = metrics.primary, new.by_class[name].primary
        if before >= LEAST_SCORE_TO_COLLAPSE and after < before * (1 - rules.max_class_drop):
            yield f"The class {name} collapsed, from {before:.3f} to {after:.3f}."


def _missed_floors(metrics: Metrics, rules: ReleaseParams) -> Iterator[str]:
    if metrics.primary < rules.min_score:
        yield (
            f"Its {TITLES[metrics.primary_name]} of {metrics.primary:.3f} is under "
            f"release.min_score ({rules.min_score:g})."
        )
    weak = [
        f"{name} {of_class.primary:.3f}"
        for name, of_class in metrics.by_class.items()
        if of_class.primary < rules.min_class_score
    ]
    if weak:
        yield f"Under release.min_class_score ({rules.min_class_score:g}): {', '.join(weak)}."


def _class_changes(classes: Sequence[str], before: Sequence[str], new: Metrics) -> list[str]:
    added = [
        f"{name} ({new.by_class[name].primary:.3f})" if name in new.by_class else name
        for name in classes
        if name not in before
    ]
    removed = [name for name in before if name not in classes]
    return [
        f"Classes {change}, and left out of the comparison: {', '.join(names)}."
        for change, names in (("added", added), ("removed", removed))
        if names
    ]
