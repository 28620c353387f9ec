import pytest

from boxwright_pipelines.config.params import Params, apply_settings
from boxwright_pipelines.flows.steps import tidy
from tests.pipelines.releases.colours import offer


@pytest.mark.parametrize("start", ["1", "releases/0001/checkpoint.safetensors"])
def test_the_release_that_training_starts_from_is_kept(toy, start):
    for weights in range(3):
        offer(toy.project, weights)
    tidy(toy, None, apply_settings(Params(), ["release.keep=1", f"train.start_from={start}"]))
    assert sorted(path.name for path in toy.project.releases.glob("0*")) == ["0001", "0003"]
