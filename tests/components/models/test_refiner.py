import pytest
import torch

from boxwright_components.models.refiner import BoxRefiner, RefinerSize


@pytest.mark.parametrize("highest", [1e-6, 1e-4, 2e-3, 1.0])
def test_a_runtimes_rounding_of_the_scores_moves_no_box(highest):
    """ONNX Runtime's sigmoid is off by 1e-7, which is much of a score on a blank image."""
    torch.manual_seed(0)
    refiner = BoxRefiner(8, RefinerSize(8, 5, 3)).eval()
    refiner.output[-1].bias.data[-1] = 9  # every side moves as far as it can
    level, corners = torch.randn(1, 8, 16, 16), 0.3 * torch.rand(1, 500, 2)
    boxes, scores = torch.cat([corners, corners + 0.7], 2), highest * torch.rand(1, 500, 1)
    rounded = (scores + 1e-7 * torch.randn_like(scores)).clamp(min=0)
    exact, other = (refiner.refine_best(level, boxes, each, 200) for each in (scores, rounded))
    assert 1000 * (exact - other).abs().max() < 0.5
    assert torch.equal(exact, boxes) == (highest < 1e-3)
