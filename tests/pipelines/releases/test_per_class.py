import numpy as np
import pytest

from boxwright_pipelines.config.detect import Target
from boxwright_pipelines.config.release import ReleaseParams
from boxwright_pipelines.releases.gate import Scored, compare
from boxwright_pipelines.releases.per_class import Counts, missed_targets, served_drops
from tests.pipelines.evaluation.scenes import classified


def counts(right, labelled, predicted):
    return {"a": Counts(*np.broadcast_arrays(right, labelled, predicted))}


def test_a_fall_in_one_crowded_image_is_luck_and_in_many_images_is_not():
    live = counts([20] * 5 + [1] * 20, [20] * 5 + [1] * 20, 20)
    in_one = counts([0] + [20] * 4 + [1] * 20, live["a"].labelled, 20)
    in_many = counts([20] * 5 + [0] * 20, live["a"].labelled, 20)
    assert not list(served_drops(in_one, live, 0.1))
    assert "recall of a fell from 1.00 to 0.83" in next(served_drops(in_many, live, 0.1))


@pytest.mark.parametrize(("found", "claimed", "held"), [(4, 8, True), (8, 10, False)])
def test_precision_may_fall_only_for_much_more_recall(found, claimed, held):
    live, new = counts([2] * 30, 10, 2), counts([found] * 30, 10, claimed)
    assert any("precision" in fault for fault in served_drops(new, live, 0.1)) == held


@pytest.mark.parametrize(("images", "held"), [(20, False), (400, True)])
def test_a_target_allows_for_the_splits_noise(images, held):
    measured = counts(np.arange(images) % 20 >= 3, 1, 1)  # 0.85
    for target in (Target(min_recall=0.9), Target(min_precision=0.9)):
        assert any(missed_targets(measured, {"a": target})) == held


@pytest.mark.parametrize(("lost", "passed"), [(2, True), (3, False)])
def test_a_class_of_three_images_collapses_only_when_all_are_lost(lost, passed):
    def scored(wrong):
        pairs = [(i // 3, (i // 3 + (i in wrong)) % 50) for i in range(150)]
        return Scored("classify", list(map(str, range(50))), *classified(pairs, 50), ())

    new = scored({*range(lost), *range(10, 150, 30)})
    live = scored(set(range(5, 150, 10)))
    assert compare(new, live, ReleaseParams()).passed == passed
