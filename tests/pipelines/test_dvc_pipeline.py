"""What the real DVC reruns after each kind of change."""

import json
import re
import shutil
from pathlib import Path

import pytest

import boxwright_pipelines
from boxwright import load
from boxwright_pipelines.project.paths import Project
from tests.projects import (
    bare_project,
    boxwright,
    command,
    dvc,
    make_project,
    run_stages,
    set_params,
    stages_run,
)

ALL = ["download", "augment", "train", "evaluate", "export", "report"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A project that has been built, with its data inside it where git does not see it."""
    folder = tmp_path_factory.mktemp("dvc")
    project = make_project(folder, images=21)
    (folder / "data").rename(project.root / "data")
    with (project.root / ".gitignore").open("a") as ignored:
        ignored.write("/data/\n")
    set_params(project, "data.source=./data")
    for setting in (("user.name", "Test"), ("user.email", "test@localhost")):
        command(project, "git", "config", *setting)
    assert stages_run(dvc(project, "repro")) == ALL
    command(project, "git", "add", ".")
    command(project, "git", "commit", "-m", "Train")
    return project


@pytest.fixture
def project(built, tmp_path):
    """Each test's own copy."""
    return Project(shutil.copytree(built.root, tmp_path / "mes données", symlinks=True))


def test_a_second_run_rebuilds_nothing_even_if_the_data_was_touched_and_moved(project):
    assert stages_run(dvc(project, "repro")) == []
    shutil.copytree(project.root / "data", project.root.parent / "moved", copy_function=shutil.copy)
    set_params(project, f"data.source={project.root.parent / 'moved'}", "release.keep=3")
    assert stages_run(dvc(project, "repro")) == []


def test_dvcs_own_commands_show_the_run(project):
    set_params(project, "release.keep=3")
    assert "test.map50" in dvc(project, "metrics", "show").stdout
    assert re.search(r"release.keep\s+10\s+3", dvc(project, "params", "diff").stdout)
    dvc(project, "plots", "show")
    assert "Precision and recall" in (project.root / "dvc_plots/index.html").read_text()


def test_an_export_parameter_reruns_only_export_and_the_report(project):
    set_params(project, "export.fp16=true")
    assert stages_run(dvc(project, "repro")) == ["export", "report"]


def test_an_experiment_in_a_temporary_copy_finds_the_data_and_reruns_from_training(built, tmp_path):
    # DVC cannot make a temporary copy of a project whose path is not ASCII.
    project = Project(shutil.copytree(built.root, tmp_path / "my data", symlinks=True))
    before = project.model.read_bytes()
    experiment = dvc(project, "exp", "run", "--temp", "-S", "train.epochs=3")
    assert set(ALL[2:]) <= set(stages_run(experiment)) <= set(ALL[1:])
    assert "train.epochs" in dvc(project, "exp", "show", "--csv").stdout
    assert project.model.read_bytes() == before


def test_new_category_ids_reach_the_file(tmp_path, built):
    source = shutil.copytree(built.root / "data/JPEGImages", tmp_path / "coco/JPEGImages").parent
    boxwright(tmp_path, "check", built.root / "data", "--coco", tmp_path / "labels.json")
    labels, hashes = json.loads((tmp_path / "labels.json").read_text()), []
    for _ in range(2):
        for category in labels["categories"]:
            category["id"] += 10
        for annotation in labels["annotations"]:
            annotation["category_id"] += 10
        (source / "labels.json").write_text(json.dumps(labels))
        project = run_stages(bare_project(tmp_path / "project", source), "augment")
        hashes.append(project.recipe.read_bytes())
    # The recipe is all that DVC watches of the data for the train stage.
    assert hashes[0] != hashes[1]
    info = load(run_stages(project, "export", first="train").model).info
    assert info.category_ids == tuple(category["id"] for category in labels["categories"])


def test_one_label_reruns_everything(project):
    label = project.root / "data/Annotations/picnic_00000.xml"
    label.write_text(re.sub(r"<xmax>[\d.]+", "<xmax>95", label.read_text(), count=1))
    assert stages_run(dvc(project, "repro"))[:5] == ALL[:5]


def test_changed_code_reruns_only_the_stage_that_uses_it(project, tmp_path, monkeypatch):
    copy = shutil.copytree(
        Path(boxwright_pipelines.__file__).parent, tmp_path / "boxwright_pipelines"
    )
    graph = copy / "export/graph.py"
    graph.write_text(graph.read_text().replace("zeros(2,", "zeros(3,"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert stages_run(dvc(project, "repro")) in (["export"], ["export", "report"])


def test_a_mistake_or_a_lost_source_stops_before_any_work(project):
    model, params = project.model.read_bytes(), project.params.read_text(encoding="utf-8")
    project.params.write_text(params.replace("  epochs:", "  epocs:"), encoding="utf-8")
    result = dvc(project, "repro", check=False)
    assert "Did you mean train.epochs?" in result.stdout
    project.params.write_text(params, encoding="utf-8")

    shutil.rmtree(project.root / "data")
    result = dvc(project, "repro", check=False)
    assert result.returncode
    assert "./data" in result.stdout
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
