import json
import sys

import numpy as np
import pytest
from PIL import Image

from boxwright import load
from boxwright.errors import BoxwrightError
from boxwright.images import load_image
from boxwright_pipelines import check, evaluate, train
from boxwright_pipelines.augmentation.recipe import Recipe
from boxwright_pipelines.datasets.demo import write_demo
from boxwright_pipelines.training.checkpoint_format import read_config
from tests.projects import QUICK_VALUES, bare_project, command, run_stages

IN_A_NOTEBOOK = """
import asyncio, ctypes, json, logging, os, sys, warnings
import onnxruntime, timm, torch
from boxwright_pipelines import check, evaluate, train

def process():
    root = logging.getLogger()
    # glibc gives a block this large a mapping of its own, unless it has been told otherwise.
    block = bytearray(1 << 26)
    address = ctypes.addressof(ctypes.c_char.from_buffer(block))
    heap = [line.split()[0].split("-") for line in open("/proc/self/maps") if "[heap]" in line]
    in_heap = any(int(start, 16) <= address < int(end, 16) for start, end in heap)
    random = torch.get_rng_state().tolist()
    return root.level, list(root.handlers), os.getcwd(), torch.get_num_threads(), in_heap, random

async def cell():
    before = process()
    trained = train("data", "out", json.loads(sys.argv[1]))
    changed = [place for place, value in enumerate(process()) if value != before[place]]
    assert not changed, changed
    assert not {"dvc", "prefect"} & sys.modules.keys()
    assert trained.metrics == json.load(open("out/reports/metrics.json"))
    scored = evaluate(trained.model_path, "data")
    assert abs(scored["map"] - trained.metrics["test"]["map"]) < 0.002, scored

asyncio.run(cell())
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api") / "data"
    write_demo(folder, images=21, size=(96, 96))
    return folder


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_training_runs_in_an_event_loop_and_leaves_the_process_as_it_was(data):
    params = QUICK_VALUES | {"export.int8": True}
    command(data.parent, sys.executable, "-c", IN_A_NOTEBOOK, json.dumps(params))
    assert not (data.parent / "out/dvc.yaml").exists()


def test_check_gives_the_dataset(data):
    dataset = check(data, {"data.exclude": ["*00000*"]})
    assert (dataset.task, len(dataset.samples)) == ("detect", 20)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"train.epoch": 3}, "Did you mean train.epochs?"),
        ({"train": {"epochs": 0}}, "train.epochs is 0"),
        ({"train.start_from": 2}, "Give a checkpoint's path"),
        ({"model.weights": "absent.safetensors"}, "there is no file"),
        ({"detect.min_recall": {"aple": 0.9}}, "aple"),
    ],
)
def test_a_mistake_is_refused_before_any_training(data, tmp_path, params, message):
    with pytest.raises(BoxwrightError, match=message):
        train(data, tmp_path, params)
    assert not (tmp_path / "artifacts").exists()


def test_a_key_that_would_be_passed_over_is_refused(data):
    with pytest.raises(BoxwrightError, match=r"detect\.nms_iou would have no effect"):
        evaluate("model.onnx", data, {"detect.nms_iou": 0.5})


def test_the_shipped_default_learns_on_windows_of_large_images(tmp_path):
    """Pretrained, frozen in part, at the objects' scale and of any size, as users get it."""
    for seed, (split, sheets) in enumerate({"train": 6, "val": 1, "test": 1}.items()):
        write_demo(tmp_path / split, images=49 * sheets, size=(96, 96), seed=seed)
        write_sheets(tmp_path / "data" / split, check(tmp_path / split), 7, 7, canvas=1024)
    params = {"train.epochs": 50, "train.workers": 0, "data.test_share": 0.1, "data.val_share": 0.1}
    trained = train(tmp_path / "data", tmp_path / "out", params)
    model = load(trained.model_path)
    assert (model.info.resize, model.info.format_version) == ("scale", 2)
    assert trained.metrics["test"]["map50"] > 0.45
    scored = evaluate(trained.model_path, tmp_path / "data")
    assert scored["map"] == pytest.approx(trained.metrics["test"]["map"], abs=0.003)


def test_mixed_shapes_train_and_export_undistorted(data, tmp_path):
    small = check(data)
    write_sheets(tmp_path / "data/train/wide", small, columns=3, rows=1)
    write_sheets(tmp_path / "data/train/tall", small, columns=1, rows=3)
    write_sheets(tmp_path / "data/val", small, columns=2, rows=2)
    trained = train(tmp_path / "data", tmp_path / "out", QUICK_VALUES | {"model.image_size": 192})
    assert load(trained.model_path).info.resize == "area"


def test_a_deep_images_range_goes_from_the_data_into_the_file(data, tmp_path):
    for path in sorted(data.glob("JPEGImages/*")):
        folder = tmp_path / "data" / "ab"[int(path.stem[-1]) % 2]
        folder.mkdir(parents=True, exist_ok=True)
        grey = np.asarray(Image.open(path).convert("L"), np.uint16)
        Image.fromarray(7000 + 2 * grey).save(folder / f"{path.stem}.png")
    trained = train(tmp_path / "data", tmp_path / "out", QUICK_VALUES)
    low, high = load(trained.model_path).info.value_range
    assert 7000 <= low < high <= 7510
    assert np.asarray(Image.open(tmp_path / "out/artifacts/augment/preview.jpg")).std() > 20


def test_a_backbone_of_one_input_size_is_trained_on_whole_images(data, tmp_path):
    params = {"model.backbone": "swin_tiny_patch4_window7_224", "train.batch_size": 2}
    params |= {"model.image_size": 448, "train.max_minutes": 1e-4, "train.backbone_rate": 0}
    few = {"data.exclude": ["*1[0-9].*"]}
    project = bare_project(tmp_path, data, *map("{0[0]}={0[1]}".format, (params | few).items()))
    recipe = Recipe.load(run_stages(project, "augment").recipe)
    assert recipe.input.window != recipe.input.usual_size
    assert read_config(run_stages(project, first="train").checkpoint).input.window == (448, 448)


def write_sheets(folder, dataset, columns, rows, canvas=0):
    """The dataset's images joined into larger ones, with labels in a CSV file."""
    folder.mkdir(parents=True)
    lines, count = ["filename,class,xmin,ymin,xmax,ymax"], columns * rows
    side = dataset.samples[0].width
    for first in range(0, len(dataset.samples) - count + 1, count):
        sheet = Image.new("RGB", (canvas or columns * side, canvas or rows * side))
        name = f"{folder.name}{first}.jpg"
        for place, sample in enumerate(dataset.samples[first : first + count]):
            corner = place % columns * side, place // columns * side
            sheet.paste(load_image(dataset.read(sample)), corner)
            objects = sample.objects.shift(*corner)
            for class_id, box in zip(objects.class_ids, objects.boxes, strict=True):
                lines.append(",".join([name, dataset.classes[class_id], *map(str, box)]))
        sheet.save(folder / name, quality=95)
    (folder / "labels.csv").write_text("\n".join(lines))
