"""What the release of format 1 made, run from git's history, goes on working with today's code."""

import io
import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest

from boxwright import load
from boxwright.images import fit_image
from boxwright_pipelines.config.detect import DetectParams
from boxwright_pipelines.datasets.demo import write_demo
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.training.checkpoint import load_checkpoint
from boxwright_pipelines.training.lineage import trained_on
from boxwright_pipelines.training.torch_model import TorchModel
from tests.projects import QUICK, boxwright, dvc, stages_run

COMMIT = "6f51f25"
PACKAGES = ("components", "deploy", "pipelines")


def edit_params(project, old, new):
    """As a user would, so that the file keeps its earlier keys."""
    text = project.params.read_text(encoding="utf-8")
    assert old in text
    project.params.write_text(text.replace(old, new), encoding="utf-8")


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """A project with two releases, and what the second predicted."""
    folder = tmp_path_factory.mktemp("format1")
    archive = subprocess.run(
        ["git", "archive", COMMIT, "dvc.yaml", *PACKAGES],
        cwd=Path(__file__).parents[1],
        capture_output=True,
    )
    if archive.returncode:
        pytest.skip(f"this checkout's history lacks {COMMIT}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder / "code", filter="data")
    write_demo(folder / "data", images=28, size=(96, 96))
    project = Project(folder / "project")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", ":".join(str(folder / "code" / name) for name in PACKAGES))
        settings = [f"--set={setting}" for setting in QUICK]
        boxwright(folder, "init", "project", "--data", "data", *settings)
        boxwright(project, "run")
        edit_params(project, "nms_iou: 0.6", "nms_iou: 0.5")
        boxwright(project, "run", "--force")
        predict(project, "earlier.jsonl")
    return project


def predict(project, out):
    images = project.root.parent / "data"
    boxwright(project, "predict", "releases/current.onnx", images, "--score=0.005", "--out", out)
    return [json.loads(line) for line in (project.root / out).read_text().splitlines()]


def test_its_onnx_file_predicts_the_same(earlier):
    before = map(json.loads, (earlier.root / "earlier.jsonl").read_text().splitlines())
    now = predict(earlier, "now.jsonl")
    assert [record["detections"] for record in now] == [record["detections"] for record in before]
    assert any(record["detections"] for record in now)


def test_its_checkpoint_predicts_as_its_onnx_file_does(earlier):
    dataset = load_dataset(earlier.dataset)
    pixels = np.stack([fit_image(dataset.read(s), 64, 64).pixels for s in dataset.samples[:4]])
    checkpoint = TorchModel(load_checkpoint(earlier.checkpoint), DetectParams(nms_iou=0.5))
    for found, due in zip(
        checkpoint.run(pixels)[:2], load(earlier.model).run(pixels), strict=False
    ):
        np.testing.assert_allclose(found[:, 0], due[:, 0], atol=1e-4)


def test_its_project_fine_tunes_from_a_release_keeps_its_test_images_and_rolls_back(
    earlier, tmp_path
):
    project = Project(shutil.copytree(earlier.root, tmp_path / "project", symlinks=True))
    tested = {sample.name for sample in load_dataset(project.dataset).split("test")}
    seen, pipeline = trained_on(project.checkpoint), project.pipeline.read_bytes()
    edit_params(project, "start_from: null", "start_from: 1")
    result = dvc(project, "repro")
    assert "4 classes carried over by name" in result.stdout
    assert stages_run(dvc(project, "repro")) == []
    assert {sample.name for sample in load_dataset(project.dataset).split("test")} == tested
    assert trained_on(project.checkpoint) >= seen
    assert project.pipeline.read_bytes() == pipeline

    second = (project.releases / "current.onnx").read_bytes()
    boxwright(project, "rollback")
    (first,) = (path for path in project.releases.glob("*1/model.onnx"))
    assert (project.releases / "current.onnx").read_bytes() == first.read_bytes() != second
    assert "Traceback" not in boxwright(project, "run").stdout
