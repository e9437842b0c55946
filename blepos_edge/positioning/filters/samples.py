"""Each anchor's recent RSSI as evenly spaced samples, whatever the rate of its reports."""

import math

import numpy as np

from blepos_edge.base.jit import kernel
from blepos_edge.data.reports import RSSI
from blepos_edge.positioning.window import LOST_S, RECENT_S, Window


class RssiSamples:
    """A sample is the last reading up to its time. An anchor's first reading also stands for the time before it."""

    def __init__(self, slot_count: int, anchor_count: int, sample_count: int, sample_s: float) -> None:
        self._sample_s = float(sample_s)
        self._samples_dbm = np.zeros((slot_count, anchor_count, sample_count), np.float32)  # the newest is last
        self._start_s = np.zeros(slot_count)  # of the time that the newest sample covers

    def update(self, window: Window) -> np.ndarray:
        """Fold in a window, and return dBm, (tags, anchors, samples); NaN for an anchor that is silent."""
        reports, state = window.reports, (self._samples_dbm, self._start_s, self._sample_s)
        _advance(window.slots, window.time_s, window.elapsed_s, window.age_s, *state)
        _hold(window.slots[window.rows], reports.time_s, reports.anchor, reports.measured, *state)
        return self._samples_dbm[window.slots]


@kernel
def _advance(
    slots: np.ndarray,
    time_s: np.ndarray,
    elapsed_s: np.ndarray,
    age_s: np.ndarray,
    samples_dbm: np.ndarray,
    start_s: np.ndarray,
    sample_s: float,
) -> None:
    """Shift each tag's samples up to its newest report, repeating the last one."""
    count = samples_dbm.shape[2]
    for row in range(len(slots)):
        slot, lost = slots[row], elapsed_s[row] > LOST_S
        steps = 0 if lost else int((time_s[row] - start_s[slot]) / sample_s)
        # Half a sample early, so that reports that keep the samples' own pace never fall on their edges.
        start_s[slot] = time_s[row] - sample_s / 2 - 1e-5 if lost else start_s[slot] + steps * sample_s
        for a in range(samples_dbm.shape[1]):
            own, silent = samples_dbm[slot, a], lost or age_s[row, a, RSSI] >= RECENT_S
            for index in range(count):
                own[index] = math.nan if silent else own[min(index + steps, count - 1)]


@kernel
def _hold(
    slots: np.ndarray,
    time_s: np.ndarray,
    anchor: np.ndarray,
    measured: np.ndarray,
    samples_dbm: np.ndarray,
    start_s: np.ndarray,
    sample_s: float,
) -> None:
    count = samples_dbm.shape[2]
    for report in range(len(slots)):
        own = samples_dbm[slots[report], anchor[report]]
        if not math.isnan(measured[report, RSSI]):
            first = count - 1 + int(math.floor((time_s[report] - start_s[slots[report]]) / sample_s))
            for index in range(0 if math.isnan(own[0]) else max(min(first, count - 1), 0), count):
                own[index] = measured[report, RSSI]
