import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from boxwright.batch import work
from tests.deploy.onnx_models import write_detector

COUNT = 30


@pytest.fixture
def many(save):
    for index in range(COUNT):
        save(f"set/{index:02}.png", red=(index, 0, 64, 48))


@pytest.fixture
def interrupt(cli, many, detector, monkeypatch):
    """Runs predict with these options, and presses Ctrl-C after ten images."""

    def run(*options):
        to_json = work.to_json

        def until_the_eleventh(record):
            if record.image.endswith("10.png"):
                raise KeyboardInterrupt
            return to_json(record)

        with monkeypatch.context() as patch:
            patch.setattr(work, "to_json", until_the_eleventh)
            assert cli("predict", detector, "set", *options).status == 130

    return run


def contents(path):
    files = [Path(path)] if Path(path).is_file() else sorted(Path(path).iterdir())
    return [file.read_bytes() for file in files]


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".json", ""])
def test_a_resumed_run_writes_what_an_unbroken_one_does(cli, interrupt, detector, suffix):
    interrupt("--out", f"broken{suffix}", "--draw", "drawn")
    outcome = cli("predict", detector, "set", "--out", f"broken{suffix}", "--draw", "drawn")
    assert f"10 of {COUNT} images are done" in outcome.stderr
    cli("predict", detector, "set", "--out", f"whole{suffix}", "--draw", "drawn-whole")
    assert contents(f"broken{suffix}") == contents(f"whole{suffix}")
    assert contents("drawn") == contents("drawn-whole")
    assert not list(Path().rglob("*unfinished*"))


def test_earlier_results_stay_until_the_new_ones_are_whole(interrupt):
    Path("r.jsonl").write_text("last night's")
    interrupt("--out", "r.jsonl")
    assert Path("r.jsonl").read_text() == "last night's"


def test_images_added_removed_or_changed_in_between_are_taken_as_they_are_now(
    cli, save, interrupt, detector
):
    Path("set/03.png").write_bytes(b"")
    interrupt("--out", "r.jsonl")
    save("set/00a.png", green=(0, 0, 9, 9))
    Path("set/01.png").unlink()
    save("set/02.png", blue=(0, 0, 9, 9))
    save("set/03.png")
    assert "7 of 30" in cli("predict", detector, "set", "--out", "r.jsonl").stderr
    assert Path("r.jsonl").read_text() == cli("predict", detector, "set").stdout


def test_two_models_or_settings_are_never_mixed(cli, interrupt, detector):
    interrupt("--out", "r.jsonl")
    other = write_detector("other.onnx", classes=("a", "b", "c"))
    command = ["set", "--out", "r.jsonl"]
    assert cli("predict", other, *command).refused("another model", "--restart")
    assert cli("predict", detector, *command, "--score", 0.1).refused("another --score")
    assert cli("predict", detector, *command, "--draw", "d").refused("another --draw")
    assert cli("predict", other, *command, "--restart").status == 0
    assert Path("r.jsonl").read_text() == cli("predict", other, "set").stdout


def test_a_newer_or_damaged_journal_is_refused(cli, interrupt, detector):
    interrupt("--out", "r.csv")
    with closing(sqlite3.connect("r.csv.unfinished")) as db:
        db.execute("PRAGMA user_version = 3")
    assert cli("predict", detector, "set", "--out", "r.csv").refused("newer Boxwright")
    Path("r.csv.unfinished").write_text("something else" * 100)
    assert cli("predict", detector, "set", "--out", "r.csv").refused("r.csv.unfinished", "Delete")


# Stops dead at the 21st image, with every result until then committed.
STOPPING_RUN = """
import os, signal
from boxwright.batch import journal, work
from boxwright.cli import main

def stopping(record, to_json=work.to_json):
    if record.image.endswith("20.png"):
        os.kill(os.getpid(), signal.SIGSTOP)
    return to_json(record)

journal._SECONDS_BETWEEN_COMMITS = -1
work.to_json = stopping
main()
"""


@pytest.mark.usefixtures("many")
def test_a_live_run_is_left_alone_and_a_killed_one_loses_and_doubles_nothing(cli, detector):
    command = ["predict", detector, "set", "--out", "r.jsonl"]
    with subprocess.Popen([sys.executable, "-c", STOPPING_RUN, *command]) as run:
        try:
            assert os.WIFSTOPPED(os.waitpid(run.pid, os.WUNTRACED)[1])
            assert cli(*command).refused("another run")
        finally:
            run.kill()
    assert not Path("r.jsonl").exists()
    assert f"20 of {COUNT} images are done" in cli(*command).stderr
    records = map(json.loads, Path("r.jsonl").read_text().splitlines())
    assert [record["detections"][0]["box"][0] for record in records] == list(range(COUNT))
