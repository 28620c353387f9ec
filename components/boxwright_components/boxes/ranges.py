"""Many ranges of integers as one array, for lists of pairs that a table would hold thinly."""

import numpy as np


def expand_ranges(
    owners: np.ndarray, start: np.ndarray, stop: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Every (owners[i], value) with start[i] <= value < stop[i], in order."""
    lengths = stop - start
    shift = (stop - lengths.cumsum()).repeat(lengths)
    return owners.repeat(lengths), np.arange(len(shift)) + shift
