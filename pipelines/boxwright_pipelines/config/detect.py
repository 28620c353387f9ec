"""The `detect` section of params.yaml."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import (
    Field,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from boxwright.errors import BoxwrightError
from boxwright_pipelines.config.section import Auto, Section

ClassName = Annotated[str, Field(coerce_numbers_to_str=True)]  # YAML reads the class 7 as a number
Share = Annotated[float, Field(gt=0, le=1, strict=True)]


@dataclass(frozen=True)
class Target:
    """What the user asks of one class, at IoU 0.5. None where nothing is asked."""

    min_recall: float | None = None
    min_precision: float | None = None
    threshold: float | None = None


class DetectParams(Section):
    nms_iou: float = Field(default=0.6, gt=0, lt=1)
    """A box is dropped if it overlaps a better one of its class by more than this IoU."""
    vote: bool = True
    """For ssd: after NMS, the anchors around each detection refine its box and its score."""
    max_detections: Auto | PositiveInt = "auto"
    """The most detections an image. auto leaves ample room over the most crowded labelled image."""
    min_recall: Share | dict[ClassName, Share] | None = None
    """The share of objects that must be found: 0.9 for every class, or by class, as {crack: 0.95}.
    Thresholds are lowered to reach it, and the release gate holds the model to it."""
    min_precision: Share | dict[ClassName, Share] | None = None
    """The share of detections that must be right, written as min_recall is. Thresholds are raised
    to reach it."""
    thresholds: dict[ClassName, Share] = Field(default={})
    """The least score to report, by class, as {crack: 0.3}. Other classes' are chosen on the
    validation split."""

    @field_validator("min_recall", "min_precision", "thresholds", mode="wrap")
    @classmethod
    def _show_the_form(
        cls, value: object, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> object:
        try:
            return validate(value)
        except ValidationError:
            one = "" if info.field_name == "thresholds" else "0.9 or "
            raise ValueError(
                f"write it as {one}{{crack: 0.9, dent: 0.8}}, with a space after each colon and "
                f"numbers above 0 and up to 1, not as {value}."
            ) from None

    def targets(self, classes: Sequence[str]) -> list[Target]:
        """One for each of `classes`. A name that is not among them is refused."""
        columns = (
            _by_class(f"detect.{key}", getattr(self, key), classes)
            for key in ("min_recall", "min_precision", "thresholds")
        )
        return [Target(*row) for row in zip(*columns, strict=True)]


def _by_class(
    key: str, value: float | dict[str, float] | None, classes: Sequence[str]
) -> list[float | None]:
    if not isinstance(value, dict):
        return [value] * len(classes)
    for name in value:
        if name not in classes:
            same = [known for known in classes if known.casefold() == name.casefold()]
            closest = (same or difflib.get_close_matches(name, classes, n=1, cutoff=0))[0]
            raise BoxwrightError(f"{key}: the data has no class {name}. Did you mean {closest}?")
    return [value.get(name) for name in classes]
