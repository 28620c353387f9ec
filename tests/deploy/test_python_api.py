import hashlib
import json
import os
import pickle
import threading
import weakref
from dataclasses import asdict
from itertools import count, islice
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from boxwright import load, parallel, predictor
from boxwright.drawing import class_colour
from boxwright.errors import BoxwrightError
from boxwright.images import ImageError
from boxwright.inference import Runner, predict_images
from boxwright.metadata import ModelInfo
from boxwright.parallel import core_count
from boxwright.results import Detected, Detection, Failed, Interpreter, from_json, to_json
from tests.deploy.onnx_models import picture, write_detector

SCENE = picture((128, 96), red=(16, 24, 48, 72))
RED = Detection("red", 1.0, (16, 24, 48, 72))


def labels(prediction):
    return [detection.label for detection in prediction.detections]


def test_paths_bytes_images_and_arrays_give_the_same_boxes(detector, tmp_path):
    SCENE.save(path := tmp_path / "scene.png")
    sources = [path, str(path), path.read_bytes(), SCENE, np.asarray(SCENE)]
    names = [str(path), str(path), None, None, None]
    model = load(detector)
    expected = [Detected(name, 128, 96, (RED,)) for name in names]
    assert model.predict(iter(sources)) == expected
    assert [model.predict(source) for source in sources] == [[each] for each in expected]
    assert model.predict(np.stack([SCENE] * 2)) == expected[-2:]
    assert model.predict([]) == []


def test_each_class_has_its_own_threshold_until_a_score_replaces_them(tmp_path):
    model = load(write_detector(tmp_path / "m.onnx", thresholds=(0.9, 0.6, 0.61)))
    scene = picture(strength=153, red=(0, 0, 9, 9), green=(20, 0, 29, 9), blue=(40, 0, 49, 9))
    assert labels(model.predict(scene)[0]) == ["green"]  # 153 / 255 is exactly 0.6
    assert labels(model.predict(scene, score=0)[0]) == ["red", "green", "blue"]
    assert labels(model.predict(scene, score=0.7)[0]) == []
    assert labels(model.predict(scene, score={"red": 0.4})[0]) == ["red", "green"]
    with pytest.raises(BoxwrightError, match="from 0 to 1"):
        model.predict(scene, score=50)


def test_an_image_that_fills_the_cap_is_marked(tmp_path):
    model = load(write_detector(tmp_path / "m.onnx", max_detections=2))
    crowd = picture(strength=200, red=(0, 0, 9, 9), green=(20, 0, 29, 9), blue=(40, 0, 49, 9))
    assert [p.capped for p in model.predict([crowd, SCENE])] == [True, False]
    assert not model.predict(crowd, score=0.9)[0].capped


@pytest.mark.parametrize(
    ("rows", "faint", "capped"),
    [(100, 5, True), (100, 60, False), (70, 0, True), (70, 30, False), (20, 0, False)],
)
def test_neither_box_voting_nor_a_lack_of_candidates_hides_the_cap(rows, faint, capped):
    info = ModelInfo("detect", "ssd", ("a",), (1,), 32, 32, (0.5,), max_detections=100)
    scores = np.float32([0.8] * (rows - faint) + [0.3] * faint + [0] * (100 - rows))
    outputs = np.zeros((1, 100, 4)), scores[None], np.zeros((1, 100), int), [rows]
    sized = Runner(SimpleNamespace(info=info, run=lambda pixels: outputs)).one(SCENE)
    assert Interpreter(info).interpret(None, sized).capped == capped


def test_a_classifier_gives_a_label_and_runners_up(classifier):
    scene = picture(green=(0, 0, 32, 48), blue=(32, 0, 48, 48))
    (result,) = load(classifier).predict(scene)
    expected = np.exp([4, 2, 0]) / np.exp([4, 2, 0]).sum()
    assert [result.label, *(other.label for other in result.runners_up)] == ["green", "blue", "red"]
    assert [result.score, *(g.score for g in result.runners_up)] == pytest.approx(
        expected, abs=0.01
    )
    (strict,) = load(classifier).predict(scene, score=0.99)
    assert (strict.label, strict.runners_up) == ("green", ())


def test_records_survive_json(detector, classifier):
    records = [*load(detector).predict(SCENE), *load(classifier).predict(SCENE)]
    records += [Failed("é\udcff\n.jpg", "empty"), Detected("a", 1, 1, (RED,), capped=True)]
    assert [from_json(to_json(record)) for record in records] == records


def test_an_unusable_image_is_named(detector, tmp_path):
    with pytest.raises(ImageError, match=r"gone\.jpg: No such file"):
        load(detector).predict([SCENE, tmp_path / "gone.jpg"])
    with pytest.raises(ImageError, match="image 1: empty"):
        load(detector).predict([SCENE, b""])


class Batching:
    """A model as a checkpoint or a GPU presents itself: it wants batches, from one thread."""

    def __init__(self, model):
        self.info, self._run, self.calls = model.info, model.run, []

    def run(self, pixels):
        self.calls.append((threading.current_thread(), len(pixels)))
        return self._run(pixels)


def test_a_batching_model_is_run_from_the_callers_thread(detector):
    model = Batching(load(detector))
    predictions = predict_images(
        model, (picture(red=(x, 0, 64, 9)) for x in range(10)), batch_size=4
    )
    assert [round(prediction.boxes[0, 0]) for prediction in predictions] == list(range(10))
    assert model.calls == [(threading.current_thread(), size) for size in (4, 4, 2)]


@pytest.mark.parametrize("wrap", [Batching, lambda model: model])
def test_predictions_come_in_order_from_an_endless_source(detector, wrap):
    drawn = count()
    endless = (picture(red=(index % 50, 0, 64, 9)) for index in drawn)
    predictions = islice(predict_images(wrap(load(detector)), endless), 120)
    assert [round(prediction.boxes[0, 0]) for prediction in predictions] == [
        i % 50 for i in range(120)
    ]
    assert next(drawn) < 120 + 50 + 12 * core_count()


