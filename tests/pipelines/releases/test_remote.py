import shutil
import subprocess

import pytest

from boxwright.errors import BoxwrightError, TransientError
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.releases.manual import fetch, listing, roll_back
from boxwright_pipelines.releases.remote import ReleaseRemote, open_repo
from boxwright_pipelines.releases.store import Store
from tests.pipelines.releases.colours import offer


def set_remote(project, path):
    with open_repo(project) as repo, repo.config.edit("local") as config:
        config["core"]["remote"] = "storage"
        config["remote"]["storage"] = {"url": str(path)}


def push(project):
    store = Store(project)
    with open_repo(project) as repo, store.locked():
        return ReleaseRemote(project, repo, "").push()


@pytest.fixture
def storage(tmp_path, project):
    """A remote that has the project's two releases."""
    set_remote(project, tmp_path / "storage")
    offer(project, 1)
    offer(project, 2)
    push(project)
    return tmp_path / "storage"


@pytest.fixture
def clone(tmp_path, project, storage):
    subprocess.run(["git", "clone", "-q", project.root, tmp_path / "clone"], check=True)
    clone = Project(tmp_path / "clone")
    set_remote(clone, storage)
    return clone


def test_a_clone_lists_and_fetches_releases_that_no_commit_names(store, clone):
    assert [line.split()[0] for line in listing(clone).splitlines()[1:3]] == ["1", "2"]
    assert not clone.releases.exists()
    folder = fetch(clone, 1)
    for name in (*store.read().get(1).files, "release.json"):
        assert (folder / name).read_bytes() == (store.folder(1) / name).read_bytes()
    assert Store(clone).current.read_bytes() == store.current.read_bytes()


def test_a_rollback_on_one_machine_holds_on_the_other(project, store, clone):
    roll_back(clone, None)
    push(project)  # a machine that is behind must not overwrite it
    fetch(project, None)
    assert store.current.read_bytes() == (store.folder(1) / "model.onnx").read_bytes()
    assert not offer(project, 2).is_live


def test_a_pruned_release_comes_back_from_the_remote(project, store, storage):
    first = (store.folder(1) / "model.onnx").read_bytes()
    with store.locked():
        assert store.prune(keep=1) == [1]
    roll_back(project, 1)
    assert store.current.read_bytes() == first


def test_two_machines_never_overwrite_each_others_releases(project, store, clone, storage):
    fetch(clone, None)
    offer(project, 3)
    offer(clone, 4)
    push(project)
    with pytest.raises(BoxwrightError, match="each have releases"):
        push(clone)
    (pushed,) = storage.glob("boxwright/*/0003/model.onnx")
    assert pushed.read_bytes() == store.current.read_bytes()


def test_another_project_on_the_same_remote_sees_none_of_them(clone):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    subprocess.run(["git", *identity, "commit", "-q", "--amend", "-m", "Other"], cwd=clone.root)
    assert listing(clone).startswith("There is no release yet")


def test_a_damaged_copy_on_the_remote_does_not_go_live(clone, storage):
    (model,) = storage.glob("boxwright/*/0002/model.onnx")
    model.chmod(0o644)
    model.write_text("half")
    with pytest.raises(BoxwrightError, match="damaged"):
        fetch(clone, None)
    assert not Store(clone).current.exists()


def test_a_rollback_works_while_the_remote_is_broken(project, store, storage, capsys):
    shutil.rmtree(storage)
    storage.write_text("not a folder")
    roll_back(project, None)
    assert store.read().live.number == 1
    assert "The next run pushes the rollback" in capsys.readouterr().err


def test_what_the_remote_has_lost_is_pushed_again_or_named(project, store, storage):
    (model,) = storage.glob("boxwright/*/0001/model.onnx")
    model.unlink()
    assert push(project) == []
    assert model.read_bytes() == (store.folder(1) / "model.onnx").read_bytes()
    shutil.rmtree(model.parent)
    shutil.rmtree(store.folder(1))
    assert push(project) == [1]


def test_pruning_first_mends_the_remotes_copy(project, store, storage):
    (model,) = storage.glob("boxwright/*/0001/model.onnx")
    whole = model.read_bytes()
    model.chmod(0o644)
    model.write_bytes(bytes(len(whole)))
    with open_repo(project) as repo, store.locked():
        assert store.prune(1, archive=ReleaseRemote(project, repo, "").archive) == [1]
    roll_back(project, 1)
    assert store.current.read_bytes() == whole


def test_a_vanished_remote_is_made_anew_only_on_request(project, storage):
    shutil.rmtree(storage)
    with pytest.raises(TransientError, match="Is it mounted") as refusal:
        push(project)
    assert not storage.exists()
    (mark,) = project.state.glob("pushed-*")
    assert str(mark) in str(refusal.value)
    mark.unlink()
    push(project)
    assert len(list(storage.glob("boxwright/*/*/model.onnx"))) == 2


@pytest.mark.parametrize("content", ["{", None])
@pytest.mark.parametrize("unpushed", [False, True])
def test_a_damaged_index_is_restored_for_a_rollback(project, store, storage, content, unpushed):
    if unpushed:
        offer(project, 3)
    store.index_file.unlink()
    if content:
        store.index_file.write_text(content)
    roll_back(project, None)
    assert (store.read().live.number, len(store.read().releases)) == (1 + unpushed, 2 + unpushed)


def test_a_restored_index_keeps_a_rollback_that_was_not_pushed(project, store, storage):
    with store.locked() as index:
        store.commit(index.rolled_back_to(index.get(1)))
    store.index_file.write_text("")
    fetch(project, None)
    assert store.read().withdrawn == {2}


def test_dvc_gc_takes_no_release(project, store, clone):
    with open_repo(project) as repo:
        repo.gc(workspace=True, cloud=True, force=True)
    assert store.is_whole(store.read().live)
    assert (fetch(clone, 1) / "model.onnx").exists()


def test_the_data_of_a_release_is_pushed_though_the_work_tree_has_moved_on(
    project, storage, monkeypatch
):
    monkeypatch.chdir(project.root)
    project.pipeline.write_text(
        "stages: {make: {cmd: mkdir data; cp source data; echo secret > private, deps: [source], "
        "outs: [data, private: {push: false}]}}"
    )
    for content in ("released", "later"):
        (project.root / "source").write_text(content)
        with open_repo(project) as repo:
            repo.reproduce()
        if content == "released":
            offer(project, 3)
    push(project)
    pushed = {path.read_text() for path in storage.glob("files/md5/*/*") if not path.suffix}
    assert pushed == {"released"}
