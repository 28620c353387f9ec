"""A hash of the source's content. `plan` asks on every run, so nothing heavy is imported here."""

import hashlib
import json
from pathlib import Path

from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.sources.credentials import restore_credentials
from boxwright_pipelines.datasets.sources.fetch import as_mistake, local_copy, local_path
from boxwright_pipelines.datasets.sources.known import KNOWN_NAMES
from boxwright_pipelines.datasets.sources.listing import content_hashes, list_files, stamp_of
from boxwright_pipelines.datasets.sources.remote import list_remote, version_of


def fingerprint(params: DataParams, state: Path) -> str:
    """Changes when the source's content does, and not when it is moved, copied or touched."""
    path = local_path(params)
    if path is None and params.source in KNOWN_NAMES:
        return params.source  # the code generates it or pins its checksum
    with as_mistake(params.source):
        if path is None:
            if params.checksum:
                return params.checksum
            url = restore_credentials(params.source, state)
            if version := version_of(list_remote(url, params.exclude)):
                return version
            path = local_copy(url, params, state)
        if path.is_dir():
            hashes = content_hashes(path, list_files(path, params.exclude), state)
            return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()
        return content_hashes(path.parent, {path.name: stamp_of(path)}, state)[path.name]
