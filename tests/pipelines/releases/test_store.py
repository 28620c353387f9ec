import errno
import itertools
import json
import os
import shutil
import signal
import stat
import sys
import threading

import pytest

from boxwright.errors import BoxwrightError
from boxwright_pipelines.releases.manual import roll_back
from boxwright_pipelines.releases.store import Store, release_folder
from tests.pipelines.releases.colours import offer

FILE_OPERATIONS = {"open", "os.rename", "os.mkdir", "os.chmod", "os.remove", "os.rmdir"}


def publish(store, content):
    with store.locked() as index:
        files = {"model.onnx": content, "plan/train.json": "{}"}
        store.publish(files, index.releases[0].provenance, index.releases[0].decision)
        store.prune(keep=1)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def survives(work, step, accident):
    """Do `work` in a child, with `accident` before its `step`th file operation if it has one."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    steps = itertools.count()
    try:
        sys.addaudithook(
            lambda event, _: event in FILE_OPERATIONS and next(steps) == step and accident()
        )
        work()
    finally:
        os._exit(int(next(steps) > step))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("accident", [die, fill_the_disk])
def test_an_accident_at_any_step_of_a_release_leaves_a_whole_live_model(project, store, accident):
    offer(project, 1)
    old, before = store.current.read_bytes(), project.root / "before"
    shutil.copytree(store.root, before)
    seen = set()
    for step in itertools.count():
        shutil.rmtree(store.root)
        shutil.copytree(before, store.root)
        if survives(lambda: publish(Store(project), "second"), step, accident):
            break
        seen.add(store.current.read_bytes())
        with store.locked() as index:
            assert store.is_whole(index.live)
            assert store.is_current(index.live)
        publish(store, "third")
        assert store.current.read_text() == "third"
        names = {path.name for path in store.root.iterdir()}
        assert names == {"index.json", "current.onnx", release_folder(project, "current").name}
    assert seen == {old, b"second"}


def test_a_reader_never_sees_half_a_file(project, store):
    offer(project, 1)
    contents = ["a" * 300_000, "b" * 500_000]
    publish(store, contents[0])
    writer = threading.Thread(target=lambda: [publish(store, c) for c in contents * 5])
    writer.start()
    seen = {store.current.read_text()}
    while writer.is_alive():
        seen.add(store.current.read_text())
    assert seen <= set(contents)
    assert len(store.read().releases) == 12


def test_releases_are_read_only_and_share_no_bytes_with_other_files(project, store):
    offer(project, 1)
    files = [path for path in store.folder(1).rglob("*") if path.is_file()]
    assert not any(path.stat().st_mode & stat.S_IWUSR for path in files)
    project.model.write_text("rebuilt in place")
    store.current.write_text("overwritten by hand")
    with store.locked() as index:
        assert store.is_whole(index.live)
        assert store.is_current(index.live)


def test_a_changed_release_does_not_go_live(project, store):
    offer(project, 1)
    offer(project, 2)
    model = store.folder(1) / "model.onnx"
    model.chmod(0o644)
    model.write_text("edited")
    with pytest.raises(BoxwrightError, match=r"Release 1 .* has been changed"):
        roll_back(project, 1)
    assert store.current.read_bytes() == project.model.read_bytes()


def test_pruning_spares_the_live_release_and_never_reuses_a_number(project, store):
    for weights in range(1, 6):
        offer(project, weights)
    roll_back(project, 2)
    with store.locked():
        assert sorted(store.prune(keep=2, spare=[3])) == [4, 5]
        assert sorted(store.prune(keep=1)) == [1, 3]
    assert release_folder(project, "current") == store.folder(2)
    with pytest.raises(BoxwrightError, match="not on this machine"):
        release_folder(project, 5)
    offer(project, 6)
    assert store.read().live.number == 6


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "is missing"), ("{", "is damaged"), (json.dumps({"format_version": 3}), "newer")],
)
def test_an_unusable_index_stops_everything_and_loses_nothing(project, store, content, message):
    offer(project, 1)
    live = store.current.read_bytes()
    store.index_file.unlink()
    if content:
        store.index_file.write_text(content)
    with pytest.raises(BoxwrightError, match=message):
        offer(project, 2)
    assert store.current.read_bytes() == (store.folder(1) / "model.onnx").read_bytes() == live
