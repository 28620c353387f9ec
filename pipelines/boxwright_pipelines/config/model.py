"""The `model` section of params.yaml."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from boxwright_pipelines.config.section import Auto, Section

# Each is the name of a package in `models`.
ModelName = Literal["ssd", "ssd_large", "tiny_ssd", "classifier", "resnet18_scratch"]
Side = Annotated[int, Field(ge=32, le=2048, multiple_of=32)]
ImageSize = Auto | Side | tuple[Side, Side]


class ModelParams(Section):
    name: Auto | ModelName = "auto"
    """To detect: ssd, ssd_large (more accurate, far slower) or tiny_ssd. To classify: classifier
    or resnet18_scratch. auto is ssd or classifier."""

    backbone: str = "auto"
    """Any timm model with feature maps, such as resnet50.a1_in1k. For ssd and classifier."""

    weights: str = "pretrained"
    """The backbone's start: pretrained (from the Hugging Face Hub), none, or a local file (for
    ssd_large, a folder)."""

    image_size: ImageSize = "auto"
    """The input: its longer side, or [width, height], in multiples of 32. auto follows the data."""

    def weights_path(self, base: Path) -> Path | None:
        named = self.weights not in ("pretrained", "none")
        return base / Path(self.weights).expanduser() if named else None
