import json
from collections import Counter

import pytest

from boxwright_pipelines.evaluation import plots
from boxwright_pipelines.evaluation.review import review
from tests.pipelines.evaluation.scenes import detected, labelled

BOX = (0, 0, 50, 50)


@pytest.mark.parametrize(("most_rows", "found"), [(100, 99), (10, 10)])
def test_the_confusion_plot_is_bounded_and_keeps_rare_cells(
    tmp_path, monkeypatch, most_rows, found
):
    monkeypatch.setattr(plots, "MOST_ROWS", most_rows)
    predictions = [detected((0, 0.9, *BOX))] * 99 + [detected((0, 0.1, *BOX))]
    plots.write_plots(
        review("detect", ["a"], [labelled((0, *BOX))] * 100, predictions, [0.5]), tmp_path
    )
    rows = json.loads((tmp_path / "confusion.json").read_text())
    assert Counter(row["predicted"] for row in rows) == {"a": found, plots.NO_CLASS: 1}
