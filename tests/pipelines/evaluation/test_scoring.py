import json
from collections import defaultdict

import pytest

from boxwright import load
from boxwright.errors import BoxwrightError
from boxwright_pipelines.evaluation.coco import METRIC_NAMES
from boxwright_pipelines.evaluation.metrics import ClassMetrics
from boxwright_pipelines.evaluation.scoring import predict_samples, score
from tests.deploy.onnx_models import write_classifier, write_detector
from tests.pipelines.evaluation.scenes import (
    classified,
    detected,
    labelled,
    painted,
    pycocotools_evaluation,
    random_answers,
    random_samples,
    shot,
)

CLASSES = ("a", "b", "c")
SMALL, LARGE = (0, 0, 20, 20), (100, 100, 300, 300)


def test_the_published_case_gives_its_twelve_metrics(shared):
    def read(name):
        content = json.loads((shared / "reference" / "coco-metrics" / name).read_text())
        rows = defaultdict(list)
        for box in content["annotations"]:
            x, y, w, h = box["bbox"]
            scores = [box["score"]] if "score" in box else []
            rows[box["image_id"]].append((box["category_id"], *scores, x, y, x + w, y + h))
        return [rows[image] for image in sorted(image["id"] for image in content["images"])]

    samples = [labelled(*rows) for rows in read("truth.json")]
    predictions = [detected(*rows) for rows in read("detections.json")]
    metrics = score("detect", [str(c) for c in range(91)], samples, predictions)
    published = [0.503647, 0.696973, 0.571667, 0.593252, 0.557991, 0.489363]
    published += [0.386813, 0.593680, 0.595353, 0.654764, 0.603130, 0.553744]
    assert list(metrics.summary.values()) == pytest.approx(published, abs=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_a_detectors_metrics_are_those_of_pycocotools(seed):
    samples = random_samples(seed)
    predictions = random_answers(seed, samples)
    metrics = score("detect", CLASSES, samples, predictions)
    expected = pycocotools_evaluation(len(CLASSES), samples, predictions)
    assert metrics.summary == pytest.approx(dict(zip(METRIC_NAMES, expected.stats, strict=True)))
    assert [c.primary for c in metrics.by_class.values()] == pytest.approx(
        expected.eval["precision"][:, :, :, 0, -1].mean(axis=(0, 1))
    )


def test_ignored_boxes_are_neither_objects_nor_background():
    sample = labelled((0, *SMALL), ignored=[(0, *LARGE), (1, *LARGE)])
    metrics = score("detect", CLASSES, [sample], [detected((0, 0.9, *LARGE), (0, 0.5, *SMALL))])
    assert metrics.by_class == {"a": ClassMetrics(pytest.approx(1), 1)}


def test_no_detections_score_zero_and_undefined_metrics_are_left_out(capfd):
    metrics = score("detect", CLASSES, [labelled((0, *SMALL))], [detected()])
    assert (metrics.primary_name, metrics.primary) == ("map", 0)
    assert set(metrics.summary.values()) == {0}
    assert "map_small" in metrics.summary
    assert "map_large" not in metrics.summary
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("task", "samples", "predictions"),
    [
        ("detect", [labelled()], [detected((0, 0.9, *SMALL))]),
        ("detect", [], []),
        ("classify", [], []),
    ],
)
def test_nothing_labelled_gives_no_metrics(task, samples, predictions):
    metrics = score(task, CLASSES, samples, predictions)
    assert (metrics.summary, metrics.by_class, metrics.primary) == ({}, {}, 0)


def test_the_metrics_show_a_classifier_that_ignores_a_rare_class():
    metrics = score("classify", CLASSES, *classified([(0, 0)] * 9 + [(1, 0)]))
    assert metrics.summary == pytest.approx(
        {"accuracy": 0.9, "balanced_accuracy": 0.5, "macro_f1": 9 / 19, "worst_recall": 0}
    )
    assert metrics.by_class == {"a": ClassMetrics(1, 9), "b": ClassMetrics(0, 1)}


@pytest.mark.parametrize(
    ("task", "write"), [("detect", write_detector), ("classify", write_classifier)]
)
def test_classes_are_matched_by_name_whatever_else_either_side_has(tmp_path, task, write):
    # The model takes the green block for green, a class that the data lacks.
    shots = [shot("blue", 0), shot("green", 1), shot("red", 2)]
    dataset = painted(shots, task, classes=("blue", "lime", "red"))
    predictions = predict_samples(load(write(tmp_path / "model.onnx")), dataset, dataset.samples)
    metrics = score(task, dataset.classes, dataset.samples, predictions)
    assert {name: c.primary for name, c in metrics.by_class.items()} == pytest.approx(
        {"blue": 1, "lime": 0, "red": 1}
    )


def test_a_classifier_is_wrong_when_it_prefers_a_class_that_the_data_lacks(tmp_path):
    dataset = painted([shot("green", 0)], "classify", classes=("red",))
    model = load(write_classifier(tmp_path / "model.onnx"))
    predictions = predict_samples(model, dataset, dataset.samples)
    assert score("classify", dataset.classes, dataset.samples, predictions).primary == 0


def test_a_model_for_the_other_task_is_refused(tmp_path):
    dataset = painted([shot("red", 0)])
    with pytest.raises(BoxwrightError, match="task is classify and the data's is detect"):
        predict_samples(load(write_classifier(tmp_path / "model.onnx")), dataset, dataset.samples)
