"""The commands, end to end, with the real stages, DVC and Prefect server.

Training and starting a server are slow, so these tests share a first release and a schedule.
"""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import psutil
import pytest
from filelock import FileLock

from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.releases.store import Store
from tests.pipelines.flows.swatches import SETTINGS, add_swatches, mislabel, write_swatches
from tests.pipelines.flows.waiting import all_ended, wait_for
from tests.projects import environment

STAGES = ["plan", "download", "augment", "train", "evaluate", "export", "report"]


class Site:
    """A project with its data and its DVC remote beside it."""

    def __init__(self, folder, name="project", api=None):
        self.folder, self.data = folder, folder / "data"
        self.project = Project(folder / name)
        self.store = Store(self.project)
        self.contacts = folder / "contacts"
        # As in a user's shell, which does not turn the libraries' usage reports off.
        unset = re.compile("PREFECT_API|ANALYTICS|DO_NOT_TRACK|HF_HUB_DISABLE|(?i:_proxy)")
        self.env = {
            **{name: value for name, value in environment().items() if not unset.search(name)},
            "PYTHONPATH": os.pathsep.join(
                [str(Path(__file__).with_name("watch")), *filter(None, [os.getenv("PYTHONPATH")])]
            ),
            "CONTACTS_FILE": str(self.contacts),
            "PREFECT_HOME": str(folder / "prefect"),
            "PREFECT_RUNNER_POLL_FREQUENCY": "1",
            **({"PREFECT_API_URL": api} if api else {}),
        }

    def copy(self, folder, api=None):
        shutil.copytree(self.folder, folder, dirs_exist_ok=True)
        return Site(folder, api=api)

    @contextmanager
    def start(self, *command, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, **options}
        with subprocess.Popen(command, cwd=self.project.root, env=self.env, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *command, status=0):
        with self.start(*command) as process:
            output = process.communicate()[0]
        assert process.returncode == status, output
        assert "Traceback" not in output, output
        return output


class Schedule:
    """A running `boxwright schedule`, and its server's REST API."""

    def __init__(self, site, process, address):
        self.site, self.process, self.address = site, process, address
        self.api = f"{address}/api"
        (self.deployment,) = (found["id"] for found in wait_for(lambda: self.find("deployments")))

    def post(self, path, **body):
        def response():
            reply = httpx.post(f"{self.api}/{path}", json=body, timeout=120, trust_env=False)
            # SQLite was busy. Prefect's own client tries again too.
            return reply.status_code != httpx.codes.SERVICE_UNAVAILABLE and reply

        return wait_for(response).raise_for_status().json()

    def find(self, kind, run=None):
        return self.post(f"{kind}/filter", flow_runs=run and {"id": {"any_": [run]}})

    def runs(self, state):
        where = {"state": {"type": {"any_": [state]}}, "deployment_id": {"any_": [self.deployment]}}
        return self.post("flow_runs/filter", flow_runs=where, sort="START_TIME_ASC")

    def state(self, run):
        return self.find("flow_runs", run)[0]["state"]

    def trigger(self, days_late=0):
        time = (datetime.now(UTC) - timedelta(days=days_late)).isoformat()
        state = {"type": "SCHEDULED", "state_details": {"scheduled_time": time}}
        return self.post(f"deployments/{self.deployment}/create_flow_run", state=state)["id"]

    def pause(self):
        self.post(f"deployments/{self.deployment}/pause_deployment")
        wait_for(lambda: not self.runs("PENDING") + self.runs("RUNNING"))

    def tasks(self, run):
        """Each task's final state. These reach the database a moment after the run's own."""

        def states():
            found = {task["name"]: task for task in self.find("task_runs", run)}
            done = len(found) == 10 and all(t["state_type"] == "COMPLETED" for t in found.values())
            return done and {name: task["state_name"] for name, task in found.items()}

        return wait_for(states)


