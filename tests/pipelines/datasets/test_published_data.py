import json
from collections import Counter

import numpy as np
import pytest

from boxwright.errors import BoxwrightError
from boxwright.images import load_image
from boxwright_pipelines.datasets.checks.summary import describe
from tests.pipelines.datasets.writers import boxes_of, problem, read, splits_of


@pytest.mark.parametrize("kind", ["everyday", "reported"])
def test_every_form_gives_its_expected_result(shared, kind):
    folder = shared / "formats" / kind
    for case, expected in json.loads((folder / "expected.json").read_bytes()).items():
        if "records" not in expected:  # those are for `predict`
            check_case(folder / case / expected.get("source", ""), expected)


def check_case(source, expected, **settings):
    mentions = expected.get("mentions", [])
    try:
        dataset = read(source, **settings)
    except BoxwrightError as refusal:
        output = str(refusal)
        assert expected.get("refused") or expected.get("or_refused"), output
        mentions = [*mentions, *expected.get("mentions_if_refused", [])]
    else:
        output = describe(dataset)
        assert not expected.get("refused"), output
        wanted = {name: sorted(map(tuple, boxes)) for name, boxes in expected["boxes"].items()}
        assert boxes_of(dataset) == wanted, source
        assert dataset.task == expected.get("task", "detect")
        assert splits_of(dataset).items() >= expected.get("splits", {}).items()
        assert dataset.own_splits == expected.get("own_splits", dataset.own_splits)
    assert all(text in output for text in mentions), output
    assert not any(text in output for text in expected.get("never_says", [])), output


@pytest.mark.parametrize(
    ("case", "settings"),
    [
        ("csv-excel-cp1252", {"encoding": "cp1252"}),
        ("zip-from-japanese-windows", {"encoding": "cp932"}),
        ("coco-bbox-as-corners", {"box_format": "xyxy"}),
        ("yolo-notes-json-disagrees", {"exclude": ["notes.json"]}),
        ("yolo-pose-without-kpt-shape", {}),
        ("voc-rolabelimg", {}),
    ],
)
def test_forms_that_may_be_refused_are_read_with_what_the_refusal_names(shared, case, settings):
    folder = shared / "formats" / "reported"
    expected = json.loads((folder / "expected.json").read_bytes())[case]
    expected |= {"or_refused": False, "mentions": []}
    check_case(folder / case / expected.get("source", ""), expected, **settings)


@pytest.mark.parametrize("case", ["voc-12-bit-in-16", "voc-float-tiff-celsius"])
def test_deep_images_fill_the_grey_levels(shared, case):
    dataset = read(shared / "formats" / "reported" / case)
    for sample in dataset.samples:
        assert np.ptp(np.asarray(load_image(dataset.read(sample), dataset.value_range))) > 128


def test_recordio_reads_as_mxnet_reads_it(shared):
    dataset = read(shared / "formats" / "recordio")
    expected = json.loads((shared / "formats" / "recordio.expected.json").read_bytes())
    for split in ("train", "val"):
        for sample, rows in zip(dataset.split(split), expected[split], strict=True):
            pixels = np.array(rows) * [1, *[sample.width, sample.height] * 2]
            labels = [int(dataset.classes[label]) for label in sample.objects.class_ids]
            ours = np.column_stack([labels, sample.objects.boxes])
            np.testing.assert_allclose(ours, sorted(pixels.round(2).tolist()), atol=0.011)


@pytest.mark.parametrize(
    ("name", "splits", "boxes", "classes"),
    [
        ("bccd", {"train": 205, "val": 87, "test": 72}, 4888 - 2, 3),
        ("raccoon", {"train": 160, "test": 40}, 217, 1),
        ("aquarium", {"train": 448, "val": 127, "test": 63}, 4817 - 2, 7),
        ("cifar10-subset", {"train": 3000, "test": 1000}, 4000, 10),
    ],
)
def test_datasets_load_as_published(shared, name, splits, boxes, classes):
    dataset = read(shared / "datasets" / name, val_share=0)
    assert Counter(sample.split for sample in dataset.samples) == splits
    assert sum(len(sample.objects.boxes) for sample in dataset.samples) == boxes
    assert len(dataset.classes) == classes
    if name in ("bccd", "aquarium"):
        assert problem(dataset, "no area").count == 2


def test_flowers_are_classified_by_folder(shared):
    dataset = read(shared / "datasets" / "flowers")
    assert (dataset.task, len(dataset.samples), len(dataset.classes)) == ("classify", 736, 5)


@pytest.mark.parametrize(
    ("path", "images", "boxes"),
    [
        ("datumaro/coco_dataset/coco_instances", 2, 3),
        ("datumaro/coco_dataset/coco_roboflow", 2, 3),
        ("datumaro/coco_dataset/mmdet_coco", 2, 3),
        ("datumaro/imagenet_subsets_dataset", 9, 9),
        ("datumaro/roboflow_dataset/coco", 3, 4),
        ("datumaro/roboflow_dataset/voc", 3, 4),
        ("datumaro/roboflow_dataset/yolo", 3, 4),
        ("datumaro/voc_dataset/voc_dataset1", 1, 2),
        ("datumaro/yolo_dataset/annotations", 1, 2),
        ("datumaro/yolo_dataset/labels", 2, 4),
        ("datumaro/yolo_dataset/strict", 1, 2),
        ("labelformat/COCO", 2, 16),
        ("labelformat/YOLOv8", 2, 16),
    ],
)
def test_other_tools_files_are_read(shared, path, images, boxes):
    samples = read(shared / "formats" / "public" / path).samples
    assert (len(samples), sum(len(sample.objects.boxes) for sample in samples)) == (images, boxes)


@pytest.mark.parametrize(
    ("path", "reason"),
    [("labelformat/PascalVOC", "labels without an image"), ("exif-orientation", "no labels")],
)
def test_other_tools_files_are_refused_for_a_true_reason(shared, path, reason):
    with pytest.raises(BoxwrightError, match=reason):
        read(shared / "formats" / "public" / path)
