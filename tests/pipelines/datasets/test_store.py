import json
from dataclasses import replace

import pytest

from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets import store
from boxwright_pipelines.datasets.store import load_dataset, save_dataset
from tests.pipelines.datasets.writers import (
    boxes_of,
    jpeg,
    plain_labels,
    put,
    random_labels,
    read,
    splits_of,
    write_csv,
    write_voc,
)


def files_in(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("max_packs", [3200, 5])
def test_a_stored_dataset_is_the_same_without_its_source(tmp_path, monkeypatch, max_packs):
    monkeypatch.setattr(store, "_MAX_PACKS", max_packs)
    labels = {**random_labels(0, count=40), "fine": [("nut", 0.33, 1.07, 20.5, 59.99)]}
    original = read(write_voc(tmp_path / "source", labels))
    save_dataset(original, tmp_path / "stored")
    (tmp_path / "source").rename(tmp_path / "gone")
    loaded = load_dataset(tmp_path / "stored")
    assert (boxes_of(loaded), splits_of(loaded)) == (boxes_of(original), splits_of(original))
    assert [loaded.read(s) for s in loaded.samples] == [jpeg(n) for n in boxes_of(loaded)]
    assert replace(loaded, samples=(), read=None) == replace(original, samples=(), read=None)


def test_the_same_data_gives_the_same_bytes_wherever_it_lies(tmp_path):
    save_dataset(read(write_voc(tmp_path / "other", plain_labels(3))), tmp_path / "b-stored")
    for place in "ab":
        source = write_voc(tmp_path / place, random_labels(0))
        save_dataset(read(source), tmp_path / f"{place}-stored")
    assert files_in(tmp_path / "a-stored") == files_in(tmp_path / "b-stored")


def test_a_new_image_changes_at_most_two_packs(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_MAX_PACKS", 60)
    packs = []
    for labels in (plain_labels(200), {**plain_labels(200), **plain_labels(1, "img100x")}):
        save_dataset(read(write_csv(tmp_path / "source", labels)), tmp_path / "stored")
        packs.append(set(files_in(tmp_path / "stored" / "images").values()))
    assert 30 < len(packs[0]) < 80
    assert 1 <= len(packs[1] - packs[0]) <= 2


def test_an_image_replaced_after_its_check_is_not_stored(tmp_path):
    dataset = read(write_voc(tmp_path / "source", plain_labels(2)))
    put(tmp_path / "source" / "images" / "img1.jpg", jpeg("other"))
    with pytest.raises(BoxwrightError, match=r"img1\.jpg changed"):
        save_dataset(dataset, tmp_path / "stored")
    with pytest.raises(BoxwrightError, match="missing or damaged"):
        load_dataset(tmp_path / "stored")


def test_a_newer_format_is_refused(tmp_path):
    put(tmp_path / "dataset.json", json.dumps({"format_version": store.FORMAT_VERSION + 1}))
    with pytest.raises(BoxwrightError, match="newer Boxwright"):
        load_dataset(tmp_path)


def test_format_1_is_read(tmp_path):
    put(write_voc(tmp_path / "source", plain_labels(30)) / "images" / "img0.jpg", "broken")
    original = read(tmp_path / "source")
    save_dataset(original, tmp_path / "stored")
    for path in (tmp_path / "stored").rglob("*.json"):
        document = json.loads(path.read_bytes())
        for added in (document, *document.get("problems", ())):
            for key in (
                "pixel_digest",
                "unlabelled",
                "value_range",
                "split_note",
                "kind",
                "left_out",
            ):
                added.pop(key, None)
        put(path, json.dumps(document | {"format_version": 1}))
    loaded = load_dataset(tmp_path / "stored")
    assert (splits_of(loaded), loaded.split_note) == (splits_of(original), original.split_note)
    assert loaded.problems[0].left_out
