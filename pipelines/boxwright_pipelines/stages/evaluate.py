"""Chooses thresholds on the validation split, and reports on the test split."""

from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.project.plans import EvaluatePlan
from boxwright_pipelines.training.evaluate import evaluate_checkpoint


def run(project: Project) -> None:
    plan = EvaluatePlan.read(project)
    evaluate_checkpoint(project, plan.detect, plan.device, plan.cache_gb)
