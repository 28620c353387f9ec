"""Writes the ONNX file once it is proved to predict as the checkpoint does, then its variants."""

from boxwright_pipelines.export.exporter import export_model
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.project.plans import ExportPlan


def run(project: Project) -> None:
    plan = ExportPlan.read(project)
    export_model(project, plan.detect, plan.export)
