import json
import os
import subprocess
import sys
import threading

import pytest

from boxwright.errors import BoxwrightError, TransientError
from tests.pipelines.flows.waiting import wait_for

REPRO = [sys.executable, "-m", "dvc", "repro"]


def test_stages_run_in_dvcs_order_and_their_lines_are_passed_on(toy, logged):
    with (toy.project.root / "use.sh").open("a") as script:
        script.write("; echo 100% done; echo careful >&2")
    assert toy.stage_names() == ["plan", "use"]
    toy.reproduce("plan")
    assert not toy.is_up_to_date("use")
    toy.reproduce("use")
    assert toy.is_up_to_date("use")
    assert logged == ["100% done", "careful"]


@pytest.mark.parametrize(
    ("script", "kind", "message"),
    [
        (
            "echo 'Error: a.xml is bad.'; echo Fix it.; exit 2",
            BoxwrightError,
            "a.xml is bad.\nFix it.",
        ),
        ("echo 'Error: No answer.'; exit 75", TransientError, "No answer."),
        ("exit 1", BoxwrightError, "The use stage exited with status 1."),
    ],
)
def test_only_a_failure_that_may_pass_is_transient(toy, script, kind, message):
    toy.project.plans.mkdir(parents=True)
    (toy.project.root / "use.sh").write_text(script)
    with pytest.raises(BoxwrightError) as failure:
        toy.reproduce("use")
    assert failure.type is kind
    assert str(failure.value).startswith(message)


@pytest.mark.parametrize("output", ["artifacts/use", "single"])
def test_damage_in_dvcs_cache_is_found_and_built_again(toy, output):
    root, path = toy.project.root, toy.project.root / output
    with toy.project.pipeline.open("a") as file:
        file.write("  single: {cmd: echo constant > single, deps: [use.sh], outs: [single]}")
    toy.repo.reproduce()
    with toy.lock.exclusive():
        toy.verify([path])
    (cached,) = (p for p in root.glob(".dvc/cache/files/*/*/*") if p.read_text() == "constant\n")
    cached.chmod(0o644)
    cached.write_bytes(bytes(9))
    cached.chmod(0o444)
    file = path / "a" if path.is_dir() else path
    file.unlink()
    toy.repo.checkout(force=True)
    assert file.read_bytes() == bytes(9)
    with toy.lock.exclusive(), pytest.raises(BoxwrightError, match="hash differs"):
        toy.verify([path])
    toy.repo.reproduce()
    assert file.read_text() == cached.read_text() == "constant\n"


def test_a_lock_file_that_a_crash_cut_short_is_put_back(toy):
    toy.reproduce("plan")
    lock = toy.project.root / "dvc.lock"
    whole = lock.read_bytes()
    (toy.project.root / "use.sh").write_text("printf 'schema: \"2' > dvc.lock; exit 1")
    with pytest.raises(BoxwrightError):
        toy.reproduce("use")
    assert lock.read_bytes() == whole


@pytest.mark.parametrize("cut", [None, 20], ids=["process number reused", "truncated"])
def test_what_a_power_cut_leaves_of_dvcs_lock_blocks_nothing(toy, cut):
    holder = {"pid": os.getppid(), "cmd": "dvc repro"}
    record = json.dumps({"write": {str(toy.project.plans): holder}})
    (toy.project.root / ".dvc" / "tmp" / "rwlock").write_text(record[:cut])
    assert not toy.is_up_to_date("plan")
    toy.reproduce("plan")
    assert (toy.project.plans / "params.yaml").exists()


def test_a_repro_by_hand_is_refused_during_a_run(toy):
    toy.reproduce("plan")
    with toy.lock.read_lock(toy.project.plans):
        assert not toy.is_up_to_date("use")
        by_hand = subprocess.run(REPRO, cwd=toy.project.root, capture_output=True, text=True)
        toy.reproduce("use")
    assert "is busy" in by_hand.stderr
    assert by_hand.returncode


def test_a_run_waits_for_a_repro_by_hand(toy, logged):
    root = toy.project.root
    script = "touch started; until [ -e go ]; do sleep 0.1; done; mkdir artifacts/use"
    (root / "use.sh").write_text(script)
    release = threading.Thread(target=lambda: wait_for(lambda: logged) and (root / "go").touch())
    with subprocess.Popen(REPRO, cwd=root) as by_hand:
        wait_for((root / "started").exists)
        release.start()
        assert toy.is_up_to_date("use")
    assert by_hand.returncode == 0
    assert logged == ["Waiting for a DVC command in this project to end."]
