import json

import pytest

from boxwright.errors import BoxwrightError
from tests.pipelines.datasets.writers import (
    BOX,
    TOOL_WRITERS,
    WRITERS,
    boxes_of,
    coco_document,
    csv_text,
    jpeg,
    plain_labels,
    problem,
    put,
    random_labels,
    read,
    splits_of,
    voc_text,
    write_coco,
    write_csv,
    write_images,
    write_voc,
    write_yolo,
    yolo_text,
)


@pytest.mark.parametrize("seed", range(4))
def test_the_same_labels_in_any_format_give_the_same_dataset(tmp_path, seed):
    labels = random_labels(seed)
    writers = WRITERS | TOOL_WRITERS
    datasets = {name: read(write(tmp_path / name, labels)) for name, write in writers.items()}
    for name, dataset in datasets.items():
        assert dataset.format == name
        assert boxes_of(dataset) == labels
    # Only COCO and YOLO have ids of their own, which reach the model and so count in the digest.
    assert len({dataset.digest for dataset in datasets.values()}) == 3
    assert len({dataset.classes for dataset in datasets.values()}) == 1


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "\n\n,,,,,\n"),
        lambda text: text.replace(".jpg", ".JPG").replace("filename,class", "File Name,CLASS"),
        lambda text: "\ufeffLine 3; night shift, 2 May\n\n" + text,
        lambda text: text.replace(",nut,", ",nut\u200b ,", 1).replace(",no,", ",\uff4e\uff4f,", 1),
        lambda text: text.replace("\n", "\n,,px,px,px,px\n", 1) + "Total,,5,5,900,900\n",
        lambda text: "sep=,\n" + text,
        lambda text: text + text.partition("\n")[0],
    ],
)
def test_how_a_csv_was_saved_changes_nothing(tmp_path, resave):
    labels = random_labels(0)
    put(write_csv(tmp_path, labels) / "labels.csv", resave(csv_text(labels)))
    assert boxes_of(read(tmp_path, max_unusable=0)) == labels


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("filename,width,height,class,xmin,ymin,xmax,ymax", "a.jpg,80,60,nut,10,10,30,40"),
        ("label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name", "nut,10,10,20,30,a.jpg"),
        ("image,x,y,width,height,label", "a.jpg,10,10,20,30,nut"),
        ("path,x0,y0,x1,y1,name", "C:\\data\\a.jpg,10,10,30,40,nut"),
        ("image_id,x_center,y_center,w,h,category", "a,20,25,20,30,nut"),
        ("ImageID,LabelName,XMin,XMax,YMin,YMax", "a,nut,0.125,0.375,0.166667,0.666667"),
    ],
)
def test_csv_columns_are_found_by_name(tmp_path, header, row):
    write_images(tmp_path, ["a"])
    put(tmp_path / "boxes.csv", f"{header}\n{row}\n")
    assert boxes_of(read(tmp_path)) == {"a": [BOX]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg,10,10,30,40,2", "Save it as CSV with the columns"),
        ("file,a,b,c,d,e\na.jpg,10,10,30,40,nut", "Save it as CSV with the columns"),
        ("image,x,y,w,h,class\na.jpg,.2,.2,.1,.1,nut", "corner or its centre"),
        ("image,xmin,ymin,xmax,ymax,part\na.jpg,1,1,5,5,nut", "no column named class"),
        ("image;xmin;ymin;xmax;ymax\na.jpg;1;1;1,234;5", "line 2: the comma in 1,234"),
        ("image,xmin,ymin,xmax,ymax\na.jpg,1,5,1,5,5,5", "line 2: more cells"),
        ("image,xmin,ymin,xmax,ymax\na.jpg,1,1,nan,5", "line 2: nan is not a finite"),
        ("image,class\na.jpg,écrou".encode("cp1252"), "data.encoding"),
    ],
)
def test_an_unclear_csv_is_refused_with_the_cause(tmp_path, text, message):
    write_images(tmp_path, ["a"])
    put(tmp_path / "boxes.csv", text)
    with pytest.raises(BoxwrightError, match=message):
        read(tmp_path)


def test_yolo_takes_its_splits_from_a_yaml_written_on_another_machine(tmp_path):
    for part in ("monday", "tuesday", "friday"):
        write_images(tmp_path / "images" / part, [part])
        put(tmp_path / "labels" / part / f"{part}.txt", yolo_text([BOX]))
    put(
        tmp_path / "parts.yaml",
        "train: [/home/me/parts/images/monday]\nval: ..\\images\\tuesday\ntest: images/friday\n"
        "names:\n  0: nut\n",
    )
    assert splits_of(read(tmp_path)) == {"monday": "train", "tuesday": "val", "friday": "test"}


def test_darknet_lists_and_names_are_followed(tmp_path):
    write_images(tmp_path / "obj", "ab")
    for name in "ab":
        put(tmp_path / "obj" / f"{name}.txt", yolo_text([BOX]))
    put(tmp_path / "obj.names", "0: nut\n1: bolt\n")
    put(tmp_path / "obj.data", "classes = 2\ntrain = data/train.txt\nvalid = data/test.txt\n")
    put(tmp_path / "train.txt", "data/obj/a.jpg\n")
    put(tmp_path / "test.txt", "data/obj/b.jpg\n")
    dataset = read(tmp_path)
    assert (splits_of(dataset), dataset.classes) == ({"a": "train", "b": "val"}, ("nut",))


