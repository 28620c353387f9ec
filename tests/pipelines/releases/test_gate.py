from dataclasses import replace

import numpy as np
import pytest

from boxwright import load
from boxwright_pipelines.config.release import ReleaseParams
from boxwright_pipelines.releases.gate import Contender, judge
from tests.deploy.onnx_models import CLASSES, write_classifier, write_detector
from tests.pipelines.releases.colours import SWAPPED, colour_dataset

RULES = ReleaseParams()
both_tasks = pytest.mark.parametrize("task", ["detect", "classify"])


@pytest.fixture
def model(tmp_path):
    def make(classes=CLASSES, task="detect", seen=()):
        write = write_detector if task == "detect" else write_classifier
        path = write(tmp_path / "model.onnx", classes=classes)
        return Contender(load(path, "cpu"), frozenset(sample.digest for sample in seen))

    return make


@both_tasks
def test_a_better_model_passes_with_an_interval_above_zero(model, task):
    verdict = judge(colour_dataset(task=task), model(task=task), model(SWAPPED, task), RULES)
    assert verdict.passed
    assert verdict.comparison.new == pytest.approx(1)
    assert verdict.comparison.live == pytest.approx(1 / 3)
    assert 0 < verdict.comparison.interval[0] <= 2 / 3 + 1e-6
    assert verdict.comparison.interval[1] >= 2 / 3 - 1e-6


@both_tasks
def test_an_equal_model_passes(model, task):
    verdict = judge(colour_dataset(task=task), model(task=task), model(task=task), RULES)
    assert verdict.passed
    assert verdict.comparison.interval == (0, 0)


@both_tasks
def test_a_worse_model_is_held_even_if_classes_may_collapse(model, task):
    rules = ReleaseParams(max_class_drop=1)
    verdict = judge(colour_dataset(task=task), model(SWAPPED, task), model(task=task), rules)
    assert not verdict.passed
    assert "worse than the live model" in verdict.reason
    assert "95% interval" in verdict.reason


def test_a_collapsed_class_holds_a_model_that_is_better_overall(model):
    dataset = colour_dataset(("red",) * 12 + ("green", "blue") * 2, task="classify")
    new, live = model(("red", "blue", "green"), "classify"), model(SWAPPED, "classify")
    verdict = judge(dataset, new, live, RULES)
    assert verdict.comparison.new > verdict.comparison.live
    assert not verdict.passed
    assert "blue collapsed, from 1.000 to 0.000" in verdict.reason


def test_both_models_are_scored_with_todays_labels(model):
    relabelled = colour_dataset(labels=SWAPPED * 5)
    assert judge(relabelled, model(SWAPPED), model(), RULES).passed
    assert not judge(relabelled, model(), model(SWAPPED), RULES).passed


@pytest.mark.parametrize("seed", range(5))
def test_no_image_that_either_model_trained_on_is_read(model, seed):
    dataset = colour_dataset(CLASSES * 10, val=9)
    random, read = np.random.default_rng(seed), set()
    seen = [[s for s in dataset.samples if random.random() < 0.25] for _ in range(2)]
    watched = replace(dataset, read=lambda s: read.add(s.digest) or dataset.read(s))
    verdict = judge(watched, model(seen=seen[0]), model(seen=seen[1]), RULES)
    assert verdict.images == len(read) >= RULES.min_images
    assert not read & {sample.digest for sample in seen[0] + seen[1]}


def test_too_few_clean_images_hold_the_model(model):
    dataset = colour_dataset()
    verdict = judge(dataset, model(), model(SWAPPED, seen=dataset.samples[:6]), RULES)
    assert not verdict.passed
    assert "too few clean images to judge it: 9 " in verdict.reason


@pytest.mark.parametrize(("val", "images"), [(5, 10), (6, 15)])
def test_validation_images_count_only_when_the_test_split_is_too_small(model, val, images):
    assert judge(colour_dataset(val=val), model(), model(), RULES).images == images


@both_tasks
def test_an_added_class_does_not_hide_a_loss_on_the_old_ones(model, task):
    # Over all three classes the new model would tie or win: the live one cannot name blue.
    dataset = colour_dataset(("red", "green") * 5 + ("blue",) * 15, task=task)
    live = model(("red", "green", "other"), task)
    new = model(("red", "red", "blue"), task)
    verdict = judge(dataset, new, live, ReleaseParams(max_class_drop=1))
    assert not verdict.passed
    assert verdict.comparison.live == pytest.approx(1)
    assert "Classes added, and left out of the comparison: blue (1.000)." in verdict.notes
    assert "Classes removed, and left out of the comparison: other." in verdict.notes


def test_a_removed_class_is_no_collapse(model):
    dataset = colour_dataset(("red", "green") * 5)
    verdict = judge(dataset, model(("red", "green", "spare")), model(), RULES)
    assert verdict.passed
    assert "Classes removed, and left out of the comparison: blue." in verdict.notes


@pytest.mark.parametrize("live", [{"classes": ("a", "b", "c")}, {"task": "classify"}])
def test_models_that_cannot_be_compared_are_held_with_a_way_out(model, live):
    verdict = judge(colour_dataset(), model(), model(**live), RULES)
    assert not verdict.passed
    assert "--force" in verdict.reason


@pytest.mark.parametrize("has_live", [False, True])
@pytest.mark.parametrize(
    ("floor", "value", "passed"),
    [("min_score", 0.3, True), ("min_score", 0.4, False), ("min_class_score", 0.1, False)],
)
def test_floors_apply_with_or_without_a_live_model(model, has_live, floor, value, passed):
    live = model(SWAPPED) if has_live else None
    verdict = judge(colour_dataset(), model(SWAPPED), live, ReleaseParams(**{floor: value}))
    assert verdict.passed == passed
    assert passed or f"release.{floor}" in verdict.reason
