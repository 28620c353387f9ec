"""Projects as the report stage finds them, evaluated with the colour models."""

import json
from dataclasses import replace

from boxwright import load
from boxwright_pipelines.config.detect import DetectParams
from boxwright_pipelines.datasets.dataset import Problem
from boxwright_pipelines.datasets.store import save_dataset
from boxwright_pipelines.evaluation.results import evaluate_model
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.report.page import write_report
from tests.deploy.onnx_models import picture, write_classifier, write_detector

MARKUP = '"><img src=x onerror=alert(1)></script><!--/decision-->{{ 7 * 7 }}\\1'
HISTORY = "epoch,seconds,loss,box_mae,val_map,val_score\n1,1,3.5,0.2,,\n2,1,nan,0.1,0.4,0.4\n"


def reported(folder, dataset, history=HISTORY, **detect):
    project = Project(folder)
    samples = [replace(s, name=f"{i}/{s.name}") for i, s in enumerate(dataset.samples)]
    problem = Problem("Unreadable images", "left out", 2, (MARKUP,))
    dataset = replace(dataset, samples=tuple(samples), problems=(problem,))
    save_dataset(dataset, project.dataset)

    project.export.mkdir(parents=True)
    write = {"detect": write_detector, "classify": write_classifier}[dataset.task]
    write(project.model, classes=dataset.classes[:3])
    summary = {"format_version": 1, "notes": ["It answers as the checkpoint does."]}
    (project.export / "summary.json").write_text(json.dumps(summary))
    evaluate_model(load(project.model), dataset, DetectParams(**detect), project, 2000)

    project.preview.parent.mkdir(parents=True)
    picture(red=(8, 8, 40, 32)).save(project.preview)
    project.history.write_text(history)
    write_report(project)
    return project
