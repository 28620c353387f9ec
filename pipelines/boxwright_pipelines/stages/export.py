"""Writes the ONNX file once it is proved to answer as the checkpoint does, then its variants."""

import json
from dataclasses import replace

from boxwright.atomic import write_atomically
from boxwright.progress import say
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.evaluation.results import load_thresholds
from boxwright_pipelines.export.graph import finish_model, trace_network
from boxwright_pipelines.export.proof import prove
from boxwright_pipelines.export.variants import Variants
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.project.plans import ExportPlan
from boxwright_pipelines.training.answering import TorchModel
from boxwright_pipelines.training.checkpoint import load_checkpoint

SUMMARY_FORMAT_VERSION = 1


def run(project: Project) -> None:
    plan = ExportPlan.read(project)
    dataset = load_dataset(project.dataset)
    checkpoint = TorchModel(load_checkpoint(project.checkpoint), plan.detect)
    info = replace(checkpoint.info, thresholds=load_thresholds(project))

    network = trace_network(checkpoint.learner)
    model = finish_model(network, checkpoint.selection, info)
    notes = [prove(checkpoint, model, dataset)]
    write_atomically(project.model, model.SerializeToString())

    variants = Variants(project.model, network, checkpoint.selection, info, dataset)
    if plan.export.int8:
        notes.append(variants.write_int8())
    if plan.export.fp16:
        notes.append(variants.write_fp16())
    summary = {"format_version": SUMMARY_FORMAT_VERSION, "notes": notes}
    write_atomically(project.export / "summary.json", json.dumps(summary, indent=2))
    say("\n".join([*notes, f"Model: {project.model}"]))
