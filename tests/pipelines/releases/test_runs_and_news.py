import json
import stat
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.release import ReleaseParams
from boxwright_pipelines.project.notify import STASH, VARIABLE, notify_url, stash_notify_url
from boxwright_pipelines.releases import runs
from boxwright_pipelines.releases.manual import listing

TOKEN = "s3cret-token"


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200 and self.path == f"/{TOKEN}":
            self.server.received.append((body["type"], body["message"]))
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.status, server.received = 200, []
        server.url = f"json://127.0.0.1:{server.server_port}/{TOKEN}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_news_that_could_not_be_sent_goes_with_the_next_run(project, hook, capsys, caplog):
    rules = ReleaseParams(notify=hook.url)
    hook.status = 500
    runs.start(project, rules)
    runs.announce(project, "Held back", "warning")
    assert "nothing could be sent to json://***" in (printed := capsys.readouterr().err)
    hook.status = 200
    for _ in range(2):
        runs.start(project, rules)
        runs.finish(project, "Held back")
    assert hook.received == [("warning", "Held back")]
    assert TOKEN not in printed + caplog.text + (project.state / runs.FILE_NAME).read_text()


def test_a_failure_is_sent_and_listed_even_if_params_yaml_is_the_cause(project, hook):
    runs.start(project, ReleaseParams(notify=hook.url))
    project.params.write_text("[")
    runs.fail(project, "params.yaml: not valid YAML.")
    assert hook.received == [("failure", "Failed: params.yaml: not valid YAML.")]
    assert listing(project).endswith("Failed: params.yaml: not valid YAML.")


def test_a_killed_run_is_told_from_one_in_progress(project):
    with runs.run_lock(project):
        runs.start(project, ReleaseParams())
        assert "in progress" in listing(project)
    assert "stopped or killed" in listing(project)


def test_the_url_stays_on_this_machine(project, tmp_path, monkeypatch):
    url = f"json://127.0.0.1/{TOKEN}"
    assert stash_notify_url(url, project.state) == "json://***"
    assert stat.S_IMODE((project.state / STASH).stat().st_mode) == 0o600
    assert notify_url("json://***", project.state) == url
    with pytest.raises(BoxwrightError, match=VARIABLE):
        notify_url("json://***", tmp_path)
    monkeypatch.setenv(VARIABLE, url)
    assert notify_url("json://***", tmp_path) == url


@pytest.mark.parametrize("url", [f"pigeon://{TOKEN}", TOKEN])
def test_a_wrong_url_is_refused_without_being_shown(tmp_path, caplog, url):
    with pytest.raises(BoxwrightError, match="no URL that Apprise knows") as refusal:
        notify_url(url, tmp_path)
    assert TOKEN not in str(refusal.value) + caplog.text
