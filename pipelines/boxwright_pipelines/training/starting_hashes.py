"""Fingerprints the files that training starts from. Needs no torch."""

from pathlib import Path

from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets.sources.listing import hash_file


def hash_starting_files(checkpoint: Path | None, weights: Path | None) -> tuple[str, ...]:
    """`weights` may be a folder of them."""
    hashes: list[str] = []
    for key, path in (("train.start_from", checkpoint), ("model.weights", weights)):
        if path is None:
            continue
        is_folder = key == "model.weights" and path.is_dir()
        files = sorted(path.glob("*.safetensors")) if is_folder else [path]
        if not files or not files[0].is_file():
            raise BoxwrightError(f"params.yaml: {key}: there is no file {path}.")
        hashes += map(hash_file, files)
    return tuple(hashes)
