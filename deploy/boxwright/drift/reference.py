"""What a model file remembers of its data: `ModelInfo.reference`. It holds no image."""

import base64
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

from boxwright.drift.statistics import Observation, Profile, observe
from boxwright.errors import BoxwrightError, require_known_format
from boxwright.images import ImageSource, ValueRange
from boxwright.inference import Prediction
from boxwright.metadata import ModelInfo
from boxwright.parallel import map_in_threads

T = TypeVar("T")

FORMAT_VERSION = 1
MAX_IMAGES = 300  # beyond this, the size of the sample that is compared limits what can be seen
# With this many digests of this length, one new image in 20,000 is taken for a labelled one.
MAX_LABELLED = 200_000
DIGEST_BYTES = 4


@dataclass(frozen=True)
class Reference:
    profile: Profile
    thresholds: Sequence[float]  # at which the profile's detections were counted
    labelled: frozenset[bytes]  # the first `DIGEST_BYTES` of each labelled file's SHA-256


def build_reference(
    samples: Sequence[T],
    read: Callable[[T], ImageSource],
    predictions: Sequence[Prediction],
    thresholds: Sequence[float],
    labelled: Iterable[str] = (),
    value_range: ValueRange = None,
) -> dict[str, Any]:
    """Summarise held-out `samples` and their `predictions`, as plain JSON values.

    At most `MAX_IMAGES` are read, from several threads. `thresholds` is empty for a classifier.
    `labelled` is the SHA-256, in hex, of every image file of the dataset, in any split.
    """

    def observe_sample(index: int) -> Observation:
        return observe(read(samples[index]), predictions[index], thresholds, value_range)

    chosen = draw_sample(len(samples), MAX_IMAGES)
    digests = sorted({bytes.fromhex(digest)[:DIGEST_BYTES] for digest in labelled})
    return {
        "format_version": FORMAT_VERSION,
        "profile": asdict(Profile.of(map_in_threads(observe_sample, chosen))),
        "thresholds": list(map(float, thresholds)),
        "labelled": base64.b64encode(b"".join(digests[:MAX_LABELLED])).decode(),
    }


def read_reference(info: ModelInfo, name: object) -> Reference | None:
    """The reference of the model file `name`, if it has one."""
    if not (stored := info.reference):
        return None
    try:
        require_known_format(f"{name}'s reference", stored["format_version"], FORMAT_VERSION)
        packed = base64.b64decode(stored["labelled"])
        digests = (packed[i : i + DIGEST_BYTES] for i in range(0, len(packed), DIGEST_BYTES))
        return Reference(Profile(**stored["profile"]), stored["thresholds"], frozenset(digests))
    except (KeyError, TypeError, ValueError) as error:
        raise BoxwrightError(
            f"{name}: its reference is damaged ({error}). Export it again."
        ) from error


def draw_sample(count: int, most: int) -> list[int]:
    """Up to `most` rising indices below `count`, the same each time.

    Drawn at random, since every nth file could be of one camera or one hour of the day.
    """
    return sorted(random.Random(0).sample(range(count), min(count, most)))
