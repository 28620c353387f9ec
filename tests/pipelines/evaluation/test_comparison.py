import numpy as np
import pytest

from boxwright_pipelines.evaluation.comparison import (
    chance_level,
    paired_difference,
    primary_interval,
)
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
    difference = paired_difference("detect", CLASSES, samples, predictions, predictions)
    assert (difference.value, difference.interval) == (0, (0, 0))


def test_the_interval_is_of_a_minus_b_and_the_same_every_time():
    samples = random_samples(0)
    tight, loose = random_answers(0, samples, slip=0.02), random_answers(0, samples, slip=0.1)
    low, high = paired_difference("detect", CLASSES, samples, tight, loose).interval
    a, b = (
        score("detect", CLASSES, samples, predictions).primary for predictions in (tight, loose)
    )
    assert 0 < low < a - b < high
    assert paired_difference("detect", CLASSES, samples, loose, tight).interval == pytest.approx(
        (-high, -low)
    )


def test_a_model_that_detects_nothing_can_be_compared():
    samples = random_samples(0)
    nothing = [detected()] * len(samples)
    live = random_answers(0, samples)
    assert paired_difference("detect", CLASSES, samples, nothing, live).interval[1] < 0


@pytest.mark.parametrize(("gained", "lost"), [(0, 0), (0, 3), (4, 0), (5, 9), (12, 7)])
def test_for_accuracy_the_z_score_is_tangos(gained, lost):
    images, loss = 100, 0.05
    samples, a = classified([(0, int(gained <= i < gained + lost)) for i in range(images)])
    _, b = classified([(0, int(i < gained)) for i in range(images)])
    # The likeliest share of lost images, given that it exceeds the gained ones by `loss`.
    share = np.linspace(loss, 0.5, 10_000)[1:]
    agreed = (images - gained - lost) * np.log(1 - 2 * share + loss)
    best = share[np.argmax(lost * np.log(share) + gained * np.log(share - loss) + agreed)]
    z = (gained - lost + images * loss) / np.sqrt(images * (2 * best - loss - loss**2))
    difference = paired_difference("classify", CLASSES, samples, a, b)
    assert difference.z_above(loss) == pytest.approx(z, rel=0.05)


def test_chance_knows_how_common_each_class_is():
    samples, predictions = classified([(0, 0)] * 180 + [(1, 1)] * 20)
    mean, _ = chance_level("classify", CLASSES, samples, predictions)
    assert mean == pytest.approx(0.9**2 + 0.1**2, abs=0.01)


def test_an_accuracys_interval_is_close_to_the_binomial_one():
    samples, predictions = classified([(0, 0)] * 320 + [(0, 1)] * 80)
    margin = 1.96 * (0.8 * 0.2 / 400) ** 0.5
    assert primary_interval("classify", CLASSES, samples, predictions) == pytest.approx(
        (0.8 - margin, 0.8 + margin), abs=0.006
    )
