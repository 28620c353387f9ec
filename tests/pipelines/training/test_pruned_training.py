import pytest

from boxwright import load
from boxwright_pipelines.evaluation.metrics import Metrics
from boxwright_pipelines.models.ssd.config import Config
from boxwright_pipelines.training import assembly, pruning, schedule
from boxwright_pipelines.training.checkpoint import load_checkpoint
from tests.projects import bare_project, boxwright, run_stages


@pytest.fixture
def score(monkeypatch):
    """Sets the validation mAP50, and the mAP of the first and of the pruned network."""

    def script(map50, *maps):
        left = iter(maps)
        monkeypatch.setattr(Config, "quick_epochs", 0)
        monkeypatch.setattr(schedule, "MIN_EPOCHS", 1)
        monkeypatch.setattr(pruning, "MIN_VALIDATION_IMAGES", 1)
        monkeypatch.setattr(
            assembly, "score", lambda *_: Metrics("map", {"map": next(left), "map50": map50}, {})
        )

    return script


@pytest.mark.parametrize(
    ("scores", "settings", "tried", "kept"),
    [
        ((0.9, 0.6, 0.595), (), True, True),
        ((0.9, 0.6, 0.58), (), True, False),
        ((0.8, 0.6), (), False, False),
        ((0.8, 0.6, 0.6), ("train.prune=true",), True, True),
        ((0.9, 0.6), ("train.prune=false",), False, False),
        ((0.9, 0.6), ("train.effort=full",), False, False),
        ((0.9, 0.6), ("train.epochs=1",), False, False),
        ((0.9, 0.6), ("train.max_minutes=5",), False, False),
    ],
)
def test_easy_data_is_pruned_if_that_costs_nothing(
    tmp_path, demo, capsys, score, scores, settings, tried, kept
):
    score(*scores)
    project = run_stages(bare_project(tmp_path, demo, "train.epochs=auto", *settings))
    assert ("Pruning the network" in capsys.readouterr().err) == tried
    assert load_checkpoint(project.checkpoint).config.pruned == kept


def test_a_pruned_model_resumes_exports_and_is_fine_tuned_from(tmp_path, demo, capsys, score):
    score(0.9, 0.6, 0.6, 0.6)
    project = run_stages(bare_project(tmp_path / "first", demo, "train.epochs=auto"), "export")
    assert load(project.model).predict(next(demo.rglob("*.jpg")), score=0.001)[0].detections
    first = project.checkpoint.read_bytes()
    run_stages(project, first="train")
    assert capsys.readouterr().err.count("Resuming after epoch 1") == 2
    assert project.checkpoint.read_bytes() == first

    settings = ("train.epochs=1", f"train.start_from={project.checkpoint}")
    tuned = run_stages(bare_project(tmp_path / "second", demo, *settings))
    assert load_checkpoint(tuned.checkpoint).config.pruned


def test_two_processes_prune_one_model(tmp_path, demo):
    project = bare_project(tmp_path, demo, "train.devices=2", "train.prune=true")
    output = boxwright(run_stages(project, "augment"), "stage", "train").stdout
    assert output.count("the pruned network, whose validation score") == 1
