import re

import pytest

from boxwright.errors import BoxwrightError
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.report.page import add_decision, write_report
from tests.pipelines.evaluation.scenes import painted, shot
from tests.pipelines.report.projects import MARKUP, reported


def text(project):
    return project.report.read_text(encoding="utf-8")


@pytest.fixture
def project(tmp_path):
    return reported(tmp_path, painted([shot("red", 0), shot("red", 1)]))


def test_the_same_results_give_the_same_page(project):
    before = text(project)
    write_report(project)
    assert text(project) == before


def test_the_page_names_the_project_and_model_and_has_its_files_beside_it(project):
    assert f"<h1>{project.root.name} " in text(project)
    assert "Model: ssd. Input: 64 x 48 pixels." in text(project)
    linked = re.findall(r'<a href="([^#].*?)"', text(project))
    assert {"label_mistakes.csv", *linked} <= {path.name for path in project.reports.iterdir()}


def test_a_decision_replaces_the_one_before_and_changes_nothing_else(project):
    add_decision(project, True, "Released as 2", ["Better."])
    released = text(project)
    add_decision(project, False, MARKUP, [MARKUP])
    assert "Released as 2" not in text(project)
    for _ in range(2):
        add_decision(project, True, "Released as 2", ["Better."])
        assert text(project) == released


def test_a_decision_without_a_report_says_how_to_make_one(tmp_path):
    with pytest.raises(BoxwrightError, match="dvc repro report"):
        add_decision(Project(tmp_path), True, "Released", [])


@pytest.mark.parametrize(
    ("shots", "sentence"),
    [
        ([shot(None, 0)], "The model reports nothing"),
        ([shot("red", None)], "there is nothing to score"),
        ([shot("red", 0)], "makes no error"),
        ([shot("red", 0, "val")], "also picked the best epoch"),
        ([shot("red", 1, name="caf\udce9.png")], "caf?.png"),
    ],
    ids=["no detections", "no labels", "no errors", "val is test", "a name in Latin-1"],
)
def test_unusual_results_still_give_a_report(tmp_path, shots, sentence):
    assert sentence in text(reported(tmp_path, painted(shots), history="epoch,loss\n"))


def test_the_page_stays_small_with_many_classes_images_and_epochs(tmp_path):
    classes = tuple(f"class {c}" for c in range(300))
    dataset = painted([shot("red", c) for c in range(300)], classes=classes)
    history = "epoch,loss\n" + "".join(f"{epoch},{1 / epoch}\n" for epoch in range(1, 20_000))
    project = reported(tmp_path, dataset, history)
    assert "(280 more)" in text(project)
    assert project.report.stat().st_size < 800_000
