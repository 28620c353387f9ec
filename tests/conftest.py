import os
from pathlib import Path

import pytest

import boxwright_pipelines  # noqa: F401  (turns the libraries' usage reports off)


@pytest.fixture(scope="session")
def shared():
    """The folder of public datasets and reference files."""
    folder = os.environ.get("BOXWRIGHT_DATA")
    if not folder:
        pytest.skip("BOXWRIGHT_DATA is not set")
    return Path(folder).resolve()
