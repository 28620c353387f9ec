import json
import subprocess
import sys
from pathlib import Path

from tests.pipelines.datasets.writers import (
    BOX,
    boxes_of,
    coco_document,
    put,
    random_labels,
    read,
    voc_text,
    write_coco,
    write_voc,
)


def check(*arguments):
    command = [Path(sys.executable).with_name("boxwright"), "check", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_coco_export_reads_back_as_the_same_dataset(tmp_path):
    source = write_voc(tmp_path / "source", {**random_labels(0), "hard": []})
    put(source / "Annotations" / "hard.xml", voc_text([BOX], extra="<difficult>1</difficult>"))
    result = check(source, "--coco", tmp_path / "all.json")
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("Format: voc (detect); 13 images")
    document = json.loads((tmp_path / "all.json").read_bytes())
    assert all((source / image["file_name"]).is_file() for image in document["images"])
    assert [a["bbox"] for a in document["annotations"] if a["iscrowd"]] == [[10, 10, 20, 30]]
    again = read(tmp_path, format="coco")
    assert boxes_of(again) == boxes_of(read(source))
    assert sum(sample.objects.ignored.sum() for sample in again.samples) == 1


def test_a_refusal_exits_with_2_and_a_setting_settles_it(tmp_path):
    write_coco(write_voc(tmp_path, {"a": [BOX]}), {"a": [("no", 1, 1, 5, 5)]})
    refused = check(tmp_path)
    assert (refused.returncode, len(refused.stderr.splitlines())) == (2, 2)
    assert check(tmp_path, "--set", "data.format=coco").stdout.startswith("Format: coco")


def test_the_export_never_replaces_a_file_of_the_source(tmp_path):
    labels = write_coco(tmp_path, {"a": [BOX]}) / "labels.json"
    assert check(tmp_path, "--coco", labels).returncode == 2
    assert json.loads(labels.read_bytes()) == coco_document({"a": [BOX]})


def test_a_class_name_that_the_terminal_cannot_show_is_escaped(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    result = check(write_voc(tmp_path, {"a": [("écrou", *BOX[1:])]}))
    assert result.returncode == 0, result.stderr
    assert "\\xe9crou" in result.stdout
