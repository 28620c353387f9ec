import csv
import json
import os
from pathlib import Path

import pytest
from pycocotools.coco import COCO

from tests.deploy.onnx_models import write_detector

BLOCK = (16, 12, 32, 24)


def rows(path):
    with Path(path).open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def files_in(folder):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file())


def test_every_input_gets_one_record_and_a_bad_file_gives_status_1(cli, photos, detector):
    outcome = cli("predict", detector, photos)
    objects, nothing, failure = outcome.records
    assert objects == {
        "image": "photos/a.png",
        "width": 128,
        "height": 96,
        "detections": [
            {"label": "red", "score": 1.0, "box": [16, 24, 48, 72]},
            {"label": "blue", "score": 1.0, "box": [64, 0, 128, 48]},
        ],
    }
    assert nothing == {"image": "photos/b.png", "width": 64, "height": 48, "detections": []}
    assert list(failure) == ["image", "error"]
    assert outcome.status == 1
    assert "3 images, 1 failed" in outcome.stderr
    assert "2 detections (red 1, blue 1); 1 image with none." in outcome.stderr
    assert "photos/c.jpg: " in outcome.stderr


@pytest.mark.parametrize(("name", "suffix"), [("jsonl", "jsonl"), ("csv", "csv"), ("coco", "json")])
def test_a_file_holds_what_standard_output_would(cli, photos, detector, name, suffix):
    cli("predict", detector, photos, "--out", f"new/results.{suffix}")
    printed = cli("predict", detector, photos, "--format", name).stdout
    assert Path(f"new/results.{suffix}").read_text() == printed
    assert all(file.endswith((".jsonl", ".csv", ".json")) for file in files_in("new"))


def test_csv_has_a_row_for_each_detection_empty_image_and_error(cli, photos, detector):
    cli("predict", detector, photos, "--out", "r.csv")
    assert [(r["image"], r["label"], r["x2"], bool(r["error"])) for r in rows("r.csv")] == [
        ("photos/a.png", "red", "48.0", False),
        ("photos/a.png", "blue", "128.0", False),
        ("photos/b.png", "", "", False),
        ("photos/c.jpg", "", "", True),
    ]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(1)", "\t=1", '=a,"b"'])
def test_names_in_a_csv_cannot_run_as_formulas(cli, save, name):
    save(f"{name}.png", red=BLOCK)
    model = write_detector("m.onnx", classes=(name, "green", "blue"))
    cli("predict", "--out", "r.csv", "--", model, f"{name}.png")
    assert [(row["image"], row["label"]) for row in rows("r.csv")] == [(f"'{name}.png", f"'{name}")]


def test_a_classifier_writes_labels_and_refuses_formats_for_boxes(cli, save, classifier):
    save("a.png", green=(0, 0, 32, 48), blue=(32, 0, 48, 48))
    (record,) = cli("predict", classifier, "a.png").records
    assert (record["label"], record["runners_up"][0]["label"]) == ("green", "blue")
    cli("predict", classifier, "a.png", "--out", "r.csv")
    (row,) = rows("r.csv")
    assert (row["label"], float(row["score"]), row["label_2"]) == ("green", record["score"], "blue")
    assert cli("predict", classifier, "a.png", "--out", "r.json").refused("classifier", ".jsonl")


def test_pycocotools_reads_coco_results_against_the_labels_file(cli, save, detector):
    save("val/x/a.png", red=BLOCK)
    save("val/y/a.png", blue=BLOCK)
    images = [{"id": 40, "file_name": "y/a.png"}, {"id": 5, "file_name": "D:\\val\\x\\a.png"}]
    categories = [{"id": number} for number in (3, 7, 12)]
    labels = {"info": {}, "images": images, "categories": categories, "annotations": []}
    Path("labels.json").write_text(json.dumps(labels))
    cli("predict", detector, "val", "--out", "r.json", "--image-ids", "labels.json")
    found = COCO("labels.json").loadRes("r.json").anns.values()
    assert [(a["image_id"], a["category_id"], a["bbox"]) for a in found] == [
        (5, 7, [16, 12, 16, 12]),
        (40, 12, [16, 12, 16, 12]),
    ]
    save("val/z/a.png")
    unlisted = cli("predict", detector, "val", "--out", "r.json", "--image-ids", "labels.json")
    assert unlisted.refused("labels.json", "val/z/a.png")


@pytest.mark.parametrize(
    ("names", "ids"),
    [(("0009", "0139"), [9, 139]), (("01", "1"), ["01", "1"]), (("1", "a/1"), ["1", "a/1"])],
)
def test_coco_image_ids_follow_the_names_and_stay_apart(cli, save, detector, names, ids):
    for name in names:
        save(f"set/{name}.png", red=BLOCK)
    found = json.loads(cli("predict", detector, "set", "--format", "coco").stdout)
    assert [entry["image_id"] for entry in found] == ids


