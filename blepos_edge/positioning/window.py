"""Tag slots, and the sorting of a window's reports by tag and anchor.

All that is remembered of a tag, here and in the filters and the tracker, lives in preallocated arrays at its slot.
"""

import math
from typing import NamedTuple, Tuple

import numpy as np

from blepos_edge.base.jit import kernel
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI, Reports

LOST_S = 5.0  # after this long a silence the tag may be anywhere, so its filters and its track start afresh
RECENT_S = 2.5  # how long a reading counts as current: two reports of a 1 Hz tag, and a margin

# RSSI is averaged as exp(dB / SOFT_DB), which is close to received power. Fades are deep and one-sided, so
# this follows the unfaded level, where a mean of decibels would follow the fades.
SOFT_DB = 5.0
POWER, SINE, COSINE, TILT = range(4)  # the last axis of `Window.readings`; TILT is elevation in degrees


class Window(NamedTuple):
    """One window's reports, with a row for each tag that was heard in it."""

    reports: Reports
    rows: np.ndarray  # (reports,) the row of each report's tag
    slots: np.ndarray  # (tags,)
    time_s: np.ndarray  # (tags,) of the tag's newest report
    elapsed_s: np.ndarray  # (tags,) since the tag's previous window; infinite if it is new to its slot
    readings: np.ndarray  # (tags, anchors, 4) means of the window's measurements; NaN where there were none
    age_s: np.ndarray  # (tags, anchors, 3) since each measurement was last made
    anchor_count: np.ndarray  # (tags,) anchors with a current reading


class History:
    """When each tag was last heard, and by which anchors."""

    def __init__(self, slot_count: int, anchor_count: int) -> None:
        self.heard_s = np.full(slot_count, -np.inf)
        self._measured_s = np.zeros((slot_count, anchor_count, 3))
        self._row_of = np.full(slot_count, -1)  # scratch; all -1 between calls

    def add(self, slots: np.ndarray, reports: Reports) -> Window:
        """Take in one window's reports, given the slot of each."""
        rows, heard = _number_rows(slots, self._row_of)
        summary = _summarise(
            rows, heard, reports.time_s, reports.anchor, reports.measured, self.heard_s, self._measured_s
        )
        return Window(reports, rows, heard, *summary)

    def forget(self, slots: np.ndarray) -> None:
        """Have the next reports in these slots count as a new tag's."""
        self.heard_s[slots] = -np.inf


@kernel
def _number_rows(slots: np.ndarray, row_of: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
    """Each report's row, and each row's slot. Rows are in order of first report."""
    rows, heard, count = np.empty(len(slots), np.int64), np.empty(len(slots), np.int64), 0
    for report in range(len(slots)):
        if row_of[slots[report]] < 0:
            row_of[slots[report]], heard[count] = count, slots[report]
            count += 1
        rows[report] = row_of[slots[report]]
    for row in range(count):
        row_of[heard[row]] = -1
    return rows, heard[:count]


@kernel
def _summarise(
    rows: np.ndarray,
    slots: np.ndarray,
    time_s: np.ndarray,
    anchor: np.ndarray,
    measured: np.ndarray,
    heard_s: np.ndarray,
    measured_s: np.ndarray,
) -> Tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The last five fields of a Window. Updates `heard_s` and `measured_s`."""
    tags, anchors = len(slots), measured_s.shape[1]
    newest_s, elapsed_s, anchor_count = np.empty(tags), np.empty(tags), np.zeros(tags, np.int64)
    readings, counts, age_s = np.zeros((tags, anchors, 4)), np.zeros((tags, anchors, 3)), np.empty((tags, anchors, 3))
    for row in range(tags):
        newest_s[row] = heard_s[slots[row]]
    for report in range(len(rows)):
        row, a = rows[report], anchor[report]
        newest_s[row] = max(newest_s[row], time_s[report])
        for kind in range(3):
            value = np.float64(measured[report, kind])
            if math.isnan(value):
                continue
            counts[row, a, kind] += 1
            measured_s[slots[row], a, kind] = time_s[report]
            if kind == RSSI:
                readings[row, a, POWER] += math.exp(value / SOFT_DB)
            elif kind == AZIMUTH:
                readings[row, a, SINE] += math.sin(math.radians(value))
                readings[row, a, COSINE] += math.cos(math.radians(value))
            else:
                readings[row, a, TILT] += value
    for row in range(tags):
        slot = slots[row]
        elapsed_s[row], heard_s[slot] = newest_s[row] - heard_s[slot], newest_s[row]
        for a in range(anchors):
            readings[row, a, POWER] /= counts[row, a, RSSI]  # 0 / 0 leaves NaN
            readings[row, a, SINE] /= counts[row, a, AZIMUTH]
            readings[row, a, COSINE] /= counts[row, a, AZIMUTH]
            readings[row, a, TILT] /= counts[row, a, ELEVATION]
            current = False
            for kind in range(3):
                if elapsed_s[row] > LOST_S and counts[row, a, kind] == 0:
                    measured_s[slot, a, kind] = -math.inf
                age_s[row, a, kind] = newest_s[row] - measured_s[slot, a, kind]
                current |= age_s[row, a, kind] < RECENT_S
            anchor_count[row] += current
    return newest_s, elapsed_s, readings, age_s, anchor_count
