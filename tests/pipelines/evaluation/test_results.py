import json
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from boxwright import load
from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.detect import DetectParams
from boxwright_pipelines.evaluation.results import FILE_NAME, evaluate_model, load_thresholds
from boxwright_pipelines.project.paths import Project
from tests.deploy.onnx_models import write_classifier, write_detector
from tests.pipelines.evaluation.scenes import painted, shot


def evaluate(folder, dataset):
    write = {"detect": write_detector, "classify": write_classifier}[dataset.task]
    project = Project(folder / "project")
    folder.mkdir(exist_ok=True)
    evaluate_model(
        load(write(folder / "model.onnx", classes=dataset.classes)),
        dataset,
        DetectParams(),
        project,
    )
    return project


def metrics(project):
    return json.loads(project.metrics.read_text())


def test_thresholds_come_from_the_validation_split_and_figures_from_each_split(tmp_path):
    val = [shot("red", 0, "val", strength=204), shot("red", None, "val", strength=102)] * 10
    test = [shot("red", 0, strength=90), shot(None, 0)] * 20
    project = evaluate(tmp_path, painted(val + test))
    assert load_thresholds(project) == pytest.approx((0.6, 0.6, 0.6), abs=0.011)
    assert {split: metrics["map"] for split, metrics in metrics(project).items()} == {
        "test": round(51 / 101, 4),
        "val": 1,
    }


def test_the_figures_say_when_the_only_held_out_split_picked_the_best_epoch(tmp_path, capsys):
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
    assert len(first) == 4
    assert first == second


def test_results_from_a_newer_version_are_refused(tmp_path):
    project = evaluate(tmp_path, painted([shot("red", 0)]))
    (project.evaluation / FILE_NAME).write_text('{"format_version": 2}')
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
