"""How late a receiver's reports are when they arrive: by its own clock, or else by the bursts in which they come.

No receiver's clock is trusted to be set. Its offset from ours is that of the promptest reports so far:

    age = arrival - clock - min(arrival - clock)

So a delay that has been there from the first report on cannot be seen.
"""

import collections
import math
from typing import Optional

import numpy as np

PROMPT_S = 0.25  # a report that is younger is taken as new
LATEST_S = 10.0  # one that is older is dropped
DRIFT = 5e-4  # the most by which a clock runs slow; that of a radio's RC oscillator
STANDING_S = 2.0  # a clock that shows one time for this long says nothing
BOOT_SLACK_S = 1.0
SET_BACK_S = 30.0  # no delay turns a clock back, so one that went back and stays behind for this long was set

BURST_GAP_S = 0.5
BURST_REPORTS = 4  # of one sender; a packet gives at most three, one on each channel
BURST_SPACING_S = 0.015  # no tag advertises faster than every 20 ms
BURST_INTERVAL_S = 1.0  # the longest that is assumed between two of them

LAG_S = 0.5  # a link lags if reports are later than this, beyond their batches' length, twice in a short time
LAG_MEMORY_S = 5.0


class ReceiverClock:
    def __init__(self) -> None:
        self._offset_s = math.inf
        self._last_offset_s = -math.inf  # of the previous call alone
        self._newest_s = math.nan  # by the receiver's clock
        self._ticked_s = -math.inf  # when that arrived
        self._set_back_s = math.inf

    def ages_s(self, arrived_s: np.ndarray, clock_s: np.ndarray) -> Optional[np.ndarray]:
        """Of reports in the order in which they were made. None if they are all prompt."""
        now_s, newest_s = float(arrived_s[-1]), float(clock_s[-1])
        offsets_s = (float(arrived_s[0] - clock_s[0]), now_s - newest_s)
        standing = newest_s == self._newest_s
        if self._has_restarted(now_s, newest_s):
            self._offset_s = min(offsets_s)
            self._set_back_s = math.inf
        else:  # a lower offset counts once it is seen twice, since a line may have a wrong digit
            drifted_s = self._offset_s + (0.0 if standing else DRIFT * (now_s - self._ticked_s))
            self._offset_s = min(drifted_s, max(min(offsets_s), self._last_offset_s))
        self._last_offset_s = min(offsets_s)
        if newest_s < self._newest_s - PROMPT_S:
            self._set_back_s = min(self._set_back_s, now_s)
        elif offsets_s[1] - self._offset_s < PROMPT_S:
            self._set_back_s = math.inf
        if not standing:
            self._newest_s, self._ticked_s = newest_s, now_s

        if max(offsets_s) - self._offset_s < PROMPT_S or (standing and not newest_s.is_integer()):
            return None
        ages_s = arrived_s - clock_s - self._offset_s
        in_whole_seconds = not (clock_s % 1).any()
        return np.where(ages_s < 1, 0.0, ages_s - 0.5) if in_whole_seconds else ages_s

    def _has_restarted(self, now_s: float, newest_s: float) -> bool:
        """Whether the clock is new, stands still, or was set."""
        since_s = now_s - self._ticked_s
        if newest_s == self._newest_s:
            return since_s > STANDING_S
        if newest_s < self._newest_s and (newest_s < since_s + BOOT_SLACK_S or newest_s < self._newest_s - LATEST_S):
            return True
        return math.isinf(since_s) or now_s > self._set_back_s + SET_BACK_S


def burst_ages_s(arrived_s: np.ndarray, senders: np.ndarray, gap_s: float) -> Optional[np.ndarray]:
    """If reports come faster after a gap than their senders can have sent them, they were made all through the gap."""
    if gap_s < BURST_GAP_S or len(senders) < BURST_REPORTS:
        return None
    ((sender, count),) = collections.Counter(filter(None, senders.tolist())).most_common(1) or [(b"", 0)]
    if count < BURST_REPORTS or np.ptp(arrived_s[senders == sender]) > BURST_SPACING_S * (count - 1):
        return None
    span_s = min(gap_s, count * BURST_INTERVAL_S, LATEST_S)
    return np.linspace(span_s, 0.0, len(senders) + 1)[1:]


class Lateness:
    """Of one receiver. batch_s: for how long it gathers reports by design."""

    def __init__(self, batch_s: float) -> None:
        self._limit_s = batch_s + LAG_S
        self._clock = ReceiverClock()
        self._arrived_s = math.inf  # when the last report did
        self._lagged_s = -math.inf
        self._lags_until_s = -math.inf
        self._worst_s = 0.0  # the greatest age in the last batch that lagged
        self._problem = ""
        self.behind_s = 0.0  # the age of the newest report
        self.in_bursts = False  # whether it lags so, with no clock

    def ages_s(
        self, arrived_s: np.ndarray, senders: np.ndarray, clock_s: Optional[np.ndarray], delay_s: float
    ) -> Optional[np.ndarray]:
        """None if all are prompt. delay_s: a delay that the source knows of by other means."""
        now_s = float(arrived_s[-1])
        gap_s = float(arrived_s[0]) - self._arrived_s
        self._arrived_s = now_s
        ages_s = burst_ages_s(arrived_s, senders, gap_s) if clock_s is None else self._clock.ages_s(arrived_s, clock_s)
        is_burst = ages_s is not None and clock_s is None
        if delay_s > PROMPT_S:
            ages_s = np.full(len(senders), delay_s) if ages_s is None else np.maximum(ages_s, delay_s)
        if ages_s is None:
            self.behind_s = 0.0
            return None

        ages_s[ages_s < PROMPT_S] = 0.0
        self.behind_s = float(ages_s.min())
        if ages_s.max() > self._limit_s:
            self._note_lag(now_s, float(ages_s.max()), max(gap_s, 0.0))
            self.in_bursts = is_burst
        return ages_s

    def lag_s(self, now_s: float) -> float:
        """How late reports are while the link lags; otherwise 0."""
        return self._worst_s if now_s < self._lags_until_s else 0.0

    def problem(self, now_s: float) -> Optional[str]:
        return self._problem if now_s < self._lags_until_s else None

    def _note_lag(self, now_s: float, worst_s: float, gap_s: float) -> None:
        memory_s = LAG_MEMORY_S + 2 * min(gap_s, LATEST_S)
        if now_s >= self._lags_until_s or (worst_s > LATEST_S) != (self._worst_s > LATEST_S):
            fate = f"those over {LATEST_S:g} s old are dropped" if worst_s > LATEST_S else "positions are as old"
            self._problem = (
                f"its link lags: reports come up to {worst_s:.1f} s late, so {fate}. "
                "Check the network's load, and shorten any buffer or upload interval on the way"
            )
        if now_s - self._lagged_s < memory_s:
            self._lags_until_s = now_s + memory_s
        self._lagged_s = now_s
        self._worst_s = worst_s
