import pickle
import shutil
import struct

import numpy as np
import pytest

from boxwright.errors import BoxwrightError
from boxwright.images import load_image
from tests.pipelines.datasets.writers import (
    boxes_of,
    jpeg,
    put,
    read,
    write_images,
)


def test_a_folder_named_train_among_classes_is_a_class(tmp_path):
    for name in ("bus", "train"):
        write_images(tmp_path / "vehicles" / name, [name])
    assert read(tmp_path).classes == ("bus", "train")


def test_class_folders_under_split_folders(tmp_path):
    for split in ("seg_train/seg_train", "Validation"):
        for name in ("class 10", "class 2", "train"):
            write_images(tmp_path / split / name, [f"{name} {split[0]}"])
    write_images(tmp_path / "test", ["unknown"])
    dataset = read(tmp_path)
    assert dataset.classes == ("class 2", "class 10", "train")
    assert (len(dataset.split("train")), len(dataset.split("val"))) == (3, 3)


def record(values, image):
    payload = struct.pack(f"<IfQQ{len(values)}f", len(values), 0, 0, 0, *values) + image
    return struct.pack("<II", 0xCED7230A, len(payload)) + payload + bytes(-len(payload) % 4)


def test_recordio_with_a_long_header_and_padding_rows(tmp_path):
    content = record([4, 5, 80, 60, 0, 0.125, 0.5, 0.5, 1, -1, -1, -1, -1, -1], jpeg("a"))
    put(tmp_path / "train.rec", content)
    dataset = read(tmp_path)
    assert list(boxes_of(dataset).values()) == [[("0", 10, 30, 40, 60)]]
    assert dataset.read(dataset.samples[0]) == jpeg("a")
    put(tmp_path / "train.rec", content + content[:-40])
    with pytest.raises(BoxwrightError, match=r"train\.rec, record 1: the file is cut off"):
        read(tmp_path)


def test_both_versions_of_cifar_give_the_same_images(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3072), np.uint8)
    for name, row, label in (("data_batch_1", pixels[:1], 1), ("test_batch", pixels[1:], 0)):
        put(tmp_path / "py" / name, pickle.dumps({"data": row, "labels": [label]}, protocol=2))
        put(tmp_path / "bin" / f"{name}.bin", bytes([label]) + row.tobytes())
    put(tmp_path / "py" / "batches.meta", pickle.dumps({"label_names": ["ship", "cat"]}))
    put(tmp_path / "bin" / "batches.meta.txt", "ship\ncat\n")
    dataset = read(tmp_path / "py")
    (sample,) = dataset.split("test")
    assert dataset.classes[sample.objects.class_ids[0]] == "ship"
    shown = np.asarray(load_image(dataset.read(sample)))
    assert np.array_equal(shown.transpose(2, 0, 1).ravel(), pixels[1])
    assert read(tmp_path / "bin").digest == dataset.digest


def test_a_cifar_batch_may_hold_only_arrays(tmp_path):
    put(tmp_path / "data_batch_1", pickle.dumps(shutil.which))
    with pytest.raises(BoxwrightError, match=r"shutil\.which, which is not an array"):
        read(tmp_path)
