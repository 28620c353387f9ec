"""Hashes images and proves that they decode, on every core."""

import hashlib
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import PIL

from boxwright import decoding
from boxwright import images as loader
from boxwright.images import ImageError, probe_image
from boxwright.parallel import batched, core_count, map_in_threads
from boxwright.progress import progress
from boxwright_pipelines.datasets.cache import read_cache, write_cache
from boxwright_pipelines.datasets.checks import near_copies
from boxwright_pipelines.datasets.checks.problems import Fault, Findings
from boxwright_pipelines.datasets.sources.listing import hash_file

_IMAGES_A_TASK = 64
_MAX_THREADS = 8  # decoding releases the GIL, but parsing headers does not


class ImageFacts(NamedTuple):
    digest: str
    width: int
    height: int
    pixel_digest: str
    signature: bytes  # by which near copies are found
    value_range: tuple[float, float] | None  # of an image deeper than 8 bits


def inspect_images(
    names: Sequence[str],
    read: Callable[[str], bytes],
    hashes: Mapping[str, str],
    state: Path | None,
    findings: Findings,
    spare: Container[str] = (),
) -> dict[str, ImageFacts]:
    """The facts of each readable image. One in `hashes` that passed before is not opened.

    `spare` are images that can be done without, as they have no labels.
    """
    code = [hash_file(Path(str(module.__file__))) for module in (decoding, loader, near_copies)]
    key = " ".join([PIL.__version__, *code])
    seen = read_cache(state, "images", key)

    def inspect(name: str) -> ImageFacts | str:
        if (digest := hashes.get(name, "")) in seen:
            return _from_cache(digest, *seen[digest])
        try:
            content = read(name)
            if (digest := hashlib.sha256(content).hexdigest()) in seen:
                return _from_cache(digest, *seen[digest])
            probe = probe_image(content)
            signature = near_copies.signature(probe.thumbnail)
            return ImageFacts(
                digest, probe.width, probe.height, probe.digest, signature, probe.value_range
            )
        except (ImageError, ValueError) as error:
            return str(error).rstrip(".")

    images = {}
    threads = min(core_count(), _MAX_THREADS)
    # Many tasks a thread, or a few hundred large photos would leave cores idle.
    tasks = list(batched(names, min(_IMAGES_A_TASK, 1 + len(names) // (64 * threads))))
    done = map_in_threads(lambda task: list(map(inspect, task)), tasks, threads)
    with progress("Checking images", len(names)) as advance:
        for task, results in zip(tasks, done, strict=True):
            for name, result in zip(task, results, strict=True):
                if isinstance(result, str):
                    fault = Fault.UNREADABLE_SPARE if name in spare else Fault.UNREADABLE_IMAGE
                    findings.add(fault, f"{name}: {result}")
                else:
                    images[name] = result
            advance(len(results))
    if state:
        table = {f.digest: (*f[1:4], f.signature.hex(), f.value_range) for f in images.values()}
        write_cache(state, "images", key, table)
    return images


def _from_cache(
    digest: str, width: int, height: int, pixels: str, signature: str, span: Any
) -> ImageFacts:
    return ImageFacts(digest, width, height, pixels, bytes.fromhex(signature), span and tuple(span))
