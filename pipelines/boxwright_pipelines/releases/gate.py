"""The release gate: may a new model replace the live one?

benchmarks/gate.py measures how often `compare` passes a worse, an equal and a better model.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from boxwright.inference import Model, Prediction, Probabilities
from boxwright.metadata import Task
from boxwright_pipelines.config.detect import Target
from boxwright_pipelines.config.release import ReleaseParams
from boxwright_pipelines.datasets.dataset import Dataset, Sample
from boxwright_pipelines.evaluation.comparison import Difference, chance_level, paired_difference
from boxwright_pipelines.evaluation.metrics import TITLES, Metrics
from boxwright_pipelines.evaluation.scoring import SCORERS, predict_samples, score
from boxwright_pipelines.releases import per_class
from boxwright_pipelines.releases.census import class_changes, data_losses, take_census
from boxwright_pipelines.releases.records import Census, Comparison, Verdict

Z_NON_INFERIOR = 1.7  # one-sided 4.5%, which leaves room under 5% for the test's approximations
FULL_TEST_SET = 100  # images; on fewer, no equal model could rule out release.max_drop
NEGLIGIBLE = 0.2  # of release.max_drop: a loss that passes even if it is certain, as INT8's does
Z_OVER_CHANCE = 2.33  # one-sided 1%
MIN_SKILL = 0.05  # of the way from chance to a perfect score
OVERRIDE = "If that is meant, release it with: boxwright run --force"


@dataclass(frozen=True)
class Contender:
    model: Model
    trained_on: frozenset[str]  # the digests of its training images, and of its ancestors'
    weights: str  # a hash
    targets: dict[str, Target] = field(default_factory=dict)  # of the classes that have any
    census: Census | None = None  # of the data that it was made from
    leads: dict[int, float] = field(default_factory=dict)  # see `Index.leads_over_live`


@dataclass(frozen=True)
class Scored:
    """A model's predictions on labelled images, in terms of `classes`."""

    task: Task
    classes: Sequence[str]
    samples: Sequence[Sample]
    predictions: Sequence[Prediction]
    thresholds: Sequence[float | None]

    @cached_property
    def metrics(self) -> Metrics:
        return score(self.task, self.classes, self.samples, self.predictions)

    @cached_property
    def counts(self) -> dict[str, per_class.Counts]:
        outcomes = SCORERS[self.task].outcomes(
            self.classes, self.samples, self.predictions, self.thresholds
        )
        return per_class.count_outcomes(self.classes, outcomes)

    def among(self, classes: Collection[str]) -> "Scored":
        """As if no other class existed, among the labels or among the model's choices."""
        kept = np.array([name in classes for name in self.classes])
        samples, predictions = [], []
        for sample, prediction in zip(self.samples, self.predictions, strict=True):
            objects = sample.objects[kept[sample.objects.class_ids]]
            if len(objects) or not len(sample.objects):
                samples.append(replace(sample, objects=objects))
                predictions.append(
                    Probabilities(np.where(kept, prediction.values[: len(kept)], -1))
                    if isinstance(prediction, Probabilities)
                    else prediction[kept[prediction.class_ids]]
                )
        return replace(self, samples=samples, predictions=predictions)


def judge(
    dataset: Dataset,
    new: Contender,
    live: Contender | None,
    rules: ReleaseParams,
    force: bool = False,
) -> Verdict:
    """Score the models with today's labels on the images that neither was trained on.

    With `force`, only the user's own floors and targets apply.
    """
    forced = Verdict(passed=True, reason="With --force, it was compared with nothing.")
    if force and not (rules.min_score or rules.min_class_score or new.targets):
        return forced
    live = None if force else live
    if live and (task := live.model.info.task) != dataset.task:
        reason = f"The task has changed from {task} to {dataset.task}. {OVERRIDE}"
        return Verdict(passed=False, reason=reason)

    seen = new.trained_on | live.trained_on if live else new.trained_on
    samples, notes = _clean_samples(dataset, seen, rules.min_images)
    if len(samples) < rules.min_images:
        reason = (
            f"There are too few clean images to judge it: {len(samples)} held-out images were "
            f"never trained on, and release.min_images is {rules.min_images}. "
            "Add new images to the test split."
        )
        return Verdict(passed=False, reason=reason, notes=tuple(notes), images=len(samples))

    scored = _predict(new.model, dataset, samples)
    if live:
        verdict = _against_live(dataset, scored, new, live, rules)
    else:
        verdict = forced if force else beats_chance(scored)
    faults = [
        *_lost_in_all(verdict, live.leads if live else {}, rules),
        *_missed_floors(scored.metrics, rules),
        *per_class.missed_targets(scored.counts, new.targets),
    ]
    return Verdict(
        passed=verdict.passed and not faults,
        reason=" ".join([*faults, verdict.reason]),
        notes=(*notes, *verdict.notes),
        images=verdict.images or len(samples),
        comparison=verdict.comparison,
    )


def beats_chance(new: Scored) -> Verdict:
    """The test of a first model."""
    chance, spread = chance_level(new.task, new.classes, new.samples, new.predictions)
    passed = new.metrics.primary - chance > max(Z_OVER_CHANCE * spread, MIN_SKILL * (1 - chance))
    reason = (
        f"It {'clearly beats' if passed else 'does not clearly beat'} a model that knows nothing: "
        f"{TITLES[new.metrics.primary_name]} {new.metrics.primary:.3f} against {chance:.3f} on "
        f"{len(new.samples):,} images."
    )
    remedy = "Check the labels and train for longer, or release it with: boxwright run --force"
    return Verdict(passed=passed, reason=reason, notes=() if passed else (remedy,))


