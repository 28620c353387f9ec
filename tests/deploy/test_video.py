import csv
import json
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from boxwright import load
from boxwright.batch import work
from boxwright.drawing import class_colour
from boxwright.frames import sources_of
from boxwright.images import ImageError, fit_image, load_image
from tests.deploy.onnx_models import picture, write_detector

COUNT = 20


def scene(index):
    return picture((256, 192), red=(8 * index, 48, 8 * index + 64, 112))


def write_video(path, count=COUNT, times=None, rotation=0, mirror=False, options=None):
    """A block that moves 8 pixels a frame, at 10 frames a second or at `times`."""
    with av.open(str(Path(path).absolute()), "w", options=options) as container:
        stream = container.add_stream("h264", rate=10, options={"preset": "veryfast", "crf": "10"})
        stream.codec_context.width, stream.codec_context.height = 256, 192
        if times:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
        for index in range(count):
            frame = av.VideoFrame.from_image(scene(index))
            if times:
                frame.pts, frame.time_base = round(times[index] * 1000), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_pages(path, count=COUNT, **options):
    scene(0).save(path, save_all=True, append_images=map(scene, range(1, count)), **options)
    return path


def steps(records):
    return [round(record["detections"][0]["box"][0] / 8) for record in records]


@pytest.mark.parametrize("name", ["clip.mp4", "10:30.MKV", "clip.ts", "clip.avi"])
def test_every_nth_frame_has_a_record_with_its_number_and_time(cli, detector, name):
    outcome = cli("predict", detector, write_video(name), "--every", 3)
    numbers = list(range(0, COUNT, 3))
    assert [record["frame"] for record in outcome.records] == steps(outcome.records) == numbers
    assert [record["time"] for record in outcome.records] == pytest.approx(np.array(numbers) / 10)
    assert (outcome.status, "7 frames, 0 failed" in outcome.stderr) == (0, True)


def test_times_are_the_files_own_and_survive_drawing(cli, detector):
    times = [0, 0.04, 0.5, 0.52, 2]
    write_video("clip.mp4", 5, times)
    assert [r["time"] for r in cli("predict", detector, "clip.mp4", "--draw", "d").records] == times
    assert [result.time for result in load(detector).stream("d/clip.mp4")] == times


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_a_phones_video_is_turned_upright(tmp_path, detector, rotation, mirror):
    (result,) = load(detector).stream(write_video(tmp_path / "a.mp4", 1, None, rotation, mirror))
    shown = np.rot90(np.asarray(scene(0)), rotation // 90)  # FFmpeg counts anticlockwise
    shown = np.fliplr(shown) if mirror else shown
    assert (result.height, result.width) == shown.shape[:2]
    assert result.boxes[0] == pytest.approx(Image.fromarray(shown).getbbox(), abs=5)


@pytest.mark.parametrize("options", [{}, {"compression": "tiff_lzw"}, {"big_tiff": True}])
def test_every_page_of_a_tiff_has_a_record(cli, detector, options):
    write_pages("stack.tif", 5, **options)
    write_pages("one.tif", 1)
    *pages, single = cli("predict", detector, "stack.tif", "one.tif", "--draw", "d").records
    assert [page["frame"] for page in pages] == steps(pages) == list(range(5))
    assert "frame" not in single
    assert len(list(Path("d").iterdir())) == 6
    results = load(detector).predict("stack.tif", every=2)
    assert [(result.frame, result.time) for result in results] == [(0, None), (2, None), (4, None)]
    assert results[2].plot().getpixel((32, 80)) == class_colour(0)


@pytest.mark.parametrize("pixel_format", ["gray12le", "gray16le"])
def test_a_deep_grey_video_is_seen_through_the_models_range(tmp_path, pixel_format):
    values = np.asarray(scene(2))[..., 0].astype(np.uint16) + 3000
    with av.open(tmp_path / "thermal.mkv", "w") as container:
        stream = container.add_stream("ffv1", rate=9, width=256, height=192, pix_fmt=pixel_format)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(values, pixel_format)))
        container.mux(stream.encode())
    model = load(write_detector(tmp_path / "m.onnx", value_range=(3000, 3255)))
    assert model.predict(tmp_path / "thermal.mkv")[0].boxes[0].tolist() == [16, 48, 80, 112]


def test_a_frame_looks_to_a_model_as_the_same_image_does(tmp_path):
    (frame,) = sources_of(write_video(tmp_path / "a.mp4", 1, rotation=90))
    as_frame, as_image = (fit_image(each, 45, 70).pixels for each in (frame, load_image(frame)))
    assert np.abs(as_frame.astype(int) - as_image).mean() < 1