@pytest.mark.parametrize(
    ("out", "records"), [("r.json", "r.records.jsonl"), ("labels", "labels/records.jsonl")]
)
def test_coco_and_yolo_keep_a_record_of_every_input(cli, photos, detector, out, records):
    assert cli("predict", detector, photos, "--out", out).status == 1
    assert Path(records).read_text() == cli("predict", detector, photos).stdout


def test_yolo_text_is_empty_for_background_and_absent_for_a_failure(cli, photos, detector):
    cli("predict", detector, photos, "--out", "labels/")
    assert files_in("labels") == ["a.txt", "b.txt", "classes.txt", "records.jsonl"]
    assert Path("labels/a.txt").read_text().splitlines() == [
        "0 0.250000 0.500000 0.250000 0.500000",
        "2 0.750000 0.250000 0.500000 0.500000",
    ]
    assert Path("labels/b.txt").read_text() == ""
    assert Path("labels/classes.txt").read_text() == "red\ngreen\nblue\n"


def test_files_of_the_same_name_stay_apart(cli, save, detector):
    long = "n" * 250
    for path in ("x/a.jpg", "x/a.png", "x/a.png.png", "y/a.png", "classes.png", f"{long}.png"):
        save(f"set/{path}")
    assert cli("predict", detector, "set", "--out", "labels", "--draw", "drawn").status == 0
    names = ["classes.png", long[:230], "x/a", "x/a.png", "x/a.png.png", "y/a"]
    assert set(files_in("drawn")) == {f"{name}.jpg" for name in names}
    assert set(files_in("labels")) > {f"{name}.txt" for name in names}


def test_existing_labels_are_never_written_over(cli, photos, detector):
    Path("labels").mkdir()
    Path("labels/a.txt").write_text("mine")
    assert cli("predict", detector, photos, "--out", "labels").refused("not an empty folder")
    assert files_in("labels") == ["a.txt"]


@pytest.mark.parametrize("out", ["photos/../photos/a.png", "alias", "list.txt", "m.onnx"])
def test_inputs_are_never_written_over(cli, photos, out):
    Path("list.txt").write_text("photos/a.png")
    Path("alias").symlink_to("photos/a.png")
    model = write_detector("m.onnx")
    before = Path(out).read_bytes()
    outcome = cli("predict", model, "list.txt", "--format", "jsonl", "--out", out)
    assert outcome.refused("is an input")
    assert Path(out).read_bytes() == before


def test_a_pipe_is_written_to_and_not_replaced(cli, photos, detector):
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        cli("predict", detector, photos, "--out", "pipe")
        assert len(pipe.readlines()) == 3


def test_a_score_for_a_class_wins_over_one_for_all(cli, save, detector):
    save("a.png", strength=153, red=(0, 0, 9, 9), green=(20, 0, 29, 9), blue=(40, 0, 49, 9))
    for scores, labels in [(["red=0.7"], ["green", "blue"]), (["blue=0.1", "0.9"], ["blue"])]:
        (record,) = cli("predict", detector, "a.png", *(f"--score={s}" for s in scores)).records
        assert [detection["label"] for detection in record["detections"]] == labels


def test_each_heic_photo_of_a_phones_folder_has_an_error_with_the_remedy(cli, detector, shared):
    cases = shared / "formats" / "reported"
    expected = json.loads((cases / "expected.json").read_text())["photos-some-heic"]
    records = cli("predict", detector, cases / "photos-some-heic").records
    assert len(records) == expected["records"]
    for record in records:
        named = all(word in record.get("error", "") for word in ("HEIC", "JPEG"))
        assert named == record["image"].endswith("HEIC")


def test_a_crowded_image_is_not_silently_cut_short(cli, save):
    save("a.png", red=(0, 0, 9, 9), green=(20, 0, 29, 9), blue=(40, 0, 49, 9))
    outcome = cli("predict", write_detector("m.onnx", max_detections=2), "a.png")
    assert outcome.records[0]["capped"] is True
    assert "1 image reached the model's limit of 2" in outcome.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--out", "r.xlsx"], ["r.xlsx", "--format"]),
        (["--format", "yolo"], ["--out a folder"]),
        (["--format", "csv", "--out", "photos"], ["photos is a folder"]),
        (["--out", "photos/a.png/r.csv"], ["photos/a.png"]),
        (["--score", "50"], ["0 to 1"]),
        (["--score", "rde=0.5"], ["no class 'rde'", "red"]),
        (["--score", "0,5"], ["CLASS=0.5", "0,5"]),
        (["--score", "red=0.5", "--score", "red=0.6"], ["twice for red"]),
        (["--every", "0"], ["--every", "1 or more"]),
        (["--tile", "native"], ["--tile native", "Export it again"]),
        (["--image-ids", "labels.json"], ["--image-ids", ".json"]),
    ],
)
def test_options_that_cannot_work_are_refused(cli, photos, detector, options, words):
    assert cli("predict", detector, photos, *options).refused(*words)
