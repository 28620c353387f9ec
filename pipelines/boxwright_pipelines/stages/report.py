"""Writes reports/index.html."""

from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.report.page import write_report


def run(project: Project) -> None:
    write_report(project)
