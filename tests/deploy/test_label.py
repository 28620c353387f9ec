import errno
import hashlib
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from boxwright.detections import Detections
from boxwright.drift import build_reference
from boxwright.inference import Probabilities
from boxwright.labelling.selection import describe, select
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.loading import read_source
from tests.deploy.onnx_models import picture, write_classifier, write_detector

FORMATS = ["coco", "voc", "yolo", "cvat", "label-studio"]
NAMES = ("no", 'R&D <"é">', "7 up")


def read_back(folder):
    """What `check` reads, by image content."""
    dataset = read_source(DataParams(source=folder))
    return dataset, {sample.digest: sample for sample in dataset.samples}


def digest(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


@pytest.fixture
def awkward(save):
    """Names that collide once folders or suffixes go, an empty image, and one stored sideways."""
    save("new/cam 1/a.png", size=(128, 96), red=(16, 24, 48, 72), blue=(64, 0, 128, 48))
    save("new/cam 1/a.bmp", green=(8, 8, 40, 30))
    save("new/test/a.png", blue=(0, 0, 20, 48))
    save("new/cam 1_A.png", red=(30, 10, 64, 40))
    save("new/é & 100%20 #1.png", green=(1, 2, 13, 24))
    save("new/empty.png")
    tags = Image.Exif()
    tags[0x0112] = 6
    picture(red=(4, 4, 30, 20)).save("new/turned.png", exif=tags)


@pytest.mark.parametrize("form", FORMATS)
def test_check_reads_back_a_detectors_predictions(cli, awkward, form):
    model = write_detector(Path("model.onnx"), classes=NAMES, category_ids=(0, 5, 2))
    assert cli("label", model, "new", "--out", "out", "--format", form).status == 0

    dataset, samples = read_back("out")
    records = cli("predict", model, "new").records
    assert (dataset.task, len(samples), len(records)) == ("detect", 7, 7)
    for record in records:
        objects = samples[digest(record["image"])].objects
        names = [dataset.classes[class_id] for class_id in objects.class_ids]
        assert sorted(names) == sorted(detection["label"] for detection in record["detections"])
        for detection in record["detections"]:
            box = objects.boxes[names.index(detection["label"])]
            assert box == pytest.approx(detection["box"], abs=0.5 if form == "voc" else 0.02)


@pytest.mark.parametrize("form", FORMATS)
def test_check_reads_back_a_classifiers_predictions(cli, awkward, classifier, form):
    assert cli("label", classifier, "new", "--out", "out", "--format", form).status == 0

    dataset, samples = read_back("out")
    assert dataset.task == "classify"
    assert {d: dataset.classes[s.objects.class_ids[0]] for d, s in samples.items()} == {
        digest(record["image"]): record["label"]
        for record in cli("predict", classifier, "new").records
    }


@pytest.mark.parametrize(
    ("form", "file", "words"),
    [
        ("coco", "annotations/instances_default.json", "Model-labelled by boxwright-ssd-"),
        ("voc", "Annotations/a.xml", "Model-labelled by boxwright-ssd-"),
        ("yolo", "data.yaml", "Model-labelled by boxwright-ssd-"),
        ("cvat", "annotations.xml", 'source="auto"'),
        ("label-studio", "tasks.json", '"predictions": [{"model_version": "boxwright-ssd-'),
    ],
)
def test_prelabels_say_that_a_model_made_them(cli, save, detector, form, file, words):
    save("a.png", red=(0, 0, 9, 9))
    cli("label", detector, "a.png", "--out", "out", "--format", form)
    assert words in Path("out", file).read_text()
    assert "Model-labelled" in Path("out/README.md").read_text()


def test_pycocotools_reads_the_training_datas_own_ids(cli, photos, detector):
    cli("label", detector, photos, "--out", "out")
    coco = COCO("out/annotations/instances_default.json")
    assert {a["category_id"]: a["bbox"] for a in coco.anns.values()} == {
        7: [16, 24, 32, 48],
        12: [64, 0, 64, 48],
    }


def test_label_studios_tasks_fit_its_configuration_and_name_the_files(cli, photos, detector):
    cli("label", detector, photos, "--out", "week 2", "--format", "label-studio")
    task = json.loads(Path("week 2/tasks.json").read_text())[0]
    region = task["predictions"][0]["result"][0]
    control = ElementTree.parse("week 2/labeling_config.xml").find("RectangleLabels")
    assert task["data"] == {"image": "/data/local-files/?d=week%202/images/a.png"}
    assert control.attrib == {"name": region["from_name"], "toName": region["to_name"]}
    assert [region["value"][key] for key in ("x", "y", "width", "height")] == [12.5, 25, 25, 50]


def test_an_unreadable_image_is_named_and_left_out(cli, photos, detector):
    outcome = cli("label", detector, photos, "--out", "out")
    assert (outcome.status, "c.jpg" in outcome.stderr) == (1, True)
    assert len(read_back("out")[1]) == 2
    assert cli("label", detector, photos / "c.jpg", "--out", "none").refused("None of the images")
    assert not Path("none").exists()


def test_a_folder_with_anything_in_it_is_never_written_to(cli, photos, detector):
    cli("label", detector, photos, "--out", "out", "--format", "yolo")
    (corrected := Path("out/labels/train/a.txt")).write_text("1 0.5 0.5 0.1 0.1\n")
    for out in ("out", corrected, photos):
        assert cli("label", detector, photos, "--out", out, "--format", "yolo").refused("--out")
    assert corrected.read_text() == "1 0.5 0.5 0.1 0.1\n"


def test_a_failed_write_leaves_nothing_in_the_way_of_another_try(
    cli, photos, detector, monkeypatch
):
    def full(document):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("boxwright.labelling.formats._xml", full)
    assert cli("label", detector, photos, "--out", "out", "--format", "voc").refused("No space")
    assert not list(Path("out").iterdir())


def test_a_class_never_becomes_a_path_outside_the_folder(cli, photos):
    model = write_classifier(Path("model.onnx"), classes=("../a", "../b", "../c"))
    assert cli("label", model, photos, "--out", "out").refused("cannot name a folder", "cvat")
    assert sorted(path.name for path in Path().iterdir()) == ["model.onnx", "out", "photos"]


def test_top_passes_over_labelled_images_and_copies(cli, save):
    for index, name in enumerate(["trained", "sent", "one", "two"]):
        save(f"new/{name}.png", strength=130, red=(10 * index, 0, 10 * index + 9, 40))
    Path("new/two again.png").write_bytes(Path("new/two.png").read_bytes())
    reference = build_reference([], bytes, [], (0.5,) * 3, [digest("new/trained.png")])
    model = write_detector(Path("model.onnx"), reference=reference)
    cli("label", model, "new/sent.png", "--out", "first")

    outcome = cli("label", model, "new", "--out", "second", "--top", 5, "--skip", "first")
    assert sorted(outcome.stdout.splitlines()) == ["new/one.png", "new/two again.png"]
    assert read_back("second")[1].keys() == {digest("new/one.png"), digest("new/two.png")}
    assert cli("label", model, "new/trained.png", "--out", "third", "--top", 1).refused("already")


def test_top_says_so_if_the_model_does_not_know_its_images(cli, save, detector):
    save("new/sure.png", red=(0, 0, 20, 20))
    save("new/unsure.png", strength=130, red=(30, 20, 60, 40))
    outcome = cli("label", detector, "new", "--out", "out", "--top", 1)
    assert (outcome.stdout, "--skip" in outcome.stderr) == ("new/unsure.png\n", True)


def scene(seed):
    return np.random.default_rng(seed).integers(0, 250, (8, 8, 3), np.uint8)


def candidate(image, scores, class_id=0):
    found = Detections([[0, 0, 4, 4]] * len(scores), scores, [class_id] * len(scores))
    return describe(image, found, (0.4, 0.4))


def test_doubtful_objects_outrank_sure_ones_and_a_mass_of_noise():
    scores = [[], [0.99] * 5, [0.01] * 100, [0.45], [0.45] * 3]
    assert select([candidate(scene(i), s) for i, s in enumerate(scores)], 2) == [4, 3]


def test_a_rare_class_gets_its_turn():
    common = [candidate(scene(i), [0.5] * 4) for i in range(30)]
    assert 30 in select([*common, candidate(scene(30), [0.5], class_id=1)], 4)


def test_frames_of_one_scene_are_not_chosen_together():
    frames = [candidate(scene(0) + i, [0.5] * 5) for i in range(5)]
    others = [candidate(scene(i), [0.5]) for i in range(1, 9)]
    assert sum(index < 5 for index in select(frames + others, 6)) == 1


def test_a_classifiers_narrowest_margins_come_first():
    values = [[0.98, 0.01, 0.01], [0.5, 0.45, 0.05], [0.6, 0.2, 0.2]]
    candidates = [describe(scene(i), Probabilities(np.array(v)), ()) for i, v in enumerate(values)]
    assert select(candidates, 3) == [1, 2, 0]


@pytest.mark.parametrize("seed", range(20))
def test_selection_never_repeats_and_a_longer_one_extends_a_shorter(seed):
    rng = np.random.default_rng(seed)
    candidates = [
        candidate(scene(rng.integers(4)), rng.choice([0.001, 0.4, 1], rng.integers(3)), seed % 2)
        for _ in range(rng.integers(1, 12))
    ]
    everything = select(candidates, 99)
    assert sorted(everything) == list(range(len(candidates)))
    assert select(candidates, 3) == everything[:3]