@pytest.mark.parametrize(
    ("row", "config"),
    [
        ("0.0\t0.25  0.416667 0.25 0.5 0.93", ""),
        ("0 0,25 0,416667 0,25 0,5", ""),
        ("0 .125 .166667 .375 .166667 .375 .666667 .2 .5", ""),
        ("0 .25 .416667 .25 .5 .9 .9 2 .1 .1 2", "kpt_shape: [2, 3]"),
    ],
)
def test_yolo_scores_polygons_and_keypoints_give_the_box(tmp_path, row, config):
    put(write_yolo(tmp_path, {"a": []}) / "labels" / "a.txt", row)
    put(tmp_path / "data.yaml", f"names: [nut]\n{config}")
    assert boxes_of(read(tmp_path)) == {"a": [BOX]}


def test_yolo_ids_that_count_from_one_are_refused_however_rare_the_last(tmp_path):
    write_yolo(tmp_path, {name: [("no", 1, 1, 9, 9)] for name in plain_labels(30)})
    put(tmp_path / "labels" / "img0.txt", "3 .5 .5 .2 .2")
    with pytest.raises(BoxwrightError, match=r"img0\.txt has class id 3.*no file has id 0"):
        read(tmp_path)


def test_two_lists_of_names_that_disagree_are_settled_by_exclude(tmp_path):
    put(write_yolo(tmp_path, {"a": [BOX]}) / "labels" / "classes.txt", "bolt\nnut\n")
    with pytest.raises(BoxwrightError, match=r"different names.*data\.exclude"):
        read(tmp_path)
    assert read(tmp_path, exclude=["data.yaml"]).classes == ("bolt",)


def test_a_label_never_takes_another_folders_image_of_the_same_name(tmp_path):
    for camera in ("left", "right"):
        write_yolo(tmp_path / camera, plain_labels(3))
    (tmp_path / "left" / "images" / "img0.jpg").unlink()
    (tmp_path / "right" / "labels" / "img0.txt").unlink()
    dataset = read(tmp_path, max_unusable=0.5)
    assert len(dataset.samples) == 4
    assert "Images without labels: 1 (right/images/img0.jpg)" in " ".join(dataset.notes)


def test_names_that_differ_in_case_keep_their_own_images(tmp_path):
    labels = {"A1": [BOX], "a1": [("no", 1, 1, 9, 9)]}
    if len(list(write_voc(tmp_path, labels).glob("images/*"))) == 1:
        pytest.skip("this file system ignores case")
    assert boxes_of(read(tmp_path)) == labels


def test_labels_cannot_point_outside_the_source(tmp_path):
    write_images(tmp_path, ["private"])
    outside = {"../private": [BOX], str(tmp_path / "private"): [BOX]}
    write_images(tmp_path / "source", ["a"])
    put(tmp_path / "source" / "boxes.csv", csv_text({"a": [BOX], **outside}))
    dataset = read(tmp_path / "source", max_unusable=1)
    assert (list(boxes_of(dataset)), problem(dataset, "without an image").count) == (["a"], 2)


def test_voc_ignores_lists_by_class_and_segmentation_masks(tmp_path):
    write_voc(tmp_path, plain_labels(3))
    put(tmp_path / "SegmentationClass" / "img0.png", jpeg("mask"))
    lists = {"train": "img0\nimg1", "val": "img2", "trainval": "img0\nimg1\nimg2"}
    for name, text in {**lists, "nut_test": "img0  1\nimg1 -1"}.items():
        put(tmp_path / "ImageSets" / "Main" / f"{name}.txt", text)
    dataset = read(tmp_path)
    assert splits_of(dataset) == {"img0": "train", "img1": "train", "img2": "val"}
    assert not dataset.problems


def test_voc_uses_filename_when_no_image_has_the_label_files_name(tmp_path):
    write_images(tmp_path, ["photo"])
    put(tmp_path / "0001.xml", voc_text([BOX], head="<filename>photo.jpg</filename>"))
    assert boxes_of(read(tmp_path)) == {"photo": [BOX]}


def test_coco_with_ids_as_text_outlines_alone_and_an_image_listed_twice(tmp_path):
    document = coco_document({"a": [BOX]})
    document["images"].append({"id": "7", "file_name": "a.jpg"})
    outline = {"image_id": 7, "category_id": "13", "segmentation": [[1, 2, 9, 2, 5, 8]], "bbox": []}
    document["annotations"].append(outline)
    put(write_coco(tmp_path, {"a": []}) / "labels.json", json.dumps(document))
    dataset = read(tmp_path)
    assert boxes_of(dataset) == {"a": [("no", 1, 2, 9, 8), BOX]}
    assert dict(zip(dataset.classes, dataset.category_ids, strict=True)) == {"no": 13, "nut": 3}


def test_a_coco_crowd_region_is_neither_object_nor_background(tmp_path):
    document = coco_document({"a": [BOX, ("nut", 40, 0, 80, 60)]})
    document["annotations"][1]["iscrowd"] = 1
    put(write_coco(tmp_path, {"a": []}) / "labels.json", json.dumps(document))
    assert read(tmp_path).samples[0].objects.ignored.tolist() == [False, True]
