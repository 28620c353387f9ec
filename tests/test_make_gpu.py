"""benchmarks/gpu.sh, in a small checkout whose tests need no GPU."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "gpu.sh"
MARKED = "import pytest\n@pytest.mark.gpu\ndef test_marked(): pass\ndef test_plain(): assert False"
CHECKOUT = {
    "pytest.ini": "[pytest]\nmarkers = gpu\naddopts = --import-mode=importlib -ra",
    "benchmarks/gpu.sh": SCRIPT.read_text(),
    "benchmarks/box_ops.py": "",
    "benchmarks/training_gpu.py": "",
    "components/torch.py": "class cuda: get_device_name = str",
    "tests/test_marked.py": MARKED,
    "tests/boxes/conftest.py": (
        "import pytest\n"
        "@pytest.fixture(params=['cpu', pytest.param('cuda', marks=pytest.mark.gpu)])\n"
        "def device(request): return request.param"
    ),
    "tests/boxes/test_by_fixture.py": "def test_by_fixture(device): assert device == 'cuda'",
    "tests/flows/conftest.py": "import a_library_that_the_node_lacks",
    "tests/flows/test_flow.py": "def test_flow(): pass",
    "tests/test_params.py": "import a_library_that_the_node_lacks",
}


def make_gpu(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
    return subprocess.run(
        ["sh", folder / "benchmarks" / "gpu.sh"],
        env={"PATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )


def test_marks_on_tests_and_on_fixtures_run_on_a_node_that_lacks_libraries(tmp_path):
    done = make_gpu(tmp_path, CHECKOUT)
    assert done.returncode == 0, done.stdout
    assert "2 passed, 2 deselected" in done.stdout
    assert "Not collected: tests/test_params.py" in done.stdout


def test_a_gpu_test_that_cannot_be_imported_fails_the_run_but_stops_no_other(tmp_path):
    broken = {"tests/test_training.py": f"import a_library_that_the_node_lacks\n{MARKED}"}
    done = make_gpu(tmp_path, CHECKOUT | broken)
    assert done.returncode == 1
    assert "2 passed, 2 deselected, 1 error" in done.stdout
