import os
import signal
import socket
import sys
from pathlib import Path

import pytest

from boxwright.batch import cluster, job
from boxwright.batch.cluster import SharedModel, results_from_cluster
from boxwright.batch.inputs import Input
from boxwright.batch.work import Work
from boxwright.errors import BoxwrightError
from boxwright.predictor import Predictor, model_digest
from boxwright.results import Interpreter

distributed = pytest.importorskip("distributed")
pytest.importorskip("prefect_dask")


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
        for index, result in enumerate(results_from_cluster(*arguments)):
            if index == 10:
                os.kill(victim, signal.SIGKILL)
            yield result

    monkeypatch.setattr(job, "results_from_cluster", losing_a_worker)
    options = ["--out", "spread.jsonl", "--draw", "spread", "--cluster", workers.scheduler_address]
    outcome = cli("predict", detector, photos, *options)

    assert "63 images, 1 failed" in outcome.stderr
    assert workers.workers[0].pid != victim
    assert Path("spread.jsonl").read_text() == Path("alone.jsonl").read_text()
    assert contents("spread") == contents("alone")


def test_workers_that_see_other_files_stop_the_run(workers, save, detector):
    save("a.png")
    content = detector.read_bytes()
    work = Work(Interpreter(Predictor(content, "cpu").info), None, start="/not/mounted")
    for digest, message in [(model_digest(content), r"cannot find a\.png"), ("other", "another")]:
        model = SharedModel(detector, digest, "cpu")
        items = [Input("a.png", "a", "")]
        with pytest.raises(BoxwrightError, match=message):
            list(results_from_cluster(workers.scheduler_address, model, work, items))


def test_a_scheduler_that_does_not_answer_is_named(cli, photos, detector, monkeypatch):
    monkeypatch.setattr(cluster, "_SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert cli("predict", detector, photos, "--cluster", address).refused(address)


def test_the_extra_is_named_where_it_is_missing(cli, photos, detector, monkeypatch):
    monkeypatch.setitem(sys.modules, "prefect_dask", None)
    assert cli("predict", detector, photos, "--cluster", "unused").refused('".[cluster]"')
