import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from boxwright.cli import main
from tests.deploy.onnx_models import picture, write_classifier, write_detector


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def records(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def images(self):
        return [record["image"] for record in self.records]

    def refused(self, *words):
        """A mistake's exit status, with a short message that has all these words."""
        message = self.stderr.partition("Error: ")[2]
        return self.status == 2 and message.count("\n") <= 2 and all(w in message for w in words)


@pytest.fixture(scope="session")
def detector(tmp_path_factory):
    return write_detector(tmp_path_factory.mktemp("models") / "detector.onnx")


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    return write_classifier(tmp_path_factory.mktemp("models") / "classifier.onnx")


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs the command line in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # so that the command's own setting is undone

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["boxwright", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return Outcome(ending.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def save(cli):
    """Saves `picture(**blocks)` at a path below the command line's folder."""

    def save_image(path, **blocks):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        picture(**blocks).save(path)

    return save_image


@pytest.fixture
def photos(save):
    """A folder with two objects in a.png, none in b.png, and c.jpg damaged."""
    save("photos/a.png", size=(128, 96), red=(16, 24, 48, 72), blue=(64, 0, 128, 48))
    save("photos/b.png")
    Path("photos/c.jpg").write_text("<html>404</html>")
    return Path("photos")
