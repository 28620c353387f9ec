"""The `augment` section of params.yaml."""

from typing import Annotated

from pydantic import Field

from boxwright_pipelines.config.section import Auto, Section

Chance = Annotated[float, Field(ge=0, le=1)]


class AugmentParams(Section):
    flip_left_right: Auto | Chance = "auto"
    """Chance of a mirror image. auto is 0.5, or 0 if mirroring turns one class into another."""

    flip_up_down: Chance = 0.0
    """Chance of an upside-down image. 0.5 may suit microscopes and textures."""

    quarter_turn: Chance = 0.0
    """Chance of a quarter turn. 0.5 may suit objects that lie any way round."""

    scale: float = Field(default=0.35, ge=0, le=3)
    """Zoom in or out by a factor of up to 1 + scale."""
    stretch: float = Field(default=0.1, ge=0, le=1)
    """Change the ratio of width to height by a factor of up to 1 + stretch."""
    shift: float = Field(default=0.1, ge=0, le=0.5)
    """Move the image by up to this share of its size."""
    crop: float = Field(default=0.0, ge=0, le=1)
    """Chance of a close crop, enlarged up to twice, that keeps min_visible of each object in it."""
    min_visible: float = Field(default=0.3, ge=0, le=1)
    """An object with less than this share in view counts as neither object nor background."""
    mosaic: Auto | Chance = "auto"
    """Chance of four images in one, for a detector. auto is 0.5, or 0 for large objects."""
    brightness: float = Field(default=0.25, ge=0, le=1)
    """Change brightness by up to this share."""
    contrast: float = Field(default=0.2, ge=0, le=1)
    """Change contrast by up to this share."""
    saturation: float = Field(default=0.3, ge=0, le=1)
    """Change saturation by up to this share."""
    hue: float = Field(default=0.015, ge=0, le=0.5)
    """Turn hues by up to this share of the colour wheel."""
