"""How good a model is on some labelled images."""

from dataclasses import dataclass

NEGLIGIBLE_LOSS = 0.01  # of validation mAP or accuracy, which a faster model may cost
TITLES = {
    "map": "mAP",
    "map50": "mAP50",
    "map75": "mAP75",
    "map_small": "mAP, small objects",
    "map_medium": "mAP, medium objects",
    "map_large": "mAP, large objects",
    "mar1": "mAR, 1 detection",
    "mar10": "mAR, 10 detections",
    "mar100": "mAR, 100 detections",
    "mar_small": "mAR, small objects",
    "mar_medium": "mAR, medium objects",
    "mar_large": "mAR, large objects",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro F1",
    "worst_recall": "worst class's recall",
    "image_recall": "flagged, of images with objects",
    "image_false_alarm_rate": "flagged, of images without",
}
CLASS_METRICS = {"map": "AP", "accuracy": "recall"}  # what each primary metric is for one class


@dataclass(frozen=True)
class ClassMetrics:
    primary: float  # AP for a detector, recall for a classifier
    count: int  # labelled objects, crowd and difficult ones left out


@dataclass(frozen=True)
class Metrics:
    """What is undefined is absent, such as the AP of small objects where there are none."""

    primary_name: str  # "map" or "accuracy"
    summary: dict[str, float]
    by_class: dict[str, ClassMetrics]  # only the classes that have labelled objects

    @property
    def primary(self) -> float:
        """The one metric that ranks models; 0 where nothing is labelled."""
        return self.summary.get(self.primary_name, 0.0)


def describe(summary: dict[str, float]) -> str:
    """The two leading metrics, as in "mAP 0.571, mAP50 0.884"."""
    leading = [f"{TITLES[name]} {value:.3f}" for name, value in list(summary.items())[:2]]
    return ", ".join(leading) or "no metrics, because no object is labelled"
