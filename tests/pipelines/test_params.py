from pathlib import Path

import pytest

from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.params import Params, apply_settings, load_params, render_params

ROOT = Path(__file__).parents[2]


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "params.yaml").write_bytes(text.encode(encoding))
        return load_params(tmp_path / "params.yaml")

    return load


@pytest.mark.parametrize(
    "source", ["no", "null", "1e3", "./données 零件/a: b #c", "C:\\data", "${x}"]
)
def test_what_is_written_reads_back(load, source):
    params = apply_settings(Params(), ["model.image_size=[96, 64]", "train.learning_rate=1e-5"])
    params = params.model_copy(update={"data": params.data.model_copy(update={"source": source})})
    assert load(render_params(params)) == params
    assert params.train.learning_rate == 0.00001


def test_every_key_has_a_comment():
    lines = render_params(Params()).splitlines()
    keys = [i for i, line in enumerate(lines) if line and not line.lstrip().startswith("#")]
    assert len(keys) > 40
    assert all(lines[i - 1].lstrip().startswith("# ") for i in keys)


def test_the_checkouts_params_and_the_manual_have_every_key():
    path = ROOT / "params.yaml"
    assert path.read_text(encoding="utf-8") == render_params(load_params(path))
    assert render_params(Params()) in (ROOT / "docs/parameters.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    assert (
        load("data:\r\n  source: é\r\ntrain:\r\n  epochs: 7\r\nexport:\r\n", encoding).train.epochs
        == 7
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  epohcs: 3", "no key train.epohcs. Did you mean train.epochs?"),
        ("epochs: 3", "Did you mean train.epochs?"),
        ("model:\n  batch_size: 3", "Did you mean train.batch_size?"),
        ("trian:\n  epochs: 3", "Did you mean train?"),
        ("train:\n  epochs: 0", "train.epochs is 0, but should be 'auto' or greater than 0."),
        ("train:\n  epochs: true", "train.epochs: it takes a number or a name, not true."),
        ("model:\n  image_size: 300", "a multiple of 32"),
        ("model:\n  name: yolo", "'ssd_large', 'tiny_ssd'"),
        ("train: 3", "train is a section"),
        ("seed: 1\nseed: 2", "line 2"),
        ("seed: 1\n\ttrain:", "line 2"),
        ("", "data.source is missing"),
        ("- seed", "keys and values"),
        ("format_version: 2\nnovelty: 1", "Upgrade Boxwright"),
    ],
)
def test_a_mistake_gets_one_line_with_the_remedy(load, text, message):
    with pytest.raises(BoxwrightError) as raised:
        load(text)
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("setting", ["train.epoch=3", "trian.epochs=3", "train.epochs"])
def test_a_mistyped_setting_gets_a_suggestion(setting):
    with pytest.raises(BoxwrightError, match=r"train\.epochs"):
        apply_settings(Params(), [setting])
