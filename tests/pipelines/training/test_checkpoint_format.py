"""Checkpoints that users hold must keep opening, so format 1's tensors are pinned here.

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
    save_file({}, tmp_path / "old", {"boxwright": json.dumps(fields)})
    tensors = build_model(read_config(tmp_path / "old")).state_dict()
    layout = sorted((name, tuple(tensor.shape)) for name, tensor in tensors.items())
    assert hashlib.sha256(repr(layout).encode()).hexdigest()[:12] == digest
