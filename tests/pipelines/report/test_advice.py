from dataclasses import replace

import pytest

from boxwright import load
from boxwright_pipelines.artifacts import Artifacts
from boxwright_pipelines.config.detect import DetectParams
from boxwright_pipelines.evaluation.results import evaluate_model, load_results
from boxwright_pipelines.report.advice import next_steps
from boxwright_pipelines.report.history import History
from tests.deploy.onnx_models import write_detector
from tests.pipelines.evaluation.scenes import painted, shot

NO_BACKGROUND = [shot("red", 0, "train"), *[shot("red", 0)] * 10]
GOOD = [*NO_BACKGROUND, shot(None, None, "train")]


@pytest.fixture
def advise(tmp_path):
    def advise(shots, history="epoch\n", change=lambda results: results, **detect):
        artifacts, dataset = Artifacts(tmp_path), painted(shots)
        model = load(write_detector(tmp_path / "model.onnx"))
        evaluate_model(model, dataset, DetectParams(**detect), artifacts, 2000)
        artifacts.history.write_text(history)
        results = change(load_results(artifacts))
        steps = next_steps(results, dataset, History.read(artifacts.history))
        return {step.action: step.evidence for step in steps}

    return advise


@pytest.mark.parametrize(
    ("rows", "sentence"),
    [
        (
            "6,0.4,9,0,0\n9,0.5,9,0,0",
            "from 0.400 to 0.500 in the last third of the run. Set train.effort: full",
        ),
        ("6,0.4,9,0,1\n9,0.5,9,0,1", "Raise train.epochs above 9."),
        ("6,0.4\n9,0.5", "Raise train.epochs above 9."),
        ("3,,9,0,0\n4,0.5,9,1,0", "train.max_minutes cut the run short, after 4 of its 9 epochs"),
        ("1,,2,0,1\n2,0.5,2,0,1", "too short to show validation mAP levelling off"),
        ("3,0.1,9,0,0\n6,0.5,9,0,0\n9,0.51,9,0,0", None),
    ],
    ids=["quick", "full", "an older file", "cut short", "two epochs", "level"],
)
def test_more_training_is_advised_only_on_evidence(advise, rows, sentence):
    columns = ["epoch", "val_score", "planned_epochs", "out_of_time", "full_effort"]
    header = ",".join(columns[: rows.partition("\n")[0].count(",") + 1])
    evidence = list(advise(GOOD, f"{header}\n{rows}\n").values())
    assert [sentence in text for text in evidence] == ([True] if sentence else [])


def test_a_weak_class_needs_more_labels_unless_it_has_the_most(advise):
    assert "with 0 objects" in advise([*GOOD, shot(None, 1)])["Label more green"]
    plenty = [shot("green", 1, "train")] * 3
    assert list(advise([*GOOD, *plenty, shot(None, 1)])) == ["Look at the errors on green"]


def test_label_mistakes_and_missed_targets_are_steps(advise):
    steps = advise([*GOOD, shot("red", None)], min_precision={"red": 0.99})
    assert "out of reach" in steps["Look again at the targets"]
    assert "in 1 place." in steps["Check the likely label mistakes"]


def test_empty_images_are_asked_for_if_there_are_none_and_a_blank_frame_is_flagged(advise):
    # The colour detector sees all three of its colours in a white frame.
    assert (
        "reports red, green, blue in a blank" in advise(NO_BACKGROUND)["Add images without objects"]
    )
    assert not advise(GOOD)
    assert not advise(NO_BACKGROUND, change=lambda results: replace(results, found_in_blank=()))