def at_stage(process, name):
    """Wait until a stage is at work under `process`, and return the stage's process."""

    def stage():
        assert process.poll() is None, process.communicate()[0]
        with suppress(psutil.NoSuchProcess):
            children = psutil.Process(process.pid).children(recursive=True)
            return next((c for c in children if c.cmdline()[-2:] == ["stage", name]), None)

    return wait_for(stage, seconds_between=0.05)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """After a first `boxwright run`, on a server of its own."""
    site = Site(tmp_path_factory.mktemp("released"))
    write_swatches(site.data)
    site.project.root.mkdir()
    site.run("boxwright", "init", ".", "--data", "../data", *(f"--set={s}" for s in SETTINGS))
    params = site.project.params
    params.write_text(params.read_text().replace(str(site.data), "../data"))  # for the copies
    site.run("dvc", "remote", "add", "-d", "storage", "../storage")
    site.output = site.run("boxwright", "run")
    return site


@pytest.fixture(scope="module")
def schedule(released, tmp_path_factory):
    site = released.copy(tmp_path_factory.mktemp("scheduled"))
    log = site.folder / "log"
    command = ["boxwright", "schedule", "--cron", "* * * * * */10", "--timezone", "Asia/Tokyo"]
    with log.open("w") as output, site.start(*command, stdout=output) as process:

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"UI: (http://127.0.0.1:\d+)\n", log.read_text())

        yield Schedule(site, process, wait_for(address)[1])
        family = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        process.wait()
        wait_for(lambda: all_ended(family))
    assert "Traceback" not in log.read_text()
    assert not site.contacts.exists(), site.contacts.read_text()


def test_a_first_run_releases_commits_nothing_and_leaves_no_stage_out_of_date(released):
    headline = "Released: this model is live as release 1"
    assert headline in released.output
    assert headline in released.project.report.read_text()
    assert released.store.current.read_bytes() == released.project.model.read_bytes()
    assert released.run("git", "rev-list", "--count", "--all") == "1\n"
    assert released.run("dvc", "status", "--json", *STAGES[1:]).strip() == "{}"


def test_a_run_with_nothing_to_do_starts_no_server(released, tmp_path):
    site = released.copy(tmp_path)
    log = site.project.state / "server.log"
    log.unlink()
    assert "Nothing to release" in site.run("boxwright", "run")
    assert not log.exists()


def test_a_run_contacts_no_other_machine(released):
    assert not released.contacts.exists(), released.contacts.read_text()
    probe = "import sys\ntry: sys.audit('socket.gethostbyname', 'elsewhere')\nexcept OSError: pass"
    released.run("python", "-c", probe)  # only the event, to show that the watch is on
    assert released.contacts.read_text().startswith("elsewhere")
    released.contacts.unlink()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["schedule", "--cron", "nightly"], "--cron 'nightly'"),
        (["schedule", "--cron", "0 2 * * *", "--timezone", "Mars/Base"], "Mars/Base"),
        (["releases", "--fetch", "last"], "--fetch"),
    ],
)
def test_a_mistake_gets_a_short_message(released, arguments, named):
    (message,) = released.run("boxwright", *arguments, status=2).splitlines()
    assert named in message


def test_a_schedule_does_nothing_until_images_arrive_and_then_releases(schedule):
    site = schedule.site
    assert "<html" in httpx.get(schedule.address, follow_redirects=True, trust_env=False).text
    idle = wait_for(lambda: schedule.runs("COMPLETED"))[0]
    assert idle["auto_scheduled"]
    states = schedule.tasks(idle["id"])
    assert [name for name in STAGES if states[name] != "UpToDate"] == ["plan"]
    assert len(site.store.read().releases) == 1

    with FileLock(site.project.state / "run.lock"):  # so that no run sees half of them
        add_swatches(site.data, "train", 2, seed=10)

    def retrained():
        assert not schedule.runs("FAILED")
        return [run for run in schedule.runs("COMPLETED") if "release 2" in run["state"]["message"]]

    run = wait_for(retrained, seconds_between=2)[0]["id"]
    schedule.pause()
    assert site.store.read().live.decision.verdict.comparison.interval == (0, 0)
    assert site.store.current.read_bytes() == site.project.model.read_bytes()
    assert set(schedule.tasks(run).values()) == {"Completed"}
    artifacts = {found["key"]: found["data"] for found in schedule.find("artifacts", run)}
    assert "95% interval" in artifacts["release-decision"]
    assert "accuracy" in artifacts["figures"]
    logs = schedule.post("logs/filter", logs={"flow_run_id": {"any_": [run]}})
    assert any(line["message"].startswith("Epoch 1/") for line in logs)


