import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from boxwright import load
from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.release import ReleaseParams
from boxwright_pipelines.releases.manual import listing, roll_back
from boxwright_pipelines.releases.store import release_folder
from tests.deploy.onnx_models import CLASSES, write_detector
from tests.pipelines.releases.colours import SWAPPED, colour_dataset, offer

UNREADABLE = replace(colour_dataset(), read=None)  # the same labels, but scoring would fail


def test_a_release_records_what_made_it(project, store):
    assert offer(project, 7, data_hash="data", code_hash="code").is_live
    release, folder = store.read().live, release_folder(project, "current")
    assert store.current.read_bytes() == project.model.read_bytes()
    assert (folder / "checkpoint.safetensors").read_bytes() == project.checkpoint.read_bytes()
    assert (folder / "plan" / "train.json").read_text() == '{"seed": 7}'
    assert "onnx==" in (folder / "packages.txt").read_text()
    assert not (folder / "params.yaml").exists()  # it may hold credentials
    provenance = release.provenance
    assert (provenance.data_hash, provenance.code_hash) == ("data", "code")
    assert provenance.metrics["map"] == 0.07


def test_the_same_model_is_not_released_twice(project, store):
    first = offer(project, 1)
    again = offer(project, 1, UNREADABLE)
    assert again == replace(first, is_news=False)
    assert len(store.read().releases) == 1


def test_a_label_fix_that_leaves_the_model_the_same_makes_no_release(project, store):
    offer(project, 1, data_hash="before")
    outcome = offer(project, 1, colour_dataset(CLASSES * 11), data_hash="after", code_hash="new")
    assert outcome.is_live
    assert len(store.read().releases) == 1


def test_a_half_synced_night_costs_nothing(project, store):
    offer(project, 1)
    lacking = colour_dataset(("red", "green") * 15)
    assert not offer(project, 2, lacking, classes=("red", "green", "green")).is_live
    assert offer(project, 3).is_live
    assert "shrunk" in offer(project, 4, colour_dataset(CLASSES * 5)).details[0]


def test_a_new_target_is_judged_afresh(project):
    assert not offer(project, 1, classes=SWAPPED, force=True, detect={"min_recall": 0.9}).is_live
    assert offer(
        project, 1, classes=SWAPPED, force=True, detect={"min_recall": {"blue": 0.9}}
    ).is_live


def test_the_int8_file_is_judged_and_served_only_on_request(project, store):
    offer(project, 1)
    int8, rules = project.export / "model.int8.onnx", ReleaseParams(int8=True)
    write_detector(int8, precision="int8", classes=SWAPPED)
    assert not offer(project, 2, rules=rules).is_live
    write_detector(int8, precision="int8")
    assert offer(project, 2).is_live
    assert store.current.read_bytes() == project.model.read_bytes()
    assert offer(project, 2, rules=rules).is_news
    assert store.current.read_bytes() == int8.read_bytes()
    assert f"(INT8)  {load(store.current, 'cpu').info.id}" in listing(project)
    int8.unlink()  # as when it fails its check
    assert "float file stands in" in offer(project, 3, rules=rules).details[-1]
    roll_back(project, None)
    assert store.current.read_bytes() == (store.folder(3) / int8.name).read_bytes()


def test_releases_of_format_1_are_listed_rolled_back_and_compared_with(project, store):
    with tarfile.open(Path(__file__).with_name("format-1.tar.gz")) as archive:
        archive.extractall(project.root, filter="data")
    assert "mAP 0.020" in listing(project)
    assert store.read().live.decision.verdict.comparison.metric == "mAP"
    roll_back(project, None)
    assert store.current.read_bytes() == (store.folder(1) / "model.onnx").read_bytes()
    assert "rolled back" in offer(project, 2, thresholds=(0.1,) * 3).details[0]
    assert offer(project, 4).is_live
    assert store.read().live.decision.against == 1


def test_new_thresholds_make_a_release(project, store):
    offer(project, 1)
    offer(project, 1, thresholds=(0.1, 0.2, 0.3))
    assert store.read().live.number == 2


