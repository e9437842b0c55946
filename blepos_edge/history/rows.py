"""The rows of the history, as matrices of whole numbers, and how they are packed into a blob.

Times are in tenths of a second of Unix time, and lengths in decimetres. Names are ids in the table `names`; 0 is none.
"""

import zlib
from typing import List, Sequence

import numpy as np

TENTHS_PER_S = 10
HOUR = 3600 * TENTHS_PER_S
DM_PER_M = 10
LONGEST_GAP_S = 330  # that a stay goes on through; a tag's longest interval
OVERHANG = (LONGEST_GAP_S + 60) * TENTHS_PER_S  # by which a stay can reach past the hour in which it starts

# A stay: a tag was about one place for a while. An event begins with the same two columns.
TAG, START, DURATION, X, Y, ACCURACY, ZONE, FLOOR, INSIDE = range(9)
STAY_COLUMNS = 9
EVENT_ZONE, DWELL = 2, 3  # DWELL is -1 for an enter
EVENT_COLUMNS = 4
# A total is its keys, and then a duration. Those of the heat map are a floor, x and y; those of zones a tag and a zone.
HEAT_COLUMNS, ZONE_TIME_COLUMNS = 4, 3


def pack(rows: np.ndarray) -> bytes:
    """Each row less the one before, zigzag-coded, a column and then a byte at a time from the lowest; in zlib.

    Durations are left as they are, since one says nothing of the next.
    """
    steps = np.where(_are_stepped(rows.shape[1]), np.diff(rows, axis=0, prepend=0), rows).astype("<i8")
    zigzag = np.ascontiguousarray((steps << 1 ^ steps >> 63).T)
    return zlib.compress(zigzag.view(np.uint8).reshape(rows.shape[1], len(rows), 8).transpose(0, 2, 1).tobytes())


def unpack(blob: bytes, column_count: int) -> np.ndarray:
    planes = np.frombuffer(zlib.decompress(blob), np.uint8).reshape(column_count, 8, -1)
    zigzag = np.ascontiguousarray(planes.transpose(0, 2, 1)).view("<i8")[..., 0]
    steps = (zigzag >> 1 ^ -(zigzag & 1)).T
    return np.where(_are_stepped(column_count), steps.cumsum(axis=0), steps)


def _are_stepped(column_count: int) -> np.ndarray:
    return np.arange(column_count) != (DURATION if column_count == STAY_COLUMNS else column_count - 1)


def joined(parts: Sequence[np.ndarray], column_count: int) -> np.ndarray:
    return np.concatenate([np.empty((0, column_count), np.int64), *parts])


def by_tag_and_time(rows: np.ndarray) -> np.ndarray:
    return rows[np.lexsort((rows[:, START], rows[:, TAG]))]


def runs(keys: np.ndarray) -> List[int]:
    """Where each run of equal rows begins."""
    return np.flatnonzero(np.append(len(keys) > 0, (keys[1:] != keys[:-1]).any(axis=1))).tolist()


def merged(stays: np.ndarray) -> np.ndarray:
    """With the pieces of each stay joined. They are in order of tag and time."""
    if not len(stays):
        return stays
    goes_on = (stays[1:, X:] == stays[:-1, X:]).all(axis=1) & (stays[1:, TAG] == stays[:-1, TAG])
    goes_on &= stays[1:, START] == stays[:-1, START] + stays[:-1, DURATION]
    firsts = np.flatnonzero(np.append(True, ~goes_on))
    whole = stays[firsts]
    whole[:, DURATION] = np.add.reduceat(stays[:, DURATION], firsts)
    return whole


def totals(keys: np.ndarray, durations: np.ndarray) -> np.ndarray:
    """A row for each different row of keys, with the sum of its durations after them."""
    order = np.lexsort(keys.T[::-1])
    firsts = runs(keys[order])
    sums = np.add.reduceat(durations[order], firsts) if firsts else durations
    return np.column_stack([keys[order[firsts]], sums])


def heat_of(stays: np.ndarray, cell_dm: int) -> np.ndarray:
    """The time inside, by the lower left corners of square cells."""
    stays = stays[stays[:, INSIDE] == 1]
    corners_dm = stays[:, [X, Y]] // cell_dm * cell_dm
    return totals(np.column_stack([stays[:, FLOOR], corners_dm]), stays[:, DURATION])


def zone_times_of(stays: np.ndarray) -> np.ndarray:
    return totals(stays[:, [TAG, ZONE]], stays[:, DURATION])
