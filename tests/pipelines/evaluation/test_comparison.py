import numpy as np
import pytest

from boxwright_pipelines.evaluation.comparison import difference_interval, primary_interval
from boxwright_pipelines.evaluation.scoring import SCORERS, score
from tests.pipelines.evaluation.scenes import (
    classified,
    detected,
    labelled,
    random_answers,
    random_samples,
)

CLASSES = ("a", "b", "c")


def assert_resamples_score_as_repeated_images(task, samples, predictions):
    size = len(samples)
    weights = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), 5)
    fast = SCORERS[task].resampler(CLASSES, samples, predictions)(weights.astype(np.float32))
    for counts, primary in zip(weights, fast, strict=True):
        drawn = np.repeat(np.arange(size), counts)
        slow = score(task, CLASSES, [samples[i] for i in drawn], [predictions[i] for i in drawn])
        # COCO's recall steps are rounded floats, so a recall of exactly 0.7 falls short of one.
        assert primary == pytest.approx(slow.primary, abs=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_a_detectors_resample_scores_as_the_repeated_images_would(seed):
    samples = random_samples(seed, images=3 + 6 * seed)
    assert_resamples_score_as_repeated_images("detect", samples, random_answers(seed, samples))


def test_a_resample_keeps_to_cocos_hundred_detections():
    boxes = [(10 * i, 0, 10 * i + 8, 8) for i in range(150)]
    sample = labelled(*[(0, *box) for box in boxes])
    prediction = detected(*[(0, 0.9 - i / 1000, *box) for i, box in enumerate(boxes)])
    assert_resamples_score_as_repeated_images("detect", [sample], [prediction])


def test_a_classifiers_resample_scores_as_the_repeated_images_would():
    pairs = np.random.default_rng(0).integers(3, size=(40, 2))
    assert_resamples_score_as_repeated_images("classify", *classified(pairs))


def test_a_model_does_not_differ_from_itself():
    samples = random_samples(0)
    predictions = random_answers(0, samples)
    assert difference_interval("detect", CLASSES, samples, predictions, predictions) == (0, 0)


def test_the_interval_is_of_a_minus_b_and_the_same_every_time():
    samples = random_samples(0)
    tight, loose = random_answers(0, samples, slip=0.02), random_answers(0, samples, slip=0.1)
    low, high = difference_interval("detect", CLASSES, samples, tight, loose)
    a, b = (
        score("detect", CLASSES, samples, predictions).primary for predictions in (tight, loose)
    )
    assert 0 < low < a - b < high
    assert difference_interval("detect", CLASSES, samples, loose, tight) == pytest.approx(
        (-high, -low)
    )


def test_a_model_that_detects_nothing_can_be_compared():
    samples = random_samples(0)
    nothing = [detected()] * len(samples)
    _, high = difference_interval("detect", CLASSES, samples, nothing, random_answers(0, samples))
    assert high < 0


def test_an_accuracys_interval_is_close_to_the_binomial_one():
    samples, predictions = classified([(0, 0)] * 320 + [(0, 1)] * 80)
    margin = 1.96 * (0.8 * 0.2 / 400) ** 0.5
    assert primary_interval("classify", CLASSES, samples, predictions) == pytest.approx(
        (0.8 - margin, 0.8 + margin), abs=0.006
    )
