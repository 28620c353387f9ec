import subprocess

import pytest
from dvc.repo import Repo

from boxwright_pipelines.flows.pipeline import Pipeline
from boxwright_pipelines.project.paths import Project

# The real DVC, with stages that take no time. `use` comes first, to show that order is DVC's.
TOY = """
stages:
  use:
    cmd: sh use.sh
    deps: [artifacts/plan]
    outs: [artifacts/use]
  plan:
    cmd: mkdir -p artifacts/plan && cp params.yaml artifacts/plan
    always_changed: true
    outs: [artifacts/plan]
"""
USE = "mkdir artifacts/use; echo constant > artifacts/use/a; cksum params.yaml > artifacts/use/b"


@pytest.fixture
def git(tmp_path):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    return lambda *arguments: subprocess.run(
        ["git", *identity, *arguments], cwd=tmp_path, check=True
    )


@pytest.fixture
def logged():
    return []


@pytest.fixture
def toy(tmp_path, monkeypatch, git, logged):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path)
    project.pipeline.write_text(TOY)
    project.params.write_text("seed: 0\n")
    (tmp_path / "use.sh").write_text(USE)
    git("init", "-q")
    Repo.init(str(tmp_path)).close()
    git("add", ".")
    git("commit", "-qm", "Start")
    with Repo(str(tmp_path), _wait_for_lock=True) as repo:
        yield Pipeline(project, repo, logged.append)
