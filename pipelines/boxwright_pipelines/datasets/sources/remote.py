"""Sources on other machines: HTTP(S) through httpx, and everything else through fsspec."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from boxwright.atomic import replacing
from boxwright.errors import BoxwrightError, TransientError
from boxwright.progress import progress, say
from boxwright_pipelines.datasets.sources.archives import DISK_ERRORS, MAX_UNPACKED_BYTES
from boxwright_pipelines.datasets.sources.credentials import public_source, redact, split_user
from boxwright_pipelines.datasets.sources.listing import is_passed_over, verify_checksum

T = TypeVar("T")

RETRY_PAUSES = (0.5, 2.0, 5.0)  # seconds
_TO_CONNECT, _BETWEEN_BYTES = 10, 60  # seconds
_CHUNK = 1 << 20
_PASSING_STATUSES = (408, 425, 429)  # besides 5xx
# What the fsspec file systems call the thing that changes with a file's content.
_VERSION_KEYS = ("ETag", "etag", "md5Hash", "sha", "checksum", "CRC")
_TIME_KEYS = ("mtime", "LastModified", "last_modified", "updated", "modify", "created")


@dataclass(frozen=True)
class RemoteFile:
    name: str  # within the source; empty if the source is this one file
    size: int | None
    version: str | None  # changes when the content does; None if the server does not say
    chunks: Callable[[], Iterator[bytes]]


def list_remote(url: str, exclude: list[str]) -> list[RemoteFile]:
    """The file at `url`, or the files under it. Downloads none of them."""
    if url.lower().startswith(("http://", "https://")):
        return [_retrying(url, partial(_http_file, url))]
    return _retrying(url, partial(_fsspec_files, url, exclude))


def version_of(files: list[RemoteFile]) -> str | None:
    if not all(file.version for file in files):
        return None
    listing = json.dumps([(file.name, file.size, file.version) for file in files])
    return hashlib.sha256(listing.encode()).hexdigest()


def download(
    url: str, file: RemoteFile, target: Path, checksum: str | None = None, *, quiet: bool = False
) -> None:
    """Fetch one file. `target` appears only when it is whole and verified."""
    shown = public_source(url)

    def attempt() -> None:
        meter = (
            nullcontext(lambda _: None) if quiet else progress(f"Downloading {shown}", file.size)
        )
        with meter as advance, replacing(target) as scratch:
            with scratch.open("wb") as written:
                for chunk in file.chunks():
                    advance(written.write(chunk))
                    if max(written.tell(), file.size or 0) > MAX_UNPACKED_BYTES:
                        raise BoxwrightError(
                            f"{shown} is over the limit of {MAX_UNPACKED_BYTES / 1e9:,.0f} GB. "
                            "Fetch it yourself and give the folder."
                        )
            verify_checksum(scratch, checksum, shown)

    _retrying(url, attempt)


def _retrying(url: str, action: Callable[[], T]) -> T:
    pauses = list(RETRY_PAUSES)
    while True:
        try:
            return action()
        except BoxwrightError:
            raise
        except Exception as error:  # each file system has exceptions of its own
            if getattr(error, "errno", None) in DISK_ERRORS:
                raise
            reason = redact(_reason(error), url)
            lasting = isinstance(error, FileNotFoundError | PermissionError | ValueError)
            if lasting or not pauses:
                # `from None`, because the library's exception may hold the credentials.
                raise (BoxwrightError if lasting else TransientError)(
                    f"Cannot fetch {public_source(url)}: {reason}. "
                    "Check data.source, its credentials and the connection."
                ) from None
        say(f"{public_source(url)}: {reason}; trying again")
        time.sleep(pauses.pop(0))


def _reason(error: BaseException) -> str:
    """The innermost cause: "Connection refused", without the layers of pools around it."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, FileNotFoundError):
        return "not found"
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(text.split())


@contextmanager
def _http_get(url: str) -> Iterator[Any]:
    import httpx

    address, user = split_user(url)
    with httpx.stream(
        "GET",
        address,
        auth=user,
        headers={"Accept-Encoding": "identity"},
        follow_redirects=True,
        timeout=httpx.Timeout(_BETWEEN_BYTES, connect=_TO_CONNECT),
    ) as response:
        status = response.status_code
        if status >= 400:
            passing = status >= 500 or status in _PASSING_STATUSES
            raise (ConnectionError if passing else ValueError)(
                f"HTTP {status} {response.reason_phrase}"
            )
        yield response


def _http_file(url: str) -> RemoteFile:
    def chunks() -> Iterator[bytes]:
        with _http_get(url) as response:
            yield from response.iter_bytes(_CHUNK)

    # GET without reading the body, because a signed URL is not valid for HEAD. Last-Modified
    # counts whole seconds, so it cannot stand in for an ETag.
    with _http_get(url) as response:
        size = response.headers.get("Content-Length", "")
        return RemoteFile(
            "", int(size) if size.isdecimal() else None, response.headers.get("ETag"), chunks
        )


def _fsspec_files(url: str, exclude: list[str]) -> list[RemoteFile]:
    system, path = _file_system(url)
    try:
        info = system.info(path)
    except Exception as error:
        if type(error).__name__ != "NoCredentialsError":  # botocore's, which may not be installed
            raise
        info = None
    if info is None:  # a public bucket needs none
        system, path = _file_system(url, anon=True)
        info = system.info(path)

    def describe(name: str, info: dict[str, Any]) -> RemoteFile:
        def chunks() -> Iterator[bytes]:
            with system.open(info["name"], "rb") as file:
                yield from iter(partial(file.read, _CHUNK), b"")

        versions = (str(info[key]) for key in (*_VERSION_KEYS, *_TIME_KEYS) if info.get(key))
        return RemoteFile(name, info.get("size"), next(versions, None), chunks)

    if info["type"] != "directory":
        return [describe("", info)]
    files = []
    for full, info in sorted(system.find(path, detail=True).items()):
        parts = full.lstrip("/").removeprefix(path.strip("/")).lstrip("/").split("/")
        above = ("/".join(parts[: end + 1]) for end in range(len(parts)))
        # `..` counts as hidden, so no name leads out of the folder.
        if all(parts) and "\\" not in full and not any(is_passed_over(p, exclude) for p in above):
            files.append(describe("/".join(parts), info))
    return files


def _file_system(url: str, **options: Any) -> tuple[Any, str]:
    import fsspec

    options["skip_instance_cache"] = True  # a cached listing would hide changes
    address, user = split_user(url)
    is_s3 = urlsplit(address).scheme in ("s3", "s3a")
    if is_s3 and user:
        url, options["key"], options["secret"] = address, *user
    try:
        return fsspec.url_to_fs(url, **options)
    except ImportError as error:
        remedy = 'Install the s3 extra: pip install ".[train,s3]"' if is_s3 else str(error)
        raise BoxwrightError(f"{public_source(url)} needs another package. {remedy}") from None
