"""Tells from the labelled objects whether a mirror image leaves their classes as they are.

Crops of objects are described by random convolutions, which see the direction of edges, and
told apart by ridge regression, whose leave-one-out predictions have a closed form.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

from boxwright_pipelines.augmentation.geometry import LabelledImage

MAX_CROPS = 400
CROP_SIDE, KERNEL_SIDE, FILTERS = 29, 6, 48  # 24 x 24 responses, pooled in 3 x 3 cells
CONTEXT = 0.1  # of an object's size, on each side
RIDGE = 0.1
SIGMAS = 3.0
LEAST_CHANGED = 0.15  # of a class's objects, which a mirror must move to one other class

Floats = NDArray[np.float32]


def find_mirrored_classes(images: Sequence[LabelledImage]) -> tuple[int, int] | None:
    """Two classes whose objects look like each other's mirror images, if there are any."""
    random = np.random.default_rng(0)
    crops, class_ids = _crop_objects(images, random)
    if len(set(class_ids)) < 2:
        return None
    filters = random.normal(size=(KERNEL_SIDE**2, FILTERS)).astype(np.float32)
    patches = sliding_window_view(crops[:50], (KERNEL_SIDE,) * 2, (1, 2)).reshape(-1, len(filters))
    patches = patches - patches.mean(1, keepdims=True)
    filters = patches.T @ patches @ filters  # towards the patterns that the images hold
    filters /= np.linalg.norm(filters, axis=0) + 1e-9
    upright, mirrored = (_convolve(views, filters) for views in (crops, crops[:, :, ::-1]))
    return _changed_class(upright, mirrored, class_ids)


def _crop_objects(
    images: Sequence[LabelledImage], random: np.random.Generator
) -> tuple[Floats, NDArray[np.int64]]:
    """Grey crops and their classes, rare ones included."""
    places = random.permutation(len(images))[:MAX_CROPS]
    crops, class_ids = [], []
    for place in places:
        image = images[place]
        objects = image.objects[~image.objects.ignored]
        counts = np.bincount(objects.class_ids)[objects.class_ids]
        order = np.argsort(counts * random.random(len(objects)))
        objects = objects[order[: max(2, MAX_CROPS // len(places))]]
        grey = Image.fromarray(image.pixels).convert("L")
        for box in objects.boxes:
            sides = box[2:] - box[:2]
            region = (box + CONTEXT * np.r_[-sides, sides]).clip(0, grey.size * 2)
            crop = grey.resize((CROP_SIDE, CROP_SIDE), Image.Resampling.BILINEAR, tuple(region))
            crops.append(np.asarray(crop, np.float32))
        class_ids += objects.class_ids.tolist()
    stack = np.reshape(crops, (-1, CROP_SIDE, CROP_SIDE))
    stack = (stack - stack.mean((1, 2), keepdims=True)) / (stack.std((1, 2), keepdims=True) + 4)
    return stack, np.array(class_ids, np.int64)


def _convolve(crops: Floats, filters: Floats) -> Floats:
    """Each filter's rectified responses, pooled by cell and over the whole crop."""
    patches = sliding_window_view(crops, (KERNEL_SIDE,) * 2, (1, 2)).reshape(-1, len(filters))
    responses = (patches @ filters).reshape(len(crops), 3, 8, 3, 8, FILTERS)
    rising = np.maximum(responses, 0) ** 2
    energy = np.stack([rising, responses**2 - rising], axis=1).sum(3).sum(4)
    cells, whole = np.sqrt(energy).reshape(len(crops), -1), np.sqrt(energy.sum((2, 3)))
    # The whole counts as much as its cells, since an object may lie anywhere in a whole image.
    return np.column_stack([cells, np.tile(whole.reshape(len(crops), -1), 9)])


def _changed_class(
    upright: Floats, moved: Floats, class_ids: NDArray[np.int64]
) -> tuple[int, int] | None:
    """A class whose objects, once moved, are taken for one other class beyond chance."""
    known, truth = np.unique(class_ids, return_inverse=True)
    targets = np.eye(len(known))[truth]
    targets = (targets - targets.mean(0)) / np.sqrt(targets.sum(0))
    mean, spread = upright.mean(0), upright.std(0) + 1e-6
    upright, moved = (upright - mean) / spread, (moved - mean) / spread
    before, after = (
        scores.argmax(1) for scores in _leave_one_out(upright, targets, [upright, moved])
    )
    lost, regained = np.zeros((2, len(known), len(known)))
    np.add.at(lost, (truth, after), (before == truth) & (after != truth))
    np.add.at(regained, (truth, before), (before != truth) & (after == truth))
    # Mirror classes swap both ways. A class that merely always faces left loses to no one class.
    net, both = lost - regained, lost + regained + (lost + regained).T
    swapped = net >= LEAST_CHANGED * np.bincount(truth)[:, None]
    evidence = (net + net.T) / np.sqrt(np.maximum(both, 1)) * (swapped & swapped.T)
    first, second = np.unravel_index(evidence.argmax(), evidence.shape)
    return (int(known[first]), int(known[second])) if evidence.max() >= SIGMAS else None


def _leave_one_out(
    features: Floats, targets: np.ndarray, queries: Sequence[Floats]
) -> list[np.ndarray]:
    """Ridge regression's prediction for row i of each query, as if row i had not been learned."""
    gram = (features @ features.T).astype(np.float64)
    inverse = np.linalg.inv(gram + (RIDGE * gram.diagonal().mean() + 1e-9) * np.eye(len(gram)))
    weights = inverse @ targets
    kernels = (query @ features.T for query in queries)
    return [
        kernel @ weights - ((kernel * inverse).sum(1) / inverse.diagonal())[:, None] * weights
        for kernel in kernels
    ]
