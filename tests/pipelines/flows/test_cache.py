import shutil
from pathlib import Path


def night(toy, seed):
    """Run the pipeline as the flow would, but in this process, and return dvc.lock."""
    lock = toy.project.root / "dvc.lock"
    before = lock.read_bytes() if lock.exists() else b""
    toy.project.params.write_text(f"seed: {seed}\n")
    toy.repo.reproduce(str(toy.project.pipeline))
    toy.ledger.note(before, lock.read_bytes())
    toy.ledger.sweep()
    return lock.read_bytes()


def cached(toy):
    return [path for path in Path(toy.repo.dvc_dir, "cache").rglob("*") if path.is_file()]


def can_restore(toy, lock):
    (toy.project.root / "dvc.lock").write_bytes(lock)
    shutil.rmtree(toy.project.root / "artifacts")
    toy.repo.checkout(force=True, allow_missing=True)
    return len(list(toy.project.root.glob("artifacts/[pu]*/*"))) == 3


def test_the_cache_and_the_run_cache_do_not_grow(toy):
    night(toy, 0)
    files = len(cached(toy))
    for seed in range(1, 4):
        lock = night(toy, seed)
        assert len(cached(toy)) == files
    assert can_restore(toy, lock)


def test_what_commits_stashes_and_kept_releases_refer_to_is_spared(toy, git):
    git("checkout", "-qb", "side")
    on_a_branch = night(toy, 1)
    git("add", "dvc.lock")
    git("commit", "-qm", "Keep this one")
    git("checkout", "-q", "-")

    stashed = night(toy, 2)
    git("add", "dvc.lock")
    git("stash", "-q")

    released = night(toy, 3)
    (toy.project.releases / "0001").mkdir(parents=True)
    (toy.project.releases / "0001" / "dvc.lock").write_bytes(released)
    (toy.project.root / ".gitignore").write_text("/releases/\n")

    staged = night(toy, 4)
    git("add", "dvc.lock")

    forgotten = night(toy, 5)
    night(toy, 6)
    assert all(can_restore(toy, lock) for lock in (on_a_branch, stashed, released, staged))
    assert not can_restore(toy, forgotten)


def test_what_the_user_cached_and_never_committed_is_spared(toy):
    notes = toy.project.root / "notes.txt"
    for version in ("first", "second"):
        notes.write_text(version)
        toy.repo.add(str(notes))
    night(toy, 1)
    night(toy, 2)
    assert b"first" in [path.read_bytes() for path in cached(toy)]
