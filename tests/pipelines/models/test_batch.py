import numpy as np

from boxwright.detections import Detections
from boxwright_pipelines.augmentation.augmenter import Augmenter
from boxwright_pipelines.augmentation.geometry import LabelledImage
from boxwright_pipelines.augmentation.policy import Policy
from boxwright_pipelines.models.batch import ImageBatches


def test_mixup_shows_two_images_with_the_objects_of_both_until_the_mosaic_is_closed():
    greys = np.array([250, 200, 10])
    images = [
        LabelledImage(np.full((32, 32, 3), grey, np.uint8), Detections([0, 0, 9, 9], None, [label]))
        for label, grey in enumerate(greys)
    ]
    batches = ImageBatches(Augmenter(images, Policy(), (32, 32), 0), mixup=0.5)
    drawn = [batches(epoch, range(3), close_mosaic=False) for epoch in range(10)]
    shown = [
        (pixels[5, 5, 0].item(), labels[labels >= 0].tolist())
        for batch in drawn
        for pixels, labels in zip(batch.inputs[0], batch.labels, strict=True)
    ]
    assert {len(labels) for _, labels in shown} == {1, 2}
    assert all(grey == greys[labels].mean() for grey, labels in shown)
    closed = [batches(epoch, range(3), close_mosaic=True) for epoch in range(10)]
    assert {batch.labels.shape[1] for batch in closed} == {1}
