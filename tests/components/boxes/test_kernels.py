"""What is particular to the kernels. Their answers are checked wherever a test uses `run`."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import boxwright_components as ops
from boxwright_components.boxes import kernels
from boxwright_components.boxes.nms import suppress_sorted
from tests.components.boxes.obvious import grid_boxes, random_boxes, seeded

triton = pytest.importorskip("triton")
MODULES = {
    name: import_module(f"boxwright_components.boxes.kernels.{name}")
    for name in ("iou", "matching", "nms")
}
not_interpreted = pytest.mark.skipif(
    os.environ.get("TRITON_INTERPRET") == "1", reason="needs Triton's compiler"
)


def batch_jobs(device, anchor_count=5000):
    """Inputs on the device, and a function that runs on them all that must never wait for it."""
    generator = seeded(1)
    anchors = random_boxes(generator, 1, anchor_count).to(device)
    labels = torch.cat([torch.zeros(2, 3, 1), random_boxes(generator, 2, 3)], dim=2).to(device)
    probs = torch.rand(2, 3, anchor_count, generator=generator).to(device)

    def jobs():
        targets = ops.multibox_target(
            anchors, labels, probs, negative_ratio=3, ignore=labels[..., 1:]
        )
        found = ops.select_detections(
            anchors.expand(2, -1, 4),
            probs.mT,
            score_threshold=0.1,
            iou_threshold=0.5,
            max_candidates=anchor_count,
            max_detections=20,
        )
        return targets, found, ops.multibox_detection(probs, targets.offsets, anchors)

    return jobs


@not_interpreted
def test_the_kernels_pass_the_box_tests_when_interpreted():
    # Triton reads the variable as it is imported, hence another process.
    command = [sys.executable, "-m", "pytest", "-q", "-k", "interpreter", Path(__file__).parent]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@not_interpreted
@pytest.mark.parametrize("capability", [80, 90])
def test_every_launch_compiles_to_exact_arithmetic(capability, monkeypatch):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource
    from triton.runtime.jit import mangle_type

    compiled = {}

    def compile_only(kernel, *args, grid, warmup, **options):
        constants = {name: options.pop(name) for name in kernel.arg_names[len(args) :]}
        signature = dict(zip(kernel.arg_names, map(mangle_type, args), strict=False))
        aligned = {
            (place,): [["tt.divisibility", 16]]
            for place, arg in enumerate(args)
            if torch.is_tensor(arg)
        }
        source = ASTSource(
            kernel, signature | dict.fromkeys(constants, "constexpr"), constants, aligned
        )
        result = triton.compile(source, GPUTarget("cuda", capability, 32), options)
        compiled[result.name] = result.asm["cubin"]
        for inexact in ("fma.rn.f32", "div.full", "div.approx"):
            assert inexact not in result.asm["ptx"]

    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    boxes = torch.zeros(1, 5000, 4)
    MODULES["iou"].pairwise_iou(boxes[:, :9], boxes, generalized=False)
    MODULES["iou"].pairwise_iou(boxes, boxes[:, :9], generalized=True)
    MODULES["matching"].match(boxes[0], boxes[:, :9], 0.5, 1e-6)
    MODULES["nms"].suppress(boxes, boxes[..., 0].long(), torch.tensor([5000]), 0.5, 100)
    defined = {name for each in MODULES.values() for name in vars(each) if name.endswith("_kernel")}
    assert set(compiled) == defined
    assert all(compiled.values())


@pytest.mark.parametrize("limit", [30, 150, 400])
def test_nms_over_several_chunks_equals_the_cpus(run, monkeypatch, limit):
    monkeypatch.setattr(MODULES["nms"], "CHUNK_WORDS", 2)
    monkeypatch.setattr(MODULES["nms"], "STRIKE_SPLITS", 2)
    generator = seeded(limit)
    boxes = grid_boxes(generator, 3, 400, span=12)
    labels = torch.randint(2, (3, 400), generator=generator)
    inputs = (boxes, labels, torch.tensor([129, 0, 400]), 0.25, limit)
    assert_close(run(suppress_sorted, *inputs), suppress_sorted(*inputs))


def test_the_torch_versions_read_no_values_off_the_cpu():
    # A meta tensor has no values, so anything that would wait for a GPU raises here.
    targets, found, rows = batch_jobs("meta", anchor_count=3)()
    assert (targets.classes.shape, found.count.shape, rows.shape) == ((2, 3), (2,), (2, 3, 6))


def test_a_triton_that_cannot_run_is_reported_and_left_alone(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(MODULES["iou"], "pairwise_iou", fail)
    with pytest.warns(UserWarning, match="slower torch versions: Failed to find C compiler"):
        assert not kernels.triton_works.__wrapped__(torch.device("cpu"))


@pytest.mark.gpu
def test_the_batch_jobs_never_wait_for_the_gpu():
    jobs = batch_jobs("cuda")
    jobs()  # compiling may wait
    torch.cuda.set_sync_debug_mode("error")
    try:
        targets, found, _ = jobs()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    expected_targets, expected_found, _ = batch_jobs("cpu")()
    assert_close(targets.offsets.cpu(), expected_targets.offsets)
    assert_close(found, expected_found, check_device=False)


@pytest.mark.gpu
def test_large_inputs_on_the_gpu_equal_the_cpus():
    generator = seeded(2)
    anchors = ops.grid_anchors(561, 728, [0.75, 0.5, 0.25], [1, 2, 0.5])
    boxes = random_boxes(generator, 2, 20).repeat(1, 2, 1)
    matches = ops.match_anchors(anchors.cuda(), boxes.cuda())
    assert torch.equal(matches.cpu(), ops.match_anchors(anchors, boxes))
    boxes, scores = random_boxes(generator, 30_000), torch.rand(30_000, generator=generator)
    assert torch.equal(ops.nms(boxes.cuda(), scores.cuda(), 0.6).cpu(), ops.nms(boxes, scores, 0.6))


@pytest.mark.gpu
def test_an_iou_matrix_may_have_over_two_to_the_31_entries():
    if torch.cuda.mem_get_info()[0] < 10 * 2**30:
        pytest.skip("needs 10 GB of free GPU memory")
    boxes = random_boxes(seeded(3), 47_000)
    last_rows = ops.box_iou(boxes.cuda(), boxes.cuda())[-5:].cpu()
    assert torch.equal(last_rows, ops.box_iou(boxes[-5:], boxes))
