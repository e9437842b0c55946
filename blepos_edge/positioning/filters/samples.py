"""Each anchor's recent RSSI as evenly spaced samples, whatever the rate of its reports: a zero-order hold."""

import math
from typing import NamedTuple

import numpy as np

from blepos_edge.base.jit import entry_kernel
from blepos_edge.data.reports import RSSI
from blepos_edge.positioning.filters.dense import DenseWindow
from blepos_edge.positioning.window import LOST_S, RECENT_S, SlottedReports


class _Held(NamedTuple):
    samples_dbm: np.ndarray  # (slots, anchors, samples), with the newest last
    start_s: np.ndarray  # (slots,) of the time that the newest sample covers
    sample_s: float


class RssiSamples:
    """A sample is the last RSSI up to its time. An anchor's first RSSI also stands for the time before it."""

    def __init__(self, slot_count: int, anchor_count: int, sample_count: int, sample_s: float) -> None:
        samples_dbm = np.zeros((slot_count, anchor_count, sample_count), np.float32)
        self._held = _Held(samples_dbm, start_s=np.zeros(slot_count), sample_s=float(sample_s))
        self.by_slot = [samples_dbm, self._held.start_s]

    def update(self, window: DenseWindow) -> np.ndarray:
        """Fold in a window, and return dBm, (tags, anchors, samples); NaN for an anchor that is silent."""
        _advance(window.slots, window.time_s, window.elapsed_s, window.age_s, self._held)
        _hold(window.reports, self._held)
        return self._held.samples_dbm[window.slots]


@entry_kernel
def _advance(slots: np.ndarray, time_s: np.ndarray, elapsed_s: np.ndarray, age_s: np.ndarray, held: _Held) -> None:
    """Shift each tag's samples up to its newest report, repeating the last one."""
    count = held.samples_dbm.shape[2]
    for row in range(len(slots)):
        slot = slots[row]
        lost = elapsed_s[row] > LOST_S
        if lost:
            steps = 0
            # Half a sample early, so that reports that keep the samples' own pace never fall on their edges.
            held.start_s[slot] = time_s[row] - held.sample_s / 2 - 1e-5
        else:
            steps = int((time_s[row] - held.start_s[slot]) / held.sample_s)
            held.start_s[slot] += steps * held.sample_s
        for anchor in range(held.samples_dbm.shape[1]):
            samples_dbm = held.samples_dbm[slot, anchor]
            silent = lost or age_s[row, anchor, RSSI] >= RECENT_S
            for index in range(count):
                samples_dbm[index] = math.nan if silent else samples_dbm[min(index + steps, count - 1)]


@entry_kernel
def _hold(reports: SlottedReports, held: _Held) -> None:
    """Write each report's RSSI into its own sample and all later ones."""
    newest = held.samples_dbm.shape[2] - 1
    for report in range(len(reports.slot)):
        rssi_dbm = reports.measured[report, RSSI]
        if math.isnan(rssi_dbm):
            continue
        slot = reports.slot[report]
        samples_dbm = held.samples_dbm[slot, reports.anchor[report]]
        own = newest + int(math.floor((reports.time_s[report] - held.start_s[slot]) / held.sample_s))
        first = 0 if math.isnan(samples_dbm[0]) else max(min(own, newest), 0)
        for index in range(first, newest + 1):
            samples_dbm[index] = rssi_dbm
