"""What each stage is told: its parameters, and fingerprints of its code and outside files.

A stage reads its plan and never params.yaml, so an edit during a run is not recorded as used.
"""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel

from boxwright.atomic import write_atomically
from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.augment import AugmentParams
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.config.detect import DetectParams
from boxwright_pipelines.config.export import ExportParams
from boxwright_pipelines.config.model import ModelParams
from boxwright_pipelines.config.train import TrainParams
from boxwright_pipelines.project.paths import Project

# Where the data lies is no reason to read it again, and its address may hold a password.
SOURCE_LEFT_OUT = "left out"


class Plan(BaseModel, frozen=True):
    stage: ClassVar[str]
    code: str

    @classmethod
    def path(cls, project: Project) -> Path:
        return project.plans / f"{cls.stage}.json"

    @classmethod
    def read(cls, project: Project) -> Self:
        if not cls.path(project).exists():
            raise BoxwrightError(f"{cls.path(project)} is missing. Run: dvc repro")
        return cls.model_validate_json(cls.path(project).read_bytes())

    def write(self, project: Project) -> None:
        content = (self.model_dump_json(indent=2) + "\n").encode()
        path = self.path(project)
        if not path.exists() or path.read_bytes() != content:
            write_atomically(path, content)


class DownloadPlan(Plan, frozen=True):
    stage = "download"
    data: DataParams  # its source is in `Project.planned_source`
    content: str


class AugmentPlan(Plan, frozen=True):
    stage = "augment"
    model: ModelParams  # only its name and image size
    augment: AugmentParams


class TrainPlan(Plan, frozen=True):
    stage = "train"
    seed: int
    model: ModelParams
    train: TrainParams
    starting_files: tuple[str, ...]  # hashes of the local weights and the earlier checkpoint


class EvaluatePlan(Plan, frozen=True):
    stage = "evaluate"
    device: str
    cache_gb: float
    detect: DetectParams


class ExportPlan(Plan, frozen=True):
    stage = "export"
    detect: DetectParams
    export: ExportParams


class ReportPlan(Plan, frozen=True):
    stage = "report"
