"""Means of each anchor's measurements that forget at chosen rates.

For a time constant T, a window's mean z and the time dt since the tag's last window:

    weight <- weight exp(-dt / T) + 1
    mean   <- mean + (z - mean) / weight

So they work alike at any report rate, and the first window needs no special case.
"""

import math
from typing import NamedTuple, Sequence

import numpy as np

from blepos_edge.base.jit import entry_kernel
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI
from blepos_edge.positioning.filters.dense import MEAN_COSINE, MEAN_ELEVATION, MEAN_POWER, MEAN_SINE, DenseWindow
from blepos_edge.positioning.window import LOST_S

LEAST_WEIGHT = 1e-6  # Smaller weights are taken as 0, since denormal numbers are slow.

# Each kind of measurement, with the first and the last of the means that stand for it.
_MEANS_OF_KIND = (
    (RSSI, MEAN_POWER, MEAN_POWER),
    (AZIMUTH, MEAN_SINE, MEAN_COSINE),
    (ELEVATION, MEAN_ELEVATION, MEAN_ELEVATION),
)


class Faded(NamedTuple):
    """It is indexed by slot, and not by a window's rows."""

    means: np.ndarray  # (slots, time constants, anchors, 4), like `DenseWindow.means`. A silent anchor keeps its last.
    weights: np.ndarray  # (slots, time constants, anchors, 3), the faded count of windows behind each mean


class FadingMeans:
    def __init__(self, slot_count: int, anchor_count: int, time_constants_s: Sequence[float]) -> None:
        self._time_constants_s = np.array(time_constants_s, float)
        shape = (slot_count, len(time_constants_s), anchor_count)
        self._faded = Faded(means=np.zeros(shape + (4,), np.float32), weights=np.zeros(shape + (3,), np.float32))
        self.by_slot = list(self._faded)

    def update(self, window: DenseWindow) -> Faded:
        """Fold in a window, and return the filter's own state."""
        _fold(window.slots, window.elapsed_s, window.means, self._time_constants_s, self._faded)
        return self._faded


@entry_kernel
def _fold(
    slots: np.ndarray, elapsed_s: np.ndarray, window_means: np.ndarray, time_constants_s: np.ndarray, faded: Faded
) -> None:
    means, weights = faded
    for row in range(len(slots)):
        slot = slots[row]
        for scale in range(len(time_constants_s)):
            kept = math.exp(-elapsed_s[row] / time_constants_s[scale]) if elapsed_s[row] <= LOST_S else 0.0
            for anchor in range(window_means.shape[1]):
                for kind, first, last in _MEANS_OF_KIND:
                    weight = weights[slot, scale, anchor, kind] * kept
                    if not math.isnan(window_means[row, anchor, first]):
                        weight += 1
                        gain = 1 / weight
                        for part in range(first, last + 1):
                            old = means[slot, scale, anchor, part]
                            means[slot, scale, anchor, part] = (1 - gain) * old + gain * window_means[row, anchor, part]
                    weights[slot, scale, anchor, kind] = weight if weight > LEAST_WEIGHT else 0.0