def test_a_worse_model_is_held_back_after_a_cancelled_run_and_a_backlog(schedule):
    site = schedule.site
    schedule.pause()
    live = site.store.current.read_bytes()
    mislabel(site.data, "train")
    mislabel(site.data, "val")

    cancelled = schedule.trigger()
    stage = at_stage(schedule.process, "train")
    flow = next(p for p in stage.parents() if p.ppid() == schedule.process.pid)
    family = [flow, *flow.children(recursive=True)]
    first, *missed = (schedule.trigger(days_late) for days_late in (3, 2, 1))
    schedule.post(f"flow_runs/{cancelled}/set_state", state={"type": "CANCELLING"})
    wait_for(lambda: all_ended(family))

    wait_for(lambda: schedule.state(first)["type"] in ("COMPLETED", "FAILED"), seconds_between=2)
    assert schedule.state(first)["message"].startswith("Held back")
    assert schedule.state(first)["type"] == "COMPLETED"
    assert schedule.state(first)["name"] == "HeldBack"
    assert {schedule.state(run)["type"] for run in (cancelled, *missed)} == {"CANCELLED"}
    assert schedule.tasks(first)["download"] == "UpToDate"
    assert site.store.current.read_bytes() == live
    assert "worse than the live model" in site.project.report.read_text()
    # This one finds the schedule's server by itself.
    assert "Held back" in site.run("boxwright", "run")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_kills_and_a_full_disk_cost_nothing_and_a_clone_gets_it_all(released, schedule, tmp_path):
    site = released.copy(tmp_path, schedule.api)
    first = site.store.current.read_bytes()
    add_swatches(site.data, "train", 2, seed=20)

    def kill(process):
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        wait_for(lambda: all_ended(family))
        assert site.store.current.read_bytes() == first

    for name in STAGES:
        with site.start("boxwright", "run") as process:
            at_stage(process, name)
            kill(process)
    # The release's own steps are each interrupted in releases/test_store.py.
    with site.start("boxwright", "run") as process:
        at_stage(process, "report")
        with FileLock(site.project.state / "releases.lock"):
            assert any("release: running" in line for line in process.stdout)
            kill(process)
    (site.store.root / ".current.onnx.part").symlink_to("/dev/full")
    assert "No space left on device" in site.run("boxwright", "run", status=2)
    assert site.store.current.read_bytes() == first
    output = site.run("boxwright", "run")
    assert "report: up to date" in output
    assert "live as release 2" in output
    where = {"state": {"type": {"any_": ["RUNNING"]}}, "deployment_id": {"is_null_": True}}
    assert not schedule.post("flow_runs/filter", flow_runs=where)

    site.run("git", "add", ".")
    site.run("git", "-c", "user.name=Test", "-c", "user.email=t@example.org", "commit", "-m", "Two")
    site.run("git", "clone", ".", "../clone")
    clone = Site(tmp_path, "clone", schedule.api)
    clone.run("dvc", "pull")
    assert re.search(r"\n1 .*\n2 .* live", clone.run("boxwright", "releases"))
    output = clone.run("boxwright", "run")
    assert "train: up to date" in output
    assert "Nothing to release" in output
    assert clone.store.current.read_bytes() == site.store.current.read_bytes() != first
    clone.run("boxwright", "rollback")
    assert clone.store.current.read_bytes() == first
    report = clone.project.report.read_text()
    assert "release 1 is live" in report
    assert "live as release 2" not in report
    assert clone.run("dvc", "status", "--json", "report").strip() == "{}"


def test_only_what_may_succeed_next_time_is_retried(released, schedule, tmp_path):
    site = released.copy(tmp_path, schedule.api)
    (tmp_path / "flaky.sh").write_text(
        "echo try >> ../tries; [ $(wc -l < ../tries) = 1 ] && exit 75; echo Error: No.; exit 2"
    )
    site.project.pipeline.write_text("stages: {flaky: {cmd: sh ../flaky.sh}}")
    assert site.run("boxwright", "run", status=2).endswith("Error: No.\n")
    assert (tmp_path / "tries").read_text() == "try\ntry\n"
    assert re.search(r"Last run, .* Failed: No\.", site.run("boxwright", "releases"))
