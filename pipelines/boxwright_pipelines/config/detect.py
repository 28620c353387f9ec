"""The `detect` section of params.yaml."""

from pydantic import Field, PositiveInt

from boxwright_pipelines.config.section import Auto, Section


class DetectParams(Section):
    nms_iou: float = Field(default=0.6, gt=0, lt=1)
    """A box is dropped if it overlaps a better one of its class by more than this IoU."""
    vote: bool = True
    """For ssd: after NMS, the anchors around each detection refine its box and its score."""
    max_detections: Auto | PositiveInt = "auto"
    """The most detections an image. auto leaves ample room over the most crowded labelled image."""
