"""Chooses thresholds on the validation split, and reports on the test split."""

from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.evaluation.results import evaluate_model
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.project.plans import EvaluatePlan
from boxwright_pipelines.training.answering import TorchModel
from boxwright_pipelines.training.checkpoint import load_checkpoint
from boxwright_pipelines.training.devices import choose_device


def run(project: Project) -> None:
    plan = EvaluatePlan.read(project)
    learner = load_checkpoint(project.checkpoint).to(choose_device(plan.device))
    evaluate_model(
        TorchModel(learner, plan.detect), load_dataset(project.dataset), plan.detect, project
    )
