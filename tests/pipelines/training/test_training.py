import csv
import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from boxwright.errors import BoxwrightError
from boxwright_components.muon import orthogonalise
from boxwright_pipelines.datasets.demo import write_demo
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.evaluation.metrics import Metrics
from boxwright_pipelines.training import assembly, trainer
from boxwright_pipelines.training.checkpoint import load_checkpoint
from boxwright_pipelines.training.lineage import trained_on
from tests.projects import BIN, bare_project, boxwright, environment, run_stages, set_params


def history(project):
    with project.history.open() as file:
        return list(csv.DictReader(file))


def train_again(project, *settings):
    set_params(project, *settings)
    run_stages(project)
    return project.checkpoint.read_bytes()


def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(tmp_path, demo):
    whole = run_stages(bare_project(tmp_path / "whole", demo, "train.epochs=12"))
    broken = run_stages(bare_project(tmp_path / "broken", demo, "train.epochs=12"), "augment")
    stage = subprocess.Popen(
        [BIN / "boxwright", "stage", "train"],
        cwd=broken.root,
        env=environment(),
        stderr=subprocess.PIPE,
        text=True,
    )
    with stage:
        assert any(line.startswith("Epoch 4/") for line in stage.stderr)
        stage.kill()
    assert not broken.checkpoint.exists()
    assert "Resuming after epoch" in boxwright(broken, "stage", "train").stdout
    assert broken.checkpoint.read_bytes() == whole.checkpoint.read_bytes()


def test_workers_do_not_change_the_model_and_the_seed_does(tmp_path, demo, capsys):
    project = bare_project(tmp_path, demo)
    first = train_again(project)
    shutil.rmtree(project.state / "resume")
    assert train_again(project, "train.workers=2") == first
    assert train_again(project, "seed=1") != first
    assert "Resuming" not in capsys.readouterr().err


@pytest.mark.parametrize("left_over", [1, -1])
def test_a_last_batch_of_one_and_fewer_images_than_a_batch_both_train(tmp_path, demo, left_over):
    project = run_stages(bare_project(tmp_path, demo), "download")
    images = len(load_dataset(project.dataset).split("train"))
    # At this size the last map has one cell, on which batch norm fails for a single image.
    train_again(project, f"train.batch_size={images - left_over}", "model.image_size=32")
    assert all(float(row["loss"]) > 0 for row in history(project))


def test_a_time_limit_shortens_the_schedule_and_still_validates(tmp_path, demo):
    project = bare_project(tmp_path, demo, "train.epochs=100000", "train.max_minutes=0.03")
    rows = history(run_stages(project))
    assert len(rows) < 1000
    assert rows[-1]["val_score"]
    assert [row["out_of_time"] for row in rows] == ["0"] * (len(rows) - 1) + ["1"]


@pytest.mark.parametrize(("third", "kept"), [(0.4, 2), (0.49, 3)])
def test_training_stops_early_and_keeps_the_last_epoch_that_ties_with_the_best(
    tmp_path, demo, monkeypatch, third, kept
):
    scores, seen = iter([0.2, 0.5, third, 0.3, 0.9]), []

    def remember(model, *_):
        seen.append({name: w.clone() for name, w in model.model.state_dict().items()})

    monkeypatch.setattr(assembly, "predict_samples", remember)
    monkeypatch.setattr(assembly, "score", lambda *_: Metrics("map", {"map": next(scores)}, {}))
    monkeypatch.setattr("boxwright_pipelines.training.schedule.VALIDATION_SHARE", 1.0)
    project = run_stages(bare_project(tmp_path, demo, "train.epochs=9", "train.patience=2"))
    assert len(history(project)) == 4
    torch.testing.assert_close(load_checkpoint(project.checkpoint).state_dict(), seen[kept - 1])


@pytest.mark.parametrize("bad_steps", [{2}, set(range(4, 100))])
def test_one_bad_batch_is_skipped_and_a_lasting_fault_stops(tmp_path, demo, monkeypatch, bad_steps):
    steps, step = iter(range(100)), trainer.Trainer.step

    def poisoned(self, batch, progress):
        if next(steps) in bad_steps:
            batch = batch._replace(inputs=[batch.inputs[0] * torch.nan])
        return step(self, batch, progress)

    monkeypatch.setattr(trainer.Trainer, "step", poisoned)
    project = bare_project(tmp_path, demo, "train.epochs=4")
    kept = project.checkpoint
    if len(bad_steps) == 1:
        run_stages(project)
    else:
        with pytest.raises(BoxwrightError, match=r"(?s)not finite.*learning_rate.*after epoch 2"):
            run_stages(project)
        kept = project.state / "last-good.safetensors"
    assert all(w.isfinite().all() for w in load_checkpoint(kept).state_dict().values())


