import pytest

from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets.checks.summary import describe
from boxwright_pipelines.datasets.formats.labels import MAX_BOXES
from tests.pipelines.datasets.writers import (
    BOX,
    WRITERS,
    boxes_of,
    plain_labels,
    problem,
    put,
    read,
    voc_text,
    write_csv,
    write_images,
    write_voc,
    write_yolo,
    yolo_text,
)


@pytest.mark.parametrize("write", WRITERS.values())
def test_boxes_with_one_right_repair_are_repaired_and_counted(tmp_path, write):
    written = [
        BOX,
        BOX,
        ("nut", 5, 5, 5, 9),
        ("nut", 9, 9, 2, 2),
        ("nut", 70, -4, 90, 20),
        ("nut", 85, 5, 95, 9),
    ]
    dataset = read(write(tmp_path, {"a": written}))
    assert boxes_of(dataset) == {"a": [("nut", 2, 2, 9, 9), BOX, ("nut", 70, 0, 80, 20)]}
    for words in ("repeated", "no area", "reversed", "partly out", "wholly out"):
        found = problem(dataset, words)
        assert (found.count, found.examples) == (1, ("images/a.jpg",))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (voc_text([("nut", 5, 5, 5, 5)]), "no box on images/img0.jpg has an area"),
        (voc_text([BOX, ("nut", 1, 1, "", 5)]), "a coordinate is missing"),
        (voc_text([BOX, ("", 1, 1, 5, 5)]), "no class name"),
        (voc_text([BOX])[:-9], "not valid XML"),
        (voc_text([BOX] * (MAX_BOXES + 1)), "over the limit"),
        (
            voc_text([("nut", 5, 5, 50, 75)], "<size><width>60</width><height>80</height></size>"),
            "turned or resized",
        ),
    ],
    ids=range(6),
)
def test_an_image_with_broken_labels_is_left_out_and_never_background(tmp_path, text, reason):
    put(write_voc(tmp_path, plain_labels(20)) / "Annotations" / "img0.xml", text)
    dataset = read(tmp_path, unlabelled_as_background=True)
    assert sorted(boxes_of(dataset)) == sorted(plain_labels(20).keys() - {"img0"})
    (example,) = problem(dataset, "unusable labels").examples
    assert example.startswith("Annotations/img0.xml")
    assert reason in example


def test_more_than_the_stated_share_of_unusable_images_stops_the_run(tmp_path):
    put(write_voc(tmp_path, plain_labels(20)) / "images" / "img0.jpg", b"not an image")
    assert problem(read(tmp_path), "unreadable").count == 1
    (tmp_path / "images" / "img1.jpg").unlink()
    with pytest.raises(BoxwrightError, match=r"(?s)2 of 20.*img0\.jpg.*img1\.xml.*max_unusable"):
        read(tmp_path)
    assert len(read(tmp_path, max_unusable=0.1).samples) == 18


def test_unlabelled_photos_are_left_out_unless_asked_for(tmp_path):
    write_yolo(tmp_path, {"full": [BOX], "empty": []})
    write_images(tmp_path / "images", ["new1", "new2", "new3"])
    dataset = read(tmp_path)
    assert boxes_of(dataset) == {"full": [BOX], "empty": []}
    assert "new1.jpg" in describe(dataset)
    assert "data.unlabelled_as_background" in describe(dataset)
    assert boxes_of(read(tmp_path, unlabelled_as_background=True))["new1"] == []


def test_class_names_that_differ_in_case_take_the_commonest_spelling(tmp_path):
    names = ["Nut", "nut", "nut", "K", "k"]
    write_voc(tmp_path, {f"img{i}": [(name, 1, 1, 9, 9)] for i, name in enumerate(names)})
    dataset = read(tmp_path)
    assert dataset.classes == ("K", "k", "nut")
    assert "nut / Nut" in describe(dataset)
    assert read(tmp_path, case_sensitive_classes=True).classes == ("K", "k", "Nut", "nut")


def test_a_file_name_cannot_steer_the_terminal(tmp_path):
    write_images(write_yolo(tmp_path, {"a": [BOX]}), ["\x1b[2J"])
    put(tmp_path / "labels" / "lost\n.txt", yolo_text([BOX]))
    output = describe(read(tmp_path, max_unusable=1))
    assert "\\x1b[2J.jpg" in output
    assert "lost\\n.txt" in output


@pytest.mark.parametrize("spelling", ["7.0", "7.00", "7E+00", "\N{FULLWIDTH DIGIT SEVEN}"])
def test_a_numbered_class_is_one_class_however_a_table_spells_it(tmp_path, spelling):
    names = {"a": "7", "b": "7", "c": spelling, "d": "7.5", "e": "70"}
    dataset = read(write_csv(tmp_path, {i: [(name, *BOX[1:])] for i, name in names.items()}))
    assert dataset.classes == ("7", "7.5", "70")


def test_a_spreadsheets_error_is_no_class(tmp_path):
    with pytest.raises(BoxwrightError, match="line 3: the class is the spreadsheet error #N/A"):
        read(write_csv(tmp_path, {"a": [BOX], "b": [("#N/A", *BOX[1:])]}))
