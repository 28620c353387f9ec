"""Where a project keeps its files. dvc.yaml names the same paths."""

from pathlib import Path

from boxwright.errors import BoxwrightError


class Project:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.params = root / "params.yaml"
        self.pipeline = root / "dvc.yaml"

        artifacts = root / "artifacts"
        self.plans = artifacts / "plan"
        self.dataset = artifacts / "download"
        self.recipe = artifacts / "augment" / "recipe.json"
        self.shards = artifacts / "augment" / "shards"
        self.preview = artifacts / "augment" / "preview.jpg"
        self.checkpoint = artifacts / "train" / "checkpoint.safetensors"
        self.evaluation = artifacts / "evaluate"
        self.export = artifacts / "export"
        self.model = self.export / "model.onnx"

        self.reports = root / "reports"
        self.metrics = self.reports / "metrics.json"
        self.history = self.reports / "training.csv"
        self.validation_history = self.reports / "validation.csv"
        self.plots = self.reports / "plots"
        self.report = self.reports / "index.html"

        # Neither of these is a stage's output, because DVC deletes those before a rerun.
        self.releases = root / "releases"
        self.state = root / ".boxwright"  # caches, locks and resume state of this machine
        self.planned_source = self.state / "source"

    @classmethod
    def find(cls) -> "Project":
        """The project that holds the working directory."""
        here = Path.cwd()
        for folder in (here, *here.parents):
            project = cls(folder)
            if project.params.is_file() and project.pipeline.is_file():
                return project
        raise BoxwrightError(
            f"{here} is not in a Boxwright project (no params.yaml and dvc.yaml here or above). "
            "Change to one, or make one with: boxwright init DIR --data SOURCE"
        )
