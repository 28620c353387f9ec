import os
import shutil
import subprocess
import sys

import pytest

from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.data import DataParams
from boxwright_pipelines.datasets.checks import inspection
from boxwright_pipelines.datasets.sources import listing
from boxwright_pipelines.datasets.sources.fingerprint import fingerprint
from tests.pipelines.datasets.writers import jpeg, plain_labels, put, read, write_voc


@pytest.fixture
def source(tmp_path):
    return write_voc(tmp_path / "source", plain_labels(3))


@pytest.fixture
def of(tmp_path):
    return lambda source: fingerprint(DataParams(source=str(source)), tmp_path / "state")


def test_copying_touching_and_litter_change_nothing(source, tmp_path, of):
    copy = shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copy)
    put(copy / "images" / ".DS_Store", "x")
    (copy / "loop").symlink_to(copy)
    assert of(copy) == of(source)


def test_an_edit_that_keeps_size_and_time_is_seen(source, of):
    label = source / "Annotations" / "img0.xml"
    before, stat = of(source), label.stat()
    label.write_text(label.read_text().replace("30", "31"))
    os.utime(label, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert of(source) != before


def test_unchanged_files_are_neither_hashed_nor_decoded_again(source, tmp_path, of, monkeypatch):
    monkeypatch.setattr(listing, "_SETTLED_NS", 0)
    before = of(source), read(source, tmp_path / "state").digest
    monkeypatch.setattr(listing, "hash_file", None)
    monkeypatch.setattr(inspection, "probe_image", None)
    assert (of(source), read(source, tmp_path / "state").digest) == before


def test_a_project_inside_its_source_does_not_see_its_own_outputs(source, of):
    before = of(source)
    for name in ("dvc.yaml", "params.yaml", "dvc.lock", "artifacts/augment/preview.jpg"):
        put(source / "project" / name, jpeg(name))
    assert of(source) == before


def test_a_missing_source_is_refused(tmp_path, of):
    with pytest.raises(BoxwrightError, match="no file or folder"):
        of(tmp_path / "unplugged")


def test_a_local_folder_needs_no_heavy_import():
    code = (
        "import sys, boxwright_pipelines.datasets.sources.fingerprint\n"
        "print([name for name in ('numpy', 'PIL', 'fsspec', 'httpx') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
