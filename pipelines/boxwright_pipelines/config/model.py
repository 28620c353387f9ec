"""The `model` section of params.yaml."""

from typing import Annotated, Literal

from pydantic import Field

from boxwright_pipelines.config.section import Auto, Section

ModelName = Literal["ssd", "tiny_ssd", "classifier", "resnet18_scratch"]
Side = Annotated[int, Field(ge=32, le=2048, multiple_of=32)]


class ModelParams(Section):
    name: Auto | ModelName = "auto"
    """ssd or tiny_ssd to detect; classifier or resnet18_scratch to classify; or auto."""
    backbone: str = "auto"
    """Any timm model with feature maps, such as resnet50.a1_in1k. For ssd and classifier."""
    weights: str = "pretrained"
    """The backbone's start: pretrained (from the Hugging Face Hub), none, or a local file."""
    image_size: Auto | Side | tuple[Side, Side] = "auto"
    """The input: its longer side, or [width, height], in multiples of 32. auto follows the data."""
