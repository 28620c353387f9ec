import numpy as np
import pytest

from boxwright_pipelines.evaluation.outcomes import Ranking
from boxwright_pipelines.evaluation.thresholds import DEFAULT_THRESHOLD, choose_thresholds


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
    assert f1(chosen) >= 0.96 * max(map(f1, right))
