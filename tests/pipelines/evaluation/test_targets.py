import pytest

from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.detect import Target
from boxwright_pipelines.config.params import Params, apply_settings


def targets(*settings):
    return apply_settings(Params(), [f"detect.{s}" for s in settings]).detect.targets(["RBC", "7"])


def test_a_target_is_one_number_or_goes_by_class():
    assert targets() == [Target(), Target()]
    assert targets("min_recall=0.9", "min_precision={7: 1}", "thresholds={RBC: 0.3}") == [
        Target(0.9, None, 0.3),
        Target(0.9, 1, None),
    ]


@pytest.mark.parametrize("value", ["93", "0", "{RBC: 93}", "{RBC:0.93}", "{RBC: true}", "RBC"])
def test_a_mistyped_target_is_shown_the_form(value):
    with pytest.raises(BoxwrightError, match=r"detect\.min_recall: write it as 0\.9 or \{crack"):
        targets(f"min_recall={value}")


def test_a_target_for_an_unknown_class_is_refused():
    with pytest.raises(BoxwrightError, match=r"thresholds: .* no class rbc\. Did you mean RBC\?"):
        targets("thresholds={rbc: 0.4}")
