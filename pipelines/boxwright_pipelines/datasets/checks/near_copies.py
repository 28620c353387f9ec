"""Finds images that are copies of one another: re-saved, resized, mirrored, turned or retouched.

An image's signature is the lowest 8 x 8 frequencies of its thumbnail, as in pHash, but kept as
numbers. Mirroring and quarter turns only change their signs and places.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from posixpath import splitext

import numpy as np
from numpy.typing import NDArray

from boxwright.images import THUMBNAIL_SIDE

Floats = NDArray[np.float32]

_SIDE = 8
SIGNATURE_BYTES = _SIDE**2
_MARGIN = 3  # thumbnail pixels; turning and padding change the edges most
_INNER = THUMBNAIL_SIDE - 2 * _MARGIN
_WAVES = np.cos(np.outer(np.arange(_SIDE), np.arange(_INNER) + 0.5) * np.pi / _INNER)  # the DCT's
_WAVES[0] /= np.sqrt(2)
# Amplitudes fall with frequency in any photo, so without weights all horizons would be alike.
_WEIGHTS = np.hypot(*np.indices((_SIDE, _SIDE)))
# Distances are 1 - cosine. Re-saving moves an image by under 0.01, and cropping 5% by about 0.1.
_SAME, NEAR = 0.02, 0.15
# A copy is also much nearer than the image's other neighbours. A fixed camera's frames are not.
_NEIGHBOURS = 12
_STANDS_OUT = (0.1, 0.3)  # as a share of their distance: less where they too are near
_LEAF, _TREES = 384, 6
_COPY_NAME = re.compile(
    r"(_(jpe?g|png|bmp|webp|tiff?))?\.rf\.[0-9a-f]{8,}$"  # Roboflow's
    r"|([-_ ]+(aug(mented)?|[hv]?flip(ped)?|mirror(ed)?|rot(ated)?|copy)[-_ ]?\(?\d*\)?)+$",
    re.IGNORECASE,
)


def signature(thumbnail: NDArray[np.uint8]) -> bytes:
    """64 signed bytes, which brightness and contrast do not change. Zeros for a blank image."""
    spectrum = _WAVES @ thumbnail[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN] @ _WAVES.T * _WEIGHTS
    peak = np.abs(spectrum).max()
    return np.rint(spectrum * (127 / peak if peak > 1 else 0)).astype(np.int8).tobytes()


def distance(first: bytes, second: bytes) -> float:
    return 0.0 if first == second else float(_distances(_unit([first, second]))[0, 1])


def group_copies(
    pixel_digests: Sequence[str], signatures: Sequence[bytes], names: Sequence[str]
) -> tuple[list[int], int]:
    """A group number for each image, and how many images share a scene too large to be a group.

    Identical images always share a group. Others join, nearest first, while it stays small.
    """
    first_with = {digest: i for i, digest in reversed(list(enumerate(pixel_digests)))}
    distinct = np.array(sorted(first_with.values(), key=pixel_digests.__getitem__), np.int64)
    limit = max(4, min(16, len(distinct) // 5), len(distinct) // 25)
    pairs, gaps, usual = _nearest(_unit([signatures[i] for i in distinct]))
    pairs = distinct[pairs]

    scenes = _Groups(len(names))
    scenes.join(pairs[gaps < _SAME].tolist(), len(names))
    scene_sizes = np.array([scenes.size(i) for i in range(len(names))])
    in_burst = (gaps < _SAME) & (scene_sizes[pairs[:, 0]] <= limit)

    groups = _Groups(len(names))
    by_name = defaultdict(set)
    for digest, name in zip(pixel_digests, names, strict=True):
        if name:
            by_name[_COPY_NAME.sub("", splitext(name)[0])].add(first_with[digest])
    for same in by_name.values():
        if 1 < len(same) <= limit:  # or many photos were all called image.jpg
            groups.join(((min(same), other) for other in same), len(names))
    groups.join(pairs[in_burst | (gaps < usual.clip(*_STANDS_OUT) * usual)].tolist(), limit)
    numbers = [groups.root(first_with[digest]) for digest in pixel_digests]
    return numbers, int((scene_sizes > max(limit, _NEIGHBOURS)).sum())


class _Groups:
    """Union-find."""

    def __init__(self, count: int) -> None:
        self._parent = list(range(count))
        self._joined: Counter[int] = Counter()

    def root(self, item: int) -> int:
        while (parent := self._parent[item]) != item:
            self._parent[item] = self._parent[parent]
            item = parent
        return item

    def size(self, item: int) -> int:
        return self._joined[self.root(item)] + 1

    def join(self, pairs: Iterable[Sequence[int]], limit: int) -> None:
        for pair in pairs:
            first, second = map(self.root, pair)
            if first != second and self.size(first) + self.size(second) <= limit:
                self._joined[first] += self.size(second)
                self._parent[second] = first


def _unit(signatures: Sequence[bytes]) -> Floats:
    spectra = np.frombuffer(b"".join(signatures), np.int8).reshape(-1, _SIDE, _SIDE).astype("f4")
    return spectra / np.linalg.norm(spectra, axis=(1, 2), keepdims=True).clip(min=1)


def _distances(spectra: Floats) -> Floats:
    """(n, n): between each two, in the best of their eight mirrorings and turns."""
    flat = spectra.reshape(len(spectra), -1)
    signs = np.array([[1] * _SIDE, [1, -1] * (_SIDE // 2)], np.float32)
    best = np.zeros((len(flat), len(flat)), np.float32)
    for view in (spectra, spectra.transpose(0, 2, 1)):
        for mirror in (np.outer(down, across) for down in signs for across in signs):
            np.maximum(best, flat @ (view * mirror).reshape(flat.shape).T, out=best)
    return 1 - best


def _nearest(spectra: Floats) -> tuple[NDArray[np.int64], Floats, Floats]:
    """Near pairs (m, 2), nearest first; their distances; and how far their other neighbours are."""
    count = len(spectra)
    codes, gaps = [np.empty(0, np.int64)], [np.empty(0, np.float32)]
    usual = np.ones(count, np.float32)
    for leaf in _leaves(spectra):
        between = _distances(spectra[leaf])
        np.fill_diagonal(between, np.inf)
        rank = min(_NEIGHBOURS, len(leaf) // 2) - 1
        reach = np.partition(between, rank, axis=1)[:, rank]
        usual[leaf] = np.minimum(usual[leaf], reach)
        near = (between <= reach[:, None]) & (between < NEAR)
        rows, columns = (near & (near.cumsum(axis=1, dtype=np.int16) <= _NEIGHBOURS)).nonzero()
        codes.append(leaf[rows] * count + leaf[columns])
        gaps.append(between[rows, columns])
    code, first = np.unique(np.concatenate(codes), return_index=True)
    gap = np.concatenate(gaps)[first]
    order = gap.argsort(kind="stable")
    pairs = np.column_stack(np.divmod(code[order], max(count, 1)))
    return pairs, gap[order], usual[pairs].min(axis=1)


def _leaves(spectra: Floats) -> Iterator[NDArray[np.int64]]:
    """Sets of images to compare in full: random projection trees keep the work nearly linear."""
    if len(spectra) <= _LEAF * _TREES:
        yield from [np.arange(len(spectra))] * (len(spectra) > 1)
        return
    sizes = np.abs(spectra)
    features = (sizes + sizes.transpose(0, 2, 1)).reshape(len(sizes), -1)  # the same when turned
    rng = np.random.default_rng(0)
    waiting = [np.arange(len(spectra))] * _TREES
    while waiting:
        members = waiting.pop()
        if (leaves := round(len(members) / _LEAF)) <= 1:
            yield members
            continue
        first, second = features[rng.choice(members, 2, replace=False)]
        order = (features[members] @ (first - second)).argsort(kind="stable")
        waiting += np.split(members[order], [len(members) * (leaves // 2) // leaves])
