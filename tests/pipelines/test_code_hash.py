import json
import re

import pytest

from boxwright_pipelines.project import code_hash
from tests.projects import bare_project, run_stages, write_shapes

ALL = ["download", "augment", "train", "evaluate", "export", "report"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hashes")
    source = write_shapes(folder / "data", {"disc": 1})
    return bare_project(folder / "project", source, "model.name=ssd")


@pytest.fixture
def stages_changed_by(project, monkeypatch):
    def hashes():
        plans = run_stages(project, "plan").plans
        return {name: json.loads((plans / f"{name}.json").read_text())["code"] for name in ALL}

    def changed(edit):
        before, source = hashes(), code_hash._source
        monkeypatch.setattr(code_hash, "_source", lambda module: edit(module, source(module)))
        return [name for name, digest in hashes().items() if digest != before[name]]

    return changed


def test_comments_docstrings_layout_and_unused_code_rerun_nothing(stages_changed_by):
    def reword(module, text):
        text = re.sub(r'(?m)^( *""")(?=[A-Z])', r"\1Reworded. ", text)
        unused = "def unused(): ...\n" * (module == "boxwright.tiling")
        return f"# A comment.\n\n{text}\n{unused}"

    assert stages_changed_by(reword) == []


@pytest.mark.parametrize(
    ("module", "name", "stages"),
    [
        ("boxwright_pipelines.augmentation.shards", "write_shards", ["augment", "train"]),
        ("boxwright.tiling", "plan_layout", ["train", "evaluate", "export"]),
        ("boxwright_components.models.ssd_loss", "GIOU_WEIGHT", ["train", "evaluate", "export"]),
        ("boxwright_pipelines.models.ssd.config", "SIZING", ALL[1:5]),
        ("boxwright_pipelines.models.tiny_ssd.network", "Model", []),
        ("boxwright_pipelines.training.loop", "Loop", ["train"]),
        ("boxwright_pipelines.report.page", "write_report", ["report"]),
        ("boxwright.video", "VideoReader", []),
        ("boxwright.cli", "main", []),
    ],
)
def test_a_changed_definition_reruns_the_stages_that_use_it(
    stages_changed_by, module, name, stages
):
    def redefine(each, text):
        return f"{text}\n{name} = {name}\n" if each == module else text

    assert stages_changed_by(redefine) == stages
