import numpy as np
import pytest

from boxwright_pipelines.config.detect import Target
from boxwright_pipelines.evaluation.outcomes import Ranking
from boxwright_pipelines.evaluation.thresholds import (
    DEFAULT_THRESHOLD,
    choose_thresholds,
    target_warning,
)


def ranking(right=(), wrong=(), count=None):
    scores = np.array([*right, *wrong], np.float32)
    order = np.argsort(-scores, kind="stable")
    return Ranking(scores[order], order < len(right), len(right) if count is None else count)


def test_each_class_gets_the_middle_of_its_own_gap():
    sure, shy = ranking([0.9] * 20, [0.5] * 20), ranking([0.3] * 20, [0.1] * 20)
    assert choose_thresholds([sure, shy]) == pytest.approx((0.7, 0.2), abs=0.011)


@pytest.mark.parametrize(
    "other",
    [ranking([0.03]), ranking(wrong=[0.02]), ranking(count=12), ranking()],
    ids=["rare", "absent", "never found", "never seen"],
)
def test_a_class_with_too_little_to_go_by_takes_the_shared_threshold(other):
    common = ranking([0.8] * 200, [0.4] * 200)
    assert choose_thresholds([common, other]) == pytest.approx((0.6, 0.6), abs=0.011)


def test_a_model_that_finds_nothing_gets_the_default():
    assert choose_thresholds([ranking(wrong=[0.5], count=30)]) == (DEFAULT_THRESHOLD,)


@pytest.mark.parametrize("seed", range(10))
def test_no_threshold_has_a_clearly_better_f1(seed):
    random = np.random.default_rng(seed)
    right, wrong = random.beta(4, 2, 80), random.beta(1, 5, 400)

    def f1(threshold):
        hits = (right >= threshold).sum()
        return 2 * hits / (100 + hits + (wrong >= threshold).sum())

    (chosen,) = choose_thresholds([ranking(right, wrong, count=100)])
    assert f1(chosen) >= 0.95 * max(map(f1, right))


def draw(seed, count):
    """A hard class: nine objects in ten are found, among five false alarms to each."""
    random = np.random.default_rng(seed)
    right = random.beta(4, 4, random.binomial(count, 0.9))
    return ranking(right, random.beta(1, 6, 5 * count), count)


def served(of, threshold):
    right = of.right[of.scores >= threshold]
    return {"min_recall": right.sum() / of.count, "min_precision": right.mean()}


def test_the_default_holds_still_over_validation_splits_of_sixty_objects():
    assert np.std([choose_thresholds([draw(seed, 60)]) for seed in range(100)]) < 0.025


@pytest.mark.parametrize(("key", "value"), [("min_recall", 0.8), ("min_precision", 0.8)])
def test_a_target_holds_on_new_images_about_nine_times_in_ten(key, value):
    population, target = draw(1000, 20_000), Target(**{key: value})
    chosen = [choose_thresholds([draw(seed, 300)], [target])[0] for seed in range(100)]
    values = np.array([served(population, threshold)[key] for threshold in chosen])
    assert (values >= value).mean() >= 0.85
    assert values.mean() < value + 0.06


def test_a_target_that_is_met_already_moves_nothing_and_a_fixed_threshold_is_kept():
    rankings, easy = [draw(0, 300)] * 2, Target(0.2, 0.2)
    default, _ = choose_thresholds(rankings)
    assert choose_thresholds(rankings, [easy, Target(0.99, None, 0.777)]) == (default, 0.777)
    assert target_warning("a", rankings[0], easy, default) is None


STEPS = ranking([0.9] * 50 + [0.2] * 30, [0.3] * 80, count=100)


@pytest.mark.parametrize(
    ("of", "target", "sentence"),
    [
        (STEPS, Target(0.9), "nearest on validation is recall 0.800 and precision 0.500 at 0.2."),
        (STEPS, Target(0.7, 0.9), "0.500 at 0.2, or recall 0.500 and precision 1.000 at 0.31."),
        (STEPS, Target(0.7, None, 0.5), "detect.thresholds misses detect.min_recall 0.7"),
        (ranking([0.9] * 12), Target(0.95), "its 12 objects leave no margin"),
        (ranking(wrong=[0.5], count=30), Target(0.5), "recall 0.000 and precision 0.000 at 0.25"),
        (ranking(), Target(0.5), "the validation split has none"),
    ],
    ids=["unreachable", "at odds", "fixed", "too few", "never found", "absent"],
)
def test_a_target_that_is_not_shown_to_be_met_says_what_can_be_had(of, target, sentence):
    (threshold,) = choose_thresholds([of], [target])
    assert sentence in target_warning("a", of, target, threshold)
