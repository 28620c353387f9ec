"""The augmentation policy: the `augment` section, with every `auto` decided from the data."""

from typing import Self

from pydantic import BaseModel

MOSAIC = 0.5
CLOSING_MOVES = 0.2  # the share of the zoom, stretch and shift that stays once the mosaic is closed


class Policy(BaseModel, frozen=True):
    """See `AugmentParams`. By default nothing changes."""

    flip_left_right: float = 0
    flip_up_down: float = 0
    quarter_turn: float = 0
    scale: float = 0
    stretch: float = 0
    shift: float = 0
    crop: float = 0
    min_visible: float = 0
    mosaic: float = 0
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    hue: float = 0

    def close_mosaic(self) -> Self:
        """Images framed as `predict` will frame them: alone, and hardly moved."""
        moves = {
            name: CLOSING_MOVES * getattr(self, name) for name in ("scale", "stretch", "shift")
        }
        return self.model_copy(update={"mosaic": 0.0, **moves})
