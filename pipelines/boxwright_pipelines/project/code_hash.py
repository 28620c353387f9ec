"""Fingerprints a stage's code: its module, and every module of ours that it imports."""

import hashlib
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

# Matching lines is ten times as quick as parsing, and `plan` runs on every `dvc repro`.
_IMPORT = re.compile(
    r"^\s*(?:from (boxwright[\w.]*) import (\([^)]*\)|.*)|import (boxwright[\w.]*))", re.M
)
# What these decide reaches a stage through its plan, so a change to them needs no rerun by itself.
_SPOKEN_FOR = (
    "boxwright",
    "boxwright_pipelines.project.plans",
    "boxwright_pipelines.config.params",
)


def code_hash(module: str) -> str:
    seen: set[str] = set()
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name not in seen and name not in _SPOKEN_FOR and _file(name):
            seen.add(name)
            waiting += _imports(name)
    digest = hashlib.sha256()
    for name in sorted(seen):
        digest.update(f"{name}\0{_text(name)}\0".encode())
    return digest.hexdigest()[:16]


@cache
def _file(module: str) -> Path | None:
    """The module's file, found without importing it; None if the name is not a module's."""
    package, *parts = module.split(".")
    spec = find_spec(package)
    assert spec
    assert spec.origin
    base = Path(spec.origin).parent.joinpath(*parts)
    return next((f for f in (base / "__init__.py", base.with_suffix(".py")) if f.is_file()), None)


@cache
def _text(module: str) -> str:
    """The module's source, and that of the templates in a `templates` folder that it names."""
    file = _file(module)
    assert file
    source = file.read_text(encoding="utf-8")
    templates = sorted((file.parent / "templates").glob("*.*")) if "templates" in source else []
    return source + "".join(template.read_text(encoding="utf-8") for template in templates)


@cache
def _imports(module: str) -> list[str]:
    found = []
    for parent, names, whole in _IMPORT.findall(_text(module)):
        found += (
            [whole] if whole else [parent, *(f"{parent}.{n}" for n in re.findall(r"\w+", names))]
        )
    return found
