"""A recording in memory: reports, with the truth where it is known."""

from typing import Any, NamedTuple, Sequence

import numpy as np

from blepos_edge.data.reports import Reports, join_reports

UNKNOWN = -1  # a floor or a zone that the truth does not give


class Names(NamedTuple):
    """What a site calls the things that a recording has indices of."""

    anchors: Sequence[str]
    floors: Sequence[str] = ()  # there are none in a site without [[floor]]
    zones: Sequence[str] = ()


class Recording(NamedTuple):
    """A recording, or a stretch of one. Row i of every column belongs to report i."""

    reports: Reports
    truth_m: np.ndarray  # float64 (reports, 2); NaN where the place is unknown
    true_floor: np.ndarray  # int16, an index into the site's floors
    true_zone: np.ndarray  # int16, an index into the site's zones

    @classmethod
    def of(cls, reports: Reports, truth_m: np.ndarray, floor: Any = 0, zone: Any = UNKNOWN) -> "Recording":
        """`floor` and `zone` may be one value for all."""
        return cls(reports, truth_m, np.full(reports.size, floor, np.int16), np.full(reports.size, zone, np.int16))

    @property
    def has_place(self) -> np.ndarray:
        return ~np.isnan(self.truth_m[:, 0])

    @property
    def has_truth(self) -> np.ndarray:
        """Whether each report has a true place, or at least a true zone."""
        return self.has_place | (self.true_zone != UNKNOWN)

    def take(self, rows: Any) -> "Recording":
        return Recording(self.reports.take(rows), *(column[rows] for column in self[1:]))


def join_recordings(parts: Sequence[Recording]) -> Recording:
    """The parts as one recording, in order of time."""
    return in_order_of_time(in_given_order(parts))


def in_given_order(parts: Sequence[Recording]) -> Recording:
    reports, *truths = zip(*parts)
    return Recording(join_reports(reports), *map(np.concatenate, truths))


def in_order_of_time(recording: Recording) -> Recording:
    return recording.take(np.argsort(recording.reports.time_s, kind="stable"))
