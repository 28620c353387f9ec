import json
from collections import defaultdict

import pytest

from boxwright import load
from boxwright.errors import BoxwrightError
from boxwright_pipelines.evaluation.coco import FIGURE_NAMES
from boxwright_pipelines.evaluation.figures import ClassFigures
from boxwright_pipelines.evaluation.scoring import answer_samples, score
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


def test_the_published_case_gives_its_twelve_figures(shared):
    def read(name):
        content = json.loads((shared / "reference" / "coco-metrics" / name).read_text())
        rows = defaultdict(list)
        for box in content["annotations"]:
            x, y, w, h = box["bbox"]
            scores = [box["score"]] if "score" in box else []
            rows[box["image_id"]].append((box["category_id"], *scores, x, y, x + w, y + h))
        return [rows[image] for image in sorted(image["id"] for image in content["images"])]

    samples = [labelled(*rows) for rows in read("truth.json")]
    answers = [detected(*rows) for rows in read("detections.json")]
    figures = score("detect", [str(c) for c in range(91)], samples, answers)
    published = [0.503647, 0.696973, 0.571667, 0.593252, 0.557991, 0.489363]
    published += [0.386813, 0.593680, 0.595353, 0.654764, 0.603130, 0.553744]
    assert list(figures.summary.values()) == pytest.approx(published, abs=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_a_detectors_figures_are_those_of_pycocotools(seed):
    samples = random_samples(seed)
    answers = random_answers(seed, samples)
    figures = score("detect", CLASSES, samples, answers)
    expected = pycocotools_evaluation(len(CLASSES), samples, answers)
    assert figures.summary == pytest.approx(dict(zip(FIGURE_NAMES, expected.stats, strict=True)))
    assert [c.headline for c in figures.by_class.values()] == pytest.approx(
        expected.eval["precision"][:, :, :, 0, -1].mean(axis=(0, 1))
    )


def test_ignored_boxes_are_neither_objects_nor_background():
    sample = labelled((0, *SMALL), ignored=[(0, *LARGE), (1, *LARGE)])
    figures = score("detect", CLASSES, [sample], [detected((0, 0.9, *LARGE), (0, 0.5, *SMALL))])
    assert figures.by_class == {"a": ClassFigures(pytest.approx(1), 1)}


def test_no_detections_score_zero_and_undefined_figures_are_left_out(capfd):
    figures = score("detect", CLASSES, [labelled((0, *SMALL))], [detected()])
    assert (figures.headline_name, figures.headline) == ("map", 0)
    assert set(figures.summary.values()) == {0}
    assert "map_small" in figures.summary
    assert "map_large" not in figures.summary
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("task", "samples", "answers"),
    [
        ("detect", [labelled()], [detected((0, 0.9, *SMALL))]),
        ("detect", [], []),
        ("classify", [], []),
    ],
)
def test_nothing_labelled_gives_no_figures(task, samples, answers):
    figures = score(task, CLASSES, samples, answers)
    assert (figures.summary, figures.by_class, figures.headline) == ({}, {}, 0)


def test_the_figures_show_a_classifier_that_ignores_a_rare_class():
    figures = score("classify", CLASSES, *classified([(0, 0)] * 9 + [(1, 0)]))
    assert figures.summary == pytest.approx(
        {"accuracy": 0.9, "balanced_accuracy": 0.5, "macro_f1": 9 / 19, "worst_recall": 0}
    )
    assert figures.by_class == {"a": ClassFigures(1, 9), "b": ClassFigures(0, 1)}


@pytest.mark.parametrize(
    ("task", "write"), [("detect", write_detector), ("classify", write_classifier)]
)
def test_classes_are_matched_by_name_whatever_else_either_side_has(tmp_path, task, write):
    # The model takes the green block for green, a class that the data lacks.
    shots = [shot("blue", 0), shot("green", 1), shot("red", 2)]
    dataset = painted(shots, task, classes=("blue", "lime", "red"))
    answers = answer_samples(load(write(tmp_path / "model.onnx")), dataset, dataset.samples)
    figures = score(task, dataset.classes, dataset.samples, answers)
    assert {name: c.headline for name, c in figures.by_class.items()} == pytest.approx(
        {"blue": 1, "lime": 0, "red": 1}
    )


def test_a_classifier_is_wrong_when_it_prefers_a_class_that_the_data_lacks(tmp_path):
    dataset = painted([shot("green", 0)], "classify", classes=("red",))
    model = load(write_classifier(tmp_path / "model.onnx"))
    answers = answer_samples(model, dataset, dataset.samples)
    assert score("classify", dataset.classes, dataset.samples, answers).headline == 0


def test_a_model_for_the_other_task_is_refused(tmp_path):
    dataset = painted([shot("red", 0)])
    with pytest.raises(BoxwrightError, match="task is classify and the data's is detect"):
        answer_samples(load(write_classifier(tmp_path / "model.onnx")), dataset, dataset.samples)
