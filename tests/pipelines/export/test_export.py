import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import parser
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import boxwright
from boxwright.detections import Detections
from boxwright.errors import BoxwrightError
from boxwright.images import fit_image
from boxwright.metadata import ModelInfo
from boxwright_pipelines.config.detect import DetectParams
from boxwright_pipelines.datasets.demo import write_demo
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.export import variants
from boxwright_pipelines.export.graph import finish_model, trace_network
from boxwright_pipelines.export.proof import check_nms, prove
from boxwright_pipelines.models.postprocess import PostProcessor
from boxwright_pipelines.training.checkpoint import load_checkpoint
from boxwright_pipelines.training.torch_model import TorchModel
from tests.projects import bare_project, run_stages, set_params, write_shapes
from tests.projects import boxwright as command_line

PROCESSOR = PostProcessor(
    iou_threshold=0.5, max_detections=40, max_candidates=90, score_threshold=0.2
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_demo(folder, images=140, size=(96, 96), seed=0)
    return folder


@pytest.fixture(scope="module")
def detector(tmp_path_factory, data):
    settings = "model.image_size=96", "train.epochs=12", "export.int8=true", "export.fp16=true"
    return run_stages(bare_project(tmp_path_factory.mktemp("ssd"), data, *settings), "export")


def metrics(project):
    return json.loads(project.metrics.read_text())["test"]


def notes(project):
    return " ".join(json.loads((project.export / "summary.json").read_text())["notes"])


def anchors(seed, count=60, classes=3):
    random = np.random.default_rng(seed)
    corner = random.uniform(0, 0.5, (4, count, 2))
    boxes = np.concatenate([corner, corner + random.uniform(0.2, 0.5, corner.shape)], axis=2)
    scores = random.random((4, count, classes)) * np.array([1, 0.3, 0.21, 0.1])[:, None, None]
    return boxes.astype(np.float32), scores.astype(np.float32)


def select(boxes, scores, processor=PROCESSOR, size=(32, 32)):
    boxes, scores = torch.tensor(boxes), torch.tensor(scores)
    pixels = torch.empty(len(boxes), size[1], size[0], 3)
    found = processor.vote(processor.nms(boxes, scores), boxes, scores, pixels)
    return [each.numpy() for each in found]


@pytest.mark.parametrize("any_size", [False, True])
@pytest.mark.parametrize("votes", [False, True])
@pytest.mark.parametrize(("size", "classes"), [((96, 64), 3), ((160, 160), 80), ((32, 32), 1)])
def test_the_graph_selects_as_torch_does(size, classes, votes, any_size):
    processor = replace(PROCESSOR, voting_strides=(8, 32) if votes else ())
    count = size[0] * size[1] // 8**2 + size[0] * size[1] // 32**2
    rows, image = ("anchors", "height, width") if any_size else (count, f"{size[1]}, {size[0]}")
    shapes = f"float[batch, {rows}, 4] {{}}, float[batch, {rows}, {classes}] {{}}"
    network = parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]>
        given (uint8[batch, {image}, 3] images, {shapes.format("b", "s")})
            => ({shapes.format("anchor_boxes", "anchor_scores")})
        {{ anchor_boxes = Identity (b) anchor_scores = Identity (s) }}"""
    )
    model = finish_model(network, processor, ModelInfo("detect", "ssd", ("a",), (1,), 32, 32))
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    images = np.zeros((4, size[1], size[0], 3), np.uint8)
    for seed in range(5):
        boxes, scores = anchors(seed, count, classes)
        outputs = session.run(None, {"images": images, "b": boxes, "s": scores})
        for found, expected in zip(outputs, select(boxes, scores, processor, size), strict=True):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * votes)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("moved", "does not have"), ("lost", "loses a detection"), ("doubled", "should have dropped")],
)
def test_the_proof_catches_a_wrong_detection(fault, message):
    boxes, scores = anchors(0)
    found = [each[0] for each in select(boxes, scores)]
    right = [found[0][: found[3]] * 100, found[1][: found[3]], found[2][: found[3]]]
    check_nms(Detections(*right), boxes[0] * 100, scores[0], PROCESSOR)
    wrong = {
        "moved": [right[0] + 0.7, *right[1:]],
        "lost": [each[1:] for each in right],
        "doubled": [np.concatenate([each[:1], each]) for each in right],
    }
    with pytest.raises(BoxwrightError, match=message):
        check_nms(Detections(*wrong[fault]), boxes[0] * 100, scores[0], PROCESSOR)


@pytest.mark.parametrize("seed", range(5))
def test_near_ties_cannot_fail_the_proof(seed):
    boxes, scores = anchors(seed)
    tied = np.round(scores, 1)
    nudged = tied + np.random.default_rng(seed).uniform(-1e-5, 1e-5, tied.shape).astype(np.float32)
    found = select(boxes, nudged)
    assert not np.array_equal(found[0], select(boxes, tied)[0])
    for image, (kept, kept_scores, labels, count) in enumerate(zip(*found, strict=True)):
        detections = Detections(kept * 100, kept_scores, labels)[:count]
        check_nms(detections, boxes[image] * 100, tied[image], PROCESSOR)


def test_a_file_that_differs_from_its_checkpoint_fails_the_proof(detector):
    checkpoint = TorchModel(load_checkpoint(detector.checkpoint), DetectParams())
    network = trace_network(checkpoint.model)
    model = finish_model(network, checkpoint.processor, checkpoint.info)
    checkpoint.model.network.class_outputs[0].bias.data += 0.05
    with pytest.raises(BoxwrightError, match="No ONNX file was written"):
        prove(checkpoint, model, load_dataset(detector.dataset))


def test_a_file_that_leaves_out_the_vote_fails_the_proof(detector):
    checkpoint = TorchModel(load_checkpoint(detector.checkpoint), DetectParams())
    silent = TorchModel(checkpoint.model, DetectParams(vote=False))
    model = finish_model(trace_network(silent.model), silent.processor, silent.info)
    dataset = load_dataset(detector.dataset)
    prove(silent, model, dataset)
    with pytest.raises(BoxwrightError, match="its vote gives other detections"):
        prove(checkpoint, model, dataset)


def test_the_detector_learns_and_its_file_describes_itself(detector):
    assert metrics(detector)["map50"] > 0.15
    info = boxwright.load(detector.model).info
    assert info.classes == ("apple", "banana", "pear", "strawberry")
    assert len(info.thresholds) == 4
    assert info.data_hash == load_dataset(detector.dataset).digest
    assert [output.name for output in onnx.load(detector.model).graph.output][-1] == "count"


def test_the_graph_keeps_to_what_tensorrt_takes(detector):
    graph = onnx.load(detector.model).graph
    assert {node.op_type for node in graph.node if "images" in node.input} <= {"Cast", "Shape"}
    model = load_checkpoint(detector.checkpoint)
    model.config = model.config.model_copy(update={"most_objects": 300})
    assert PostProcessor.choose(model, DetectParams()).max_candidates == 3840


def test_a_low_cap_takes_no_fewer_candidates_so_that_it_is_what_binds(detector):
    model = load_checkpoint(detector.checkpoint)
    low, usual = (PostProcessor.choose(model, DetectParams(max_detections=n)) for n in (5, "auto"))
    assert low.max_candidates == usual.max_candidates


def test_pycocotools_gives_the_reported_map_from_what_predict_writes(detector, data, tmp_path):
    command_line(tmp_path, "check", data, "--coco", "truth.json")
    command_line(tmp_path, "predict", detector.model, data, "--score=0.001", "--out=found.jsonl")
    truth = COCO(tmp_path / "truth.json")
    tests = {data / i["file_name"]: i["id"] for i in truth.imgs.values() if i["split"] == "test"}
    categories = {category["name"]: category["id"] for category in truth.cats.values()}
    records = map(json.loads, (tmp_path / "found.jsonl").read_text().splitlines())
    rows = [
        [
            tests[Path(record["image"])],
            x1,
            y1,
            x2 - x1,
            y2 - y1,
            found["score"],
            categories[found["label"]],
        ]
        for record in records
        if Path(record["image"]) in tests
        for found in record["detections"]
        for x1, y1, x2, y2 in [found["box"]]
    ]
    evaluation = COCOeval(truth, truth.loadRes(np.array(rows)), "bbox")
    evaluation.params.imgIds = list(tests.values())
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(metrics(detector)["map"], abs=0.002)


def test_variants_are_scored_and_an_inaccurate_one_is_left_out(detector, monkeypatch):
    half = detector.export / "model.fp16.onnx"
    assert half.stat().st_size < 0.6 * detector.model.stat().st_size
    whole, halved = boxwright.load(detector.model).info, boxwright.load(half).info
    assert halved == replace(whole, precision="float16", id=halved.id)
    small = detector.export / "model.int8.onnx"
    assert small.exists() == ("model.int8.onnx was written" in notes(detector))

    first, halved_bytes = detector.model.read_bytes(), half.read_bytes()
    set_params(detector, "export.fp16=false")
    run_stages(detector, "plan")
    for most_loss in (1, -1, 1):
        monkeypatch.setattr(variants, "NEGLIGIBLE_LOSS", most_loss)
        run_stages(detector, "export", first="export")
        assert small.exists() == (most_loss > 0)
        assert ("model.int8.onnx was not written" in notes(detector)) == (most_loss < 0)
    assert not half.exists()
    assert small.stat().st_size < 0.5 * len(first)
    assert detector.model.read_bytes() == first
    for content in (first, halved_bytes, small.read_bytes()):
        assert not any(part in content for part in (b"/tmp", b".py", b"site-packages"))


@pytest.mark.parametrize("tutorial", [False, True])
def test_tiny_ssd_goes_through_to_onnx(tmp_path, data, tutorial):
    settings = "model.name=tiny_ssd", f"train.tutorial_recipe={tutorial}"
    project = bare_project(tmp_path, data, *settings, f"train.epochs={1 if tutorial else 14}")
    run_stages(project, "export")
    assert {"class_accuracy", "box_mae", "val_map"} < set(
        project.history.read_text().split()[0].split(",")
    )
    assert boxwright.load(project.model).info.model == "tiny_ssd"
    assert tutorial or metrics(project)["map50"] > 0.15


@pytest.mark.parametrize("model", ["auto", "resnet18_scratch"])
def test_a_classifier_goes_from_folders_to_a_prediction(tmp_path, model):
    shapes = write_shapes(tmp_path / "shapes", {"disc": 50, "bar": 50, "cross": 16})
    settings = f"model.name={model}", "model.backbone=resnet10t", "train.batch_size=8"
    size = f"model.image_size={64 if model == 'auto' else 32}"
    project = bare_project(tmp_path / "project", shapes, *settings, size, "train.epochs=5")
    run_stages(project, "report")
    assert metrics(project)["accuracy"] > 0.8

    exported = boxwright.load(project.model)
    images = sorted(shapes.glob("*/1.png"))
    assert [result.label for result in exported.predict(images)] == ["bar", "cross", "disc"]
    pixels = np.stack(
        [fit_image(i, exported.info.width, exported.info.height).pixels for i in images]
    )
    expected = TorchModel(load_checkpoint(project.checkpoint), DetectParams()).run(pixels)
    np.testing.assert_allclose(exported.run(pixels)[0], expected[0], atol=1e-4)
