"""The `release` section of params.yaml."""

from pydantic import Field

from boxwright_pipelines.config.section import Section


class ReleaseParams(Section):
    min_score: float = Field(0.0, ge=0, le=1)
    """A model goes live only with at least this mAP (accuracy for a classifier)."""

    min_class_score: float = Field(0.0, ge=0, le=1)
    """The same floor for each class's AP (recall for a classifier)."""

    max_drop: float = Field(0.05, ge=0.001, le=0.4)
    """The test images must rule out that the new model's mAP (accuracy) is this much under the live
    one's. On fewer than 100 images that widens, to twice as much on 25. Nor may the losses of
    successive releases add up to more."""

    max_served_drop: float = Field(0.1, ge=0, le=1)
    """The most that a class's recall or precision may fall, at each file's own thresholds."""

    max_class_drop: float = Field(0.5, ge=0, le=1)
    """A class has collapsed if it loses more than this share of the live model's AP (recall)."""

    max_data_loss: float = Field(0.3, ge=0, le=1)
    """A model waits for --force if the data, a split or a class has lost more than this share of
    its images or objects since the live release."""

    min_images: int = Field(10, ge=1)
    """The fewest images that neither model was trained on to base a decision on."""

    int8: bool = False
    """Export the INT8 model, which is faster on a CPU, judge it, and serve it as current.onnx."""

    notify: str = Field("", repr=False)
    """An Apprise URL that is told of each release, hold-back and failure. It is a secret: write
    only its scheme here, as "slack://***", and put the whole URL in BOXWRIGHT_NOTIFY_URL."""

    keep: int = Field(10, ge=1)
    """How many releases to keep on this machine. The live one is always among them."""

    remote_folder: str = Field("", pattern=r"^[\w-]*$")
    """The releases' folder on the DVC remote. Empty names it after the project's first commit."""
