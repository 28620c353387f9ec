import os
from pathlib import Path

import pytest

import boxwright_pipelines  # noqa: F401  (turns the libraries' usage reports off)

# Tests run side by side, and torch's threads slow each other badly on shared cores.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def shared():
    """The folder of public datasets and reference files."""
    folder = os.environ.get("BOXWRIGHT_DATA")
    if not folder:
        pytest.skip("BOXWRIGHT_DATA is not set")
    return Path(folder).resolve()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        from boxwright.devices import gpu_count

        # With a card that torch cannot use, the tests must fail, not skip.
        if not torch.cuda.is_available() and not gpu_count():
            pytest.skip("no CUDA device")
