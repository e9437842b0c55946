"""Means of each anchor's readings that forget at chosen rates."""

import math
from typing import Sequence, Tuple

import numpy as np

from blepos_edge.base.jit import kernel
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI
from blepos_edge.positioning.window import COSINE, LOST_S, POWER, SINE, TILT, Window


class FadingMeans:
    """Exponentially weighted means over elapsed time, so that they work alike at any report rate."""

    def __init__(self, slot_count: int, anchor_count: int, time_constants_s: Sequence[float]) -> None:
        self._time_constants_s = np.array(time_constants_s, float)
        shape = (slot_count, len(time_constants_s), anchor_count)
        self._means, self._weights = np.zeros(shape + (4,), np.float32), np.zeros(shape + (3,), np.float32)

    def update(self, window: Window) -> Tuple[np.ndarray, np.ndarray]:
        """Fold in a window. Returns the state, which is indexed by slot and not by the window's rows.

        means: (slots, time constants, anchors, 4), laid out like `Window.readings`. A silent anchor keeps its last.
        weights: (slots, time constants, anchors, 3), the faded count of windows behind each measurement's mean.
        """
        _fold(window.slots, window.elapsed_s, window.readings, self._time_constants_s, self._means, self._weights)
        return self._means, self._weights


@kernel
def _fold(
    slots: np.ndarray,
    elapsed_s: np.ndarray,
    readings: np.ndarray,
    time_constants_s: np.ndarray,
    means: np.ndarray,
    weights: np.ndarray,
) -> None:
    for row in range(len(slots)):
        slot = slots[row]
        for scale in range(len(time_constants_s)):
            kept = math.exp(-elapsed_s[row] / time_constants_s[scale]) if elapsed_s[row] <= LOST_S else 0.0
            for a in range(readings.shape[1]):
                for kind, first, last in ((RSSI, POWER, POWER), (AZIMUTH, SINE, COSINE), (ELEVATION, TILT, TILT)):
                    weight = weights[slot, scale, a, kind] * kept
                    if not math.isnan(readings[row, a, first]):
                        share = 1 / (weight + 1)
                        for part in range(first, last + 1):
                            mean = means[slot, scale, a, part]
                            means[slot, scale, a, part] = (1 - share) * mean + share * readings[row, a, part]
                        weight += 1
                    weights[slot, scale, a, kind] = weight if weight > 1e-6 else 0.0  # denormals are slow
