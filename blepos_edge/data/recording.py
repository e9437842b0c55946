"""A recording in memory: reports, with the true place where it is known."""

from typing import (
    Any,
    NamedTuple,
    Sequence,
)

import numpy as np

from blepos_edge.data.reports import Reports, join_reports


class Recording(NamedTuple):
    """A recording, or a stretch of one."""

    reports: Reports
    truth_m: np.ndarray  # float64 (reports, 2); NaN where the place is unknown

    def take(self, rows: Any) -> "Recording":
        return Recording(self.reports.take(rows), self.truth_m[rows])


def join_recordings(parts: Sequence[Recording]) -> Recording:
    """The parts as one recording, in order of time."""
    return in_order_of_time(in_given_order(parts))


def in_given_order(parts: Sequence[Recording]) -> Recording:
    return Recording(join_reports([part.reports for part in parts]), np.concatenate([part.truth_m for part in parts]))


def in_order_of_time(recording: Recording) -> Recording:
    return recording.take(np.argsort(recording.reports.time_s, kind="stable"))
