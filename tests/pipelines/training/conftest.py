import pytest

from boxwright_pipelines.datasets.demo import write_demo


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_demo(folder, images=21, size=(64, 64), seed=0)
    return folder
