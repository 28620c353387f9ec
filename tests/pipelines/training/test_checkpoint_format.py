"""Checkpoints that users hold must keep opening, so each format's tensors are pinned here.

If this fails, raise the format version and migrate the old one; do not change the digests.
"""

import hashlib
import json

import pytest
from safetensors.numpy import save_file

from boxwright_pipelines.models import build_model
from boxwright_pipelines.training.checkpoint_format import read_config

FIELDS = {
    "format_version": 1,
    "classes": ["a", "b"],
    "category_ids": [1, 2],
    "size": [64, 64],
    "strides": [8, 16, 32],
    "steps": 12,
    "most_objects": 5,
    "data_hash": "",
    "code_hash": "",
}


@pytest.mark.parametrize(
    ("model", "backbone", "frozen", "digest"),
    [
        ("ssd", "mobilenetv4_conv_small.e2400_r224_in1k", 8, "b4e4b18e8213"),
        ("tiny_ssd", None, None, "2b79761ae8a5"),
        ("classifier", "efficientnet_b0.ra_in1k", 16, "46dbaf10b30f"),
        ("resnet18_scratch", None, None, "03e8d5a63608"),
    ],
)
def test_format_1_has_the_same_names_and_shapes(tmp_path, model, backbone, frozen, digest):
    fields = FIELDS | {"model": model, "backbone": backbone, "frozen": frozen}
    assert layout_digest(tmp_path, fields) == digest


SSD = {
    "model": "ssd",
    "backbone": "mobilenetv4_conv_small.e2400_r224_in1k",
    "frozen": 8,
    "strides": [8, 16, 32],
    "reg_max": 11,
    "refined": 0,
}
CLOSE_UPS = {"backbone": "efficientnet_b0.ra_in1k", "frozen": 16, "close_ups": True, "refined": 25}


@pytest.mark.parametrize(
    ("version", "classes", "own", "digest"),
    [
        (2, 3, SSD, "c79a94cf1902"),
        (2, 7, SSD | {"reg_max": 13, "refined": 108}, "60a7a87de310"),
        (2, 1, SSD | CLOSE_UPS, "758d4c449fb0"),
        (3, 3, SSD | {"pruned": True}, "15c6ac9bbb4a"),
        (3, 6, {"model": "ssd_large", "frozen": "all", "reg_max": 15}, "4822ff5e2e0f"),
    ],
)
def test_later_formats_have_the_names_and_shapes_of_real_files(
    tmp_path, version, classes, own, digest
):
    fields = {
        "format_version": version,
        "classes": list("abcdefg"[:classes]),
        "category_ids": list(range(classes)),
        "input": {"width": 64, "height": 64, "window": [64, 64]},
        "most_objects": 5,
    }
    assert layout_digest(tmp_path, fields | own) == digest


def layout_digest(folder, fields):
    save_file({}, folder / "old", {"boxwright": json.dumps(fields)})
    tensors = build_model(read_config(folder / "old")).state_dict()
    layout = sorted((name, tuple(tensor.shape)) for name, tensor in tensors.items())
    return hashlib.sha256(repr(layout).encode()).hexdigest()[:12]
