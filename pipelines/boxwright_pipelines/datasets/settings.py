"""The `data` section of params.yaml."""

from boxwright_pipelines.section import Section


class DataParams(Section):
    source: str = "demo"
    """A folder, an archive, a URL, or a known name."""
