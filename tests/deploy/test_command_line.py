import errno
import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

from boxwright import __version__, load
from boxwright.atomic import write_atomically
from boxwright.errors import BoxwrightError
from tests.deploy.onnx_models import write_detector

DOCS = Path(__file__).parents[2] / "docs" / "deployment.md"


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "boxwright", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return set(re.findall(r"^import time:.*\| +(\w+)", log, re.MULTILINE))


def test_version_is_printed(cli):
    assert cli("--version").stdout == f"boxwright {__version__}\n"


def test_help_lists_the_pipelines_commands_and_loads_nothing_heavy(cli):
    assert {"predict", "init"} <= set(cli("--help").stdout.split())
    assert not imported_by("--help") & {"numpy", "onnxruntime", "torch", "pydantic", "prefect"}


def test_predict_loads_nothing_of_training_or_the_cluster(save, detector):
    save("a.png")
    modules = imported_by("predict", detector, "a.png")
    assert "onnxruntime" in modules
    assert not modules & {"boxwright_pipelines", "torch", "dvc", "prefect", "dask", "onnx"}


@pytest.fixture
def raising(cli, monkeypatch):
    """Runs a plugged-in command that raises the given error."""

    def run(error):
        def fail():
            raise error

        plugin = typer.Typer()
        plugin.command()(fail)
        installed = [SimpleNamespace(load=lambda: plugin)]
        monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: installed)
        return cli("fail")

    return run


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (BoxwrightError("params.yaml: [bold]seed[/bold]"), ["params.yaml: [bold]seed[/bold]"]),
        (OSError(errno.ENOSPC, "No space left on device", "out.csv"), ["out.csv: No space left"]),
        (ModuleNotFoundError(name="torch.nn"), ["needs torch,", 'pip install ".[train]"']),
    ],
)
def test_a_mistake_is_a_short_message_and_status_2(raising, error, words):
    assert raising(error).refused(*words)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["int"], ["Did you mean 'init'?"]),
        (["train", "--epochs", "3"], ["dvc repro"]),
        (["predict", "model.onnx"], ["Missing argument", "boxwright predict --help"]),
        (["evaluate", "m.onnx", "demo", "--device", "gpu"], ["'gpu' is not one of", "'cuda'"]),
    ],
)
def test_a_mistake_in_the_arguments_takes_two_lines_at_most(cli, arguments, words):
    outcome = cli(*arguments)
    assert outcome.refused(*words)
    assert outcome.stderr.count("\n") <= 2


def test_an_image_in_the_models_place_is_answered_with_where_models_are(cli, save, detector):
    save("a.png")
    assert cli("predict", "a.png", detector).refused("is not an ONNX", "artifacts/export")


def test_a_failed_write_names_the_file_and_not_its_scratch_copy(tmp_path):
    (tmp_path / ".a.json.part").mkdir()
    with pytest.raises(IsADirectoryError) as raised:
        write_atomically(tmp_path / "a.json", "{}")
    assert raised.value.filename == str(tmp_path / "a.json")


def test_ctrl_c_is_status_130(raising):
    assert raising(KeyboardInterrupt()).status == 130


def test_a_fault_of_our_own_is_not_blamed_on_the_user(raising):
    with pytest.raises(ModuleNotFoundError):
        raising(ModuleNotFoundError(name="boxwright_pipelines.gone"))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's always full device")
def test_a_full_disk_is_reported(cli, photos, detector):
    assert cli("predict", detector, photos, "--out", "/dev/full").refused("No space left")


@pytest.mark.parametrize("resize", ["stretch", "area", "scale"])
def test_the_manuals_example_for_onnx_runtime_alone_agrees_with_predict(save, capfd, resize):
    save("photo.jpg", size=(96, 72), red=(12, 18, 48, 54))
    write_detector(
        "model.onnx", resize=resize, width=96, height=96, scale=0.5, image_size=(160, 120)
    )
    example = re.search(r"```python\n(import json\n.*?)```", DOCS.read_text("utf-8"), re.DOTALL)[1]
    assert "import boxwright" not in example
    exec(example, {})
    label, score, *box = capfd.readouterr().out.split()
    (expected,) = load("model.onnx").predict("photo.jpg")[0].detections
    assert label == expected.label
    assert [float(score), *map(float, box)] == pytest.approx([expected.score, *expected.box], 0.01)