@pytest.mark.parametrize("model", ["ssd", "tiny_ssd"])
def test_fine_tuning_carries_classes_over_by_name(tmp_path, demo, model):
    first = run_stages(bare_project(tmp_path / "first", demo, f"model.name={model}"))
    write_demo(tmp_path / "data", images=21, size=(64, 64), seed=5)
    for file in (tmp_path / "data").rglob("*.xml"):
        file.write_text(file.read_text().replace("apple", "quince"))
    settings = f"model.name={model}", f"train.start_from={first.checkpoint}"
    second = bare_project(tmp_path / "second", tmp_path / "data", *settings)
    train_again(second, "train.learning_rate=1e-12")

    before, after = load_checkpoint(first.checkpoint), load_checkpoint(second.checkpoint)
    assert before.class_rows.index("pear") != after.class_rows.index("pear")
    for name, view in after.class_views().items():
        old = before.class_views()[name]
        pear, quince = (view[after.class_rows.index(fruit)] for fruit in ("pear", "quince"))
        torch.testing.assert_close(pear, old[before.class_rows.index("pear")])
        assert not any(torch.equal(quince, row) for row in old if row.ndim > 1)
    assert trained_on(second.checkpoint) > trained_on(first.checkpoint)


def test_two_processes_train_one_model(tmp_path, demo):
    project = run_stages(
        bare_project(tmp_path, demo, "train.devices=2", "train.epochs=6"), "augment"
    )
    output = boxwright(project, "stage", "train").stdout
    assert output.count("on 2 x cpu") == output.count("Epoch 6/6") == 1
    rows = history(project)
    assert float(rows[-1]["loss"]) < float(rows[0]["loss"])
    assert load_checkpoint(project.checkpoint).config.model == "ssd"


def test_weights_that_cannot_be_downloaded_stop_the_run(tmp_path, demo, monkeypatch):
    project = run_stages(bare_project(tmp_path, demo, "model.weights=pretrained"), "augment")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    result = boxwright(project, "stage", "train", check=False)
    assert result.returncode == os.EX_TEMPFAIL
    assert "a local file" in result.stdout
    assert "from scratch" in result.stdout
    assert "Traceback" not in result.stdout
    assert not project.checkpoint.exists()


def test_a_damaged_resume_file_starts_the_run_afresh(tmp_path, demo, capsys):
    project = bare_project(tmp_path, demo)
    first = train_again(project)
    (file,) = (project.state / "resume").iterdir()
    whole = file.read_bytes()
    for damaged in (whole[: len(whole) // 2], whole[:-90_000] + bytes(256) + whole[-89_744:]):
        file.write_bytes(damaged)
        assert train_again(project) == first
        assert "is damaged, so training starts afresh" in capsys.readouterr().err


def test_a_download_that_is_cut_off_can_be_retried(tmp_path, demo, monkeypatch):
    class CutOff(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            headers = {"Content-Length": 9999, "ETag": '"a"', "X-Repo-Commit": "0" * 40}
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"the start")

    project = run_stages(bare_project(tmp_path, demo, "model.weights=pretrained"), "augment")
    with ThreadingHTTPServer(("127.0.0.1", 0), CutOff) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.delenv("HF_HUB_ETAG_TIMEOUT", raising=False)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
        result = boxwright(project, "stage", "train", check=False)
        hub.shutdown()
    assert result.returncode == os.EX_TEMPFAIL, result.stdout
    assert "Traceback" not in result.stdout


def test_local_weights_are_used_and_another_networks_are_refused(tmp_path, demo):
    weights = timm.create_model("resnet10t").state_dict()
    save_file(weights, tmp_path / "weights.safetensors")
    project = bare_project(tmp_path, demo, "model.weights=weights.safetensors")
    with pytest.raises(BoxwrightError, match="does not hold timm's weights"):
        run_stages(project)
    train_again(project, "model.backbone=resnet10t", "train.backbone_rate=0")
    kept = load_file(project.checkpoint)["network.backbone.network.layer4.0.conv1.weight"]
    torch.testing.assert_close(kept, weights["layer4.0.conv1.weight"], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [({"format_version": 99}, "Upgrade Boxwright"), (None, "not a Boxwright checkpoint")],
)
def test_a_newer_or_foreign_checkpoint_is_refused(tmp_path, metadata, message):
    path = tmp_path / "other.safetensors"
    save_file({"weight": torch.zeros(1)}, path, metadata and {"boxwright": json.dumps(metadata)})
    with pytest.raises(BoxwrightError, match=message):
        load_checkpoint(path)


@pytest.mark.parametrize("shape", [(16, 64), (64, 16)])
def test_muons_updates_are_nearly_orthogonal(shape):
    matrices = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    values = torch.linalg.svdvals(orthogonalise(100 * matrices))
    assert values.min() > 0.6
    assert values.max() < 1.4
