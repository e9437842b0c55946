"""A window with a column for every anchor, as a network needs. Its cost grows with the anchors, heard or not."""

import math
from typing import NamedTuple, Tuple

import numpy as np

from blepos_edge.base.jit import entry_kernel, kernel
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI
from blepos_edge.positioning.window import LOST_S, POWER_SCALE_DB, History, SlottedReports

# The last axis of an array of means. An azimuth is averaged as a unit vector, since it wraps.
MEAN_POWER, MEAN_SINE, MEAN_COSINE, MEAN_ELEVATION = range(4)


class DenseWindow(NamedTuple):
    """The first fields of a Window, and two more."""

    reports: SlottedReports
    rows: np.ndarray
    slots: np.ndarray
    time_s: np.ndarray
    elapsed_s: np.ndarray
    means: np.ndarray  # (tags, anchors, 4) of the window's measurements; NaN where there were none
    age_s: np.ndarray  # (tags, anchors, 3) since each measurement was last made


class DenseHistory:
    """When each tag was last heard by each anchor."""

    def __init__(self, slot_count: int, anchor_count: int) -> None:
        self._history = History(slot_count)
        self._measured_s = np.zeros((slot_count, anchor_count, 3))
        self.by_slot = [self._history.heard_s, self._measured_s]
        self.forget = self._history.forget

    def add(self, reports: SlottedReports) -> DenseWindow:
        """Take in one window's reports."""
        window = self._history.add(reports)
        means, age_s = _tabulate(reports, window.rows, window.slots, window.time_s, window.elapsed_s, self._measured_s)
        return DenseWindow(reports, window.rows, window.slots, window.time_s, window.elapsed_s, means, age_s)


@kernel
def _average(reports: SlottedReports, rows: np.ndarray, shape: Tuple[int, int]) -> np.ndarray:
    """`DenseWindow.means`, for `shape` of (tags, anchors)."""
    means = np.zeros(shape + (4,))
    counts = np.zeros(shape + (3,))
    for report in range(len(rows)):
        row = rows[report]
        anchor = reports.anchor[report]
        for kind in range(3):
            value = np.float64(reports.measured[report, kind])
            if math.isnan(value):
                continue
            counts[row, anchor, kind] += 1
            if kind == RSSI:
                means[row, anchor, MEAN_POWER] += math.exp(value / POWER_SCALE_DB)
            elif kind == AZIMUTH:
                means[row, anchor, MEAN_SINE] += math.sin(math.radians(value))
                means[row, anchor, MEAN_COSINE] += math.cos(math.radians(value))
            else:
                means[row, anchor, MEAN_ELEVATION] += value
    for row in range(shape[0]):
        for anchor in range(shape[1]):
            means[row, anchor, MEAN_POWER] /= counts[row, anchor, RSSI]  # 0 / 0 leaves NaN
            means[row, anchor, MEAN_SINE] /= counts[row, anchor, AZIMUTH]
            means[row, anchor, MEAN_COSINE] /= counts[row, anchor, AZIMUTH]
            means[row, anchor, MEAN_ELEVATION] /= counts[row, anchor, ELEVATION]
    return means


@entry_kernel
def _tabulate(
    reports: SlottedReports,
    rows: np.ndarray,
    slots: np.ndarray,
    time_s: np.ndarray,
    elapsed_s: np.ndarray,
    measured_s: np.ndarray,
) -> Tuple[np.ndarray, np.ndarray]:
    """The means and the ages. Updates `measured_s`, which says when each measurement of each slot was last made."""
    shape = (len(slots), measured_s.shape[1])
    for row in range(len(slots)):
        if elapsed_s[row] > LOST_S:
            measured_s[slots[row]].fill(-math.inf)
    for report in range(len(rows)):
        for kind in range(3):
            if not math.isnan(reports.measured[report, kind]):
                measured_s[reports.slot[report], reports.anchor[report], kind] = reports.time_s[report]

    age_s = np.empty(shape + (3,))
    for row in range(len(slots)):
        for anchor in range(shape[1]):
            for kind in range(3):
                age_s[row, anchor, kind] = time_s[row] - measured_s[slots[row], anchor, kind]
    return _average(reports, rows, shape), age_s