def test_a_result_has_arrays_and_converts_to_supervision(detector):
    found, nothing = load(detector).predict([picture(blue=(8, 8, 24, 40)), picture()])
    assert (found.boxes.tolist(), found.scores, found.class_ids) == ([[8, 8, 24, 40]], [1], [2])
    assert nothing.boxes.shape == (0, 4)
    converted = found.to_supervision()
    assert (converted.xyxy.tolist(), converted.class_id) == ([[8, 8, 24, 40]], [2])
    assert converted["class_name"] == ["blue"]
    assert nothing.to_supervision().is_empty()


def test_a_result_plots_itself_yet_stays_a_plain_record(detector, tmp_path):
    scene = picture((320, 240), red=(80, 60, 160, 180))
    scene.save(path := tmp_path / "a.png")
    model = load(detector)
    (kept,), (from_file,), (let_go,) = map(model.predict, (scene, iter([path]), iter([scene])))
    for drawn in (
        kept.plot(),
        from_file.plot(),
        let_go.plot(scene),
        next(model.stream([scene])).plot(),
    ):
        assert drawn.getpixel((80, 120)) == class_colour(0)
    with pytest.raises(BoxwrightError, match=r"plot\(image\)"):
        let_go.plot()
    assert json.loads(json.dumps(asdict(kept)))["width"] == 320
    assert pickle.loads(pickle.dumps(kept)) == kept


def test_a_stream_answers_each_frame_before_it_reads_the_next(detector):
    read = count()
    results = load(detector).stream(picture(red=(x, 0, 64, 9)) for x in read)
    assert [result.boxes[0, 0] for result in islice(results, 3)] == [0, 1, 2]
    assert next(read) == 3


def test_a_stream_lets_go_of_the_frames_that_it_has_answered(detector):
    seen = []

    def frames():
        while True:
            seen.append(weakref.ref(frame := picture()))
            yield frame

    for _ in islice(results := load(detector).stream(frames()), 40):
        assert sum(frame() is not None for frame in seen) <= 2
    results.close()


def test_one_image_takes_every_core_and_no_call_builds_a_pool(detector, monkeypatch):
    sessions, pools = [], []
    open_session, open_pool = predictor.cpu_session, parallel.ThreadPoolExecutor
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2}, raising=False)
    monkeypatch.setattr(
        predictor, "cpu_session", lambda c, n=1: sessions.append(n) or open_session(c, n)
    )
    model = load(detector, "cpu")
    model.predict([SCENE] * 3)
    monkeypatch.setattr(parallel, "ThreadPoolExecutor", lambda *a: pools.append(a) or open_pool(*a))
    for images in (SCENE, [SCENE], [SCENE] * 3):
        assert model.predict(images)[0].detections == (RED,)
    assert (sessions, pools) == ([1, 3], [])


def test_a_models_id_is_its_files_hash_and_is_not_stored(detector):
    info = load(detector).info
    assert info.id == hashlib.sha256(detector.read_bytes()).hexdigest()[:12]
    assert "id" not in json.loads(info.to_json())


def test_the_models_range_makes_a_deep_image_visible(tmp_path):
    model = load(write_detector(tmp_path / "m.onnx", value_range=(1000, 1510)))
    assert json.loads(model.info.to_json())["format_version"] == 2
    deep = np.asarray(SCENE).astype(np.uint16) * 2 + 1000
    assert [result.detections for result in model.predict([deep, SCENE])] == [(RED,)] * 2


def test_a_model_trained_on_8_bits_says_why_it_cannot_see_a_12_bit_image(tmp_path):
    model = load(write_detector(tmp_path / "m.onnx", image_size=(128, 96)))
    values = np.asarray(SCENE).astype(np.uint16)
    assert model.predict(values * 257)[0].detections == (RED,)
    with pytest.raises(ImageError, match="from 0 to 4080, which would show as a few grey levels"):
        model.predict(values * 16)


def with_metadata(source, target, change):
    model = onnx.load(source)
    entry = model.metadata_props[0]
    entry.value = json.dumps(json.loads(entry.value) | change)
    onnx.save(model, target)
    return target


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3, "task": "segment"}, "format version 3.*Upgrade"),
        ({"classes": ["red"]}, "metadata is damaged"),
        ({"resize": "letterbox"}, "metadata is damaged"),
        ({"width": 32}, "do not match its metadata"),
        ({"task": "classify"}, "do not match its metadata"),
    ],
)
def test_metadata_that_cannot_be_honoured_is_refused(detector, tmp_path, change, message):
    with pytest.raises(BoxwrightError, match=rf"changed\.onnx.*{message}"):
        load(with_metadata(detector, tmp_path / "changed.onnx", change))


def test_a_key_added_within_the_format_is_passed_over(detector, tmp_path):
    changed = with_metadata(detector, tmp_path / "changed.onnx", {"author": "x"})
    assert load(changed).info == load(detector).info


def test_missing_damaged_and_foreign_files_each_get_their_own_message(detector, tmp_path):
    path = tmp_path / "model.onnx"
    with pytest.raises(BoxwrightError, match=r"model\.onnx: No such file"):
        load(path)
    for length in (0, 500):
        path.write_bytes(detector.read_bytes()[:length])
        with pytest.raises(BoxwrightError, match=r"model\.onnx is damaged"):
            load(path)
    foreign = onnx.load(detector)
    del foreign.metadata_props[:]
    onnx.save(foreign, path)
    with pytest.raises(BoxwrightError, match="not one that Boxwright exported"):
        load(path)
