"""A hash of the sources' content. `plan` asks on every run, so nothing heavy is imported here."""

import hashlib
import json
from pathlib import Path

from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.sources.fetch import local_copy
from boxwright_pipelines.datasets.sources.known import KNOWN_NAMES
from boxwright_pipelines.datasets.sources.listing import content_hashes, list_files, stamp_of
from boxwright_pipelines.datasets.sources.remote import list_remote, version_of
from boxwright_pipelines.datasets.sources.resolve import Source, as_mistake, resolve_sources


def fingerprint(params: DataParams, state: Path, base: Path | None = None) -> str:
    """Changes when a source's content does, and not when it is moved, copied or touched."""
    with as_mistake(state):
        sources = resolve_sources(params, state, base)
        return " ".join(source.prefix + _content(source, params) for source in sources)


def _content(source: Source, params: DataParams) -> str:
    assert source.state
    path = source.path
    if path is None:
        if source.given in KNOWN_NAMES:
            return source.given  # the code generates it or pins its checksum
        if version := params.checksum or version_of(list_remote(source.url, params.exclude)):
            return version
        path = local_copy(source.url, params, source.state)
    if path.is_dir():
        hashes = content_hashes(path, list_files(path, params.exclude), source.state)
        return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()
    return content_hashes(path.parent, {path.name: stamp_of(path)}, source.state)[path.name]
