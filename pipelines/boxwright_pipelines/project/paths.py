"""Where a project keeps its files."""

from pathlib import Path

from boxwright.errors import BoxwrightError
from boxwright_pipelines.artifacts import Artifacts


class Project(Artifacts):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.params = root / "params.yaml"
        self.pipeline = root / "dvc.yaml"
        self.plans = root / "artifacts" / "plan"
        self.planned_source = self.state / "source"
        self.releases = root / "releases"  # no stage's output, which DVC would delete

        # `dvc exp run --temp` works in a copy that has only what git and DVC track. The data,
        # the releases and the feature cache stay at home, where relative paths start.
        copies = (folder for folder in root.parents if folder.match(".dvc/tmp/exps"))
        self.home = next((folder.parents[2] for folder in copies), root)
        self.features = Artifacts(self.home).features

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
