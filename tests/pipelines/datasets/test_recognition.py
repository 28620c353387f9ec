import json

import pytest

from boxwright.errors import BoxwrightError
from tests.pipelines.datasets.writers import (
    BOX,
    WRITERS,
    boxes_of,
    coco_document,
    csv_text,
    plain_labels,
    problem,
    put,
    random_labels,
    read,
    splits_of,
    voc_text,
    write_csv,
    write_images,
    write_voc,
)


def test_a_cut_off_coco_file_is_refused_rather_than_read_as_class_folders(tmp_path):
    write_images(tmp_path / "day", "a")
    write_images(tmp_path / "night", "b")
    put(tmp_path / "labels.json", json.dumps(coco_document({"a": [BOX]}))[:-20])
    with pytest.raises(BoxwrightError, match=r"labels\.json: cannot be read as JSON"):
        read(tmp_path)


def test_labels_in_an_unknown_format_are_not_read_as_class_folders(tmp_path):
    for part in ("day", "night"):
        write_images(tmp_path / part, [part])
        put(tmp_path / part / f"{part}.json", '{"figures": []}')
    with pytest.raises(BoxwrightError, match=r"day\.json seems to label"):
        read(tmp_path)
    assert read(tmp_path, format="folders").classes == ("day", "night")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("dlib.xml", '<dataset><image file="a.jpg"><box top="1"/></image></dataset>'),
        ("via.json", '{"a.jpg123": {"filename": "a.jpg", "regions": []}}'),
        ("boxes.csv", "file,class,p,q,r,s\nday/a.jpg,nut,3,3,5,5"),
        ("wider.txt", "day/a.jpg\n1\n3 3 5 5"),
        ("labels.parquet", "PAR1"),
    ],
)
def test_one_file_of_boxes_in_an_unknown_format_is_named(tmp_path, name, text):
    write_images(tmp_path / "day", "a")
    write_images(tmp_path / "night", "b")
    put(tmp_path / name, text)
    with pytest.raises(BoxwrightError, match=rf"(?s){name}.*data\.format to folders"):
        read(tmp_path)


def test_class_folders_with_other_files_about(tmp_path):
    for name in ("bus", "car", "train"):
        write_images(tmp_path / name / "monday", [name])
    put(tmp_path / "sizes.txt", "1 60 27 325 304\n")
    put(tmp_path / "car" / "phone.HEIC", "")
    dataset = read(tmp_path)
    assert dataset.classes == ("bus", "car", "train")
    assert problem(dataset, "not read").examples == ("car/phone.HEIC",)


def test_voc_tags_in_any_case_and_lists_that_name_the_label_file_too(tmp_path):
    write_voc(tmp_path, plain_labels(2))
    put(tmp_path / "Annotations" / "img0.xml", voc_text([BOX]).replace("object>", "Object>"))
    put(tmp_path / "valid.txt", "./images/img0.jpg ./Annotations/img0.xml")
    dataset = read(tmp_path)
    assert boxes_of(dataset) == plain_labels(2)
    assert splits_of(dataset) == {"img0": "val", "img1": "train"}


def test_copies_in_other_formats_count_once_and_are_named(tmp_path):
    labels = random_labels(1, count=30)
    for write in WRITERS.values():
        write(tmp_path, labels)
    changed = next(iter(labels))
    labels[changed] = [BOX]
    dataset = read(write_voc(tmp_path, labels))
    assert (dataset.format, boxes_of(dataset)) == ("voc", labels)
    assert sum("not counted again" in note for note in dataset.notes) == 3
    assert changed in problem(dataset, "another format").examples[0]


def test_rival_formats_are_settled_by_the_format_parameter(tmp_path):
    write_voc(tmp_path, {"a": [BOX]})
    write_csv(tmp_path, {"a": [("no", *BOX[1:])]})
    with pytest.raises(BoxwrightError, match=r"Set data\.format to voc or csv"):
        read(tmp_path)
    assert read(tmp_path, format="csv").classes == ("no",)


def test_rival_files_of_one_format_are_settled_by_exclude(tmp_path):
    put(write_csv(tmp_path, {"a": [BOX]}) / "old.csv", csv_text({"a": [("nut", 1, 1, 9, 9)]}))
    with pytest.raises(BoxwrightError, match=r"(?s)labels\.csv, old\.csv.*data\.exclude"):
        read(tmp_path)
    assert boxes_of(read(tmp_path, exclude=["old*"])) == {"a": [BOX]}
