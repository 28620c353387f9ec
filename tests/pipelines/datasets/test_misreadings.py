"""Sources that could be read in more than one way."""

import json

import pytest

from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets.checks.summary import describe
from tests.pipelines.datasets.writers import (
    BOX,
    TOOL_WRITERS,
    WRITERS,
    boxes_of,
    coco_document,
    csv_text,
    jpeg,
    label_studio_result,
    plain_labels,
    problem,
    put,
    random_labels,
    read,
    splits_of,
    write_coco,
    write_csv,
    write_images,
    write_voc,
    write_yolo,
)

TURNED = ("nut", 5, 15, 35, 35)  # BOX after a quarter turn about its centre


@pytest.mark.parametrize("write", TOOL_WRITERS.values(), ids=TOOL_WRITERS)
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").replace(".jpg", ".JPG").encode("utf-16"),
    ],
    ids=["crlf", "cr"],
)
def test_how_a_tools_file_was_saved_changes_nothing(tmp_path, write, resave):
    labels = random_labels(0, count=5)
    for path in write(tmp_path, labels).rglob("*.*"):
        if path.suffix != ".jpg":
            put(path, resave(path.read_text(encoding="utf-8")))
    assert boxes_of(read(tmp_path, max_unusable=0)) == labels


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "rows",
    [
        ["Line 3|night shift", "", "Image ID|LABEL", "a|nut", "|", "b|bolt", "c|nut", "d|bolt"],
        ["file|Nut|bolt|Unlabeled", "a.jpg|1|0|0", "b.jpg|0|1|0", "c.jpg|1|0|0", "d.jpg|0|1|0"],
        ["a.jpg|nut", "b.JPG|bolt", "", "c.jpg|nut", "d.jpg|bolt"],
        ["file|nut|bolt|remark", "a|1|0|", "b|0|1|dark", "c|1|0|", "d|0|1|"],
        [
            "annotation_id|choice|id|image",
            *(
                f"7|{'nut' if n in 'ac' else 'bolt'}|9|/data/upload/1/0a1b2c3d-{n}.jpg"
                for n in "abcd"
            ),
        ],
        ["photo|defect", "a|nut", "b|bolt", "c|nut", "d|bolt"],
    ],
)
def test_a_classifiers_labels_in_a_table(tmp_path, rows, separator):
    write_images(tmp_path / "images", "abcd")
    put(tmp_path / "labels.csv", "\r\n".join(rows).replace("|", separator))
    found = {name: boxes[0][0].lower() for name, boxes in boxes_of(read(tmp_path)).items()}
    assert found == {"a": "nut", "b": "bolt", "c": "nut", "d": "bolt"}


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg,10,10,30,40,nut\nb.jpg,,,,,",
        "b.jpg;;;;;;\n\na.jpg;nut;10;10;30;40;",
        'image,bbox,label\na,"[10, 10, 20, 30]",nut\nb,[],',
        "Image;XYXY;Class\na;10 10 30 40;nut\nb;;No finding",
        'image,geometry,class\na,"[(10, 10), (30, 12), (25, 40)]",nut\nb,,',
        "image,class,xmin,ymin,xmax,ymax\na,nut,10,10,30,40\nb,No Finding,NaN,NaN,NaN,NaN",
    ],
)
def test_boxes_in_other_kinds_of_table(tmp_path, text):
    write_images(tmp_path, "ab")
    put(tmp_path / "boxes.csv", text)
    assert boxes_of(read(tmp_path)) == {"a": [BOX], "b": []}


@pytest.mark.parametrize(
    ("name", "text", "box"),
    [
        (
            "a.xml",
            "<annotation><object><name>nut</name><robndbox><cx>20</cx><cy>25</cy><w>20</w>"
            "<h>30</h><angle>1.570796</angle></robndbox></object></annotation>",
            TURNED,
        ),
        (
            "cvat.xml",
            '<annotations><image name="a.jpg"><box label="nut" xtl="10" ytl="10" xbr="30" '
            'ybr="40" rotation="90"/></image></annotations>',
            TURNED,
        ),
        (
            "cvat.xml",
            '<annotations><image name="a.jpg"><ellipse label="nut" cx="20" cy="25" rx="10" '
            'ry="15"/></image></annotations>',
            BOX,
        ),
        (
            "a.json",
            '{"shapes": [{"label": "nut", "shape_type": "circle", "points": '
            "[[20, 20], [26, 28]]}]}",
            ("nut", 10, 10, 30, 30),
        ),
        (
            "tasks.json",
            json.dumps(
                [
                    {
                        "data": {"image": "/data/local-files/?d=x/a.jpg"},
                        "predictions": [
                            {"result": [label_studio_result("nut", 40, 10, 60, 40, rotation=90)]}
                        ],
                    }
                ]
            ),
            ("nut", 10, 10, 40, 30),
        ),
    ],
    ids=range(5),
)
def test_other_shapes_give_the_box_around_them(tmp_path, name, text, box):
    write_images(tmp_path, "a")
    put(tmp_path / name, text)
    assert boxes_of(read(tmp_path)) == {"a": [box]}


