"""The CNN-attention paper's RSSI chain: a median, the path-loss law, and a moving average of the distances."""

import math
from typing import NamedTuple, Sequence

import numpy as np

from blepos_edge.base.jit import entry_kernel, kernel
from blepos_edge.data.reports import RSSI
from blepos_edge.positioning.filters.dense import DenseWindow
from blepos_edge.positioning.window import LOST_S, SlottedReports
from blepos_edge.radio.model import distance_at_m


class _Rings(NamedTuple):
    """Two ring buffers for each tag and anchor. Report number n goes to place n modulo a ring's length."""

    rssi_dbm: np.ndarray  # (slots, anchors, median_count)
    distances_m: np.ndarray  # (slots, anchors, average_count)
    pushed: np.ndarray  # (slots, anchors), of reports since the filter started
    last_s: np.ndarray  # (slots, anchors)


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
        self._rssi_1m_dbm = np.array(rssi_1m_dbm, float)
        self._exponent = np.array(path_loss_exponent, float).reshape(shape[1])
        self._rings = _Rings(
            rssi_dbm=np.zeros(shape + (median_count,), np.float32),
            distances_m=np.zeros(shape + (average_count,), np.float32),
            pushed=np.zeros(shape, np.int64),
            last_s=np.zeros(shape),
        )
        self.by_slot = list(self._rings)

    def update(self, window: DenseWindow) -> np.ndarray:
        """Fold in a window, and return metres, (tags, anchors); NaN before an anchor's first report."""
        self._rings.pushed[window.slots[window.elapsed_s > LOST_S]] = 0
        _push(window.reports, self._rings, self._rssi_1m_dbm, self._exponent)
        return _average(window.slots, self._rings.distances_m, self._rings.pushed)


@entry_kernel
def _push(reports: SlottedReports, rings: _Rings, rssi_1m_dbm: np.ndarray, exponent: np.ndarray) -> None:
    median_count = rings.rssi_dbm.shape[2]
    average_count = rings.distances_m.shape[2]
    ordered = np.empty(median_count)
    for report in range(len(reports.slot)):
        if math.isnan(reports.measured[report, RSSI]):
            continue
        slot = reports.slot[report]
        anchor = reports.anchor[report]
        lost = reports.time_s[report] - rings.last_s[slot, anchor] > LOST_S
        number = 0 if lost else rings.pushed[slot, anchor]
        rings.rssi_dbm[slot, anchor, number % median_count] = reports.measured[report, RSSI]

        held = min(number + 1, median_count)
        for index in range(held):  # an insertion sort, which is the quickest for so few
            value = rings.rssi_dbm[slot, anchor, index]
            place = index
            while place > 0 and ordered[place - 1] > value:
                ordered[place] = ordered[place - 1]
                place -= 1
            ordered[place] = value
        median_dbm = (ordered[(held - 1) // 2] + ordered[held // 2]) / 2

        distance_m = distance_at_m(median_dbm, rssi_1m_dbm[anchor], exponent[anchor])
        rings.distances_m[slot, anchor, number % average_count] = distance_m
        rings.pushed[slot, anchor] = number + 1
        rings.last_s[slot, anchor] = reports.time_s[report]


@kernel
def _average(slots: np.ndarray, distances_m: np.ndarray, count: np.ndarray) -> np.ndarray:
    means_m = np.zeros((len(slots), count.shape[1]))
    for row in range(len(slots)):
        for anchor in range(count.shape[1]):
            held = min(count[slots[row], anchor], distances_m.shape[2])
            for index in range(held):
                means_m[row, anchor] += distances_m[slots[row], anchor, index]
            means_m[row, anchor] /= held  # 0 / 0 leaves NaN
    return means_m
