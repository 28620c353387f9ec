"""Small real projects, and the real commands that run in them."""

import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from boxwright_pipelines.commands.stage import Stage
from boxwright_pipelines.config.params import Params, apply_settings, load_params, render_params
from boxwright_pipelines.datasets.demo import write_demo
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.project.scaffold import create_project

BIN = Path(sys.executable).parent
# Needs no download, and trains in a second or two.
QUICK_VALUES = {
    "model.weights": "none",
    "model.image_size": 64,
    "train.epochs": 2,
    "train.device": "cpu",
    "train.workers": 0,
}
QUICK = tuple(f"{key}={value}" for key, value in QUICK_VALUES.items())


def environment():
    return os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}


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


def bare_project(folder, source, *settings):
    """A project without git or DVC, for calling the stages in this process."""
    project = Project(folder)
    folder.mkdir(parents=True, exist_ok=True)
    project.pipeline.write_bytes((Path(__file__).parents[1] / "dvc.yaml").read_bytes())
    project.params.write_text(render_params(apply_settings(Params(), QUICK)), encoding="utf-8")
    set_params(project, f"data.source={source}", *settings)
    return project


def set_params(project, *settings):
    params = apply_settings(load_params(project.params), settings)
    project.params.write_text(render_params(params), encoding="utf-8")


def run_stages(project, last="train", first="plan"):
    names = list(Stage)
    for name in names[names.index(first) : names.index(last) + 1]:
        import_module(f"boxwright_pipelines.stages.{name}").run(project)
    return project


def write_shapes(folder, counts):
    """Class folders of noisy 32-pixel images, with so many of each of: disc, bar, cross."""
    random = np.random.default_rng(0)
    for name, count in counts.items():
        (folder / name).mkdir(parents=True)
        for index in range(count):
            image = Image.fromarray(random.integers(0, 90, (32, 32, 3), dtype=np.uint8))
            x, y = random.integers(12, 20, 2)
            canvas = ImageDraw.Draw(image)
            if name == "disc":
                canvas.ellipse([x - 9, y - 9, x + 9, y + 9], fill="orange")
            else:
                canvas.rectangle([x - 11, y - 2, x + 11, y + 2], fill="white")
            if name == "cross":
                canvas.rectangle([x - 2, y - 11, x + 2, y + 11], fill="cyan")
            image.save(folder / name / f"{index}.png")
    return folder
