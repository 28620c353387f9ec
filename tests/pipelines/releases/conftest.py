import subprocess

import pytest
from dvc.repo import Repo

from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.releases.store import Store


@pytest.fixture
def project(tmp_path):
    """A project with git and DVC set up, and nothing built."""
    project = Project(tmp_path / "project")
    project.root.mkdir()
    project.params.write_text("data: {source: demo}\n")
    project.pipeline.write_text("stages: {}\n")
    git = ["git", "-C", project.root, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    subprocess.run([*git, "init", "-q"], check=True)
    Repo.init(str(project.root)).close()
    subprocess.run([*git, "add", "."], check=True)
    subprocess.run([*git, "commit", "-qm", "Start"], check=True)
    return project


@pytest.fixture
def store(project):
    return Store(project)
