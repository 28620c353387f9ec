import csv
import io

from boxwright_pipelines.evaluation.label_mistakes import as_csv, find_label_mistakes
from tests.pipelines.evaluation.scenes import classified, detected, labelled

CLASSES = ("a", "b", "c")
LEFT, MIDDLE, RIGHT = (0, 0, 50, 50), (100, 0, 150, 50), (200, 0, 250, 50)
SEEN = ((0, 0.8, *LEFT), (1, 0.8, *MIDDLE))


def search(*cases):
    """Twenty images that are labelled as the model sees them, then (sample, prediction) pairs."""
    pairs = [(labelled((0, *LEFT), (1, *MIDDLE)), detected(*SEEN))] * 20 + list(cases)
    return find_label_mistakes("detect", CLASSES, *zip(*pairs, strict=True))


def test_missing_labels_wrong_classes_and_loose_boxes_are_ranked_and_written_as_text():
    found = search(
        (labelled((0, *LEFT), name="=missing"), detected(*SEEN)),
        (labelled((0, *LEFT), (0, *MIDDLE), name="wrong"), detected(*SEEN)),
        (labelled((0, 0, 0, 90, 90), name="loose"), detected((0, 0.7, *LEFT))),
    )
    _, *rows = csv.reader(io.StringIO(as_csv(found, ("a", "@b")).decode()))
    assert [",".join(row) for row in rows] == [
        "wrong,test,wrong_class,0.9,a,'@b,100.0,0.0,150.0,50.0,100.0,0.0,150.0,50.0",
        "'=missing,test,missing,0.8,,'@b,100.0,0.0,150.0,50.0,,,,",
        "loose,test,loose_box,0.7,a,a,0.0,0.0,50.0,50.0,0.0,0.0,90.0,90.0",
    ]


def test_the_models_own_errors_cast_no_doubt():
    one = labelled((0, *LEFT))
    assert not search(
        (one, detected((0, 0.9, *LEFT), (0, 0.9, 2, 2, 50, 50))),  # a second box
        (one, detected((0, 0.9, *LEFT), (1, 0.8, *LEFT))),  # a second class
        (one, detected((1, 0.3, *RIGHT))),  # a faint false alarm, and a miss
        (labelled(ignored=[(1, *LEFT)]), detected((0, 0.9, 5, 5, 20, 20))),  # in a crowd
        (labelled((2, *LEFT)), detected((0, 0.9, *LEFT))),  # a class that it never learned
    )


def test_a_classifier_doubts_labels_only_if_it_is_mostly_right():
    samples, predictions = classified([(0, 0), (1, 1)] * 20 + [(1, 0)])
    (mistake,) = find_label_mistakes("classify", CLASSES, samples, predictions)
    assert (mistake.image, mistake.doubt.labelled, mistake.doubt.suggested) == ("40.jpg", 1, 0)
    guesses = classified([(0, 0), (0, 1), (1, 0), (1, 1)] * 20)
    assert not find_label_mistakes("classify", CLASSES, *guesses)
