import base64
import hashlib
import io
import resource
import shutil
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import fsspec
import pytest

from boxwright.errors import BoxwrightError, TransientError
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.sources import archives, known, remote
from boxwright_pipelines.datasets.sources.credentials import public_source, stash_credentials
from boxwright_pipelines.datasets.sources.fingerprint import fingerprint
from tests.pipelines.datasets.writers import (
    BOX,
    boxes_of,
    jpeg,
    plain_labels,
    put,
    read,
    voc_text,
    write_voc,
)

LABELS = plain_labels(3)


def zipped(labels=LABELS, **more):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, boxes in labels.items():
            archive.writestr(f"parts/{name}.jpg", jpeg(name))
            archive.writestr(f"parts\\{name}.xml", voc_text(boxes))
            archive.writestr(f"__MACOSX/parts/._{name}.jpg", "litter")
        for name, content in more.items():
            archive.writestr(name, content)
    return file.getvalue()


@pytest.fixture
def server(monkeypatch):
    """Serves `body` on loopback. Each answer first takes one of `faults`: a status, or "cut"."""
    monkeypatch.setattr(remote, "RETRY_PAUSES", (0, 0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    site = SimpleNamespace(body=zipped(), etag=None, faults=[], requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append((self.path, self.headers["Authorization"]))
            fault = site.faults.pop(0) if site.faults else 200
            self.send_response(200 if fault == "cut" else fault)
            self.send_header("Content-Length", str(len(site.body)))
            if site.etag:
                self.send_header("ETag", site.etag)
            self.end_headers()
            self.wfile.write(site.body[:100] if fault == "cut" else site.body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        site.url = f"http://127.0.0.1:{http.server_port}/parts.zip"
        yield site
        http.shutdown()


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_reads_as_its_folder_does(tmp_path, kind):
    folder = write_voc(tmp_path / "source", {"pièce 零件": [BOX]})
    assert read(shutil.make_archive(tmp_path / "a", kind, folder)).digest == read(folder).digest


@pytest.mark.parametrize("name", ["../out.txt", "a/../../out.txt", "..\\out.txt", "{}/out.txt"])
def test_an_archive_member_cannot_land_outside_its_folder(tmp_path, name):
    archive = put(tmp_path / "a.zip", zipped(**{name.format(tmp_path): "x"}))
    with pytest.raises(BoxwrightError, match="would land outside"):
        read(archive, tmp_path / "state")
    assert files_in(tmp_path) == [archive]


def test_an_archives_links_are_not_made(tmp_path):
    folder = write_voc(tmp_path / "source", LABELS)
    (folder / "images" / "img0.jpg").unlink()
    (folder / "images" / "img0.jpg").symlink_to(put(tmp_path / "private.jpg", jpeg("private")))
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(folder, "parts")
    assert list(boxes_of(read(tmp_path / "a.tar", max_unusable=1))) == ["img1", "img2"]


def test_an_archive_past_the_limit_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_RATIO_FROM_BYTES", 0)
    archive = put(tmp_path / "a.zip", zipped(zeros=bytes(5_000_000)))
    with pytest.raises(BoxwrightError, match="over the limit"):
        read(archive, tmp_path / "state")
    assert files_in(tmp_path) == [archive]


@pytest.mark.parametrize(
    ("content", "message"),
    [(zipped()[:-60], "cannot be unpacked"), (b"<html>", "not a zip or tar")],
    ids=["cut", "page"],
)
def test_a_file_that_is_no_whole_archive_is_refused(tmp_path, content, message):
    with pytest.raises(BoxwrightError, match=message):
        read(put(tmp_path / "a.zip", content))


def test_a_download_is_retried_until_it_is_whole(server):
    server.faults = [503, 200, "cut", 500]
    assert boxes_of(read(server.url)) == LABELS


@pytest.mark.parametrize(
    ("faults", "checksum", "message"),
    [
        ([404], None, "HTTP 404"),
        (["cut"] * 9, None, "Cannot fetch"),
        ([], "sha256:" + "0" * 64, "has the checksum sha256:"),
    ],
)
def test_a_failed_download_leaves_nothing(server, tmp_path, faults, checksum, message):
    server.faults = list(faults)
    with pytest.raises(BoxwrightError, match=message) as raised:
        read(server.url, tmp_path, checksum=checksum)
    assert isinstance(raised.value, TransientError) == ("cut" in faults)  # the flow retries those
    assert not files_in(tmp_path)


def test_a_pinned_download_is_fetched_once(server, tmp_path):
    checksum = hashlib.sha1(server.body).hexdigest()
    first = read(server.url, tmp_path, checksum=checksum)
    server.requests.clear()
    assert fingerprint(DataParams(source=server.url, checksum=checksum), tmp_path)
    assert read(server.url, tmp_path, checksum=checksum).digest == first.digest
    assert not server.requests


@pytest.mark.parametrize("etags", [(None, None), ('"1"', '"2"')])
def test_a_changed_download_is_noticed(server, tmp_path, etags):
    params = DataParams(source=server.url)
    server.etag = etags[0]
    before = fingerprint(params, tmp_path)
    assert (boxes_of(read(server.url, tmp_path)), fingerprint(params, tmp_path)) == (LABELS, before)
    server.body, server.etag = zipped(plain_labels(4)), etags[1]
    assert fingerprint(params, tmp_path) != before
    assert len(read(server.url, tmp_path).samples) == 4


def test_a_known_name_is_downloaded_verified_and_kept(server, tmp_path, monkeypatch):
    pinned = known.Download(server.url, f"md5:{hashlib.md5(server.body).hexdigest()}")
    monkeypatch.setitem(known.KNOWN, "bananas", (pinned,))
    monkeypatch.chdir(tmp_path)
    assert boxes_of(read("bananas", tmp_path / "state")) == LABELS
    server.body = zipped(plain_labels(4))
    assert boxes_of(read("bananas", tmp_path / "state")) == LABELS
    with pytest.raises(BoxwrightError, match="has the checksum"):
        read("bananas")
    write_voc(tmp_path / "bananas", {"own": [BOX]})
    assert list(boxes_of(read("bananas"))) == ["own"]


def test_a_remote_folder_is_mirrored_as_it_changes(tmp_path):
    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    for name in "abc":
        memory.pipe(
            {f"{url}/{name}.jpg": jpeg(name), f"{url}/{name}.xml": voc_text([BOX]).encode()}
        )
    assert list(boxes_of(read(url, tmp_path))) == ["a", "b", "c"]
    before = fingerprint(DataParams(source=url), tmp_path)
    memory.rm([f"{url}/c.jpg", f"{url}/c.xml"])
    memory.pipe(f"{url}/b.xml", voc_text([]).encode())
    assert fingerprint(DataParams(source=url), tmp_path) != before
    assert boxes_of(read(url, tmp_path)) == {"a": [BOX], "b": []}


def test_credentials_reach_the_server_and_nothing_else(server, tmp_path, capsys, monkeypatch):
    url = server.url.replace("//", "//ann:s3cret%21@") + "?key=t0ken-t0ken"
    public = stash_credentials(url, tmp_path)
    assert (tmp_path / "credentials.json").stat().st_mode & 0o077 == 0
    server.faults = [503]
    assert boxes_of(read(public, tmp_path)) == LABELS
    login = f"Basic {base64.b64encode(b'ann:s3cret!').decode()}"
    assert set(server.requests) == {("/parts.zip?key=t0ken-t0ken", login)}
    server.faults = [401]
    with pytest.raises(BoxwrightError) as refusal:
        read(url)
    written = [p.read_bytes() for p in files_in(tmp_path / "data")]
    seen = f"{public} {refusal.value} {capsys.readouterr()} {written}"
    assert "s3cret" not in seen
    assert "t0ken" not in seen

    with pytest.raises(BoxwrightError, match="BOXWRIGHT_SOURCE_URL"):
        read(public, tmp_path / "clone")
    monkeypatch.setenv("BOXWRIGHT_SOURCE_URL", url)
    assert boxes_of(read(public, tmp_path / "clone")) == LABELS


@pytest.mark.parametrize(
    ("source", "public"),
    [
        ("https://token@host/a.zip", "https://***@host/a.zip"),
        ("https://me:p@ss@host:8/a.zip?sig=1#x", "https://***@host:8/a.zip?***"),
        ("s3://key:se/cr+et@bucket/data", "s3://***@bucket/data"),
        ("s3://key:12/cr+et@bucket/data", "s3://***@bucket/data"),
        ("https://me:#pass?@host/a.zip", "https://***@host/a.zip"),
        ("https://host:8080/v@2/a.zip?dl=1", "https://host:8080/v@2/a.zip?dl=1"),
        ("photos/me@work?", "photos/me@work?"),
    ],
)
def test_only_the_secret_parts_of_a_source_are_hidden(source, public):
    assert public_source(source) == public_source(public) == public


def test_a_tars_second_names_are_unpacked_from_the_first(tmp_path):
    folder = write_voc(tmp_path / "source", LABELS)
    for name in ("img1", "img2"):
        (folder / "Annotations" / f"{name}.xml").unlink()
        (folder / "Annotations" / f"{name}.xml").hardlink_to(folder / "Annotations" / "img0.xml")
    assert boxes_of(read(shutil.make_archive(tmp_path / "a", "gztar", folder))) == LABELS


def test_folders_nested_past_the_limit_are_refused(tmp_path):
    with pytest.raises(BoxwrightError, match="limit of 100 folders"):
        read(put(tmp_path / "a.zip", zipped(**{"a/" * 1200 + "x.txt": "x"})))


def test_a_full_disk_is_not_blamed_on_the_connection(server, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(BoxwrightError, match="File too large") as raised:
            read(server.url, tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "connection" not in str(raised.value)
    assert len(server.requests) == 2  # one to look and one to fetch: it is not tried again
