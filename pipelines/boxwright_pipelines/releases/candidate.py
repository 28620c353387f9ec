"""The model that the pipeline has just built, and what a release of it would hold."""

import hashlib
import json
import struct
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import onnx

from boxwright import __version__
from boxwright.metadata import METADATA_KEY, ModelInfo
from boxwright_pipelines.config.detect import DetectParams, Target
from boxwright_pipelines.datasets.dataset import Dataset
from boxwright_pipelines.datasets.sources.credentials import public_source
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.releases.census import take_census
from boxwright_pipelines.releases.records import MODEL, Identity, Provenance
from boxwright_pipelines.releases.store import CHECKPOINT

INT8_MODEL = "model.int8.onnx"


def describe_candidate(project: Project, dataset: Dataset, int8: bool) -> Provenance:
    """With `int8`, the INT8 file is served if it passed its check at export."""
    exports = {path.name: _read_export(path) for path in sorted(project.export.glob("*.onnx"))}
    served = INT8_MODEL if int8 and INT8_MODEL in exports else MODEL
    info, _ = exports[served]
    behaviour = hashlib.sha256(b"".join(digest for _, digest in exports.values()))
    behaviour.update(b"" if served == MODEL else served.encode())
    planned = project.planned_source
    sources = planned.read_text(encoding="utf-8").splitlines() if planned.exists() else []
    return Provenance(
        identity=Identity(
            weights=_weights_hash(project.checkpoint), behaviour=behaviour.hexdigest()
        ),
        model=info.model,
        classes=info.classes,
        metrics=json.loads(project.metrics.read_bytes())["test"],
        source="\n".join(map(public_source, sources)),
        data_hash=info.data_hash,
        code_hash=info.code_hash,
        boxwright_version=__version__,
        census=take_census(dataset),
        served=served,
    )


def planned_targets(plans: Path, classes: Sequence[str]) -> dict[str, Target]:
    """The operating points that a model was built for, of the classes that have any."""
    planned = json.loads((plans / "evaluate.json").read_bytes())["detect"]
    keys = planned.keys() & {"min_recall", "min_precision", "thresholds"}
    targets = DetectParams.model_validate({key: planned[key] for key in keys}).targets(classes)
    return {name: t for name, t in zip(classes, targets, strict=True) if t != Target()}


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
    """The file's metadata, and a hash of all in it that bears on its predictions."""
    model = onnx.load(path)
    text = {p.key: p.value for p in model.metadata_props}[METADATA_KEY]
    # From the stored text, so that a file's hash outlasts additions to ModelInfo.
    metadata = {**json.loads(text), "data_hash": "", "code_hash": ""}
    metadata.pop("reference", None)
    digest = hashlib.sha256(json.dumps(metadata, ensure_ascii=False).encode())
    digest.update(model.graph.SerializeToString(deterministic=True))
    return ModelInfo.from_json(text), digest.digest()


def _weights_hash(checkpoint: Path) -> str:
    """A hash of the tensors. A safetensors file has its header's length, the header, then them."""
    with checkpoint.open("rb") as file:
        (header_length,) = struct.unpack("<Q", file.read(8))
        file.seek(header_length, 1)
        return hashlib.file_digest(file, "sha256").hexdigest()
