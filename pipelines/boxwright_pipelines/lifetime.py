"""How a process starts and ends."""

import ctypes
import gc
import platform
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_PR_SET_PDEATHSIG = 1  # from linux/prctl.h
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # from malloc.h
# Where glibc's own adjustment, which any mallopt turns off, ends after large blocks are freed.
_USUAL_MALLOC = {_M_MMAP_MAX: 65536, _M_MMAP_THRESHOLD: 32 << 20, _M_TRIM_THRESHOLD: 64 << 20}


def end_with_parent() -> None:
    """Killing `dvc` would otherwise leave its stage running. Only Linux offers this."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


@contextmanager
def lasting_imports() -> Iterator[None]:
    """For importing torch or Prefect, whose many objects live as long as the process.

    Searching those for garbage, as they are made and again at exit, costs up to a second.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Stop glibc from handing each large tensor back to the kernel, to be faulted in again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        for option, value in _USUAL_MALLOC.items():
            libc.mallopt(option, value)
        libc.malloc_trim(0)
