"""A window's reports sorted by tag, and the history of when each tag was heard."""

from typing import Any, NamedTuple, Tuple

import numpy as np

from blepos_edge.base.jit import formula, kernel
from blepos_edge.data.reports import Reports

# Specified: the model files were trained with these three, so they must not change. The times are by a tag's own clock.
LOST_S = 5.0  # After this long a silence the tag may be anywhere, so its filters and its track start afresh.
RECENT_S = 2.5  # How long a measurement counts as current: two reports of a 1 Hz tag, and a margin.
# RSSI is averaged as exp(dB / POWER_SCALE_DB), which is close to received power. Fades are deep and one-sided, so this
# follows the unfaded level, where a mean of decibels would follow the fades.
POWER_SCALE_DB = 5.0

OVERTAKEN_S = 0.5  # A report that is this much older than its tag's last position makes no new one.


@formula
def power_to_dbm(power: Any) -> Any:
    return POWER_SCALE_DB * np.log(power)


class SlottedReports(NamedTuple):
    """Reports whose tags have been given slots. Row i of every column belongs to report i."""

    slot: np.ndarray  # int64
    time_s: np.ndarray
    anchor: np.ndarray
    measured: np.ndarray
    averaged: np.ndarray

    @classmethod
    def of(cls, reports: Reports, slot: np.ndarray) -> "SlottedReports":
        return cls(slot, reports.time_s, reports.anchor, reports.measured, reports.averaged)

    def take(self, rows: Any) -> "SlottedReports":
        """The reports chosen by a slice, a mask or indices."""
        return SlottedReports(*(column[rows] for column in self))


class Window(NamedTuple):
    """One window's reports, and a row for each tag that was heard in it, in the order of their first reports."""

    reports: SlottedReports
    rows: np.ndarray  # (reports,) the row of each report's tag
    slots: np.ndarray  # (tags,)
    time_s: np.ndarray  # (tags,) of the tag's newest report
    elapsed_s: np.ndarray  # (tags,) since its previous window, by its own clock; infinite if it is new to its slot
    pace: np.ndarray  # (tags,) the real seconds in one of that clock's; see `Links.paced`


class History:
    """When each tag was last heard."""

    def __init__(self, slot_count: int) -> None:
        self.heard_s = np.full(slot_count, -np.inf)  # the time of each tag's newest report
        self._row_of = np.full(slot_count, -1)  # scratch; all -1 between calls

    def add(self, reports: SlottedReports) -> Window:
        """Take in one window's reports. Every tag's clock is the real one here."""
        rows, slots, time_s, elapsed_s = _summarise(reports.slot, reports.time_s, self.heard_s, self._row_of)
        return Window(reports, rows, slots, time_s, elapsed_s, pace=np.ones(len(slots)))

    def exclude_overtaken(self, reports: SlottedReports, now_s: float) -> SlottedReports:
        """The reports without those that came so late that their tags have been heard well after them."""
        if not len(reports.slot) or reports.time_s[0] > now_s - OVERTAKEN_S:
            return reports
        return reports.take(reports.time_s > self.heard_s[reports.slot] - OVERTAKEN_S)

    def forget(self, slots: np.ndarray) -> None:
        """Have the next reports in these slots count as a new tag's."""
        self.heard_s[slots] = -np.inf


@kernel
def _summarise(
    slot_of_report: np.ndarray, report_s: np.ndarray, heard_s: np.ndarray, row_of: np.ndarray
) -> Tuple[np.ndarray, ...]:
    """The fields of a Window from `rows` to `elapsed_s`. Updates `heard_s`."""
    rows = np.empty(len(slot_of_report), np.int64)
    slots = np.empty(len(slot_of_report), np.int64)
    time_s = np.empty(len(slot_of_report))
    row_count = 0
    for report in range(len(slot_of_report)):
        slot = slot_of_report[report]
        if row_of[slot] < 0:
            row_of[slot] = row_count
            slots[row_count] = slot
            time_s[row_count] = heard_s[slot]
            row_count += 1
        row = row_of[slot]
        rows[report] = row
        time_s[row] = max(time_s[row], report_s[report])

    elapsed_s = np.empty(row_count)
    for row in range(row_count):
        slot = slots[row]
        row_of[slot] = -1
        elapsed_s[row] = time_s[row] - heard_s[slot]
        heard_s[slot] = time_s[row]
    return rows, slots[:row_count], time_s[:row_count], elapsed_s
