"""Small real projects, and the real commands that run in them."""

import os
import re
import subprocess
import sys
from pathlib import Path

from boxwright_pipelines.datasets.demo import write_demo
from boxwright_pipelines.project import Project
from boxwright_pipelines.scaffold import create_project

BIN = Path(sys.executable).parent
# Needs no download, and trains in a second or two.
QUICK = ("model.weights=none", "model.image_size=64", "train.epochs=2", "train.device=cpu")


def environment():
    # Tests run side by side, and torch's threads slow each other badly on shared cores.
    return os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "OMP_NUM_THREADS": "1"}


def make_project(folder, *settings, images=40):
    """A project in folder/project, on demo images in folder/data."""
    write_demo(folder / "data", images=images, size=(96, 96), seed=0)
    return create_project(folder / "project", str(folder / "data"), [*QUICK, *settings])


def command(project, *arguments, check=True):
    """Run a command in a project or folder. Its `stdout` has standard error mixed in."""
    result = subprocess.run(
        [str(argument) for argument in arguments],
        cwd=project.root if isinstance(project, Project) else project,
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert not (check and result.returncode), result.stdout
    return result


def dvc(project, *arguments, check=True):
    return command(project, BIN / "dvc", *arguments, check=check)


def boxwright(project, *arguments, check=True):
    return command(project, BIN / "boxwright", *arguments, check=check)


def stages_run(result):
    """The stages that a `dvc repro` ran, leaving out `plan`, which always does."""
    return [name for name in re.findall(r"Running stage '(\w+)'", result.stdout) if name != "plan"]
