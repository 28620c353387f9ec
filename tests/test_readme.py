"""The README's commands, as written. `make` runs these tests, and CI tries the install."""

import re
import shlex
from pathlib import Path

from boxwright_pipelines.datasets.demo import write_demo
from boxwright_pipelines.project.paths import Project
from tests.projects import QUICK, command

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")


def test_your_own_data_goes_from_labels_to_predictions(tmp_path, monkeypatch):
    write_demo(tmp_path / "labelled", images=21, size=(96, 96))
    write_demo(tmp_path / "photos", images=3, size=(96, 96), seed=1)
    monkeypatch.setenv("HOME", str(tmp_path))
    script = "".join(re.findall(r"```sh\n(boxwright .*?)```", README, re.DOTALL))
    quick = shlex.join(f"--set={setting}" for setting in QUICK)
    script = script.replace("boxwright init", f"boxwright init {quick}")
    python = re.search(r"```python\n(.*?)```", README, re.DOTALL)[1]
    command(tmp_path, "bash", "-ec", f"{script}python -c {shlex.quote(python)}")

    project = Project(tmp_path / "detector")
    assert project.report.exists()
    assert len((project.root / "results.jsonl").read_text().splitlines()) == 3


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
