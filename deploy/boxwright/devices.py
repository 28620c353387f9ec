"""Opens an ONNX Runtime session on the CPU or through CUDA, and says truthfully which."""

import contextlib
import ctypes
import io
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort

_CUDA = "CUDAExecutionProvider"
_NVIDIA_PCI_VENDOR = "0x10de"
_CUDA_ERROR_NO_DEVICE = 100
_LOG_ONLY_FATAL = 4  # errors reach us as exceptions, and need not be printed as well


class CudaUnusable(Exception):
    """Why this machine cannot run the model through CUDA, and the remedy."""


def cpu_session(content: bytes) -> ort.InferenceSession:
    """A session whose runs each stay on the thread that calls them."""
    return _session(content, ["CPUExecutionProvider"])


def cuda_session(content: bytes) -> ort.InferenceSession:
    """A session that has been seen to run through CUDA."""
    _check_driver()
    if _CUDA not in ort.get_available_providers():
        raise CudaUnusable(
            "this ONNX Runtime was built without CUDA. Uninstall onnxruntime and onnxruntime-gpu, "
            "then install onnxruntime-gpu alone"
        )
    remedy = 'It needs CUDA 13 and cuDNN 9: pip install ".[cuda]" in Boxwright\'s folder'
    try:
        # ONNX Runtime prints its advice on standard output, which may be carrying results.
        with contextlib.redirect_stdout(io.StringIO()):
            ort.preload_dlls()
            # TF32 would move scores by more than export allows. An exhaustive search for
            # convolution algorithms would be repeated for every batch size.
            options = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}
            session = _session(content, [(_CUDA, options), "CPUExecutionProvider"])
        if _CUDA in session.get_providers():
            # cuDNN is loaded by the first convolution, so only a run proves that it is there.
            images = session.get_inputs()[0]
            session.run(None, {images.name: np.zeros((1, *images.shape[1:]), np.uint8)})
            return session
    except Exception as error:  # ONNX Runtime's exceptions share no other base
        raise CudaUnusable(f"CUDA failed ({first_line(error)}). {remedy}") from error
    raise CudaUnusable(f"ONNX Runtime could not load its CUDA provider. {remedy}")


def first_line(error: Exception) -> str:
    """ONNX Runtime's messages can run to pages."""
    return str(error).strip().partition("\n")[0][:300]


def _session(content: bytes, providers: list) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = _LOG_ONLY_FATAL
    # With its fallback on, a session that fails on CUDA moves to the CPU unasked.
    return ort.InferenceSession(content, options, providers, enable_fallback=False)


def _check_driver() -> None:
    """Ask the driver itself: the GPU wheel offers CUDA on every machine, and fails noisily."""
    no_gpu = CudaUnusable("no NVIDIA GPU is visible")
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        vendors = Path("/sys/bus/pci/devices").glob("*/vendor")
        if any(vendor.read_text().strip() == _NVIDIA_PCI_VENDOR for vendor in vendors):
            raise CudaUnusable(
                "there is an NVIDIA card but no driver library. Install the driver, "
                "or start the container with --gpus all"
            ) from None
        raise no_gpu from None
    status = driver.cuInit(0)
    if status == _CUDA_ERROR_NO_DEVICE:
        raise no_gpu
    if status:
        raise CudaUnusable(
            f"the NVIDIA driver did not start (CUDA error {status}). See what nvidia-smi says"
        )
