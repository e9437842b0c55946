"""Putting recorded reports through the pipeline, in the windows that the daemon would have made."""

import math
from typing import Iterable, Iterator, List, Tuple

import numpy as np

from blepos_edge.data.positions import Positions
from blepos_edge.data.reports import NO_REPORTS, Reports, join_reports
from blepos_edge.positioning.pipeline import Pipeline


def window_bounds(time_s: np.ndarray, start_s: float, window_s: float) -> Tuple[List[int], List[float]]:
    """Where each window that is not empty begins among sorted times, followed by their end; and when each closes."""
    numbers = np.floor((time_s - start_s + 1e-5) / window_s)  # 10 us absorbs the rounding of Unix times
    begins = np.flatnonzero(np.diff(numbers, prepend=-1))
    return [*begins.tolist(), len(time_s)], (start_s + (numbers[begins] + 1) * window_s).tolist()


def windows(parts: Iterable[Reports], window_s: float) -> Iterator[Tuple[float, Reports]]:
    """Cut a stream of reports into windows, counted from its first report: each one's closing time, and its reports."""
    start_s, pending = math.nan, NO_REPORTS
    for part in parts:
        if not part.size:
            continue
        start_s = part.time_s[0] if math.isnan(start_s) else start_s
        reports = join_reports([pending, part])
        bounds, closes_s = window_bounds(reports.time_s, start_s, window_s)
        for begin, end, close_s in zip(bounds, bounds[1:-1], closes_s):
            yield close_s, reports.take(slice(begin, end))
        pending = reports.take(slice(bounds[-2], None))  # the next part may add to the last window
    if pending.size:
        yield closes_s[-1], pending


def replay(pipeline: Pipeline, parts: Iterable[Reports]) -> Iterator[Positions]:
    """The positions that the daemon would have published for a recording, a window at a time."""
    for now_s, reports in windows(parts, pipeline.site.positioning.window_s):
        yield pipeline.step(now_s, reports)