def compare(
    new: Scored,
    live: Scored,
    rules: ReleaseParams,
    retuned: Collection[str] = (),
    same_weights: bool = False,
) -> Verdict:
    """Two models on the same samples. `retuned` classes were meant to move their thresholds."""
    difference = paired_difference(
        new.task, new.classes, new.samples, new.predictions, live.predictions
    )
    title, (low, high) = TITLES[new.metrics.primary_name], difference.interval
    evidence = (
        f"{title} {new.metrics.primary:.3f} against {live.metrics.primary:.3f} on "
        f"{difference.images:,} images"
    )
    interval = f"(difference {difference.value:+.3f}, 95% interval {low:+.3f} to {high:+.3f})"
    passed = False
    if _is_worse(difference, rules):
        overall = f"Overall it is worse than the live model: {evidence} {interval}."
    elif is_non_inferior(difference, rules) or same_weights:  # these share their blind spots
        standing = "better than" if low > 0 else "level with"
        passed, overall = True, f"Overall it is {standing} the live model: {evidence} {interval}."
    else:
        overall = (
            f"The images cannot rule out a loss of {_margin(difference, rules):.2f}: {evidence}. "
            f"About {_more_images(difference, rules):,} more test images would settle it."
        )

    steady = {name: live.counts[name] for name in live.metrics.by_class if name not in retuned}
    faults = [
        *per_class.collapses(
            new.metrics, live.metrics, new.counts, live.counts, rules.max_class_drop
        ),
        *per_class.served_drops(new.counts, steady, rules.max_served_drop),
    ]
    return Verdict(
        passed=passed and not faults,
        reason=" ".join([*faults, overall]),
        images=difference.images,
        comparison=Comparison(
            metric=title, new=new.metrics.primary, live=live.metrics.primary, interval=(low, high)
        ),
    )


def _margin(difference: Difference, rules: ReleaseParams) -> float:
    """The loss that has to be ruled out. On few images it widens as their noise does."""
    return rules.max_drop * min(max(math.sqrt(FULL_TEST_SET / difference.images), 1), 2)


def is_non_inferior(difference: Difference, rules: ReleaseParams) -> bool:
    return difference.z_above(_margin(difference, rules)) > Z_NON_INFERIOR


def _is_worse(difference: Difference, rules: ReleaseParams) -> bool:
    return difference.interval[1] < 0 and difference.value < -NEGLIGIBLE * rules.max_drop


def _more_images(difference: Difference, rules: ReleaseParams) -> int:
    """How many more images like these would give an answer, one way or the other."""
    then = difference
    while not (_is_worse(then, rules) or is_non_inferior(then, rules)):
        then = difference.projected(math.ceil(then.images * 1.05))
    return then.images - difference.images


def _against_live(
    dataset: Dataset, scored: Scored, new: Contender, live: Contender, rules: ReleaseParams
) -> Verdict:
    known = live.model.info.classes
    changes = list(class_changes(known, dataset.classes))
    rival = _predict(live.model, dataset, scored.samples)
    if changes:  # it waits anyway, but the person who decides needs a fair comparison
        scored, rival = scored.among(known), rival.among(known)
    if live.census:
        changes += data_losses(live.census, take_census(dataset), rules.max_data_loss)

    retuned = [name for name in dataset.classes if new.targets.get(name) != live.targets.get(name)]
    if scored.metrics.by_class:
        verdict = compare(scored, rival, rules, retuned, new.weights == live.weights)
    else:
        verdict = Verdict(passed=False, reason="No clean image shows a class that both know.")
    untested = [name for name in dataset.classes if name not in scored.metrics.by_class]
    notes = [
        f"{remark}: {', '.join(names)}."
        for remark, names in (
            ("Not compared, as they are new or no clean image shows them", untested),
            ("Recall and precision not compared, as their `detect` settings changed", retuned),
        )
        if names
    ]
    if changes:
        reason = " ".join([*changes, OVERRIDE])
        update = {"passed": False, "reason": reason, "notes": (verdict.reason, *notes)}
        return verdict.model_copy(update=update)
    return verdict.model_copy(update={"notes": tuple(notes)})


def _predict(model: Model, dataset: Dataset, samples: Sequence[Sample]) -> Scored:
    by_name = dict(zip(model.info.classes, model.info.thresholds, strict=False))
    thresholds = [by_name.get(name) for name in dataset.classes]
    predictions = predict_samples(model, dataset, samples)
    return Scored(dataset.task, dataset.classes, samples, predictions, thresholds)


def _clean_samples(
    dataset: Dataset, seen: frozenset[str], wanted: int
) -> tuple[list[Sample], list[str]]:
    """The test images not in `seen`, or if those are too few, all such held-out images."""
    pool, notes = dataset.split("test"), []
    if sum(seen.isdisjoint(sample.digests) for sample in pool) < wanted and not dataset.val_is_test:
        pool = pool + dataset.split("val")
        notes.append("The test split alone was too small, so the validation split was used too.")
    clean = [sample for sample in pool if seen.isdisjoint(sample.digests)]
    if left_out := len(pool) - len(clean):
        notes.append(f"Held-out images left out because a model was trained on them: {left_out}.")
    return clean, notes


def _lost_in_all(verdict: Verdict, leads: dict[int, float], rules: ReleaseParams) -> Iterator[str]:
    """Losses that each pass alone must not add up from release to release."""
    comparison = verdict.comparison
    if not (verdict.passed and leads and comparison and comparison.new < comparison.live):
        return
    best = max(leads, key=leads.__getitem__)
    if (loss := leads[best] + comparison.live - comparison.new) > rules.max_drop:
        yield (
            f"With it, the releases since release {best} would have lost {loss:.3f} of "
            f"{comparison.metric} in all, which is over release.max_drop. {OVERRIDE}"
        )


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
