"""How good a model is on some labelled images."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ClassFigures:
    headline: float  # AP for a detector, recall for a classifier
    count: int  # labelled objects, crowd and difficult ones left out


@dataclass(frozen=True)
class Figures:
    """What is undefined is absent, such as the AP of small objects where there are none."""

    headline_name: str  # "map" or "accuracy"
    summary: dict[str, float]
    by_class: dict[str, ClassFigures]  # only the classes that have labelled objects

    @property
    def headline(self) -> float:
        """The one figure that ranks models; 0 where nothing is labelled."""
        return self.summary.get(self.headline_name, 0.0)
