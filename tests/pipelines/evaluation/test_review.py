import numpy as np
import pytest

from boxwright_pipelines.evaluation.review import MAX_EXAMPLES, WORST_IMAGES, Flagged, review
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
    assert kinds == ["duplicate", "wrong_class", "missed", "correct"]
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
    ap50 = [metrics["ap50"] for metrics in result.by_class().values()]
    np.testing.assert_allclose(ap50, expected.mean(axis=0), atol=2e-4)
    for label, of_class in enumerate(result.classes):
        assert sum(c.count for c in result.confusion if c.actual == label) == of_class.count
        assert (of_class.recalls[49], of_class.precisions[49]) == (
            of_class.recall,
            of_class.precision,
        )


@pytest.mark.parametrize(
    ("error", "detections"),
    [
        ("wrong_class", [(1, 0.9, *MIDDLE)]),
        ("loose_box", [(0, 0.9, 125, 0, 175, 50)]),
        ("both", [(1, 0.9, 125, 0, 175, 50), (0, 0.5, *MIDDLE)]),
        ("duplicate", [(0, 0.9, *LEFT), (0, 0.5, *MIDDLE)]),
        ("background", [(0, 0.9, 300, 300, 350, 350), (0, 0.5, *MIDDLE)]),
        ("missed", []),
    ],
)
def test_a_lone_error_is_named_and_costs_all_that_map50_lacks(error, detections):
    sample = labelled((0, *LEFT), (0, *MIDDLE), (1, *RIGHT))
    prediction = detected((0, 0.95, *LEFT), (1, 0.6, *RIGHT), *detections)
    result = review("detect", CLASSES, [sample], [prediction], HALF)
    assert result.worst[0].outcomes[0].kind == error
    costs = {kind: cost for kind, cost in result.error_costs.items() if cost}
    assert costs == {error: pytest.approx(1 - result.summary["map50"], abs=2e-4)}


def test_an_image_is_flagged_by_a_detection_anywhere_in_it():
    hit, elsewhere = detected((0, 0.9, *LEFT)), detected((0, 0.9, *RIGHT))
    pairs = [(labelled((0, *LEFT), (0, *MIDDLE)), p) for p in (hit, elsewhere, detected())]
    pairs += [(labelled(), p) for p in (hit, detected((0, 0.4, *LEFT)), detected())]
    pairs += [(labelled((1, *LEFT)), hit), (labelled(ignored=[(0, *LEFT)]), hit)]
    result = review("detect", CLASSES, *zip(*pairs, strict=True), HALF)
    assert [c.flagged for c in result.classes[:2]] == [Flagged(3, 2, 4, 2), Flagged(1, 0, 7, 0)]
    assert result.flagged.metrics() == {"image_recall": 0.75, "image_false_alarm_rate": 0.3333}


def test_an_example_counts_the_errors_that_it_has_no_room_for():
    result = review("detect", ["a"], [labelled(*[(0, *LEFT)] * 500)], [detected()], [0.5])
    assert len(result.worst[0].outcomes) < 500
    assert result.worst[0].tally == {"missed": 500}


def test_examples_are_few_and_still_show_a_rare_class():
    pairs = [(label, 0) for label in range(1, 9)] * 50 + [(9, 0)]
    result = review("classify", list("abcdefghij"), *classified(pairs, 10), ())
    assert len(result.worst) == MAX_EXAMPLES
    assert "400.jpg" in [example.name for example in result.worst[WORST_IMAGES:]]
