"""Trains the model."""

from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.project.plans import TrainPlan
from boxwright_pipelines.stages.starting_files import starting_files
from boxwright_pipelines.training.job import TrainJob, train_model


def run(project: Project) -> None:
    plan = TrainPlan.read(project)
    checkpoint, weights = starting_files(project, plan.model, plan.train)
    job = TrainJob(
        root=project.root,
        seed=plan.seed,
        model=plan.model,
        train=plan.train,
        checkpoint=checkpoint,
        weights=weights,
        starting_hashes=plan.starting_files,
        code_hash=plan.code,
    )
    train_model(job)
