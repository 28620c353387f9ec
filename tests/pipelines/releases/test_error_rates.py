"""A short form of benchmarks/gate.py, and the exact rates of its overall test for accuracy."""

import itertools
import math

import pytest

from benchmarks.gate import ROWS
from boxwright_pipelines.config.release import ReleaseParams
from boxwright_pipelines.evaluation.comparison import Difference
from boxwright_pipelines.releases.gate import is_non_inferior


def exact_pass_rate(images, difference, churn):
    gain, loss = churn + max(difference, 0), churn + max(-difference, 0)
    rate = 0.0
    for gained, lost in itertools.product(range(50), repeat=2):
        value, agreed = (gained - lost) / images, images - gained - lost
        variance = ((gained + lost) / images - value**2) / images
        measured = Difference(value, (value, value), variance, images)
        if agreed >= 0 and is_non_inferior(measured, ReleaseParams()):
            ways = math.comb(images, gained) * math.comb(images - gained, lost)
            rate += ways * gain**gained * loss**lost * (1 - gain - loss) ** agreed
    return rate


@pytest.mark.parametrize("churn", [0, 0.01, 0.04, 0.085])
def test_the_promised_rates_hold_however_much_the_models_disagree(churn):
    assert max(exact_pass_rate(images, -0.1, churn) for images in range(10, 60, 3)) <= 0.1
    assert max(exact_pass_rate(images, -0.05, churn) for images in range(100, 200, 9)) <= 0.05
    assert exact_pass_rate(150, 0.05, churn) >= 0.8


@pytest.mark.parametrize(
    ("title", "trials"), [("Classifier, 50 classes", 40), ("Detector, 2 classes", 5)]
)
def test_the_whole_gate_tells_worse_from_better(title, trials):
    (row,) = (row for row in ROWS if row.title == title)
    assert row.pass_rate(-0.1, 30, trials) <= 0.1
    assert row.pass_rate(0.05, 150, trials) >= 0.8
