"""The metrics of each epoch, as the CSV files that DVC plots and the report draws."""

import csv
import io
from pathlib import Path

from boxwright.atomic import write_atomically
from boxwright_pipelines.artifacts import Artifacts

Row = dict[str, float]


def write_history(artifacts: Artifacts, history: list[Row]) -> None:
    _write_rows(artifacts.history, history)
    # For DVC's plot, which would draw the epochs that were not validated as zeros.
    _write_rows(artifacts.validation_history, [row for row in history if "val_score" in row])


def _write_rows(path: Path, rows: list[Row]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: None for row in rows for name in row}))
    writer.writeheader()
    writer.writerows({name: round(value, 4) for name, value in row.items()} for row in rows)
    write_atomically(path, text.getvalue())
