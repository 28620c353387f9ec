"""Whether images, and a model's predictions on them, still resemble those it was tested on."""

from boxwright.drift.reference import build_reference

__all__ = ["build_reference"]
