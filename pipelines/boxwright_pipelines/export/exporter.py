"""Writes the ONNX file once it is proved to predict as the checkpoint does, then its variants."""

import json
from dataclasses import replace

from boxwright.atomic import write_atomically
from boxwright.progress import say
from boxwright_pipelines.artifacts import Artifacts
from boxwright_pipelines.config.detect import DetectParams
from boxwright_pipelines.config.export import ExportParams
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.evaluation.results import load_reference, load_thresholds
from boxwright_pipelines.export.graph import finish_model, trace_network
from boxwright_pipelines.export.proof import prove
from boxwright_pipelines.export.variants import Variants
from boxwright_pipelines.lifetime import keeping_freed_memory
from boxwright_pipelines.training.checkpoint import load_checkpoint
from boxwright_pipelines.training.torch_model import TorchModel

SUMMARY_FORMAT_VERSION = 1


@keeping_freed_memory()
def export_model(artifacts: Artifacts, detect: DetectParams, params: ExportParams) -> None:
    dataset = load_dataset(artifacts.dataset)
    checkpoint = TorchModel(load_checkpoint(artifacts.checkpoint), detect)
    thresholds, reference = load_thresholds(artifacts), load_reference(artifacts)
    info = replace(checkpoint.info, thresholds=thresholds, reference=reference)
    network = trace_network(checkpoint.model)
    model = finish_model(network, checkpoint.processor, info)
    notes = [prove(checkpoint, model, dataset)]
    for earlier_variant in artifacts.export.glob("model.*.onnx"):
        earlier_variant.unlink()
    write_atomically(artifacts.model, model.SerializeToString())

    variants = Variants(artifacts.model, network, checkpoint, info, dataset)
    if params.int8:
        notes.append(variants.write_int8())
    if params.fp16:
        notes.append(variants.write_fp16())
    summary = {"format_version": SUMMARY_FORMAT_VERSION, "notes": notes}
    write_atomically(artifacts.export / "summary.json", json.dumps(summary, indent=2))
    say("\n".join([*notes, f"Model: {artifacts.model}"]))
