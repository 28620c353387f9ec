"""How often the release gate passes a worse, an equal and a better model.

    python benchmarks/gate.py [--trials N]

Each trial draws a test split and two models' predictions on it, and hands them to the gate's own
`compare` with the default settings. The models' true scores are known by construction.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from boxwright.detections import Detections
from boxwright.inference import Probabilities
from boxwright_pipelines.config.release import ReleaseParams
from boxwright_pipelines.datasets.dataset import Sample
from boxwright_pipelines.releases.gate import Scored, compare

LIVE_SCORE = 0.85
CHURN = 0.04  # the share of objects that only the weaker model gets right
# The new model's true difference, and the test images.
COLUMNS = [(-0.1, 10), (-0.1, 30), (-0.1, 100), (-0.05, 100), (0.0, 72), (0.05, 150)]


def draw_successes(
    random: Generator, count: int, difference: float, churn: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Which of `count` things the new and the live model get right; independently if no `churn`."""
    if churn is None:
        return random.random(count) < LIVE_SCORE + difference, random.random(count) < LIVE_SCORE
    luck = random.random(count)
    lost = churn + max(-difference, 0)
    return (lost <= luck) & (luck < LIVE_SCORE + difference + lost), luck < LIVE_SCORE


def classifiers(
    random: Generator, images: int, difference: float, classes: int, churn: float | None = CHURN
) -> list[Scored]:
    names, labels = [str(c) for c in range(classes)], np.arange(images) % classes
    samples = [_sample(Detections([0, 0, 1, 1], None, [label])) for label in labels]
    one_hot, models = np.eye(classes, dtype=np.float32), []
    for right in draw_successes(random, images, difference, churn):
        chosen = np.where(right, labels, (labels + random.integers(1, classes, images)) % classes)
        predictions = [Probabilities(one_hot[choice]) for choice in chosen]
        models.append(Scored("classify", names, samples, predictions, ()))
    return models


def detectors(
    random: Generator, images: int, difference: float, classes: int, whole_images: bool = False
) -> list[Scored]:
    """One to three objects an image, each found exactly or missed, so that AP is the share found.

    False alarms score under the true detections, and half of them over the threshold.
    """
    names, counts = [str(c) for c in range(classes)], random.integers(1, 4, images)
    image_of = np.repeat(np.arange(images), counts)
    boxes = np.float32([[20 * i, 0, 20 * i + 10, 10] for count in counts for i in range(count)])
    labels = Detections(boxes, None, random.integers(classes, size=len(boxes)))
    samples = [_sample(labels[image_of == image]) for image in range(images)]
    models = []
    for right in draw_successes(random, images if whole_images else len(boxes), difference, CHURN):
        found = right[image_of] if whole_images else right
        alarm = ~found & (random.random(len(boxes)) < 0.5)
        scores = np.where(found, 0.6, 0.4) + random.uniform(0, 0.2, len(boxes))
        every = Detections(boxes + 50 * alarm[:, None], scores, labels.class_ids)
        order = np.argsort(-scores)
        shown, place = every[order], np.where(found | alarm, image_of, -1)[order]
        predictions = [shown[place == image] for image in range(images)]
        models.append(Scored("detect", names, samples, predictions, [0.5] * classes))
    return models


@dataclass(frozen=True)
class Row:
    title: str
    draw: Callable[[Generator, int, float], list[Scored]]

    def pass_rate(self, difference: float, images: int, trials: int) -> float:
        random = np.random.default_rng(images)
        pairs = (self.draw(random, images, difference) for _ in range(trials))
        return sum(compare(new, live, ReleaseParams()).passed for new, live in pairs) / trials


ROWS = [
    Row("Classifier, 2 classes", partial(classifiers, classes=2)),
    Row("Classifier, 50 classes", partial(classifiers, classes=50)),
    Row("Classifier, 2 classes, independent errors", partial(classifiers, classes=2, churn=None)),
    Row("Detector, 2 classes", partial(detectors, classes=2)),
    Row("Detector, 50 classes", partial(detectors, classes=50)),
    Row("Detector, fails whole images", partial(detectors, classes=2, whole_images=True)),
]


def _sample(objects: Detections) -> Sample:
    return Sample("", "", 200, 200, "test", objects)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--trials", type=int, default=100, help="a cell; five times as many for classifiers"
    )
    parser.add_argument("--only", default="", help="the rows whose title starts with this")
    options = parser.parse_args()
    titles = [f"{difference:+.2f} on {images}" for difference, images in COLUMNS]
    print("| |", " | ".join(titles), "|\n|---|" + "---|" * len(titles))
    for row in ROWS:
        if row.title.startswith(options.only):
            trials = options.trials * (5 if row.title.startswith("Classifier") else 1)
            rates = (row.pass_rate(*column, trials) for column in COLUMNS)
            print(f"| {row.title} |", " | ".join(f"{rate:.1%}" for rate in rates), "|", flush=True)


if __name__ == "__main__":
    main()
