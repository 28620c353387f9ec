"""The `release` section of params.yaml."""

from pydantic import Field

from boxwright_pipelines.config.section import Section


class ReleaseParams(Section):
    min_score: float = Field(0.0, ge=0, le=1)
    """A model goes live only with at least this mAP (accuracy for a classifier)."""

    min_class_score: float = Field(0.0, ge=0, le=1)
    """The same floor for each class's AP (recall for a classifier)."""

    max_class_drop: float = Field(0.5, ge=0, le=1)
    """A class has collapsed if it loses more than this share of the live model's score."""

    min_images: int = Field(10, ge=1)
    """The fewest images that neither model was trained on to base a decision on."""

    keep: int = Field(10, ge=1)
    """How many releases to keep on this machine. The live one is always among them."""

    remote_folder: str = Field("", pattern=r"^[\w-]*$")
    """The releases' folder on the DVC remote. Empty names it after the project's first commit."""
