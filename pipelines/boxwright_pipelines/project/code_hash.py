"""Fingerprints the code that a stage runs: its definitions, and all of ours that they name.

Definitions are hashed from their syntax trees without docstrings, so that comments, layout and
the rest of their modules do not count.
"""

import ast
import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from boxwright.atomic import write_atomically

_OURS = ("boxwright", "boxwright_components", "boxwright_pipelines")
# What the first two decide reaches a stage through its plan, and the last two change no result.
_PASSED_OVER = (
    "boxwright_pipelines.config.",
    "boxwright_pipelines.project.",
    "boxwright.progress.",
    "boxwright.errors.",
    "boxwright.__version__",
)
_ON_IMPORT = ""  # stands for a module's statements that define no name

# By name: a hash of its definition, and the dotted names that this uses.
Definitions = dict[str, tuple[str, list[str]]]


class CodeHasher:
    """`cache_file` keeps what was parsed, because `plan` runs on every `dvc repro`."""

    def __init__(self, cache_file: Path) -> None:
        self._cache_file = cache_file
        self._stored: dict[str, Definitions] = {}
        self._used: dict[str, Definitions] = {}
        self._modules: dict[str, Definitions] = {}
        with suppress(OSError, ValueError):
            self._stored = json.loads(cache_file.read_bytes())

    def hash(self, *roots: str) -> str:
        """Each root is the dotted name of a definition or of a whole module."""
        digests: dict[str, str] = {}
        seen, waiting = set(), list(roots)
        while waiting:
            dotted = waiting.pop()
            if dotted in seen or f"{dotted}.".startswith(_PASSED_OVER):
                continue
            seen.add(dotted)
            module, name = _split(dotted)
            definitions = self._definitions(module)
            for each in definitions.keys() & {name, _ON_IMPORT} if name else definitions:
                digests[f"{module}.{each}"], uses = definitions[each]
                waiting += uses
            digests |= _templates(module)
        return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()[:16]

    def save(self) -> None:
        if self._used.keys() != self._stored.keys():
            write_atomically(self._cache_file, json.dumps(self._used))

    def _definitions(self, module: str) -> Definitions:
        if module not in self._modules:
            source = _source(module)
            key = hashlib.sha256(f"{module} {source} {_source(__name__)}".encode()).hexdigest()
            self._used[key] = self._stored.get(key) or _parse(module, source)
            self._modules[module] = self._used[key]
        return self._modules[module]


def _parse(module: str, source: str) -> Definitions:
    tree = ast.parse(source)
    imported: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and str(node.module).partition(".")[0] in _OURS:
            imported |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
        elif isinstance(node, ast.Import):
            imported |= {a.asname or a.name: a.name for a in node.names if a.name in _OURS}
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [each for each in body if not _is_docstring(each)] or [ast.Pass()]
    statements: dict[str, list[ast.stmt]] = {}
    for statement in tree.body:
        for name in _names_defined(statement):
            statements.setdefault(name, []).append(statement)
    meanings = imported | {name: f"{module}.{name}" for name in statements if name}

    definitions: Definitions = {name: ("", [target]) for name, target in imported.items()}
    for name, nodes in statements.items():
        uses = [meanings[first] + rest for first, rest in _uses(nodes) if first in meanings]
        text = "\n".join(map(ast.unparse, nodes))
        definitions[name] = hashlib.sha256(text.encode()).hexdigest()[:16], sorted(set(uses))
    return definitions


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _names_defined(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom | ast.Pass):
        return []
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
    return [name.id for name in names if isinstance(name.ctx, ast.Store)] or [_ON_IMPORT]


def _uses(nodes: Iterable[ast.AST]) -> Iterator[tuple[str, str]]:
    """Each name, with the attribute that is taken of it: `plans.TrainPlan` is not all of plans."""
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            yield node.value.id, f".{node.attr}"
        elif isinstance(node, ast.Name):
            yield node.id, ""
        else:
            yield from _uses(ast.iter_child_nodes(node))


def _split(dotted: str) -> tuple[str, str]:
    """The module that a dotted name starts with, and the name after it, if any."""
    module, name = dotted, ""
    while not _file(module):
        module, _, name = module.rpartition(".")
    return module, name


@cache
def _file(module: str) -> Path | None:
    """The module's file, found without importing it; None if the name is not a module's."""
    package, *parts = module.split(".")
    spec = find_spec(package)
    assert spec
    assert spec.origin
    # By the folder's own list, since on macOS `Detections.py` would be `detections.py`.
    base = Path(spec.origin).parent.joinpath(*parts)
    files = (base / "__init__.py", base.with_suffix(".py"))
    return next((f for f in files if f.is_file() and f in set(f.parent.iterdir())), None)


@cache
def _source(module: str) -> str:
    return Path(str(_file(module))).read_text(encoding="utf-8")


@cache
def _templates(module: str) -> dict[str, str]:
    """The files of a `templates` folder beside the module."""
    folder = Path(str(_file(module))).parent / "templates"
    return {file.name: file.read_text(encoding="utf-8") for file in folder.glob("*.*")}
