import numpy as np
import pytest

from boxwright import devices, load
from boxwright.errors import BoxwrightError


@pytest.fixture
def without_cuda(detector):
    if load(detector).device == "cuda":
        pytest.skip("this machine runs CUDA")


@pytest.mark.usefixtures("without_cuda")
def test_auto_says_that_it_chose_the_cpu_and_prints_no_cuda_errors(cli, save, detector):
    save("a.png")
    outcome = cli("predict", detector, "a.png")
    choice, _summary = outcome.stderr.splitlines()
    assert choice.startswith("Running on the CPU")
    assert load(detector).device_note in choice


@pytest.mark.usefixtures("without_cuda")
def test_cuda_is_never_quietly_replaced_by_the_cpu(cli, save, detector):
    save("a.png")
    outcome = cli("predict", detector, "a.png", "--device", "cuda")
    assert outcome.refused("Cannot use CUDA", "device cpu")
    assert not outcome.stdout


@pytest.mark.usefixtures("without_cuda")
def test_a_gpu_that_the_runtime_cannot_use_is_explained(detector, monkeypatch, capfd):
    # With the driver's check out of the way, the real runtime tries CUDA and fails.
    monkeypatch.setattr(devices, "_check_driver", lambda: None)
    model = load(detector)
    assert model.device == "cpu"
    assert "install" in model.device_note
    with pytest.raises(BoxwrightError, match=r"Cannot use CUDA.*install"):
        load(detector, "cuda")
    assert not capfd.readouterr().out


def test_an_unknown_device_is_refused(detector):
    with pytest.raises(BoxwrightError, match="auto, cpu or cuda, not 'gpu'"):
        load(detector, "gpu")


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu(classifier):
    model = load(classifier)
    if model.device != "cuda":
        pytest.skip(model.device_note)
    pixels = np.random.default_rng(0).integers(0, 256, (33, 32, 32, 3), np.uint8)
    np.testing.assert_allclose(model.run(pixels), load(classifier, "cpu").run(pixels), atol=1e-3)
