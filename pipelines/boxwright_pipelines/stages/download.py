"""Fetches, reads, checks and splits the source, and leaves one canonical dataset."""

from boxwright.errors import BoxwrightError
from boxwright.progress import say
from boxwright_pipelines.datasets.checks.summary import describe
from boxwright_pipelines.datasets.loading import read_source, require_trainable
from boxwright_pipelines.datasets.store import save_dataset
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.project.plans import DownloadPlan


def run(project: Project) -> None:
    plan = DownloadPlan.read(project)
    if not project.planned_source.exists():
        raise BoxwrightError("The source has not been planned on this machine. Run: dvc repro")
    sources = project.planned_source.read_text(encoding="utf-8").split("\n")
    data = plan.data.model_copy(update={"source": sources})
    dataset = read_source(data, project.state, project.home, project.splits)
    say(describe(dataset))
    require_trainable(dataset)
    save_dataset(dataset, project.dataset)
