"""The objects of one image: what a detector found, or what somebody labelled."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, slots=True, init=False, eq=False)
class Detections:
    """A row an object. Labels score 1; only labels are ever `ignored`."""

    boxes: NDArray[np.float32]  # (n, 4): x1, y1, x2, y2 in pixels
    scores: NDArray[np.float32]  # (n,)
    class_ids: NDArray[np.int64]  # (n,): indices into the model's or the dataset's classes
    ignored: NDArray[np.bool_]  # (n,): a crowd or a difficult box, neither object nor background

    def __init__(
        self,
        boxes: ArrayLike = (),
        scores: ArrayLike | None = None,
        class_ids: ArrayLike = (),
        ignored: ArrayLike | None = None,
    ) -> None:
        corners = np.asarray(boxes, np.float32).reshape(-1, 4)
        object.__setattr__(self, "boxes", corners)
        for name, values, kind, default in (
            ("scores", scores, np.float32, np.ones),
            ("class_ids", class_ids, np.int64, np.zeros),
            ("ignored", ignored, np.bool_, np.zeros),
        ):
            column = default(len(corners), kind) if values is None else np.asarray(values, kind)
            if column.shape != (len(corners),):
                raise ValueError(f"{len(corners)} boxes need as many {name}, not {column.shape}")
            object.__setattr__(self, name, column)

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: Any) -> "Detections":
        """The rows that a mask, a slice, an index or a list of indices picks."""
        if isinstance(rows, int | np.integer):
            rows = [rows]
        return Detections(
            self.boxes[rows], self.scores[rows], self.class_ids[rows], self.ignored[rows]
        )

    def scale(self, x: float, y: float) -> "Detections":
        return replace(self, boxes=self.boxes * np.array([x, y, x, y], np.float32))

    def shift(self, x: float, y: float) -> "Detections":
        return replace(self, boxes=self.boxes + np.array([x, y, x, y], np.float32))

    @classmethod
    def concatenate(cls, parts: Iterable["Detections"]) -> "Detections":
        rows = [(p.boxes, p.scores, p.class_ids, p.ignored) for p in parts]
        return cls(*map(np.concatenate, zip(*rows, strict=True)))
