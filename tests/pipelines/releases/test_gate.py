import itertools
import re
from dataclasses import replace

import numpy as np
import pytest

from boxwright import load
from boxwright.detections import Detections
from boxwright_pipelines.config.detect import Target
from boxwright_pipelines.config.release import ReleaseParams
from boxwright_pipelines.releases.census import take_census
from boxwright_pipelines.releases.gate import Contender, judge
from tests.deploy.onnx_models import CLASSES, write_classifier, write_detector
from tests.pipelines.releases.colours import SWAPPED, colour_dataset

RULES = ReleaseParams()
both_tasks = pytest.mark.parametrize("task", ["detect", "classify"])


@pytest.fixture
def model(tmp_path):
    counter = itertools.count()

    def make(classes=CLASSES, task="detect", seen=(), thresholds=None, **fields):
        write = write_detector if task == "detect" else write_classifier
        info = {"thresholds": thresholds} if thresholds else {}
        path = write(tmp_path / "model.onnx", classes=classes, **info)
        digests = frozenset(sample.digest for sample in seen)
        return Contender(load(path, "cpu"), digests, **{"weights": str(next(counter)), **fields})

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
    dataset = colour_dataset(("red",) * 40 + ("green", "blue") * 8, task="classify")
    new, live = model(("red", "blue", "green"), "classify"), model(SWAPPED, "classify")
    verdict = judge(dataset, new, live, RULES)
    assert verdict.comparison.new > verdict.comparison.live
    assert not verdict.passed
    assert "blue collapsed, from 1.000 to 0.000" in verdict.reason


def test_both_models_are_scored_with_todays_labels(model):
    relabelled = colour_dataset(labels=SWAPPED * 10)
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
    verdict = judge(dataset, model(), model(SWAPPED, seen=dataset.samples[:21]), RULES)
    assert not verdict.passed
    assert "too few clean images to judge it: 9 " in verdict.reason


@pytest.mark.parametrize(("val", "images"), [(20, 10), (21, 30)])
def test_validation_images_count_only_when_the_test_split_is_too_small(model, val, images):
    assert judge(colour_dataset(val=val), model(), model(), RULES).images == images


def test_an_image_is_known_by_its_pixels_too(model):
    dataset = colour_dataset()
    resaved = [replace(s, pixel_digest=f"pixels {s.name}") for s in dataset.samples]
    live = replace(model(), trained_on=frozenset(s.pixel_digest for s in resaved[:4]))
    assert judge(replace(dataset, samples=tuple(resaved)), model(), live, RULES).images == 26


@both_tasks
def test_few_images_wait_for_as_many_more_as_the_decision_says(model, task):
    def verdict(images):
        dataset = colour_dataset((CLASSES * 20)[:images], task=task)
        return judge(dataset, model(task=task), model(task=task), RULES)

    more = int(re.search(r"loss of 0.10.* About (\d+) more test", verdict(12).reason)[1])
    assert not verdict(12).passed
    assert not verdict(12 + more - 3).passed
    assert verdict(12 + more).passed


def test_new_thresholds_on_the_live_weights_need_no_more_images(model):
    new, live = model(weights="same", thresholds=(0.4,) * 3), model(weights="same")
    assert judge(colour_dataset(CLASSES * 4), new, live, RULES).passed


def test_a_threshold_that_costs_recall_holds_a_model_of_the_same_map(model):
    dim, strict = colour_dataset(strength=200), (0.9, 0.5, 0.5)
    verdict = judge(dim, model(thresholds=strict), model(), RULES)
    assert verdict.comparison.new == verdict.comparison.live
    assert not verdict.passed
    assert "the recall of red fell from 1.00 to 0.00" in verdict.reason
    asked_for = model(thresholds=strict, targets={"red": Target(threshold=0.9)})
    assert judge(dim, asked_for, model(), RULES).passed


@pytest.mark.parametrize("force", [False, True])
def test_a_model_is_held_to_its_targets(model, force):
    dataset = colour_dataset(("red", "green") * 15, ("red", "red") * 15, classes=CLASSES)
    verdict = judge(dataset, model(targets={"red": Target(min_recall=0.9)}), None, RULES, force)
    assert not verdict.passed
    assert "the recall of red is 0.50, under detect.min_recall (0.9)" in verdict.reason


