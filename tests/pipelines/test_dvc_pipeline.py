"""What the real DVC reruns after each kind of change. The tests share one project, in order."""

import json
import re
import shutil
from pathlib import Path

import pytest

import boxwright_pipelines
from boxwright_pipelines.project import code_hash
from tests.projects import boxwright, command, dvc, make_project, set_params, stages_run

ALL = ["download", "augment", "train", "evaluate", "export", "report"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("dvc") / "mes données", images=21)
    assert stages_run(dvc(project, "repro")) == ALL
    return project


def test_a_second_run_rebuilds_nothing_even_if_the_data_was_touched_and_moved(project):
    assert stages_run(dvc(project, "repro")) == []
    shutil.copytree(
        project.root.parent / "data", project.root.parent / "moved", copy_function=shutil.copy
    )
    set_params(project, f"data.source={project.root.parent / 'moved'}", "release.keep=3")
    assert stages_run(dvc(project, "repro")) == []


def test_dvcs_own_commands_show_the_run(project):
    assert "test.map50" in dvc(project, "metrics", "show").stdout
    assert re.search(r"release.keep\s+10\s+3", dvc(project, "params", "diff").stdout)
    dvc(project, "plots", "show")
    assert "Precision and recall" in (project.root / "dvc_plots/index.html").read_text()


def test_an_export_parameter_reruns_only_export_and_the_report(project):
    set_params(project, "export.fp16=true")
    assert stages_run(dvc(project, "repro")) == ["export", "report"]


def test_a_training_parameter_in_an_experiment_reruns_from_training(project):
    command(project, "git", "config", "user.name", "Test")
    command(project, "git", "config", "user.email", "test@localhost")
    assert stages_run(dvc(project, "exp", "run", "-S", "train.epochs=3")) == ALL[2:]
    assert len(project.history.read_text().splitlines()) == 1 + 3
    assert "train.epochs" in dvc(project, "exp", "show", "--csv").stdout


def test_one_label_reruns_everything(project):
    label = project.root.parent / "moved/Annotations/picnic_00000.xml"
    label.write_text(re.sub(r"<xmax>[\d.]+", "<xmax>95", label.read_text(), count=1))
    assert stages_run(dvc(project, "repro")) == ALL


def test_changed_code_reruns_only_the_stage_that_uses_it(project, tmp_path, monkeypatch):
    copy = shutil.copytree(
        Path(boxwright_pipelines.__file__).parent, tmp_path / "boxwright_pipelines"
    )
    with (copy / "export/graph.py").open("a") as file:
        file.write("OPSET_NOTE = 1\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert stages_run(dvc(project, "repro")) == ["export"]


@pytest.mark.parametrize(
    ("module", "stages"),
    [
        ("boxwright.images", ALL),
        ("boxwright_components.models.ssd_loss", ["train", "evaluate", "export"]),
        ("boxwright_pipelines.training.loop", ["train"]),
        ("boxwright_pipelines.report.page", ["report"]),
        ("boxwright_pipelines.flows.retrain", []),
        ("boxwright.cli", []),
    ],
)
def test_a_stages_code_is_all_that_it_imports(monkeypatch, module, stages):
    def hashes():
        return {name: code_hash.code_hash(f"boxwright_pipelines.stages.{name}") for name in ALL}

    before, text = hashes(), code_hash._text
    monkeypatch.setattr(code_hash, "_text", lambda name: text(name) + "#" * (name == module))
    assert [name for name, digest in hashes().items() if digest != before[name]] == stages


def test_a_mistake_or_a_lost_source_stops_before_any_work(project):
    model, params = project.model.read_bytes(), project.params.read_text(encoding="utf-8")
    project.params.write_text(params.replace("  epochs:", "  epocs:"), encoding="utf-8")
    result = dvc(project, "repro", check=False)
    assert "Did you mean train.epochs?" in result.stdout
    project.params.write_text(params, encoding="utf-8")

    shutil.rmtree(project.root.parent / "moved")
    result = dvc(project, "repro", check=False)
    assert result.returncode
    assert "moved" in result.stdout
    assert "Traceback" not in result.stdout
    assert project.model.read_bytes() == model

    dvc(project, "freeze", "download")
    assert "train" not in stages_run(dvc(project, "repro"))
    assert "map" in json.loads(project.metrics.read_text())["val"]


def test_init_needs_no_git_identity_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "absent"))
    boxwright(tmp_path, "init", "new one", "--data", "demo", "--set", "train.epochs=5")
    folder = tmp_path / "new one"
    assert command(folder, "git", "status", "--porcelain").stdout == ""
    assert dvc(folder, "config", "core.analytics").stdout.strip() == "false"
    assert (folder / "dvc.yaml").read_bytes() == (
        Path(__file__).parents[2] / "dvc.yaml"
    ).read_bytes()
    assert boxwright(tmp_path, "init", "new one", check=False).returncode == 2
    assert "epochs: 5" in (folder / "params.yaml").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["init", "p", "--data", "nowhere"], "no file or folder nowhere"),
        (["init", "p", "--set", "data.source=nowhere"], "no file or folder nowhere"),
        (["init", "p", "--data", "."], "inside its own data"),
        (["init", "p", "--set", "train.epoch=1"], "Did you mean train.epochs?"),
        (["stage", "train"], "not in a Boxwright project"),
    ],
)
def test_a_mistake_is_one_line_and_makes_nothing(tmp_path, arguments, message):
    result = boxwright(tmp_path, *arguments, check=False)
    assert (result.returncode, len(result.stdout.splitlines())) == (2, 1)
    assert message in result.stdout
    assert not list(tmp_path.iterdir())
