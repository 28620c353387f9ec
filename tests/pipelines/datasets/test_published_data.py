import json
from collections import Counter

import numpy as np
import pytest

from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets.checks.summary import describe
from tests.pipelines.datasets.writers import boxes_of, problem, read


def test_every_everyday_form_gives_its_expected_result(shared):
    folder = shared / "formats" / "everyday"
    for case, expected in json.loads((folder / "expected.json").read_bytes()).items():
        if expected.get("refused"):
            with pytest.raises(BoxwrightError) as refusal:
                read(folder / case)
            output = str(refusal.value)
        else:
            dataset = read(folder / case)
            wanted = {name: sorted(map(tuple, boxes)) for name, boxes in expected["boxes"].items()}
            assert boxes_of(dataset) == wanted, case
            output = describe(dataset)
        assert all(name in output for name in expected.get("mentions", [])), case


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