def test_label_studio_tasks_that_nobody_did_have_no_labels(tmp_path):
    result = {"result": [label_studio_result(*BOX)]}
    states = [
        {"annotations": [result]},
        {"predictions": [result]},
        {"annotations": [{"result": [], "was_cancelled": True}]},
    ]
    write_images(tmp_path, "012")
    put(
        tmp_path / "tasks.json",
        json.dumps([{"data": {"image": f"{i}.jpg"}, **s} for i, s in enumerate(states)]),
    )
    assert boxes_of(read(tmp_path)) == {"0": [BOX]}


@pytest.mark.parametrize("write", [*WRITERS.values(), *TOOL_WRITERS.values()])
def test_many_boxes_that_need_repair_stop_the_run(tmp_path, write):
    write(tmp_path, {name: [("nut", 50, 30, 120, 80)] for name in plain_labels(5)})
    with pytest.raises(BoxwrightError, match=r"(?s)5 of 5 boxes.*another convention"):
        read(tmp_path)
    assert len(read(tmp_path, max_repaired=1).samples) == 5


def test_percentages_are_not_taken_for_pixels(tmp_path):
    labels = {f"img{i}": [("nut", i, i, 60 + i, 70 + i)] for i in range(8)}
    for name in labels:
        put(tmp_path / f"{name}.jpg", jpeg(name, (640, 480)))
    put(tmp_path / "labels.csv", csv_text(labels))
    with pytest.raises(BoxwrightError, match="percentages"):
        read(tmp_path)


@pytest.mark.parametrize(
    "row", ["0 .25 .416667 .25 .5 .2 .3 2 .3 .6 1", "0 .25 .416667 .25 .5 .2 .3 .9 .3 .6 .8"]
)
def test_keypoints_are_no_polygon(tmp_path, row):
    put(write_yolo(tmp_path, {"a": [], "b": []}) / "labels" / "a.txt", row)
    put(tmp_path / "labels" / "b.txt", "0 .75 .75 .1 .1 .75 .75 2 .76 .76 2")
    assert boxes_of(read(tmp_path))["a"] == [BOX]


@pytest.mark.parametrize("write", WRITERS.values())
def test_labels_without_any_box_are_refused(tmp_path, write):
    with pytest.raises(BoxwrightError, match="None of the 3 labelled images has a box"):
        read(write(tmp_path, dict.fromkeys("abc", ())))


def test_a_file_that_labels_other_images_in_an_unknown_format_is_a_problem(tmp_path):
    write_images(write_voc(tmp_path, plain_labels(2)), "xyz")
    put(tmp_path / "more.dat", "x.jpg 1 2\ny.jpg 3 4\nz.jpg 5 6")
    assert problem(read(tmp_path), "not read").examples == ("more.dat",)


@pytest.mark.parametrize(
    "text", ["File name,Size,Photographer\na.jpg,1,x\nb.jpg,2,y", "nut/a.jpg\nbolt/b.jpg"]
)
def test_an_inventory_beside_class_folders_is_no_label_file(tmp_path, text):
    write_images(tmp_path / "nut", "a")
    write_images(tmp_path / "bolt", "b")
    put(tmp_path / "files.csv", text)
    dataset = read(tmp_path)
    assert (dataset.classes, "files.csv" in describe(dataset)) == (("bolt", "nut"), True)


def test_one_broken_file_among_label_files_is_named(tmp_path):
    put(TOOL_WRITERS["labelme"](tmp_path, plain_labels(9)) / "img0.json", "")
    assert problem(read(tmp_path), "not read").examples == ("img0.json",)


def test_masks_are_told_from_a_class_called_mask(tmp_path):
    for name in ("mask", "face"):
        for index in range(3):
            put(tmp_path / name / f"{index}.jpg", jpeg(f"{name}{index}"))
    assert len(read(tmp_path).samples) == 6


def test_parts_of_a_download_are_no_classes(tmp_path):
    for part in ("part_1", "part_2"):
        write_images(tmp_path / part / "nut", [part])
    with pytest.raises(BoxwrightError, match="parts of one dataset"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("folders", "own"),
    [
        (["parts_train", "parts_test"], True),
        (["IMAGES", "Validation_Images"], True),
        (["train", "test_from_may"], True),
        (["beaker", "test_tube"], False),
        (["train_station", "blood_test", "bus"], False),
    ],
)
def test_a_folder_is_a_split_only_if_its_neighbours_bear_that_out(tmp_path, folders, own):
    for name in folders:
        write_voc(tmp_path / name, {name: [BOX]})
    assert read(tmp_path).own_splits == own


def test_a_tiny_test_split_is_filled_up_and_a_set_share_is_honoured(tmp_path):
    for split, count in (("train", 150), ("valid", 20), ("test", 2)):
        write_csv(tmp_path / split, plain_labels(count, split))
    dataset = read(tmp_path)
    assert 12 < len(dataset.split("test")) < 40
    assert splits_of(dataset)["test0"] == "test"
    assert "more in test (data.test_share)" in describe(dataset)
    write_csv(tmp_path / "test", plain_labels(20, "test"))
    assert len(read(tmp_path).split("test")) == 20
    assert len(read(tmp_path, test_share=0.4).split("test")) > 50


def test_category_ids_count_in_the_digest(tmp_path):
    before = read(write_coco(tmp_path, {"a": [BOX]})).digest
    document = coco_document({"a": [BOX]})
    document["categories"][0]["id"] = document["annotations"][0]["category_id"] = 17
    put(tmp_path / "labels.json", json.dumps(document))
    assert read(tmp_path).digest != before
