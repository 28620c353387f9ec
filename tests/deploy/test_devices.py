import numpy as np
import pytest

from boxwright import devices, load
from boxwright.errors import BoxwrightError


class StandInDriver:
    def __init__(self, version=13000, capability=(8, 6), cards=1):
        self.cuDriverGetVersion = lambda out: self._write(out, version)
        self.cuDeviceGetCount = lambda out: self._write(out, cards)
        self.cuDeviceGetAttribute = lambda out, name, card: self._write(out, capability[name - 75])

    def _write(self, out, value):
        out.contents.value = value
        return 0


@pytest.fixture
def without_cuda(detector):
    if load(detector).device == "cuda":
        pytest.skip("this machine runs CUDA")


@pytest.mark.usefixtures("without_cuda")
def test_auto_says_that_it_chose_the_cpu_and_prints_no_cuda_errors(cli, save, detector):
    save("a.png")
    outcome = cli("predict", detector, "a.png")
    choice, _found, _summary = outcome.stderr.splitlines()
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
    monkeypatch.setattr(devices, "_start_driver", StandInDriver)
    model = load(detector)
    assert model.device == "cpu"
    assert "install" in model.device_note
    with pytest.raises(BoxwrightError, match=r"Cannot use CUDA.*install"):
        load(detector, "cuda")
    assert not capfd.readouterr().out


def test_an_unknown_device_is_refused(detector):
    with pytest.raises(BoxwrightError, match="auto, cpu or cuda, not 'gpu'"):
        load(detector, "gpu")


def runtime_error(cause):
    """As ONNX Runtime words a failed CUDA call: twice its C++ signature, and then the cause."""
    place = (
        "/onnxruntime_src/onnxruntime/core/providers/cuda/cuda_call.cc:9 std::conditional_t<THRW, "
        "void, onnxruntime::common::Status> onnxruntime::CudaCall(ERRTYPE, const char*, const "
        "char*, SUCCTYPE, const char*, const char*, int) [with ERRTYPE = cudaError] "
    )
    return RuntimeError(f"{place}{place}{cause} ; GPU=0 ; hostname=a ; file=b.cc ; line=3\n\nmore")


@pytest.mark.parametrize(
    ("driver", "cause", "remedy"),
    [
        (
            {"version": 11040},
            "CUDA failure 35: CUDA driver version is insufficient",
            "11.4.*Upgrade",
        ),
        ({"capability": (6, 1)}, "CUDNN failure 5000: CUDNN_STATUS_EXECUTION_FAILED", "lity 6.1"),
        ({"capability": (12, 0)}, "CUDA error 209:no kernel image is available", "lity 12.0"),
        ({}, "CUDA failure 2: out of memory", "memory is full"),
        ({}, "Failed to load library with error: libcudnn.so.9", "pip install"),
    ],
)
def test_a_cuda_error_keeps_its_cause_and_gets_a_remedy_that_fits(
    detector, monkeypatch, driver, cause, remedy
):
    def failing_on_cuda(content, providers, threads=1, session=devices._session):
        if len(providers) > 1:
            raise runtime_error(cause)
        return session(content, providers, threads)

    monkeypatch.setattr(devices, "_start_driver", lambda: StandInDriver(**driver))
    monkeypatch.setattr(devices, "_session", failing_on_cuda)
    monkeypatch.setattr(devices.ort, "get_available_providers", lambda: [devices._CUDA])
    monkeypatch.setattr(devices.ort, "preload_dlls", lambda: None)
    with pytest.raises(BoxwrightError, match=f"{cause}.*{remedy}") as raised:
        load(detector, "cuda")
    assert ("pip install" in str(raised.value)) == (remedy == "pip install")


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu(classifier, detector):
    for path in (classifier, detector):
        model = load(path, "cuda")
        shape = (33, model.info.height, model.info.width, 3)
        pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        pixels //= np.uint8([1, 2, 3])  # no ties between classes
        for found, expected in zip(model.run(pixels), load(path, "cpu").run(pixels), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-3)
