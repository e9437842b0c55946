"""A window's reports sorted by tag and anchor, and the history of when each tag was heard."""

import math
from typing import Any, NamedTuple, Tuple

import numpy as np

from blepos_edge.base.jit import entry_kernel, formula, kernel
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI, Reports

# Specified: the model files were trained with these three, so they must not change.
LOST_S = 5.0  # After this long a silence the tag may be anywhere, so its filters and its track start afresh.
RECENT_S = 2.5  # How long a measurement counts as current: two reports of a 1 Hz tag, and a margin.
# RSSI is averaged as exp(dB / POWER_SCALE_DB), which is close to received power. Fades are deep and one-sided, so this
# follows the unfaded level, where a mean of decibels would follow the fades.
POWER_SCALE_DB = 5.0

# The last axis of an array of means. An azimuth is averaged as a unit vector, since it wraps.
MEAN_POWER, MEAN_SINE, MEAN_COSINE, MEAN_ELEVATION = range(4)


@formula
def power_to_dbm(power: Any) -> Any:
    return POWER_SCALE_DB * np.log(power)


class SlottedReports(NamedTuple):
    """Reports whose tags have been given slots. Row i of every column belongs to report i."""

    slot: np.ndarray  # int64
    time_s: np.ndarray
    anchor: np.ndarray
    measured: np.ndarray

    @classmethod
    def of(cls, reports: Reports, slot: np.ndarray) -> "SlottedReports":
        return cls(slot, reports.time_s, reports.anchor, reports.measured)

    def take(self, rows: Any) -> "SlottedReports":
        """The reports chosen by a slice, a mask or indices."""
        return SlottedReports(*(column[rows] for column in self))


class Window(NamedTuple):
    """One window's reports, and a row for each tag that was heard in it, in the order of their first reports."""

    reports: SlottedReports
    rows: np.ndarray  # (reports,) the row of each report's tag
    slots: np.ndarray  # (tags,)
    time_s: np.ndarray  # (tags,) of the tag's newest report
    elapsed_s: np.ndarray  # (tags,) since the tag's previous window; infinite if it is new to its slot
    means: np.ndarray  # (tags, anchors, 4) of the window's measurements; NaN where there were none
    age_s: np.ndarray  # (tags, anchors, 3) since each measurement was last made
    anchor_count: np.ndarray  # (tags,) anchors with a current measurement


class _Memory(NamedTuple):
    heard_s: np.ndarray  # (slots,) the time of each tag's newest report
    measured_s: np.ndarray  # (slots, anchors, 3) when each measurement was last made
    row_of: np.ndarray  # (slots,) scratch; all -1 between calls


class History:
    """When each tag was last heard, and by which anchors."""

    def __init__(self, slot_count: int, anchor_count: int) -> None:
        self.heard_s = np.full(slot_count, -np.inf)
        self._memory = _Memory(self.heard_s, np.zeros((slot_count, anchor_count, 3)), np.full(slot_count, -1))

    def add(self, reports: SlottedReports) -> Window:
        """Take in one window's reports."""
        return Window(reports, *_summarise(reports, self._memory))

    def forget(self, slots: np.ndarray) -> None:
        """Have the next reports in these slots count as a new tag's."""
        self.heard_s[slots] = -np.inf


@kernel
def _number_rows(slot_of_report: np.ndarray, row_of: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
    """Each report's row, and each row's slot."""
    rows = np.empty(len(slot_of_report), np.int64)
    slots = np.empty(len(slot_of_report), np.int64)
    row_count = 0
    for report in range(len(slot_of_report)):
        slot = slot_of_report[report]
        if row_of[slot] < 0:
            row_of[slot] = row_count
            slots[row_count] = slot
            row_count += 1
        rows[report] = row_of[slot]
    for row in range(row_count):
        row_of[slots[row]] = -1
    return rows, slots[:row_count]


@kernel
def _average(reports: SlottedReports, rows: np.ndarray, shape: Tuple[int, int]) -> np.ndarray:
    """`Window.means`, for `shape` of (tags, anchors)."""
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
def _summarise(reports: SlottedReports, memory: _Memory) -> Tuple[np.ndarray, ...]:
    """The fields of a Window after `reports`. Updates `memory`."""
    rows, slots = _number_rows(reports.slot, memory.row_of)
    measured_s = memory.measured_s
    shape = (len(slots), measured_s.shape[1])

    time_s = np.empty(len(slots))
    for row in range(len(slots)):
        time_s[row] = memory.heard_s[slots[row]]
    for report in range(len(rows)):
        time_s[rows[report]] = max(time_s[rows[report]], reports.time_s[report])

    elapsed_s = np.empty(len(slots))
    for row in range(len(slots)):
        slot = slots[row]
        elapsed_s[row] = time_s[row] - memory.heard_s[slot]
        memory.heard_s[slot] = time_s[row]
        if elapsed_s[row] > LOST_S:
            measured_s[slot].fill(-math.inf)
    for report in range(len(rows)):
        for kind in range(3):
            if not math.isnan(reports.measured[report, kind]):
                measured_s[reports.slot[report], reports.anchor[report], kind] = reports.time_s[report]

    age_s = np.empty(shape + (3,))
    anchor_count = np.zeros(len(slots), np.int64)
    for row in range(len(slots)):
        for anchor in range(shape[1]):
            youngest_s = math.inf
            for kind in range(3):
                age_s[row, anchor, kind] = time_s[row] - measured_s[slots[row], anchor, kind]
                youngest_s = min(youngest_s, age_s[row, anchor, kind])
            if youngest_s < RECENT_S:
                anchor_count[row] += 1
    return rows, slots, time_s, elapsed_s, _average(reports, rows, shape), age_s, anchor_count
