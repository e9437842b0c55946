"""Putting recorded reports through the pipeline, in the windows that the daemon would have made."""

import math
from typing import Iterable, Iterator, List, Tuple

import numpy as np

from blepos_edge.data.positions import Changes, Positions
from blepos_edge.data.reports import NO_REPORTS, Reports, join_reports
from blepos_edge.positioning.pipeline import Pipeline

ROUNDING_S = 1e-5  # absorbs the rounding of Unix times


def window_bounds(time_s: np.ndarray, start_s: float, window_s: float) -> Tuple[List[int], List[float]]:
    """Where each window that is not empty begins among sorted times, followed by their end; and when each closes."""
    numbers = np.floor((time_s - start_s + ROUNDING_S) / window_s)
    begins = np.flatnonzero(np.diff(numbers, prepend=-1))
    return [*begins.tolist(), len(time_s)], (start_s + (numbers[begins] + 1) * window_s).tolist()


def windows(parts: Iterable[Reports], window_s: float) -> Iterator[Tuple[float, Reports]]:
    """Cut a stream of reports into windows, counted from its first report: each one's closing time, and its reports."""
    start_s = math.nan
    pending = NO_REPORTS
    for part in parts:
        if not part.size:
            continue
        if math.isnan(start_s):
            start_s = float(part.time_s[0])
        reports = join_reports([pending, part])
        bounds, closes_s = window_bounds(reports.time_s, start_s, window_s)
        for begin, end, close_s in zip(bounds, bounds[1:-1], closes_s):
            yield close_s, reports.take(slice(begin, end))
        pending = reports.take(slice(bounds[-2], None))  # the next part may add to the last window
    if pending.size:
        yield closes_s[-1], pending


def replay(pipeline: Pipeline, parts: Iterable[Reports]) -> Iterator[Changes]:
    """What the daemon would have published for a recording, a window at a time.

    Of the windows without reports, only those in which a tag becomes absent are stepped.
    """
    window_s = pipeline.site.positioning.window_s
    for close_s, reports in windows(parts, window_s):
        windows_ahead = math.inf
        while windows_ahead > 1 and pipeline.due_s < close_s - window_s - ROUNDING_S:
            when_due = math.ceil((close_s - pipeline.due_s - ROUNDING_S) / window_s) - 1
            windows_ahead = min(when_due, windows_ahead - 1)  # never the same window twice, however times round
            yield pipeline.step(close_s - windows_ahead * window_s, NO_REPORTS)
        yield pipeline.step(close_s, reports)


def replay_positions(pipeline: Pipeline, parts: Iterable[Reports]) -> Iterator[Positions]:
    """The positions alone, of the windows that have any."""
    return (changes.positions for changes in replay(pipeline, parts) if changes.positions.tag)