def test_a_held_model_is_judged_again_only_when_labels_or_rules_change(project, store):
    offer(project, 1)
    live = store.current.read_bytes()
    held = offer(project, 2, classes=SWAPPED)
    assert not held.is_live
    assert "worse than" in listing(project)
    again = offer(project, 2, UNREADABLE, ReleaseParams(keep=3), classes=SWAPPED)
    assert again == replace(held, is_news=False)
    assert offer(project, 2, rules=ReleaseParams(min_images=5), classes=SWAPPED).is_news
    assert store.current.read_bytes() == live
    assert offer(project, 2, colour_dataset(labels=SWAPPED * 10), classes=SWAPPED).is_live


def test_the_live_releases_training_images_are_kept_out_of_the_comparison(project):
    offer(project, 1, force=True, trained_on=[s.digest for s in colour_dataset().samples[:21]])
    assert "too few clean images" in offer(project, 2).details[0]


def test_force_skips_the_comparison_but_not_the_floors(project):
    offer(project, 1)
    floor = ReleaseParams(min_score=0.9)
    assert not offer(project, 2, rules=floor, force=True, classes=SWAPPED).is_live
    assert not offer(project, 2, classes=SWAPPED).is_live
    assert "--force" in offer(project, 2, force=True, classes=SWAPPED).details[0]


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"data_hash": "fixed", "dataset": colour_dataset(CLASSES * 11)},
        {"thresholds": (0, 0, 0)},
    ],
    ids=["nothing", "labels", "thresholds"],
)
def test_a_run_does_not_undo_a_rollback(project, store, change):
    offer(project, 1)
    first = store.current.read_bytes()
    offer(project, 2)
    roll_back(project, None)
    assert "rolled back" in offer(project, 2, **change).details[0]
    assert store.current.read_bytes() == first


def test_a_run_does_not_undo_a_rollback_to_a_later_release(project, store):
    offer(project, 1)
    offer(project, 2)
    roll_back(project, 1)
    roll_back(project, 2)
    assert not offer(project, 1).is_live
    assert store.read().live.number == 2


def test_a_rollback_does_not_let_in_a_model_that_was_held(project, store):
    offer(project, 1, force=True, classes=SWAPPED)
    offer(project, 2)
    offer(project, 3, classes=SWAPPED)
    roll_back(project, 1)
    assert not offer(project, 3, classes=SWAPPED).is_live


def test_a_new_model_goes_live_after_a_rollback_and_the_next_skips_the_bad_one(project, store):
    offer(project, 1)
    offer(project, 2)
    roll_back(project, None)
    assert offer(project, 3).is_live
    statuses = [line.split("  ")[0] for line in listing(project).splitlines() if "rolled" in line]
    assert statuses == ["2"]
    roll_back(project, None)
    assert store.read().live.number == 1


def test_a_rollback_during_the_gate_makes_it_judge_again(project, store):
    offer(project, 1)
    offer(project, 2, force=True, classes=SWAPPED)
    dataset = colour_dataset()

    def read_and_roll_back(sample):
        if store.read().live.number == 2:
            roll_back(project, 1)
        return dataset.read(sample)

    outcome = offer(project, 3, replace(dataset, read=read_and_roll_back), classes=SWAPPED)
    assert outcome.headline == "Held back: release 1 stays live"


@pytest.mark.parametrize(
    ("releases", "number", "message"),
    [(0, None, "no release yet"), (1, None, "no earlier one"), (1, 0, "no release 0")],
)
def test_a_rollback_to_nowhere_is_refused(project, releases, number, message):
    for weights in range(releases):
        offer(project, weights)
    with pytest.raises(BoxwrightError, match=message):
        roll_back(project, number)


def test_leads_add_up_along_the_live_releases_ancestors_until_a_forced_one(project, store):
    offer(project, 1, classes=SWAPPED, force=True)
    offer(project, 2)
    offer(project, 3)
    assert store.read().leads_over_live() == pytest.approx({2: 0, 1: -2 / 3})
    offer(project, 4, force=True)
    assert store.read().leads_over_live() == {}
