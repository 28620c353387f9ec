"""Refuses labels that were read without error, but cannot mean what their format says."""

from collections import defaultdict
from collections.abc import Mapping
from posixpath import dirname, splitext

import numpy as np

from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets.checks.inspection import ImageFacts
from boxwright_pipelines.datasets.checks.problems import Fault
from boxwright_pipelines.datasets.checks.repair import corners_in_pixels
from boxwright_pipelines.datasets.formats.labels import Entry, Labels

_LEAST_IMAGES = 3  # fewer show a slip, not a convention
_OUTSIDE = 0.1  # of a box's area; less is a hand that overshot the edge
_OVERRIDE = "If they are right as they are, set data.max_repaired to 1."


def require_right_convention(
    labels: Labels, images: Mapping[str, ImageFacts], max_share: float
) -> None:
    """Each file, or folder of files, is judged alone: one of several may be from another tool."""
    if max_share >= 1:
        return
    tables = set(labels.files) if len(labels.files) < len(labels.entries) / 2 else set()
    by_origin: dict[str, list[Entry]] = defaultdict(list)
    for entry in labels.entries:
        if entry.boxes and entry.image in images and not entry.error:
            pattern = f"{dirname(entry.origin) or '.'}/*{splitext(entry.origin)[1]}"
            by_origin[entry.origin if entry.origin in tables else pattern].append(entry)
    for origin, entries in by_origin.items():
        corners = np.concatenate([corners_in_pixels(e, images[e.image]) for e in entries])
        owner = np.repeat(np.arange(len(entries)), [len(entry.boxes) for entry in entries])
        frames = np.array([(images[e.image].width, images[e.image].height) for e in entries])[owner]
        sides = corners[:, 2:] - corners[:, :2]
        within = corners[:, 2:].clip(0, frames) - corners[:, :2].clip(0, frames)
        misfit = (sides <= 0).any(axis=1) | (
            within.prod(axis=1) < (1 - _OUTSIDE) * sides.prod(axis=1)
        )
        if misfit.mean() > max_share and len(set(owner[misfit])) >= _LEAST_IMAGES:
            raise BoxwrightError(
                f"{origin}: {misfit.sum():,} of {len(misfit):,} boxes are reversed or leave the "
                f"frame, as on {entries[owner[misfit][0]].image}. They follow another convention, "
                f"or the images were resized.\nCorrect them, or set data.box_format. {_OVERRIDE}"
            )
        reach = corners[:, 2:].max(axis=0)
        in_pixels = not any(entry.in_fractions for entry in entries)
        varied = len(np.unique(corners, axis=0)) >= 2 * _LEAST_IMAGES
        if (
            in_pixels
            and varied
            and reach.min() > 50
            and reach.max() <= 100.5
            and np.median(frames.max(axis=1)) >= 150
        ):
            raise BoxwrightError(
                f"{origin}: no coordinate is over 100, though the images are larger. They seem to "
                f"be percentages.\nWrite pixels, or fractions from 0 to 1. {_OVERRIDE}"
            )


def require_boxes(labels: Labels) -> None:
    """Tools write an empty file for an image whose shapes they cannot export."""
    empty = [entry for entry in labels.entries if not entry.boxes]
    if len(empty) == len(labels.entries):
        raise no_boxes(len(empty), empty[0].origin)
    if 2 * len(empty) > len(labels.entries):
        for entry in empty:
            labels.findings.add(Fault.MOSTLY_EMPTY, entry.image)


def no_boxes(count: int, example: str) -> BoxwrightError:
    return BoxwrightError(
        f"None of the {count:,} labelled images has a box: their labels, as in {example}, are "
        "empty.\nExport them again; polygons need a format that holds them, such as COCO."
    )
