import json

import pytest

from boxwright.errors import BoxwrightError
from boxwright_pipelines.commands.evaluate import Images, evaluate
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.loading import read_source
from tests.deploy.onnx_models import picture, write_classifier, write_detector

BOX = (8, 8, 40, 32)


def write_folder(folder, colour, count):
    folder.mkdir(parents=True)
    for i in range(count):
        picture(strength=255 - i, **{colour: BOX}).save(folder / f"{i}.png")


@pytest.fixture
def unsplit(tmp_path):
    for colour in ("red", "blue"):
        write_folder(tmp_path / "data" / colour, colour, 20)
    return tmp_path / "data"


@pytest.fixture
def run(capsys):
    def run(model, source, **options):
        evaluate(model, str(source), **options)
        output, table = capsys.readouterr()
        return json.loads(output), table

    return run


def test_a_source_with_its_own_splits_is_scored_on_its_test_split(tmp_path, run):
    write_folder(tmp_path / "data/train/red", "red", 5)
    write_folder(tmp_path / "data/train/blue", "blue", 5)
    write_folder(tmp_path / "data/test/red", "green", 2)
    result, table = run(write_classifier(tmp_path / "model.onnx"), tmp_path / "data")
    assert (result["split"], result["images"], result["accuracy"]) == ("test", 2, 0)
    assert "2 of 12 images" in table


def test_a_source_without_splits_is_scored_whole(tmp_path, unsplit, run):
    result, table = run(write_classifier(tmp_path / "model.onnx"), unsplit)
    assert (result["split"], result["images"], result["accuracy"]) == ("all", 40, 1)
    assert result["by_class"]["red"] == {"count": 20, "recall": 1, "precision": 1}
    assert "Scored all 40 images" in table
    assert "The data lacks these classes of the model's: green." in table


def test_a_models_own_training_images_are_left_out_unless_asked_for(tmp_path, unsplit, run):
    dataset = read_source(DataParams(source=str(unsplit)))
    model = write_classifier(tmp_path / "model.onnx", data_hash=dataset.digest)
    result, _ = run(model, unsplit)
    assert (result["split"], result["images"]) == ("test", len(dataset.split("test")))
    result, table = run(model, unsplit, split=Images.all)
    assert result["images"] == 40
    assert "was trained on images among these" in table


def test_data_parameters_say_how_the_source_is_read(tmp_path, unsplit, run):
    model = write_classifier(tmp_path / "model.onnx")
    result, _ = run(model, unsplit, settings=["data.exclude=[1?.png]"])
    assert result["images"] == 20


@pytest.mark.parametrize("setting", ["data.source=demo", "data.fold=1", "data.test_share=0.5"])
def test_a_setting_that_would_have_no_effect_is_refused(tmp_path, unsplit, setting):
    with pytest.raises(BoxwrightError, match=r"data\.\w+ would have no effect"):
        evaluate(write_classifier(tmp_path / "model.onnx"), str(unsplit), settings=[setting])


def test_label_mistakes_are_written_on_request_but_never_into_the_source(tmp_path, unsplit, run):
    (unsplit / "red/0.png").rename(unsplit / "blue/stray.png")
    run(write_classifier(tmp_path / "model.onnx"), unsplit, label_mistakes=tmp_path / "found.csv")
    _, row = (tmp_path / "found.csv").read_text().splitlines()
    assert row.startswith("blue/stray.png,")
    with pytest.raises(BoxwrightError, match="is in the source"):
        run(tmp_path / "model.onnx", unsplit, label_mistakes=unsplit / "labels.csv")


def test_a_detector_is_scored_at_the_thresholds_in_its_file_or_those_given(tmp_path, run):
    (tmp_path / "data").mkdir()
    picture(red=BOX).save(tmp_path / "data/sure.png")
    picture(strength=128, red=BOX).save(tmp_path / "data/faint.png")
    (tmp_path / "data/labels.csv").write_text(
        "filename,class,xmin,ymin,xmax,ymax\n"
        "sure.png,red,8,8,40,32\nfaint.png,red,8,8,40,32\nsure.png,[bold]x,44,8,60,32\n"
    )
    model = write_detector(tmp_path / "model.onnx", thresholds=(0.7, 0.1, 0.1))
    result, table = run(model, tmp_path / "data")
    assert result["map"] == 0.5
    assert result["by_class"] == {
        "red": {
            "count": 2,
            "ap": 1,
            "ap50": 1,
            "recall": 0.5,
            "precision": 1,
            "threshold": 0.7,
            "image_recall": 0.5,
        },
        "[bold]x": {
            "count": 1,
            "ap": 0,
            "ap50": 0,
            "recall": 0,
            "image_recall": 0,
            "image_false_alarm_rate": 0,
        },
    }
    assert "\n[bold]x " in table
    for score, recall in (("0.4", 1), ("red=0.4", 1), ("green=0.4", 0.5)):
        result, _ = run(model, tmp_path / "data", score=[score])
        assert result["by_class"]["red"]["recall"] == recall


def test_a_score_for_a_classifier_is_refused(tmp_path, unsplit):
    with pytest.raises(BoxwrightError, match="Leave --score out"):
        evaluate(write_classifier(tmp_path / "model.onnx"), str(unsplit), score=["0.5"])


def test_data_that_shares_no_class_with_the_model_is_refused(tmp_path, unsplit):
    model = write_classifier(tmp_path / "model.onnx", classes=("cat", "dog", "fox"))
    with pytest.raises(BoxwrightError, match=r"\(cat, dog, fox\) and the data's \(blue, red\)"):
        evaluate(model, str(unsplit))


def test_a_split_with_no_images_is_refused(tmp_path):
    for split in ("val", "test"):
        write_folder(tmp_path / "data" / split / "red", "red", 1)
        write_folder(tmp_path / "data" / split / "blue", "blue", 1)
    model = write_classifier(tmp_path / "model.onnx")
    with pytest.raises(BoxwrightError, match="train split has nothing labelled"):
        evaluate(model, str(tmp_path / "data"), split=Images.train)
