from collections import Counter

from boxwright_pipelines.datasets.demo import CLASSES, write_demo
from boxwright_pipelines.datasets.loading import require_trainable
from tests.pipelines.datasets.writers import read


def test_the_demo_is_a_clean_dataset_with_some_empty_images(tmp_path):
    write_demo(tmp_path, images=42, size=(96, 64))
    dataset = read(tmp_path)
    require_trainable(dataset)
    assert (dataset.classes, dataset.problems) == (CLASSES, ())
    assert Counter(s.split for s in dataset.samples) == {"train": 30, "val": 6, "test": 6}
    assert sum(not len(s.objects.boxes) for s in dataset.samples) == 3


def test_the_seed_decides_the_pictures_and_more_images_keep_the_earlier_ones(tmp_path):
    def digests(images, seed):
        write_demo(folder := tmp_path / f"{images}-{seed}", images=images, size=(64, 64), seed=seed)
        return {sample.digest for sample in read(folder).samples}

    assert digests(4, seed=1) < digests(6, seed=1)
    assert not digests(4, seed=1) & digests(4, seed=2)
