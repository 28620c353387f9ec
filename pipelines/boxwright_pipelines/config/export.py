"""The `export` section of params.yaml."""

from boxwright_pipelines.config.section import Section


class ExportParams(Section):
    int8: bool = False
    """Also write model.int8.onnx, which is faster on a CPU."""
    fp16: bool = False
    """Also write model.fp16.onnx, meant for GPUs."""
