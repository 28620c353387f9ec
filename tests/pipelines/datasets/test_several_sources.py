import shutil

import numpy as np
import pytest
from PIL import Image

from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.params import load_params, source_params
from boxwright_pipelines.datasets.sources.fingerprint import fingerprint
from boxwright_pipelines.datasets.store import load_dataset, save_dataset
from boxwright_pipelines.project.scaffold import create_project
from tests.pipelines.datasets.writers import (
    BOX,
    boxes_of,
    encoded,
    jpeg,
    photo,
    plain_labels,
    put,
    read,
    splits_of,
    write_coco,
    write_csv,
    write_images,
    write_voc,
    write_yolo,
)


def test_sources_in_their_own_formats_join_by_class_name(tmp_path):
    old, new = plain_labels(3), {"img0": [("no", 1, 1, 9, 9)], "b": [BOX]}
    archive = shutil.make_archive(tmp_path / "new", "zip", write_yolo(tmp_path / "new", new))
    sources = [write_voc(tmp_path / "old", old), archive]
    dataset = read(sources, tmp_path / "state")
    assert (dataset.format, dataset.classes) == ("voc, yolo", ("no", "nut"))
    assert dataset.samples[-1].name == "new.zip/images/img0.jpg"
    assert [dataset.read(sample) for sample in dataset.samples[2:4]] == [jpeg("img2"), jpeg("b")]
    params = source_params(list(map(str, sources)), [])
    before = fingerprint(params, tmp_path / "state")
    write_voc(tmp_path / "old", plain_labels(4))
    assert fingerprint(params, tmp_path / "state") != before


def test_sources_named_after_splits_are_those_splits(tmp_path):
    sources = [write_csv(tmp_path / name, plain_labels(4, name)) for name in ("train", "valid")]
    assert set(splits_of(read(sources)).items()) >= {("train0", "train"), ("valid0", "val")}


@pytest.mark.parametrize("count", [1, 12])
def test_images_labelled_in_a_second_format_are_added(tmp_path, count):
    write_coco(write_voc(tmp_path, plain_labels(30)), plain_labels(count, "new"))
    dataset = read(tmp_path)
    assert boxes_of(dataset) == plain_labels(30) | plain_labels(count, "new")
    assert not dataset.unlabelled


def test_numbered_classes_join_named_ones_only_through_rename(tmp_path):
    sources = [write_voc(tmp_path / "a", {"a": [BOX]}), write_yolo(tmp_path / "b", {"b": [BOX]})]
    (tmp_path / "b" / "data.yaml").unlink()
    with pytest.raises(BoxwrightError, match=r"data\.rename, such as \{0: nut\}"):
        read(sources)
    assert boxes_of(read(sources, rename={0: "nut"})) == {"a": [BOX], "b": [BOX]}


def test_rename_maps_merges_and_drops(tmp_path):
    other = ("écrou à six pans", 1, 1, 9, 9)
    write_coco(tmp_path, {"a": [BOX, other], "b": [("no", 2, 2, 9, 9)]})
    dataset = read(tmp_path, rename={other[0].upper(): "nut", "no": None})
    assert boxes_of(dataset) == {"a": [("nut", 1, 1, 9, 9), BOX], "b": []}
    assert dataset.category_ids == (3,)
    with pytest.raises(BoxwrightError, match="no source has a class nuts"):
        read(tmp_path, rename={"nuts": "nut"})


def test_a_dropped_class_takes_a_classifiers_images_with_it(tmp_path):
    for name in ("bolt", "nut", "blurry"):
        write_images(tmp_path / name, [name])
    dataset = read(tmp_path, rename={"blurry": None})
    assert (list(boxes_of(dataset)), dataset.unlabelled) == (["bolt", "nut"], ())


def test_boxes_and_classes_are_not_mixed(tmp_path):
    write_images(tmp_path / "b" / "nut", "b")
    with pytest.raises(BoxwrightError, match="one has boxes"):
        read([write_voc(tmp_path / "a", {"a": [BOX]}), tmp_path / "b"])


def test_the_value_range_comes_from_the_training_images_and_is_stored(tmp_path):
    for split, low in (("train", 7000), ("valid", 100)):
        write_voc(tmp_path / "s" / split, plain_labels(3, split))
        for path in (tmp_path / "s" / split).glob("images/*"):
            values = np.asarray(photo(path.stem).convert("L")).clip(100, 150).astype(np.uint16)
            put(path, encoded(Image.fromarray(low + values), "PNG"))
    put(tmp_path / "s" / "spare.jpg", jpeg("spare"))
    save_dataset(read(tmp_path / "s"), tmp_path / "stored")
    dataset = load_dataset(tmp_path / "stored")
    assert dataset.value_range == (7100, 7150)
    assert [dataset.read(sample) for sample in dataset.unlabelled] == [jpeg("spare")]
    assert len({sample.pixel_digest for sample in dataset.samples}) == 6


def test_init_takes_several_sources_and_no_project_for_its_namesake(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "bccd" / "params.yaml", "data: {source: bccd}")
    write_voc(tmp_path / "second" / "own", {"a": [BOX]})
    project = create_project(tmp_path / "second", ["bccd", "second/own"], ["data.rename={a: null}"])
    data = load_params(project.params).data
    assert (data.source, data.rename) == (["bccd", "./own"], {"a": None})
    assert fingerprint(data, project.state, project.root).startswith("bccd/bccd own/")


def test_a_setting_that_would_be_ignored_is_refused():
    with pytest.raises(BoxwrightError, match=r"train\.epochs would have no effect"):
        source_params("demo", ["train.epochs=3"])


def test_init_keeps_every_secret_out_of_params_yaml(tmp_path):
    urls = ["https://127.0.0.1/a.zip?key=t0ken", "https://127.0.0.1/b.zip?key=t0ken"]
    project = create_project(tmp_path / "p", urls, ["release.notify=json://me:t0ken@127.0.0.1/"])
    assert "t0ken" not in project.params.read_text(encoding="utf-8")
    with pytest.raises(BoxwrightError, match="two sources are both"):
        create_project(tmp_path / "q", [urls[0], f"{urls[0]}2"], [])
