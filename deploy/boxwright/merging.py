"""Joins the detections of an image's tiles, so that each object is reported once and whole.

A tile keeps the boxes that are centred on its side of each overlap. That drops every piece of an
object smaller than the overlap, which a neighbour sees whole. Boxes of neighbours that agree
inside their overlap are one object: the best of them, or all together if a tile's edge cuts it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from boxwright.detections import Detections
from boxwright.tiling import Layout

# Two tiles never quite agree on a centre. Within this share of a box's size, both keep the box.
_CENTRE_SLACK = 0.25
_SAME_OBJECT_IOU = 0.6  # as for the default NMS
# A box that ends this near a tile's edge, as a share of its size, may go on past it.
_CUT_MARGIN = 0.05
# The overview sees objects at a scale that the model may not know, so it only gives those that
# are longer than a tile, and only overrules a piece if it scores this share of the piece's score.
_OVERVIEW_TRUST = 0.5
_MOSTLY = 0.6  # of a box's area, for another box to hold it

Floats = NDArray[np.floating]


def merge_tiles(layout: Layout, parts: Sequence[Detections]) -> Detections:
    """One for each of `layout.tiles`, in pixels of the resized image, joined by falling score."""
    if len(parts) == 1:
        return parts[0]
    tiles = np.array([tile.box for tile in layout.grid], np.float32)
    cores = _cores(tiles, layout.columns)
    kept = [part[_centred_in(part.boxes, core)] for part, core in zip(parts, cores, strict=False)]
    found = Detections.concatenate(kept)
    counts = [len(part) for part in kept]
    is_cut = _is_cut(found.boxes, tiles.repeat(counts, axis=0), cores.repeat(counts, axis=0))

    groups = _link(found, np.cumsum([0, *counts]), tiles, layout.columns)
    union = found.boxes.copy()
    np.minimum.at(union[:, :2], groups, found.boxes[:, :2])
    np.maximum.at(union[:, 2:], groups, found.boxes[:, 2:])
    is_best = groups == np.arange(len(found))
    found = replace(found, boxes=np.where(is_cut[:, None], union, found.boxes))[is_best]
    if layout.overview:
        found = _add_large(found, is_cut[is_best], parts[-1], layout.grid[0].size)
    return found[np.argsort(-found.scores, kind="stable")]


def _cores(tiles: Floats, columns: int) -> Floats:
    """Each tile up to the middle of its overlaps, and without end where it has no neighbour."""
    grid = tiles.reshape(-1, columns, 4)
    cores = np.tile(np.array([-np.inf, -np.inf, np.inf, np.inf]), (*grid.shape[:2], 1))
    cores[:, 1:, 0] = cores[:, :-1, 2] = (grid[:, 1:, 0] + grid[:, :-1, 2]) / 2
    cores[1:, :, 1] = cores[:-1, :, 3] = (grid[1:, :, 1] + grid[:-1, :, 3]) / 2
    return cores.reshape(-1, 4)


def _centred_in(boxes: Floats, core: Floats) -> np.ndarray:
    centres, slack = (boxes[:, :2] + boxes[:, 2:]) / 2, _sizes(boxes) * _CENTRE_SLACK
    return np.all((centres + slack >= core[:2]) & (centres - slack <= core[2:]), axis=1)


def _is_cut(boxes: Floats, tiles: Floats, cores: Floats) -> np.ndarray:
    at_edge = np.abs(boxes - tiles) <= np.tile(_sizes(boxes) * _CUT_MARGIN + 1, 2)
    return np.any(at_edge & np.isfinite(cores), axis=1)


def _link(found: Detections, firsts: np.ndarray, tiles: Floats, columns: int) -> np.ndarray:
    """For each box, the best-scoring box of its object. Tile i's boxes start at `firsts[i]`."""
    groups = np.arange(len(found))

    def best_of(row: int) -> int:
        while groups[row] != row:
            row = groups[row]
        return row

    for one, other in _neighbours(len(tiles), columns):
        shared = np.array(
            [np.maximum(tiles[one], tiles[other])[:2], np.minimum(tiles[one], tiles[other])[2:]]
        )
        rows = np.arange(firsts[one], firsts[one + 1]), np.arange(firsts[other], firsts[other + 1])
        for pair in _matches(found, *rows, shared):
            worse, better = sorted(map(best_of, pair), key=lambda row: found.scores[row])
            groups[worse] = better
    while (groups != groups[groups]).any():
        groups = groups[groups]
    return groups


def _neighbours(count: int, columns: int) -> Iterator[tuple[int, int]]:
    for index in range(count):
        for down, across in ((0, 1), (1, -1), (1, 0), (1, 1)):
            other = index + down * columns + across
            if other < count and 0 <= index % columns + across < columns:
                yield index, other


def _matches(
    found: Detections, ours: np.ndarray, theirs: np.ndarray, shared: Floats
) -> Iterator[tuple[int, int]]:
    """Rows of two tiles that are alike inside the `shared` corners, one to one, surest first."""
    low, high = np.tile(shared, 2)
    ours, theirs = (rows[_areas(found.boxes[rows].clip(low, high)) > 0] for rows in (ours, theirs))
    iou = _iou(found.boxes[ours].clip(low, high), found.boxes[theirs].clip(low, high))
    same_class = found.class_ids[ours, None] == found.class_ids[theirs]
    i, j = np.nonzero(same_class & (iou > _SAME_OBJECT_IOU))
    order = np.argsort(-iou[i, j] * found.scores[ours[i]] * found.scores[theirs[j]], kind="stable")
    taken: set[int] = set()
    for pair in zip(ours[i[order]].tolist(), theirs[j[order]].tolist(), strict=True):
        if taken.isdisjoint(pair):
            taken.update(pair)
            yield pair


def _add_large(
    found: Detections, is_piece: NDArray[np.bool_], overview: Detections, tile: tuple[int, int]
) -> Detections:
    large = overview[(_sizes(overview.boxes) > tile).any(axis=1)]
    is_long = is_piece | (_sizes(found.boxes) * 2 > tile).any(axis=1)
    pieces, rest = found[is_long], found[~is_long]
    same_class = large.class_ids[:, None] == pieces.class_ids
    shared = _intersections(large.boxes, pieces.boxes) * same_class
    covers = shared > _MOSTLY * _areas(large.boxes)[:, None]
    inside = shared > _MOSTLY * _areas(pieces.boxes)
    # Tiles see more detail, so where they found the whole object, theirs is the better box.
    is_new = ~(covers & (pieces.scores >= large.scores[:, None] * _OVERVIEW_TRUST)).any(axis=1)
    trusted = is_new[:, None] & (large.scores[:, None] >= pieces.scores * _OVERVIEW_TRUST)
    replaced = (trusted & inside & (covers | is_piece[is_long])).any(axis=0)
    return Detections.concatenate([rest, pieces[~replaced], large[is_new]])


def _sizes(boxes: Floats) -> Floats:
    return boxes[:, 2:] - boxes[:, :2]


def _areas(boxes: Floats) -> Floats:
    return _sizes(boxes).prod(axis=1)


def _intersections(first: Floats, second: Floats) -> Floats:
    x1, y1, x2, y2 = first.T[..., None]
    width = np.minimum(x2, second[:, 2]) - np.maximum(x1, second[:, 0])
    height = np.minimum(y2, second[:, 3]) - np.maximum(y1, second[:, 1])
    return width.clip(0) * height.clip(0)


def _iou(first: Floats, second: Floats) -> Floats:
    shared = _intersections(first, second)
    return shared / np.maximum(_areas(first)[:, None] + _areas(second) - shared, 1e-9)
