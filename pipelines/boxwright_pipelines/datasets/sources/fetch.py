"""Turns any source into a folder on this machine."""

import atexit
import hashlib
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from posixpath import basename

from boxwright.errors import BoxwrightError
from boxwright.progress import track
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.cache import read_cache, write_cache
from boxwright_pipelines.datasets.sources.archives import is_archive, unpack
from boxwright_pipelines.datasets.sources.credentials import (
    public_source,
)
from boxwright_pipelines.datasets.sources.known import DEMO, KNOWN, Download
from boxwright_pipelines.datasets.sources.listing import hash_file, list_files, verify_checksum
from boxwright_pipelines.datasets.sources.remote import (
    RemoteFile,
    download,
    list_remote,
    version_of,
)
from boxwright_pipelines.datasets.sources.resolve import Source, as_mistake, refuse_checksum

_PARALLEL_DOWNLOADS = 8


def fetch(source: Source, params: DataParams) -> Path:
    """The folder that holds the source. Without a state, a copy lasts until the process ends."""
    path, state, shown = source.path, source.state, source.shown
    if path and path.is_dir():
        return path
    if state is None:
        state = Path(tempfile.mkdtemp(prefix="boxwright-"))
        atexit.register(shutil.rmtree, state, ignore_errors=True)
    with as_mistake(state):
        if path is None and source.given == DEMO:
            return _demo(state)
        if path is None and (downloads := KNOWN.get(source.given)):
            return _built(state / "data" / "source", repr(downloads), partial(_known, downloads))
        if path:
            verify_checksum(path, params.checksum, shown)
        else:
            path = local_copy(source.url, params, state)
        if path.is_dir():
            return path
        if not is_archive(path):
            raise BoxwrightError(
                f"{shown} is not a zip or tar. Give the folder or archive that holds both the "
                "images and their labels."
            )
        key = f"{params.checksum or hash_file(path)} {params.encoding}"
        build = partial(unpack, path, shown=shown, encoding=params.encoding)
        return _built(state / "data" / "source", key, build)


def local_copy(url: str, params: DataParams, state: Path) -> Path:
    """An up-to-date copy of a remote file or folder. Only what has changed is downloaded."""
    slot = state / "data" / "download"
    if params.checksum and (pinned := _place(slot, params.checksum)).exists():
        return pinned / "file"
    files = list_remote(url, params.exclude)
    if len(files) != 1 or files[0].name:
        refuse_checksum(params)
        return _mirror(url, files, state)
    version = version_of(files)
    if not version and not params.checksum:
        shutil.rmtree(slot, ignore_errors=True)  # nothing says that the last copy is current
    key = params.checksum or f"{url} {version}"
    return (
        _built(slot, key, lambda to: download(url, files[0], to / "file", params.checksum)) / "file"
    )


def _place(slot: Path, key: str) -> Path:
    return slot / hashlib.sha256(key.encode()).hexdigest()[:16]


def _built(slot: Path, key: str, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills for `key`: whole or absent, and the only one kept in `slot`."""
    folder = _place(slot, key)
    if not folder.exists():
        shutil.rmtree(slot, ignore_errors=True)
        scratch = slot / "unfinished"
        scratch.mkdir(parents=True)
        try:
            build(scratch)
            scratch.rename(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return folder


def _demo(state: Path) -> Path:
    from boxwright_pipelines.datasets import demo
    from boxwright_pipelines.datasets.demo import art

    code = " ".join(hash_file(Path(str(module.__file__))) for module in (demo, art))
    return _built(state / "data" / "source", code, demo.write_demo)


def _known(downloads: tuple[Download, ...], folder: Path) -> None:
    for known in downloads:
        target = folder / basename(known.url)
        download(known.url, list_remote(known.url, [])[0], target, known.checksum)
        if is_archive(target):
            unpack(target, folder, known.url)
            target.unlink()


def _mirror(url: str, files: list[RemoteFile], state: Path) -> Path:
    folder = _built(state / "data" / "download", public_source(url), lambda _: None)
    wanted = {file.name: file.version and f"{file.size} {file.version}" for file in files}
    versions = read_cache(state, "mirror", folder.name)
    current = {}
    for name in list_files(folder):
        if wanted.get(name) and wanted[name] == versions.get(name):
            current[name] = wanted[name]
        else:
            (folder / name).unlink()
    missing = [file for file in files if file.name not in current]

    def get(file: RemoteFile) -> None:
        download(url, file, folder / file.name, quiet=True)
        current[file.name] = wanted[file.name]

    try:
        with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool:
            list(track(pool.map(get, missing), f"Downloading {public_source(url)}", len(missing)))
    finally:  # so that an interrupted download goes on where it stopped
        write_cache(state, "mirror", folder.name, current)
    return folder
