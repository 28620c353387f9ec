"""reports/index.html: one file, with no script and nothing to fetch."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from boxwright.atomic import write_atomically
from boxwright.errors import BoxwrightError
from boxwright.progress import counted, say
from boxwright_pipelines.artifacts import Artifacts
from boxwright_pipelines.datasets.dataset import Dataset
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.evaluation.metrics import CLASS_METRICS, TITLES
from boxwright_pipelines.evaluation.results import FIFTYONE_FILE, MISTAKES_FILE, load_results
from boxwright_pipelines.evaluation.scoring import SCORERS
from boxwright_pipelines.report import charts
from boxwright_pipelines.report.advice import next_steps
from boxwright_pipelines.report.gallery import close_ups, jpeg_url, worst_images
from boxwright_pipelines.report.history import History
from boxwright_pipelines.report.matrix import confusion_matrix
from boxwright_pipelines.report.wording import KINDS, WORDINGS

MAX_CLASS_ROWS = 200

# No text of the user's can look like this, because "<" in it is escaped.
DECISION = re.compile(r"(?<=<!--decision-->).*?(?=<!--/decision-->)", re.DOTALL)


def write_report(artifacts: Artifacts) -> None:
    """The work of the report stage: the page, and the files beside it."""
    write_atomically(artifacts.report, _render_report(artifacts, load_dataset(artifacts.dataset)))
    for name in (MISTAKES_FILE, FIFTYONE_FILE):
        write_atomically(artifacts.reports / name, (artifacts.evaluation / name).read_bytes())
    say(f"Report: {artifacts.report}")


def add_decision(
    artifacts: Artifacts, released: bool, headline: str, details: Sequence[str]
) -> None:
    """Put the release gate's decision into the verdict, in place of any earlier one."""
    decision = _render("decision.html", released=released, headline=headline, details=details)
    before = artifacts.report.read_bytes().decode() if artifacts.report.is_file() else ""
    after, places = DECISION.subn(lambda _: decision, before)
    if not places:
        raise BoxwrightError(
            f"{artifacts.report} is missing or was edited. Make it again with: dvc repro report"
        )
    if after != before:
        write_atomically(artifacts.report, after)


def _render_report(artifacts: Artifacts, dataset: Dataset) -> str:
    results, words = load_results(artifacts), WORDINGS[dataset.task]
    review, history = results.test, History.read(artifacts.history)
    unscored = [c for c in review.classes if not c.count]
    return _render(
        "report.html",
        project=artifacts.root.resolve().name,
        date=date.today(),
        words=words,
        kinds=KINDS,
        titles=TITLES,
        metric_names=SCORERS[dataset.task].METRIC_NAMES,
        class_metric=CLASS_METRICS[review.primary_name],
        results=results,
        review=review,
        steps=next_steps(results, dataset, history),
        class_rows=[*review.weakest_first, *unscored][:MAX_CLASS_ROWS],
        plot_size=(charts.WIDTH, charts.HEIGHT),
        precision_recall=charts.precision_recall_chart(review),
        by_threshold=charts.threshold_charts(results),
        training=charts.training_charts(history),
        matrix=confusion_matrix(review, words),
        worst=worst_images(review.worst, dataset),
        doubted=close_ups(results.label_search.likeliest, dataset),
        dataset=dataset,
        training_images=len(dataset.split("train")),
        splits=Counter(sample.split for sample in dataset.samples),
        preview=jpeg_url(artifacts.preview.read_bytes()),
        model_files=_megabytes(artifacts.export),
        export_notes=json.loads((artifacts.export / "summary.json").read_bytes())["notes"],
    )


def _render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = "{:,}".format
    environment.filters["counted"] = counted
    # A file's name need not be valid Unicode.
    return environment.get_template(template).render(values).encode(errors="replace").decode()


def _megabytes(export: Path) -> dict[str, float]:
    files = sorted(export.glob("*.onnx"), key=lambda path: (len(path.name), path.name))
    return {path.name: path.stat().st_size / 1e6 for path in files}
