"""Writes a checkpoint as one ONNX file, and proves that the two agree."""
