"""The CNN-attention paper's RSSI chain: a median, the path-loss law, and a moving average of the distances."""

import math
from typing import Sequence

import numpy as np

from blepos_edge.base.jit import kernel
from blepos_edge.data.reports import RSSI
from blepos_edge.positioning.window import LOST_S, Window


class DistanceFilter:
    """Turns RSSI into a smoothed distance for each tag and anchor.

    The median and the average span the last `median_count` and `average_count` reports, or all there are so far.
    """

    def __init__(
        self,
        slot_count: int,
        rssi_1m_dbm: Sequence[float],
        path_loss_exponent: Sequence[float],
        median_count: int,
        average_count: int,
    ) -> None:
        shape = (slot_count, len(rssi_1m_dbm))
        self._path_loss = np.array([rssi_1m_dbm, path_loss_exponent], float)
        self._rssi_dbm = np.zeros(shape + (median_count,), np.float32)  # two ring buffers, both at `_count`
        self._distances_m = np.zeros(shape + (average_count,), np.float32)
        self._count = np.zeros(shape, np.int64)
        self._last_s = np.zeros(shape)

    def update(self, window: Window) -> np.ndarray:
        """Fold in a window, and return metres, (tags, anchors); NaN before an anchor's first report."""
        reports = window.reports
        self._count[window.slots[window.elapsed_s > LOST_S]] = 0
        rings = (self._rssi_dbm, self._distances_m, self._count)
        _push(
            window.slots[window.rows],
            reports.time_s,
            reports.anchor,
            reports.measured,
            self._path_loss,
            self._last_s,
            *rings,
        )
        return _average(window.slots, self._distances_m, self._count)


@kernel
def _push(
    slots: np.ndarray,
    time_s: np.ndarray,
    anchor: np.ndarray,
    measured: np.ndarray,
    path_loss: np.ndarray,
    last_s: np.ndarray,
    rssi_dbm: np.ndarray,
    distances_m: np.ndarray,
    count: np.ndarray,
) -> None:
    ordered = np.empty(rssi_dbm.shape[2])
    for report in range(len(slots)):
        if math.isnan(measured[report, RSSI]):
            continue
        slot, a = slots[report], anchor[report]
        before = count[slot, a] if time_s[report] - last_s[slot, a] <= LOST_S else 0
        rssi_dbm[slot, a, before % len(ordered)] = measured[report, RSSI]
        held = min(before + 1, len(ordered))
        for index in range(held):  # an insertion sort, which is the quickest for so few
            value, place = rssi_dbm[slot, a, index], index
            while place > 0 and ordered[place - 1] > value:
                ordered[place] = ordered[place - 1]
                place -= 1
            ordered[place] = value
        median_dbm = (ordered[(held - 1) // 2] + ordered[held // 2]) / 2
        distances_m[slot, a, before % distances_m.shape[2]] = 10 ** (
            (path_loss[0, a] - median_dbm) / (10 * path_loss[1, a])
        )
        count[slot, a], last_s[slot, a] = before + 1, time_s[report]


@kernel
def _average(slots: np.ndarray, distances_m: np.ndarray, count: np.ndarray) -> np.ndarray:
    means_m = np.zeros((len(slots), count.shape[1]))
    for row in range(len(slots)):
        for a in range(count.shape[1]):
            held = min(count[slots[row], a], distances_m.shape[2])
            for index in range(held):
                means_m[row, a] += distances_m[slots[row], a, index]
            means_m[row, a] /= held
    return means_m
