from collections import Counter, defaultdict

import pytest

from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets.checks.summary import describe
from boxwright_pipelines.datasets.loading import require_trainable
from tests.pipelines.datasets.writers import (
    BOX,
    jpeg,
    plain_labels,
    problem,
    put,
    read,
    splits_of,
    write_csv,
    write_voc,
)


@pytest.fixture(scope="module")
def unsplit(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("unsplit"), plain_labels(400))


def test_made_splits_have_about_their_shares(unsplit):
    counts = Counter(splits_of(read(unsplit)).values())
    assert counts == pytest.approx({"train": 300, "val": 40, "test": 60}, abs=20)


def test_new_images_and_label_fixes_move_no_image(tmp_path, unsplit):
    labels = {**plain_labels(100), "img3": [("no", 1, 1, 5, 5)]}
    assert splits_of(read(write_voc(tmp_path, labels))).items() <= splits_of(read(unsplit)).items()


def test_folds_test_on_every_image_once(unsplit):
    folds = [read(unsplit, test_share=0.25, fold=fold).split("test") for fold in range(4)]
    assert Counter(Counter(s.name for fold in folds for s in fold).values()) == {1: 400}


def test_identical_images_stay_together(tmp_path):
    write_csv(tmp_path, plain_labels(60))
    for index in range(30):
        put(tmp_path / "images" / f"img{index + 30}.jpg", jpeg(f"img{index}"))
    splits = splits_of(read(tmp_path))
    assert all(splits[f"img{index}"] == splits[f"img{index + 30}"] for index in range(30))
    assert len(set(splits.values())) == 3


def test_frames_of_one_recording_stay_together(tmp_path):
    names = [f"clip{clip}_{frame}" for clip in range(30) for frame in range(4)]
    write_csv(tmp_path, {name: [BOX] for name in names})
    for clip in range(30):
        put(tmp_path / "images" / f"clip{clip}_0.jpg", jpeg("title card"))
    by_clip, dataset = defaultdict(set), read(tmp_path, group_by=r"(clip\d+)_")
    for sample in dataset.samples:
        by_clip[sample.name.partition("_")[0]].add(sample.split)
    assert all(len(splits) == 1 for splits in by_clip.values())
    assert not [sample for sample in dataset.split("train") if sample.name.endswith("_0.jpg")]
    assert set().union(*by_clip.values()) == {"train", "val", "test"}
    with pytest.raises(BoxwrightError, match=r"data\.group_by .* matches no image"):
        read(tmp_path, group_by="video")


def test_the_sources_test_split_is_kept_from_choosing_the_best_epoch(tmp_path):
    write_csv(tmp_path / "train", plain_labels(60))
    write_csv(tmp_path / "test", plain_labels(9, "held"))
    write_csv(tmp_path / "new", plain_labels(20, "new"))
    dataset = read(tmp_path)
    assert {s.name for s in dataset.split("test")} == {f"test/images/held{i}.jpg" for i in range(9)}
    assert dataset.split("val")
    assert not dataset.val_is_test
    assert "count as train: 20" in describe(dataset)
    assert not dataset.problems


def test_a_lone_val_split_serves_twice_and_says_so(tmp_path):
    write_csv(tmp_path / "train", {**plain_labels(5), "rare": [("no", 1, 1, 5, 5)]})
    write_csv(tmp_path / "valid", plain_labels(2, "held"))
    dataset = read(tmp_path)
    assert len(dataset.split("test")) == 2
    assert "both picks the best epoch and gives the metrics" in describe(dataset)
    assert problem(dataset, "missing from a split").examples == ("no (val)",)


def test_a_held_out_image_is_not_trained_on_through_a_copy(tmp_path):
    write_csv(tmp_path / "train", plain_labels(3))
    write_csv(tmp_path / "val", plain_labels(1))
    dataset = read(tmp_path)
    assert [s.name for s in dataset.split("train")] == [f"train/images/img{i}.jpg" for i in (1, 2)]
    leak = problem(dataset, "across splits")
    assert leak.examples == ("val/images/img0.jpg = train/images/img0.jpg",)


def test_too_few_images_are_read_but_not_trained_on(tmp_path, unsplit):
    dataset = read(write_csv(tmp_path, plain_labels(2)))
    assert "Warning: Too few labelled images (2)" in describe(dataset)
    with pytest.raises(BoxwrightError, match="Too few labelled images"):
        require_trainable(dataset)
    require_trainable(read(unsplit))
