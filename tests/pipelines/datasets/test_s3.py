import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.sources.fingerprint import fingerprint
from tests.pipelines.datasets.writers import BOX, boxes_of, jpeg, read, voc_text

pytest.importorskip("s3fs", reason="the s3 extra is not installed")


class Bucket(BaseHTTPRequestHandler):
    """Just enough of S3 to list and read `server.objects`, for the key "dummy"."""

    def do_GET(self):
        url, objects = urlsplit(self.path), self.server.objects
        key = url.path.removeprefix("/bucket").lstrip("/")
        prefix = parse_qs(url.query).get("prefix", [""])[0]
        listing = "".join(
            f"<Contents><Key>{name}</Key><Size>{len(content)}</Size>"
            f"<ETag>{hashlib.md5(content).hexdigest()}</ETag></Contents>"
            for name, content in objects.items()
            if name.startswith(prefix)
        )
        listing = f"<ListBucketResult><KeyCount>1</KeyCount>{listing}</ListBucketResult>"
        body = objects.get(key, b"") if key else listing.encode()
        allowed = self.server.is_public or "Credential=dummy/" in self.headers["Authorization"]
        self.send_response(403 if not allowed else 200 if body else 404)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.md5(body).hexdigest())
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("keys", ["dummy:dum/my@", ""])
def test_a_folder_on_s3_is_read_with_the_keys_in_its_url_or_none(tmp_path, monkeypatch, keys):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.is_public = not keys
        server.objects = {"parts/a.jpg": jpeg("a"), "parts/a.xml": voc_text([BOX]).encode()}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        url = f"s3://{keys}bucket/parts"
        try:
            assert boxes_of(read(url, tmp_path)) == {"a": [BOX]}
            before = fingerprint(DataParams(source=url), tmp_path)
            server.objects["parts/a.xml"] = voc_text([("no", 1, 1, 9, 9)]).encode()
            assert fingerprint(DataParams(source=url), tmp_path) != before
            assert boxes_of(read(url, tmp_path)) == {"a": [("no", 1, 1, 9, 9)]}
        finally:
            server.shutdown()