def test_a_tiffs_smaller_copies_are_not_pages(cli, detector):
    small = scene(0).reduce(2)
    small.encoderinfo = {"tiffinfo": {254: 1}}
    scene(0).save("map.tif", save_all=True, append_images=[small])
    assert [list(record)[:2] for record in cli("predict", detector, "map.tif").records] == [
        ["image", "width"]
    ]


def test_every_format_keeps_frames_apart(cli, save, detector):
    save("set/a.png", red=(0, 0, 9, 9))
    write_video("set/b.mp4", 2)
    for out in ("r.csv", "r.json", "labels"):
        assert cli("predict", detector, "set", "--out", out).status == 0
    rows = csv.DictReader(Path("r.csv").read_text().splitlines())
    assert [(row["frame"], row["time"]) for row in rows] == [("", ""), ("0", "0.0"), ("1", "0.1")]
    names = ["a", "b.frame000000", "b.frame000001"]
    assert [row["image_id"] for row in json.loads(Path("r.json").read_text())] == names
    assert sorted(path.stem for path in Path("labels").glob("[ab]*")) == names


@pytest.mark.parametrize("stop", [0, 12])
@pytest.mark.parametrize(("write", "name"), [(write_video, "a.mp4"), (write_pages, "a.tif")])
def test_an_interrupted_run_goes_on_from_its_frame(cli, detector, monkeypatch, write, name, stop):
    first, second = write(name), write(f"b{name}")
    command = ["predict", detector, first, second, "--every", 2]
    made, to_json = [], work.to_json

    def stopping(record):
        made.append((record.image, record.frame))
        if made.count((second, stop)) == 1 and made[-1] == (second, stop):
            raise KeyboardInterrupt
        return to_json(record)

    monkeypatch.setattr(work, "to_json", stopping)
    assert cli(*command, "--out", "r.jsonl").status == 130
    assert cli(*command[:-1], 3, "--out", "r.jsonl").refused("another --every")
    assert "20 frames, 0 failed" in cli(*command, "--out", "r.jsonl").stderr
    assert len(made) == 21
    assert Path("r.jsonl").read_text() == cli(*command).stdout


@pytest.mark.parametrize("out", [[], ["--out", "r.jsonl"]])
def test_drawing_writes_a_video_that_never_replaces_or_becomes_an_input(cli, detector, out):
    write_video("clip.mp4")
    for _ in range(2):
        outcome = cli("predict", detector, ".", "--every", 2, "--draw", "drawn", *out)
        assert "10 frames, 0 failed" in outcome.stderr
    with av.open("drawn/clip.mp4") as container:
        frames = [frame.to_image() for frame in container.decode(video=0)]
    assert len(frames) == 10
    for index, frame in enumerate(frames):
        outline = np.asarray(frame)[109:115, 16 * index + 24 : 16 * index + 40]
        assert outline[..., 2].max() > 100  # the first class is drawn in blue, on red and black
    assert cli("predict", detector, "clip.mp4", "--draw", ".").refused("overwrite")


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", None), ("a.mp4", None)]
)
def test_a_video_that_is_cut_short_gives_its_frames_and_then_an_error(cli, detector, name, options):
    content = Path(write_video(name, 60, options=options)).read_bytes()
    Path(name).write_bytes(content[: len(content) * 3 // 4])
    outcome = cli("predict", detector, name, "--out", "r.jsonl", "--draw", "drawn")
    *frames, last = map(json.loads, Path("r.jsonl").read_text().splitlines())
    assert (outcome.status, "cut short" in last["error"]) == (1, True)
    assert steps(frames[:3]) == [0, 1, 2][: len(frames)]
    with pytest.raises(ImageError, match=name):
        list(load(detector).stream(name))


def test_a_playlist_in_a_videos_name_is_not_followed(cli, detector):
    write_video("other.mp4")
    Path("list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    assert [list(record) for record in cli("predict", detector, "list.mp4").records] == [
        ["image", "error"]
    ]


def test_the_extra_is_named_where_it_is_missing(cli, save, detector, monkeypatch):
    save("set/a.png")
    write_video("set/clip.mp4", 1)
    monkeypatch.setitem(sys.modules, "av", None)
    assert cli("predict", detector, "set/clip.mp4").refused('".[video]"')
    assert cli("predict", detector, "set").images == ["set/a.png"]
