"""A hash of the source's content, for the `plan` stage."""

import hashlib
import json
from pathlib import Path

from boxwright_pipelines.datasets.listing import content_hashes, list_files
from boxwright_pipelines.datasets.settings import DataParams


def fingerprint(params: DataParams, state: Path | None) -> str:
    if params.source == "demo":
        return "demo"
    root = Path(params.source).expanduser()
    hashes = content_hashes(root, list_files(root, params.exclude), state)
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()
