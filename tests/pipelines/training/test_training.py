import csv
import json
import os
import shutil
import subprocess

import pytest
import timm
import torch
from boxwright_pipelines.training.blueprint import read_blueprint
from boxwright_pipelines.training.learners import build_learner
from boxwright_pipelines.training.muon import orthogonalise
from boxwright_pipelines.training.start import first_learner
from safetensors.torch import load_file, save_file

from boxwright.errors import BoxwrightError
from boxwright_pipelines.augmentation.recipe import Recipe
from boxwright_pipelines.config.model import ModelParams
from boxwright_pipelines.datasets.demo import write_demo
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.project.plans import TrainPlan
from boxwright_pipelines.training import start, trainer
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


@pytest.mark.parametrize("batch_size", [7, 64])
def test_a_last_batch_of_one_and_fewer_images_than_a_batch_both_train(tmp_path, demo, batch_size):
    project = run_stages(bare_project(tmp_path, demo, f"train.batch_size={batch_size}"))
    assert len(load_dataset(project.dataset).split("train")) == 15
    assert all(float(row["loss"]) > 0 for row in history(project))


def test_a_time_limit_shortens_the_schedule_and_still_validates(tmp_path, demo):
    project = bare_project(tmp_path, demo, "train.epochs=100000", "train.max_minutes=0.03")
    rows = history(run_stages(project))
    assert len(rows) < 1000
    assert rows[-1]["val_score"]


@pytest.mark.parametrize(("third", "kept"), [(0.4, 2), (0.49, 3)])
def test_training_stops_early_and_keeps_the_last_epoch_that_ties_with_the_best(
    tmp_path, demo, monkeypatch, third, kept
):
    from boxwright_pipelines.training import job

    scores, seen = iter([0.2, 0.5, third, 0.3, 0.9]), []

    def scripted(model, packed):
        seen.append({name: w.clone() for name, w in model.learner.state_dict().items()})
        return type("Figures", (), {"headline": next(scores), "summary": {}})

    monkeypatch.setattr(job, "validate", scripted)
    monkeypatch.setattr("boxwright_pipelines.training.schedule.VALIDATION_SHARE", 1.0)
    project = run_stages(bare_project(tmp_path, demo, "train.epochs=9", "train.patience=2"))
    assert len(history(project)) == 4
    torch.testing.assert_close(load_checkpoint(project.checkpoint).state_dict(), seen[kept - 1])


@pytest.mark.parametrize("bad_steps", [{2}, set(range(4, 100))])
def test_one_bad_batch_is_skipped_and_a_lasting_fault_stops(tmp_path, demo, monkeypatch, bad_steps):
    steps, step = iter(range(100)), trainer.Trainer.step

    def poisoned(self, batch, progress):
        if next(steps) in bad_steps:
            batch = batch._replace(pixels=batch.pixels * torch.nan)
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
    assert load_checkpoint(project.checkpoint).blueprint.model == "ssd"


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


def test_close_ups_get_the_deeper_backbone_unless_the_weights_are_the_users(tmp_path, demo):
    project = run_stages(bare_project(tmp_path, demo))
    plan, dataset = TrainPlan.read(project), load_dataset(project.dataset)
    recipe = Recipe.load(project.recipe).model_copy(update={"close_ups": True})
    usual = read_blueprint(project.checkpoint).backbone
    assert first_learner(plan, recipe, dataset, None, tmp_path).blueprint.backbone == usual

    plan = plan.model_copy(update={"model": ModelParams()})
    earlier = first_learner(plan, recipe, dataset, project.checkpoint, tmp_path)
    assert (earlier.blueprint.backbone, earlier.backbone_rate) == (usual, 0.35)
    with pytest.MonkeyPatch.context() as patch:  # so that nothing is downloaded
        patch.setattr(start, "build_learner", lambda blueprint, _: build_learner(blueprint))
        deeper = first_learner(plan, recipe, dataset, None, tmp_path)
    assert deeper.blueprint.backbone.startswith("efficientnet_b0")
    assert (deeper.blueprint.frozen, deeper.backbone_rate) == (16, 0.1)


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
    [({"format_version": 2}, "Upgrade Boxwright"), (None, "not a Boxwright checkpoint")],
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


@pytest.mark.gpu
@pytest.mark.parametrize("model", ["ssd", "tiny_ssd"])
def test_a_detector_learns_on_cuda(tmp_path, model):
    write_demo(tmp_path / "data", images=140, size=(128, 128), seed=0)
    settings = f"model.name={model}", "model.image_size=128", "train.epochs=30", "train.device=cuda"
    project = run_stages(bare_project(tmp_path / "project", tmp_path / "data", *settings))
    assert float(history(project)[-1]["val_map50"]) > 0.3
