"""Hashes images and proves that they decode, on every core."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import PIL

import boxwright.images
from boxwright.images import ImageError, verify_image
from boxwright.parallel import core_count, map_in_threads
from boxwright.progress import progress
from boxwright_pipelines.datasets.cache import read_cache, write_cache
from boxwright_pipelines.datasets.checks.problems import Fault, Findings
from boxwright_pipelines.datasets.sources.listing import hash_file

_IMAGES_A_TASK = 64
_MAX_THREADS = 8  # decoding releases the GIL, but parsing headers does not


class ImageFacts(NamedTuple):
    digest: str
    width: int
    height: int


def inspect_images(
    names: Sequence[str],
    read: Callable[[str], bytes],
    hashes: Mapping[str, str],
    state: Path | None,
    findings: Findings,
) -> dict[str, ImageFacts]:
    """The facts of each readable image. One in `hashes` that passed before is not opened."""
    loader = f"{PIL.__version__} {hash_file(Path(boxwright.images.__file__))}"
    sizes = read_cache(state, "sizes", loader)

    def inspect(name: str) -> ImageFacts | str:
        if (digest := hashes.get(name, "")) in sizes:
            return ImageFacts(digest, *sizes[digest])
        try:
            content = read(name)
            digest = hashlib.sha256(content).hexdigest()
            return ImageFacts(digest, *(sizes.get(digest) or verify_image(content)))
        except (ImageError, ValueError) as error:
            return str(error).rstrip(".")

    tasks = [names[i : i + _IMAGES_A_TASK] for i in range(0, len(names), _IMAGES_A_TASK)]
    images = {}
    threads = min(core_count(), _MAX_THREADS)
    done = map_in_threads(lambda task: list(map(inspect, task)), tasks, threads)
    with progress("Checking images", len(names)) as advance:
        for task, results in zip(tasks, done, strict=True):
            for name, result in zip(task, results, strict=True):
                if isinstance(result, str):
                    findings.add(Fault.UNREADABLE_IMAGE, f"{name}: {result}")
                else:
                    images[name] = result
            advance(len(results))
    write_cache(state, "sizes", loader, {facts.digest: facts[1:] for facts in images.values()})
    return images
