"""What a run shows in Prefect's UI besides its tasks and logs."""

import json
import re

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.releases.promotion import Outcome


def show_metrics(project: Project) -> None:
    splits = json.loads(project.metrics.read_bytes())
    rows = [
        {"metric": name, **{split: splits[split].get(name) for split in ("val", "test")}}
        for name in splits["test"]
    ]
    create_table_artifact(rows, key="figures", description="The metrics of the model built")


def show_decision(outcome: Outcome) -> None:
    lines = [f"# {outcome.headline}", *map(_as_text, outcome.details)]
    create_markdown_artifact("\n\n".join(lines), key="release-decision")


def _as_text(sentence: str) -> str:
    """Class names are the user's, and must not turn into links, images or markup."""
    return re.sub(r"[\\`*_\[\]<>&~|#]", r"\\\g<0>", " ".join(sentence.split()))
