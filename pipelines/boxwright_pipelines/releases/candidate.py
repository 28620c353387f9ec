"""The model that the pipeline has just built, and what a release of it would hold."""

import hashlib
import json
import struct
from dataclasses import replace
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import onnx

from boxwright import __version__
from boxwright.metadata import METADATA_KEY, ModelInfo
from boxwright_pipelines.datasets.sources.credentials import public_source
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.releases.records import Identity, Provenance
from boxwright_pipelines.releases.store import CHECKPOINT


def describe_candidate(project: Project) -> Provenance:
    exports = {path: _read_export(path) for path in sorted(project.export.glob("*.onnx"))}
    info, _ = exports[project.model]
    source = project.planned_source
    behaviour = hashlib.sha256(b"".join(digest for _, digest in exports.values())).hexdigest()
    return Provenance(
        identity=Identity(weights=_weights_hash(project.checkpoint), behaviour=behaviour),
        model=info.model,
        classes=info.classes,
        figures=json.loads(project.metrics.read_bytes())["test"],
        source=public_source(source.read_text(encoding="utf-8")) if source.exists() else "",
        data_hash=info.data_hash,
        code_hash=info.code_hash,
        boxwright_version=__version__,
    )


def candidate_files(project: Project) -> dict[str, Path | str]:
    """By name in the release: a file to copy, or a text.

    The parameters come from the plans and not from params.yaml, which may have been edited since
    and may hold credentials.
    """
    lock = project.pipeline.with_suffix(".lock")
    built = [*project.export.iterdir(), project.metrics, project.pipeline, lock]
    return {
        **{path.name: path for path in built if path.is_file() and path.name[0] != "."},
        **{f"plan/{path.name}": path for path in sorted(project.plans.glob("[!.]*.json"))},
        CHECKPOINT: project.checkpoint,
        "packages.txt": _installed_packages(),
    }


@cache
def _installed_packages() -> str:
    packages = (distribution.metadata for distribution in distributions())
    return "".join(sorted({f"{package['Name']}=={package['Version']}\n" for package in packages}))


def _read_export(path: Path) -> tuple[ModelInfo, bytes]:
    """The file's metadata, and a hash of all in it that bears on its answers."""
    model = onnx.load(path)
    info = ModelInfo.from_json({p.key: p.value for p in model.metadata_props}[METADATA_KEY])
    digest = hashlib.sha256(replace(info, data_hash="", code_hash="").to_json().encode())
    digest.update(model.graph.SerializeToString(deterministic=True))
    return info, digest.digest()


def _weights_hash(checkpoint: Path) -> str:
    """A hash of the tensors. A safetensors file has its header's length, the header, then them."""
    with checkpoint.open("rb") as file:
        (header_length,) = struct.unpack("<Q", file.read(8))
        file.seek(header_length, 1)
        return hashlib.file_digest(file, "sha256").hexdigest()
