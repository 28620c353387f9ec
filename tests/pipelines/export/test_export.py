import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from boxwright_pipelines.training.answering import Selection, TorchModel
from onnx import parser
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import boxwright
from boxwright.errors import BoxwrightError
from boxwright.images import fit_image
from boxwright.metadata import ModelInfo
from boxwright_pipelines.config.detect import DetectParams
from boxwright_pipelines.datasets.demo import write_demo
from boxwright_pipelines.datasets.store import load_dataset
from boxwright_pipelines.export import variants
from boxwright_pipelines.export.graph import finish_model, trace_network
from boxwright_pipelines.export.proof import check_detections, prove
from boxwright_pipelines.training.checkpoint import load_checkpoint
from tests.projects import bare_project, run_stages, set_params, write_shapes
from tests.projects import boxwright as command_line

SELECTION = Selection(iou_threshold=0.5, max_detections=40, max_candidates=90, score_threshold=0.2)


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


def select(boxes, scores, selection=SELECTION):
    boxes, scores = torch.tensor(boxes), torch.tensor(scores)
    found = selection.refine(selection.suppress(boxes, scores), boxes, scores)
    return [each.numpy() for each in found]


@pytest.mark.parametrize("votes", [False, True])
@pytest.mark.parametrize(("count", "classes"), [(60, 3), (500, 80), (7, 1)])
def test_the_graph_selects_as_torch_does(count, classes, votes):
    selection = replace(SELECTION, voters=((count // 3, 3), (1, 1)) if votes else ())
    count = count // 3 * 3 + 1
    shapes = f"float[batch, {count}, 4] {{}}, float[batch, {count}, {classes}] {{}}"
    network = parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]>
        given ({shapes.format("b", "s")}) => ({shapes.format("anchor_boxes", "anchor_scores")})
        {{ anchor_boxes = Identity (b) anchor_scores = Identity (s) }}"""
    )
    model = finish_model(network, selection, ModelInfo("detect", "ssd", ("a",), (1,), 32, 32))
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    for seed in range(5):
        boxes, scores = anchors(seed, count, classes)
        outputs = session.run(None, {"b": boxes, "s": scores})
        for found, expected in zip(outputs, select(boxes, scores, selection), strict=True):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * votes)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("moved", "does not have"), ("lost", "loses a detection"), ("doubled", "should have dropped")],
)
def test_the_proof_catches_a_wrong_detection(fault, message):
    boxes, scores = anchors(0)
    found = [each[0] for each in select(boxes, scores)]
    right = [found[0][: found[3]] * 100, found[1][: found[3]], found[2][: found[3]]]
    check_detections(right, boxes[0] * 100, scores[0], SELECTION)
    wrong = {
        "moved": [right[0] + 0.7, *right[1:]],
        "lost": [each[1:] for each in right],
        "doubled": [np.concatenate([each[:1], each]) for each in right],
    }
    with pytest.raises(BoxwrightError, match=message):
        check_detections(wrong[fault], boxes[0] * 100, scores[0], SELECTION)


@pytest.mark.parametrize("seed", range(5))
def test_near_ties_cannot_fail_the_proof(seed):
    boxes, scores = anchors(seed)
    tied = np.round(scores, 1)
    nudged = tied + np.random.default_rng(seed).uniform(-1e-5, 1e-5, tied.shape).astype(np.float32)
    found = select(boxes, nudged)
    assert not np.array_equal(found[0], select(boxes, tied)[0])
    for image, (kept, kept_scores, labels, count) in enumerate(zip(*found, strict=True)):
        detections = kept[:count] * 100, kept_scores[:count], labels[:count]
        check_detections(detections, boxes[image] * 100, tied[image], SELECTION)


def test_a_file_that_differs_from_its_checkpoint_fails_the_proof(detector):
    checkpoint = TorchModel(load_checkpoint(detector.checkpoint), DetectParams())
    network = trace_network(checkpoint.learner)
    model = finish_model(network, checkpoint.selection, checkpoint.info)
    checkpoint.learner.network.class_outputs[0].bias.data += 0.05
    with pytest.raises(BoxwrightError, match="No ONNX file was written"):
        prove(checkpoint, model, load_dataset(detector.dataset))


def test_a_file_that_leaves_out_the_vote_fails_the_proof(detector):
    checkpoint = TorchModel(load_checkpoint(detector.checkpoint), DetectParams())
    silent = TorchModel(checkpoint.learner, DetectParams(vote=False))
    model = finish_model(trace_network(silent.learner), silent.selection, silent.info)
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
    assert boxwright.load(half).info == replace(
        boxwright.load(detector.model).info, precision="float16"
    )
    small = detector.export / "model.int8.onnx"
    assert small.exists() == ("model.int8.onnx was written" in notes(detector))

    first = detector.model.read_bytes()
    set_params(detector, "export.fp16=false")
    run_stages(detector, "plan")
    for most_loss in (-1, 1):
        small.unlink(missing_ok=True)
        monkeypatch.setattr(variants, "MOST_LOSS", most_loss)
        run_stages(detector, "export", first="export")
        assert small.exists() == (most_loss > 0)
        assert ("model.int8.onnx was not written" in notes(detector)) == (most_loss < 0)
    assert small.stat().st_size < 0.5 * len(first)
    assert detector.model.read_bytes() == first
    for content in (first, half.read_bytes(), small.read_bytes()):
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
