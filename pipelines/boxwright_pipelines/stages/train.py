"""Trains the model, in this process or in one for each device."""

from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.project.plans import TrainPlan
from boxwright_pipelines.training.devices import join_team
from boxwright_pipelines.training.job import train
from boxwright_pipelines.training.torchrun import launch_workers, needs_workers


def run(project: Project) -> None:
    plan = TrainPlan.read(project)
    if needs_workers(plan.train):
        launch_workers(plan.train)
        return
    with join_team(plan.train.device) as team:
        train(project, plan, team)
