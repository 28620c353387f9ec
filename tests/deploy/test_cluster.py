import os
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from boxwright import load
from boxwright.batch import cluster, job
from boxwright.batch.cluster import SharedModel, entries_from_cluster
from boxwright.batch.inputs import Input
from boxwright.batch.work import Work
from boxwright.errors import BoxwrightError
from boxwright.predictor import Predictor
from boxwright.results import Interpreter

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def workers():
    """Two worker processes on loopback, started in another folder than the tests run in."""
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as local:
        yield local


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_cluster_writes_what_one_machine_does_even_if_a_worker_is_killed(
    workers, cli, save, photos, detector, monkeypatch
):
    for index in range(60):
        save(f"photos/{index:02}.png", green=(index, 0, 64, 48))
    monkeypatch.setattr(cluster, "IMAGES_A_TASK", 4)
    cli("predict", detector, photos, "--out", "alone.jsonl", "--draw", "alone")
    victim = workers.workers[0].pid

    def losing_a_worker(*arguments):
        for index, result in enumerate(entries_from_cluster(*arguments)):
            if index == 10:
                os.kill(victim, signal.SIGKILL)
            yield result

    monkeypatch.setattr(job, "entries_from_cluster", losing_a_worker)
    options = ["--out", "spread.jsonl", "--draw", "spread", "--cluster", workers.scheduler_address]
    outcome = cli("predict", detector, photos, *options)

    assert "63 images, 1 failed" in outcome.stderr
    assert outcome.stderr.count(" runs on ") == 1
    assert workers.workers[0].pid != victim
    assert Path("spread.jsonl").read_text() == Path("alone.jsonl").read_text()
    assert contents("spread") == contents("alone")


def test_workers_that_see_other_files_stop_the_run(workers, save, detector):
    save("a.png")
    info = load(detector).info
    work = Work(Interpreter(info), None, start="/not/mounted")
    for model_id, message in [(info.id, r"cannot find a\.png"), ("other", "another")]:
        model = SharedModel(detector, model_id, "cpu")
        items = [Input("a.png", "a", "")]
        with pytest.raises(BoxwrightError, match=message):
            list(entries_from_cluster(workers.scheduler_address, model, work, items))


def test_a_workers_threads_load_the_model_once_for_each_gpu_and_tell_of_a_fall_back(
    detector, monkeypatch
):
    loads = []

    def with_one_gpu_broken(content, device, name, gpu):
        loads.append(gpu)
        time.sleep(0.05)  # so that the other threads arrive meanwhile
        predictor = Predictor(content, "cpu")
        predictor.device, predictor.device_note = ("cpu", "too old") if gpu else ("cuda", "")
        return predictor

    monkeypatch.setattr(cluster, "Predictor", with_one_gpu_broken)
    monkeypatch.setattr(cluster, "gpu_count", lambda: 2)
    info = load(detector).info
    task = SharedModel(detector, info.id, "auto"), Work(Interpreter(info), None, ""), []
    with ThreadPoolExecutor(6) as threads:
        said = list(threads.map(lambda number: cluster._work_on_chunk(*task, number)[0], range(6)))
    cluster._loaded.cache_clear()
    assert sorted(loads) == [0, 1]
    assert [each.partition(" runs on ")[2] for each in said] == ["GPU 0.", "the CPU: too old."] * 3


def test_a_scheduler_that_does_not_answer_is_named(cli, photos, detector, monkeypatch):
    monkeypatch.setattr(cluster, "_SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert cli("predict", detector, photos, "--cluster", address).refused(address)


def test_the_extra_is_named_where_it_is_missing(cli, photos, detector, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert cli("predict", detector, photos, "--cluster", "unused").refused('".[cluster]"')
