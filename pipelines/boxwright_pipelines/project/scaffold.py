"""Makes a new project."""

import subprocess
import sys
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from boxwright.errors import BoxwrightError
from boxwright.progress import say
from boxwright_pipelines.config.params import Params, apply_settings, render_params, source_params
from boxwright_pipelines.datasets.sources.credentials import stash_sources
from boxwright_pipelines.datasets.sources.resolve import locate
from boxwright_pipelines.project.notify import stash_notify_url
from boxwright_pipelines.project.paths import Project

IGNORED = ("/.boxwright/", "/artifacts/", "/predictions/", "/releases/", "/reports/")
DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


def create_project(
    directory: Path, source: str | Sequence[str] | None, settings: list[str]
) -> Project:
    project = Project(directory.resolve())
    params = apply_settings(Params(), settings)
    for file in (project.params, project.pipeline):
        if file.exists():
            raise BoxwrightError(
                f"{file} exists already. Edit that project, or choose a new folder."
            )
    located = [
        _as_seen_from(project.root, given)
        for given in source_params(source or params.data.source, ()).sources
    ]
    notify = stash_notify_url(params.release.notify, project.state)
    sources = stash_sources(located, project.state)
    data = params.data.model_copy(update={"source": sources if len(sources) > 1 else sources[0]})
    release = params.release.model_copy(update={"notify": notify})
    params = params.model_copy(update={"data": data, "release": release})

    project.root.mkdir(parents=True, exist_ok=True)
    with (project.root / ".gitignore").open("a", encoding="utf-8") as ignore:
        ignore.write("\n" * bool(ignore.tell()) + "".join(f"{line}\n" for line in IGNORED))
    is_new_repository = _set_up_git_and_dvc(project.root)
    project.pipeline.write_bytes(files("boxwright_pipelines").joinpath("dvc.yaml").read_bytes())
    project.params.write_text(render_params(params), encoding="utf-8")
    if is_new_repository:
        _first_commit(project.root)
    return project


def _as_seen_from(root: Path, source: str) -> str:
    """The source as the project will find it, whose stages run in another folder than `init`."""
    if not (path := locate(source)):
        return source
    path = path.resolve()
    if root.is_relative_to(path):
        raise BoxwrightError(f"{root} lies inside its own data. Put the project beside {path}.")
    if path.is_dir() and not any(path.iterdir()):
        say(f"{source} is empty. Put the images and their labels there before you train.")
    return f"./{path.relative_to(root).as_posix()}" if path.is_relative_to(root) else str(path)


def _set_up_git_and_dvc(root: Path) -> bool:
    """Use the repository that the folder is in, unless it ignores the folder. True if new."""
    # check-ignore exits with 1 for a path that a repository would track, and 128 outside of one.
    probe = subprocess.run(["git", "check-ignore", "-q", "dvc.yaml"], cwd=root, capture_output=True)
    is_new = probe.returncode != 1
    if is_new:
        _run(root, "git", "init", "-q")
    if not (root / ".dvc").exists():
        nested = [] if (root / ".git").exists() else ["--subdir"]
        _run(root, sys.executable, "-m", "dvc", "init", "-q", *nested)
        (root / ".dvc" / "config").write_text(DVC_CONFIG, encoding="utf-8")
    return is_new


def _first_commit(root: Path) -> None:
    """`dvc exp run` and `dvc params diff` need a commit to compare with."""
    _run(root, "git", "add", ".dvc", ".dvcignore", ".gitignore", "dvc.yaml", "params.yaml")
    identity = subprocess.run(["git", "var", "GIT_AUTHOR_IDENT"], cwd=root, capture_output=True)
    stand_in = ["-c", "user.name=Boxwright", "-c", "user.email=boxwright@localhost"]
    options = stand_in if identity.returncode else []
    _run(root, "git", *options, "commit", "-q", "-m", "Start a Boxwright project")


def _run(root: Path, *command: str) -> None:
    result = subprocess.run(command, cwd=root, capture_output=True, text=True)
    if result.returncode:
        cause = (result.stderr or result.stdout).strip()
        raise BoxwrightError(f"Setting up {root} failed at `{' '.join(command)}`: {cause}")
