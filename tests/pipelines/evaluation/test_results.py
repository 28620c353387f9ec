import json
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from boxwright import load
from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.detect import DetectParams
from boxwright_pipelines.evaluation.results import (
    FIFTYONE_FILE,
    FILE_NAME,
    evaluate_model,
    load_reference,
    load_results,
    load_thresholds,
)
from boxwright_pipelines.project.paths import Project
from tests.deploy.onnx_models import write_classifier, write_detector
from tests.pipelines.evaluation.scenes import painted, shot


def evaluate(folder, dataset, max_searched=100, **detect):
    write = {"detect": write_detector, "classify": write_classifier}[dataset.task]
    project = Project(folder / "project")
    folder.mkdir(exist_ok=True)
    evaluate_model(
        load(write(folder / "model.onnx", classes=dataset.classes)),
        dataset,
        DetectParams(**detect),
        project,
        max_searched,
    )
    return project


def metrics(project):
    return json.loads(project.metrics.read_text())


def test_thresholds_come_from_the_validation_split_and_metrics_from_each_split(tmp_path):
    val = [shot("red", 0, "val", strength=204), shot("red", None, "val", strength=102)] * 10
    test = [shot("red", 0, strength=90), shot(None, 0)] * 20
    project = evaluate(tmp_path, painted(val + test))
    assert load_thresholds(project) == pytest.approx((0.6, 0.6, 0.6), abs=0.011)
    assert {split: metrics(project)[split]["map"] for split in ("test", "val")} == {
        "test": round(51 / 101, 4),
        "val": 1,
    }


def test_the_metrics_say_when_the_only_held_out_split_picked_the_best_epoch(tmp_path, capsys):
    shots = [shot("red", 0, "train"), shot("red", 0, "val"), shot("red", 1, "val")]
    project = evaluate(tmp_path, painted(shots, "classify"))
    written = metrics(project)
    assert written["test"] == written["val"]
    assert written["test"]["accuracy"] == 0.5
    assert "picked the best epoch" in written["note"]
    assert "picked the best epoch" in capsys.readouterr().err
    assert load_thresholds(project) == ()


def test_the_same_model_and_data_give_the_same_bytes(tmp_path):
    dataset = painted([shot("red", 0, "val"), shot("red", 1), shot("blue", 2), shot(None, 0)])
    first, second = (
        {path.name: path.read_bytes() for path in evaluate(folder, dataset).root.rglob("*.json")}
        for folder in (tmp_path / "first", tmp_path / "second")
    )
    assert len(first) == 5
    assert first == second


def test_a_target_lowers_the_threshold_and_the_metrics_by_class_show_it(tmp_path, capsys):
    shots = [shot("red", 0)] * 30 + [shot("red", 0, strength=77)] * 10
    dataset = painted([*shots, *[shot("red", None, strength=102)] * 80, shot(None, 1)])
    assert metrics(evaluate(tmp_path, dataset))["test_by_class"]["red"]["recall"] == 0.75
    written = metrics(evaluate(tmp_path, dataset, min_recall=0.9))
    assert written["test_by_class"]["red"] == pytest.approx(
        {"count": 40, "ap": 0.835, "ap50": 0.835, "recall": 1, "precision": 1 / 3, "threshold": 0.3}
        | {"image_recall": 1, "image_false_alarm_rate": 80 / 81},
        abs=1e-3,
    )
    assert "green: detect.min_recall 0.9 is out of reach" in capsys.readouterr().err


def test_a_target_for_a_classifier_is_refused(tmp_path):
    with pytest.raises(BoxwrightError, match="trains a classifier"):
        evaluate(tmp_path, painted([shot("red", 0)], "classify"), min_recall=0.9)


@pytest.mark.parametrize("most", [3, 100])
def test_label_mistakes_are_found_in_every_split_and_the_training_search_is_bounded(tmp_path, most):
    shots = [shot("red", 0)] * 30 + [shot("red", None, split) for split in ("val", "test")]
    dataset = painted(shots + [shot("red", None, "train")] * 5)
    search = load_results(evaluate(tmp_path, dataset, most)).label_search
    assert search.training_images == min(most, 5)
    assert sorted(m.split for m in search.likeliest) == ["test", *["train"] * min(most, 5), "val"]


def test_fiftyone_gets_boxes_as_fractions_and_errors_as_tags(tmp_path):
    project = evaluate(tmp_path, painted([shot("red", 0), shot("red", 1), shot(None, 0)]))
    samples = json.loads((project.evaluation / FIFTYONE_FILE).read_text())["samples"]
    assert [sample["errors"] for sample in samples] == [0, 1, 1]
    (wrong,) = samples[1]["predictions"]["detections"]
    assert (wrong["label"], wrong["tags"], wrong["confidence"]) == ("red", ["wrong_class"], 1)
    assert wrong["bounding_box"] == pytest.approx([1 / 8, 1 / 6, 1 / 2, 1 / 2], abs=1e-4)
    assert samples[2]["ground_truth"]["detections"][0]["tags"] == ["missed"]


def test_the_drift_reference_holds_the_chosen_thresholds(tmp_path):
    project = evaluate(tmp_path, painted([shot("red", 0)]), thresholds={"green": 0.7})
    assert load_reference(project)["thresholds"][1] == 0.7


def test_earlier_results_can_still_be_exported_and_newer_ones_are_refused(tmp_path):
    project = Project(tmp_path)
    project.evaluation.mkdir(parents=True)
    (project.evaluation / FILE_NAME).write_text('{"format_version": 1, "thresholds": [0.5]}')
    assert (load_thresholds(project), load_reference(project)) == ((0.5,), None)
    with pytest.raises(BoxwrightError, match="dvc repro"):
        load_results(project)
    (project.evaluation / FILE_NAME).write_text('{"format_version": 3}')
    with pytest.raises(BoxwrightError, match="newer Boxwright"):
        load_thresholds(project)


def test_dvc_draws_the_plots_that_the_pipeline_declares(tmp_path):
    classes = ("red", "</script><b>", "1")
    project = evaluate(tmp_path, painted([shot("red", 0), shot("blue", 1)], classes=classes))
    project.history.write_text("epoch,seconds,loss,val_score\n1,1,2.0,\n2,2,1.0,0.5\n")
    plots = YAML().load(Path(__file__).parents[3] / "dvc.yaml")["plots"]
    YAML().dump({"plots": plots}, project.pipeline)
    for command in (["init", "--no-scm"], ["plots", "show"]):
        subprocess.run([sys.executable, "-m", "dvc", *command], cwd=project.root, check=True)
    page = (project.root / "dvc_plots" / "index.html").read_text()
    assert page.count("vegaEmbed(") == len(plots)
    assert "weakest_class" in page
    assert '"predicted": "1"' in page
    assert "</script><b>" not in page
