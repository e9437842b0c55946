"""Method `fusion`: a perceptron over each anchor's readings, averaged over three spans of time.

It gives a place, its spread and the odds that the tag moves. Away from surveyed ground it hands over to `geometry`.
"""

import math
from typing import Any, Dict, Sequence

import numpy as np

from blepos_edge.base.jit import kernel
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI
from blepos_edge.positioning.filters.means import FadingMeans
from blepos_edge.positioning.fixes import FIX_COLUMNS, JITTER_S, LAG_S, MOVING, PLACE, VAR_X, VAR_Y
from blepos_edge.positioning.methods.blending import hand_over, widen_by_disagreement
from blepos_edge.positioning.methods.method import LearnedMethod
from blepos_edge.positioning.window import COSINE, POWER, SINE, SOFT_DB, TILT, Window
from blepos_edge.site import Anchor

OFFSET_M, LOG_SPREAD, MOVING_ODDS = slice(0, 2), slice(2, 4), 4  # the network's outputs
LEAST_SPREAD_M, MAX_LOG_SPREAD = 0.05, 4.0

HALF_WEIGHT = 0.3  # the faded count of windows at which a mean counts half
RSSI_UNIT_DB, TILT_UNIT_DEG = 4.0, 20.0  # bring the inputs to a size of about 1
FIX_JITTER_S = 0.5
DISAGREEMENT = 6.0  # it has been trained all over the floor, so it is doubted late


class Fusion(LearnedMethod):
    name = "fusion"
    output_size = 5

    def __init__(self, anchors: Sequence[Anchor], settings: Dict[str, Any], slot_count: int) -> None:
        self._settings = settings
        self._means = FadingMeans(slot_count, len(anchors), settings["time_constants_s"])
        self._usual_dbm = np.array(settings["usual_rssi_dbm"], float).reshape(len(anchors))
        self._has_angles = np.array([bool(anchor.angles) for anchor in anchors])
        self._spots_m = np.array(settings["surveyed_spots_m"], float).reshape(-1, 2).T.copy()
        self.input_size = len(settings["time_constants_s"]) * (2 * len(anchors) + 3 * int(self._has_angles.sum()) + 2)

    def inputs(self, window: Window) -> np.ndarray:
        return _inputs(window.slots, *self._means.update(window), self._usual_dbm, self._has_angles, self.input_size)

    def fixes(self, inputs: np.ndarray, outputs: np.ndarray, geometry_fixes: np.ndarray) -> np.ndarray:
        fixes = np.zeros((len(outputs), FIX_COLUMNS))
        fixes[:, PLACE] = outputs[:, OFFSET_M] + np.array(self._settings["centre_m"])
        spread_m = LEAST_SPREAD_M + np.exp(np.minimum(outputs[:, LOG_SPREAD], MAX_LOG_SPREAD))
        fixes[:, [VAR_X, VAR_Y]] = (self._settings["spread_scale"] * spread_m) ** 2
        fixes[:, JITTER_S], fixes[:, MOVING] = FIX_JITTER_S, outputs[:, MOVING_ODDS]
        fixes[:, LAG_S] = geometry_fixes[:, LAG_S]
        widen_by_disagreement(fixes, geometry_fixes, DISAGREEMENT)
        # Geometry takes over where the nearest surveyed spot is further away than geometry is likely to be wrong.
        reach_m2 = geometry_fixes[:, VAR_X] + geometry_fixes[:, VAR_Y]
        return hand_over(fixes, geometry_fixes, -np.expm1(-_squared_gaps_m2(fixes, self._spots_m) / reach_m2))


@kernel
def _squared_gaps_m2(fixes: np.ndarray, spots_m: np.ndarray) -> np.ndarray:
    """The squared distance from each fix to the nearest of the (2, spots)."""
    gaps_m2 = np.empty(len(fixes))
    for row in range(len(fixes)):
        nearest_m2 = math.inf
        for spot in range(spots_m.shape[1]):
            nearest_m2 = min(
                nearest_m2, (spots_m[0, spot] - fixes[row, 0]) ** 2 + (spots_m[1, spot] - fixes[row, 1]) ** 2
            )
        gaps_m2[row] = nearest_m2
    return gaps_m2


@kernel
def _inputs(
    slots: np.ndarray, means: np.ndarray, weights: np.ndarray, usual_dbm: np.ndarray, has_angles: np.ndarray, size: int
) -> np.ndarray:
    """For each span of time: the common level of RSSI and the amount of data; then each anchor's values.

    An anchor's RSSI enters as its difference from that level, which a louder or quieter tag leaves alone.
    Every value fades to 0 as its anchor falls silent.
    """
    inputs = np.zeros((len(slots), size), np.float32)
    excess_db, presence = np.empty(len(usual_dbm)), np.empty((len(usual_dbm), 3))
    for row in range(len(slots)):
        out, at = inputs[row], 0
        for scale in range(means.shape[1]):
            mean, weight = means[slots[row], scale], weights[slots[row], scale]
            level_db, heard, most = 0.0, 1e-6, 0.0
            for a in range(len(usual_dbm)):
                for kind in range(3):
                    presence[a, kind] = weight[a, kind] / (weight[a, kind] + HALF_WEIGHT)
                    most = max(most, weight[a, kind])
                excess_db[a] = SOFT_DB * math.log(mean[a, POWER]) - usual_dbm[a] if weight[a, RSSI] > 0 else 0.0
                level_db, heard = level_db + presence[a, RSSI] * excess_db[a], heard + presence[a, RSSI]
            level_db /= heard
            out[at], out[at + 1] = math.tanh(level_db / (2 * RSSI_UNIT_DB)) * 2, math.log1p(most) - 1
            at += 2
            for a in range(len(usual_dbm)):
                out[at] = presence[a, RSSI] * (excess_db[a] - level_db) / RSSI_UNIT_DB
                out[at + 1] = max(presence[a, RSSI], presence[a, AZIMUTH])
                at += 2
                if has_angles[a]:
                    out[at], out[at + 1] = (
                        2 * presence[a, AZIMUTH] * mean[a, SINE],
                        2 * presence[a, AZIMUTH] * mean[a, COSINE],
                    )
                    out[at + 2] = presence[a, ELEVATION] * mean[a, TILT] / TILT_UNIT_DEG
                    at += 3
    return inputs
