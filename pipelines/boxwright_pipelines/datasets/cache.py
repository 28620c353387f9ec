"""Small tables in the project's state folder that save work and may be deleted at any time."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from boxwright.atomic import write_atomically

FORMAT_VERSION = 1


def read_cache(state: Path | None, name: str, key: str) -> dict[str, Any]:
    """The table last written under this name and key; empty if there is none to trust."""
    if state is None:
        return {}
    try:
        cached = json.loads((state / "data" / f"{name}.json").read_bytes())
    except (OSError, ValueError):
        return {}
    current = cached.get("format_version") == FORMAT_VERSION and cached["key"] == key
    return cached["table"] if current else {}


def write_cache(state: Path | None, name: str, key: str, table: Mapping[str, Any]) -> None:
    if state is not None:
        content = {"format_version": FORMAT_VERSION, "key": key, "table": table}
        write_atomically(state / "data" / f"{name}.json", json.dumps(content))
