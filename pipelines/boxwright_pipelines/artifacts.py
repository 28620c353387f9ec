"""Where the work of each stage leaves its files, in a project or in any other folder."""

from pathlib import Path


class Artifacts:
    """dvc.yaml names the same paths."""

    def __init__(self, root: Path) -> None:
        self.root = root

        artifacts = root / "artifacts"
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

        # No stage's outputs, because DVC deletes those before a rerun.
        self.splits = root / "splits.lock"  # which images are held out; for git
        self.state = root / ".boxwright"  # caches, locks and resume state of this machine
        self.features = self.state / "features"
