"""The `release` section of params.yaml."""

from pydantic import Field

from boxwright_pipelines.section import Section


class ReleaseParams(Section):
    keep: int = Field(10, ge=1)
    """How many releases to keep on disk."""
