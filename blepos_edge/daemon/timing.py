"""The daemon's two clocks, and how long its windows take."""

import collections
import logging
import time
from typing import Deque, NamedTuple, Optional

import numpy as np

from blepos_edge.data.health import Timing

log = logging.getLogger(__name__)

CLOCK_STEP_S = 1.0
MAX_WINDOWS = 1000  # that are remembered


class WallClock:
    """Everything runs on the monotonic clock. Only the published times follow the wall clock, which can jump."""

    def __init__(self) -> None:
        self.epoch_s = time.time() - time.monotonic()  # turns monotonic times into Unix times

    def follow(self) -> float:
        """Returns the size of a step of the wall clock, or 0 if it has only drifted."""
        before_s = time.monotonic()
        wall_s = time.time()
        now_s = time.monotonic()
        if now_s - before_s > 1e-4:  # another thread ran in between
            return 0.0
        step_s = wall_s - now_s - self.epoch_s
        self.epoch_s = wall_s - now_s
        if abs(step_s) > CLOCK_STEP_S:
            log.warning("the wall clock stepped by %+.0f s; only the published times follow it", step_s)
            return step_s
        return 0.0


class WindowTimes(NamedTuple):
    """When one window passed each stage, on the monotonic clock."""

    oldest_report_s: Optional[float]  # None if it gave no position
    closed_s: float
    decoded_s: float
    located_s: float
    published_s: float
    read_gap_s: float


class Stopwatch:
    def __init__(self) -> None:
        self._windows: Deque[WindowTimes] = collections.deque(maxlen=MAX_WINDOWS)

    def add(self, window: WindowTimes) -> None:
        self._windows.append(window)

    def timing(self, since_s: float) -> Timing:
        """Of the windows that closed after a time. Latency and stages are those of the windows with positions."""
        recent = [window for window in self._windows if window.closed_s > since_s]
        rows_s = [
            [window.oldest_report_s, window.closed_s, window.decoded_s, window.located_s, window.published_s]
            for window in recent
            if window.oldest_report_s is not None
        ]
        times_ms = 1000 * np.array(rows_s or [[0.0] * 5])
        latencies_ms = times_ms[:, -1] - times_ms[:, 0]
        stages_ms = np.diff(times_ms[:, 1:]).mean(axis=0).round(2).tolist()
        return Timing(
            latency_ms={"mean": round(latencies_ms.mean(), 1), "max": round(latencies_ms.max(), 1)},
            stage_ms=dict(zip(("decode", "pipeline", "publish"), stages_ms)),
            longest_read_gap_ms=round(1000 * max((window.read_gap_s for window in recent), default=0.0), 1),
        )
