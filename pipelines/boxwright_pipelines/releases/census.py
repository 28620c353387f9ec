"""Changes to the data that a test split cannot judge, because it has changed with them."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from boxwright_pipelines.datasets.dataset import SPLITS, Dataset
from boxwright_pipelines.releases.records import Census

MIN_LOST = 5  # fewer images or objects come and go with ordinary corrections
MAX_NAMED = 3


def take_census(dataset: Dataset) -> Census:
    class_ids: dict[str, list[int]] = {split: [] for split in SPLITS}
    for sample in dataset.samples:
        class_ids[sample.split] += sample.objects.class_ids[~sample.objects.ignored].tolist()
    objects = {
        split: dict(Counter(np.take(dataset.classes, ids).tolist()))
        for split, ids in class_ids.items()
    }
    return Census(images=dict(Counter(s.split for s in dataset.samples)), objects=objects)


def class_changes(before: Sequence[str], after: Sequence[str]) -> Iterator[str]:
    for change, names, others in (("added", after, before), ("removed", before, after)):
        if changed := [name for name in names if name not in others]:
            yield f"Classes {change} since the live release: {', '.join(changed)}."


def data_losses(before: Census, after: Census, max_share: float) -> Iterator[str]:
    now = _counts(after)
    losses = [
        f"{what} from {count:,} to {now[what]:,}"
        for what, count in _counts(before).items()
        if count - now[what] >= MIN_LOST and count - now[what] > max_share * count
    ]
    if losses:
        yield f"The data has shrunk since the live release: {'; '.join(losses[:MAX_NAMED])}."


def _counts(census: Census) -> Counter[str]:
    """By what a message calls them, the broadest first. A loss in all is one in some split."""
    counts = Counter({f"{split} images": count for split, count in census.images.items()})
    counts.update({f"{split} labels": sum(n.values()) for split, n in census.objects.items()})
    for split, by_class in census.objects.items():
        counts.update({f"{split} labels of {name}": count for name, count in by_class.items()})
    return counts
