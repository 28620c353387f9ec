"""The files that a project's training starts from."""

from pathlib import Path

from boxwright_pipelines.config.model import ModelParams
from boxwright_pipelines.config.train import TrainParams
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.releases.store import release_folder


def starting_files(
    project: Project, model: ModelParams, train: TrainParams
) -> tuple[Path | None, Path | None]:
    """What `train.start_from` and `model.weights` name, where they name a file."""
    weights = model.weights_path(project.home)
    if not isinstance(train.start_from, int):
        return train.checkpoint_path(project.home), weights
    return release_folder(
        Project(project.home), train.start_from
    ) / project.checkpoint.name, weights
