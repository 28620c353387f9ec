import numpy as np
import pytest

from boxwright_pipelines.evaluation.review import MORE_SUSPECT_IMAGES, WORST_IMAGES, review
from tests.pipelines.evaluation.scenes import (
    classified,
    detected,
    labelled,
    pycocotools_evaluation,
    random_answers,
    random_samples,
)

CLASSES = ("a", "b", "c")
HALF = (0.5, 0.5, 0.5)
LEFT, MIDDLE, RIGHT = (0, 0, 50, 50), (100, 0, 150, 50), (200, 0, 250, 50)


def cells(result):
    return {(cell.actual, cell.predicted): cell.count for cell in result.confusion}


def test_misses_false_alarms_and_wrong_classes_are_told_apart():
    sample = labelled((0, *LEFT), (0, *MIDDLE), (1, *RIGHT))
    prediction = detected((0, 0.9, *LEFT), (0, 0.8, *LEFT), (2, 0.7, *MIDDLE), (1, 0.4, *RIGHT))
    result = review("detect", CLASSES, [sample], [prediction], HALF)
    assert cells(result) == {(0, 0): 1, (None, 0): 1, (0, 2): 1, (1, None): 1}
    assert [(c.precision, c.recall) for c in result.classes] == [(0.5, 0.5), (None, 0), (0, None)]
    kinds = [outcome.kind for outcome in result.worst[0].outcomes]
    assert kinds == ["false_alarm", "confused", "missed", "correct"]
    assert result.caveats == ("Not scored, for want of labels in these images: c.",)


def test_a_score_equal_to_the_threshold_is_reported():
    result = review("detect", ["a"], [labelled((0, *LEFT))], [detected((0, 0.7, *LEFT))], [0.7])
    assert cells(result) == {(0, 0): 1}


def test_ignored_boxes_give_neither_misses_nor_false_alarms():
    sample = labelled((0, *LEFT), ignored=[(0, *MIDDLE), (0, *RIGHT)])
    prediction = detected((0, 0.9, 105, 5, 120, 20), (0, 0.8, *LEFT))
    result = review("detect", ["a"], [sample], [prediction], [0.5])
    assert cells(result) == {(0, 0): 1}
    assert not result.worst
    assert "Crowd and difficult boxes (2)" in result.caveats[0]


def test_recall_counts_every_object_of_a_crowded_image():
    boxes = [(10 * i, 0, 10 * i + 8, 8) for i in range(150)]
    sample = labelled(*[(0, *box) for box in boxes])
    result = review("detect", ["a"], [sample], [detected(*[(0, 0.9, *b) for b in boxes])], [0.5])
    assert result.classes[0].recall == 1
    assert "understate" in result.caveats[0]


@pytest.mark.parametrize("seed", range(4))
def test_curves_are_pycocotools_and_every_object_is_in_the_matrix_once(seed):
    samples = random_samples(seed)
    predictions = random_answers(seed, samples)
    result = review("detect", CLASSES, samples, predictions, HALF)
    expected = pycocotools_evaluation(3, samples, predictions).eval["precision"][0, :, :, 0, -1]
    np.testing.assert_allclose([c.curve for c in result.classes], expected.T, atol=1e-4)
    for label, of_class in enumerate(result.classes):
        assert sum(c.count for c in result.confusion if c.actual == label) == of_class.count


def test_a_good_detector_casts_doubt_on_a_missing_label_but_not_over_a_second_box():
    samples = [labelled((0, *LEFT), name=f"{i}.jpg") for i in range(20)]
    predictions = [detected((0, 0.8, *LEFT))] * 18
    predictions += [detected((0, 0.9, *LEFT), (0, 0.9, *box)) for box in (RIGHT, LEFT)]
    result = review("detect", ["a"], samples, predictions, [0.5])
    assert {e.name: e.outcomes[0].kind for e in result.worst} == {
        "18.jpg": "suspect",
        "19.jpg": "false_alarm",
    }
    assert result.suspect_count == 1


def test_a_model_that_guesses_casts_doubt_on_no_label():
    samples, predictions = classified([(label, 0) for label in (0, 1, 2)] * 20)
    assert review("classify", CLASSES, samples, predictions, ()).suspect_count == 0


def test_an_example_counts_the_mistakes_that_it_has_no_room_for():
    result = review("detect", ["a"], [labelled(*[(0, *LEFT)] * 500)], [detected()], [0.5])
    assert len(result.worst[0].outcomes) < 500
    assert result.worst[0].tally == {"missed": 500}


def test_examples_are_few_however_many_mistakes_there_are():
    samples, predictions = classified([(0, 0)] * 500 + [(1, 0)] * 50)
    result = review("classify", CLASSES, samples, predictions, ())
    assert (len(result.worst), len(result.more_suspects)) == (WORST_IMAGES, MORE_SUSPECT_IMAGES)
    assert result.suspect_count == 50
    assert cells(result) == {(0, 0): 500, (1, 0): 50}
