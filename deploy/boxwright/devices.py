"""Opens an ONNX Runtime session on the CPU or through CUDA, and says truthfully which."""

import contextlib
import ctypes
import io
import re
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime as ort

_CUDA = "CUDAExecutionProvider"
_NVIDIA_PCI_VENDOR = "0x10de"
_CUDA_ERROR_NO_DEVICE = 100
_COMPUTE_CAPABILITY = (75, 76)  # the driver's numbers for a card's major and minor version
_CUDA_FAILURE = re.compile(r"\b(CU|CUDA|CUDNN|CUDNN_FE|CUBLAS) (failure|error) .*?(?= ;|$)")
_SHOWN = 200  # characters from each end of another long message
_LOG_ONLY_FATAL = 4  # errors reach us as exceptions, and need not be printed as well


class CudaUnusable(Exception):
    """Why this machine cannot run the model through CUDA, and the remedy."""


def cpu_session(content: bytes, threads: int = 1) -> ort.InferenceSession:
    """By default, a session whose runs each stay on the thread that calls them."""
    return _session(content, ["CPUExecutionProvider"], threads)


def cuda_session(content: bytes, size: tuple[int, int], gpu: int = 0) -> ort.InferenceSession:
    """A session that has been seen to run on card number `gpu`, on an input of (width, height)."""
    driver = _start_driver()
    if _CUDA not in ort.get_available_providers():
        raise CudaUnusable(
            "this ONNX Runtime was built without CUDA. Uninstall onnxruntime and onnxruntime-gpu, "
            "then install onnxruntime-gpu alone"
        )
    try:
        # ONNX Runtime prints its advice on standard output, which may be carrying results.
        with contextlib.redirect_stdout(io.StringIO()):
            ort.preload_dlls()
            # TF32 would move scores by more than export allows. An exhaustive search for
            # convolution algorithms would be repeated for every batch size.
            options = {
                "device_id": str(gpu),
                "use_tf32": "0",
                "cudnn_conv_algo_search": "HEURISTIC",
            }
            session = _session(content, [(_CUDA, options), "CPUExecutionProvider"])
        if _CUDA in session.get_providers():
            # cuDNN is loaded by the first convolution, so only a run proves that it is there.
            pixels = np.zeros((1, size[1], size[0], 3), np.uint8)
            session.run(None, {session.get_inputs()[0].name: pixels})
            return session
    except Exception as error:  # ONNX Runtime's exceptions share no other base
        cause = cause_of(error)
        raise CudaUnusable(f"CUDA failed ({cause}). {_remedy(driver, gpu, cause)}") from error
    raise CudaUnusable(f"ONNX Runtime could not load its CUDA provider. {_remedy(driver, gpu, '')}")


def gpu_count() -> int:
    """The NVIDIA cards that this process can see."""
    try:
        return _ask(_start_driver().cuDeviceGetCount)
    except CudaUnusable:
        return 0


def cause_of(error: Exception) -> str:
    """The cause in one line. ONNX Runtime buries it between C++ signatures and source paths."""
    text = " ".join(str(error).split())
    if failure := _CUDA_FAILURE.search(text):
        return failure[0]
    return text if len(text) <= 2 * _SHOWN else f"{text[:_SHOWN]} ... {text[-_SHOWN:]}"


def _remedy(driver: ctypes.CDLL, gpu: int, cause: str) -> str:
    """What the driver says of itself and of the card decides, since errors rarely name either."""
    needed = int((getattr(ort, "cuda_version", "") or "13").partition(".")[0])
    offered = _ask(driver.cuDriverGetVersion)
    major, minor = (_ask(driver.cuDeviceGetAttribute, name, gpu) for name in _COMPUTE_CAPABILITY)
    if (needed >= 13 and (0, 0) < (major, minor) < (7, 5)) or "no kernel image" in cause:
        return (
            f"This card has compute capability {major}.{minor}, which this ONNX Runtime's build "
            f"for CUDA {needed} does not support. Use another card, or a build that does"
        )
    if 0 < offered < needed * 1000:
        return (
            f"The NVIDIA driver supports CUDA {offered // 1000}.{offered % 1000 // 10}, and ONNX "
            f"Runtime needs {needed}. Upgrade the driver"
        )
    if any(sign in cause for sign in ("out of memory", "Failed to allocate", "ALLOC_FAILED")):
        return "The card's memory is full: see what nvidia-smi lists, or set CUDA_VISIBLE_DEVICES"
    return f'It needs CUDA {needed} and cuDNN 9: pip install ".[cuda]" in Boxwright\'s folder'


def _ask(function: Callable[..., int], *arguments: int) -> int:
    """The number that a driver's function writes to its first argument, or 0 if it fails."""
    value = ctypes.c_int()
    return 0 if function(ctypes.pointer(value), *arguments) else value.value


def _session(content: bytes, providers: list, threads: int = 1) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # Its threads would otherwise spin on after a run, on cores that the caller needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = _LOG_ONLY_FATAL
    # With its fallback on, a session that fails on CUDA moves to the CPU unasked.
    return ort.InferenceSession(content, options, providers, enable_fallback=False)


def _start_driver() -> ctypes.CDLL:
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
    return driver