@both_tasks
def test_a_first_model_must_beat_chance(model, task):
    # Every image is red, so the detector's box and the classifier's choice tell nothing.
    blind = colour_dataset(("red",) * 30, CLASSES * 10, task)
    box = blind.samples[0].objects.boxes
    samples = (replace(s, objects=replace(s.objects, boxes=box)) for s in blind.samples)
    blind = replace(blind, samples=tuple(samples))
    verdict = judge(blind, model(task=task), None, RULES)
    assert not verdict.passed
    assert "does not clearly beat a model that knows nothing" in verdict.reason
    assert judge(blind, model(task=task), None, RULES, force=True).passed
    assert judge(colour_dataset(CLASSES * 4, task=task), model(task=task), None, RULES).passed


def test_a_first_model_that_always_names_the_common_class_is_held(model):
    labels = ("red",) * 28 + ("green",) * 2
    dataset = colour_dataset(("red",) * 30, labels, "classify")
    assert not judge(dataset, model(task="classify"), None, RULES).passed


@both_tasks
def test_a_lost_class_waits_for_a_person(model, task):
    dataset = colour_dataset(("red", "green") * 15, task=task)
    verdict = judge(dataset, model(("red", "green", "green"), task), model(task=task), RULES)
    assert not verdict.passed
    assert "Classes removed since the live release: blue." in verdict.reason
    assert "--force" in verdict.reason


def test_an_added_class_waits_and_choosing_it_is_no_handicap(model):
    # The new model calls the red images "rose"; its second choice, by the order of ties, is red.
    labels = ("red", "green") * 15 + ("rose",) * 5
    dataset = colour_dataset(("red", "green") * 15 + ("blue",) * 5, labels, "classify")
    new, live = model(("rose", "green", "red"), "classify"), model(task="classify")
    verdict = judge(dataset, new, live, RULES)
    assert not verdict.passed
    assert "Classes added since the live release: rose." in verdict.reason
    assert verdict.comparison.new == verdict.comparison.live == 1


@pytest.mark.parametrize(
    ("change", "loss"),
    [
        (lambda s: None, "val images from 24 to 0"),
        (lambda s: replace(s, objects=Detections()), "val labels from 24 to 0"),
        (lambda s: None if s.objects.class_ids[0] == 2 else s, "val labels of blue from 8 to 0"),
        (lambda s: None if s.name in ("0.png", "3.png", "6.png") else s, None),
    ],
)
def test_data_that_has_shrunk_waits_for_a_person(model, change, loss):
    whole = colour_dataset(CLASSES * 18, val=24)
    kept = filter(None, (change(s) if s.split == "val" else s for s in whole.samples))
    shrunk = replace(whole, samples=tuple(kept))
    verdict = judge(shrunk, model(), model(census=take_census(whole)), RULES)
    assert verdict.passed == (loss is None)
    assert verdict.passed or loss in verdict.reason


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
    rules = ReleaseParams(**{floor: value})
    verdict = judge(colour_dataset(), model(SWAPPED), live, rules, force=not has_live)
    assert verdict.passed == passed
    assert passed or f"release.{floor}" in verdict.reason


@pytest.mark.parametrize(("lead", "passed"), [(0.04, True), (0.048, False)])
def test_small_losses_do_not_add_up_over_releases(model, lead, passed):
    # Only the live model is right about the one green image.
    dataset = colour_dataset(("blue",) * 199 + ("green",), task="classify", classes=CLASSES)
    live = model(task="classify", leads={3: 0.01, 2: lead, 1: -0.2})
    verdict = judge(dataset, model(SWAPPED, "classify"), live, ReleaseParams(max_class_drop=1))
    assert verdict.comparison.live - verdict.comparison.new == pytest.approx(0.005)
    assert verdict.passed == passed
    assert ("since release 2 would have lost 0.053" in verdict.reason) != passed
