"""Method `fusion`: a perceptron over each anchor's measurements, averaged over three spans of time.

It gives a place, the scale of its error and the odds that the tag moves. It leans on `geometry` as far as it
failed to beat that in training, and hands over to it away from surveyed ground.
"""

import math
from typing import Any, Dict, Sequence

import numpy as np

from blepos_edge.base.jit import entry_kernel, kernel
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI
from blepos_edge.positioning.filters.dense import MEAN_COSINE, MEAN_ELEVATION, MEAN_POWER, MEAN_SINE, DenseWindow
from blepos_edge.positioning.filters.means import Faded, FadingMeans
from blepos_edge.positioning.fixes import (
    CORRELATION_S,
    FIX_COLUMNS,
    FLOOR,
    LAG_S,
    MOVING_LOG_ODDS,
    PLACE,
    VAR_X,
    VAR_Y,
    X,
    Y,
)
from blepos_edge.positioning.methods.blending import hand_over, widen_by_disagreement
from blepos_edge.positioning.methods.method import LearnedMethod
from blepos_edge.positioning.window import power_to_dbm
from blepos_edge.site import Anchor

# The network's outputs: the place less the site's centre, the logarithm of its error's scale along x and y, and the
# log-odds that the tag moves.
OUT_OFFSET_M = slice(0, 2)
OUT_LOG_SCALE = slice(2, 4)
OUT_MOVING = 4

# Specified: the model files were trained with these, so they must not change.
LEAST_SCALE_M = 0.05
HALF_WEIGHT = 0.3  # The faded count of windows at which a mean counts half.
RSSI_UNIT_DB = 4.0  # These two bring the inputs to a size of about 1.
ELEVATION_UNIT_DEG = 20.0

# These are tuned with benchmarks/accuracy.py.
FIX_CORRELATION_S = 0.5
DISAGREEMENT_SD = 6.0  # It has been trained all over the floor, so it is doubted late.

FLOOR_OFFSET_M = 1e4  # Specified: a surveyed spot's x has this added for each floor below it.
MAX_LOG_SCALE = 4.0  # 55 m; keeps the covariance finite


class Fusion(LearnedMethod):
    name = "fusion"
    output_size = 5

    def __init__(self, anchors: Sequence[Anchor], settings: Dict[str, Any], slot_count: int) -> None:
        self._settings = settings
        self.knows_zones = settings.get("knows_zones", True)
        self._means = FadingMeans(slot_count, len(anchors), settings["time_constants_s"])
        self.by_slot = self._means.by_slot
        self._usual_dbm = np.array(settings["usual_rssi_dbm"], float).reshape(len(anchors))
        self._has_angles = np.array([bool(anchor.angles) for anchor in anchors])
        self._spots_m = np.array(settings["surveyed_spots_m"], float).reshape(-1, 2).T.copy()
        values_per_scale = 2 + 2 * len(anchors) + 3 * int(self._has_angles.sum())  # see `_inputs`
        self.input_size = len(settings["time_constants_s"]) * values_per_scale

    def inputs(self, window: DenseWindow) -> np.ndarray:
        return _inputs(window.slots, self._means.update(window), self._usual_dbm, self._has_angles, self.input_size)

    def fixes(self, inputs: np.ndarray, outputs: np.ndarray, geometry_fixes: np.ndarray) -> np.ndarray:
        scale_m = LEAST_SCALE_M + np.exp(np.minimum(outputs[:, OUT_LOG_SCALE], MAX_LOG_SCALE))
        fixes = np.zeros((len(outputs), FIX_COLUMNS))
        fixes[:, PLACE] = outputs[:, OUT_OFFSET_M] + np.array(self._settings["centre_m"])
        fixes[:, [VAR_X, VAR_Y]] = (self._settings["spread_scale"] * scale_m) ** 2
        fixes[:, CORRELATION_S] = FIX_CORRELATION_S
        fixes[:, LAG_S] = geometry_fixes[:, LAG_S]
        fixes[:, FLOOR] = geometry_fixes[:, FLOOR]
        fixes[:, MOVING_LOG_ODDS] = outputs[:, OUT_MOVING]
        widen_by_disagreement(fixes, geometry_fixes, DISAGREEMENT_SD)
        # Geometry takes over where the nearest surveyed spot is further away than geometry is likely to be wrong.
        geometry_variance_m2 = geometry_fixes[:, VAR_X] + geometry_fixes[:, VAR_Y]
        own_share = np.exp(-_squared_gaps_m2(fixes, self._spots_m) / geometry_variance_m2)
        return hand_over(fixes, geometry_fixes, 1 - own_share * (1 - self._settings.get("lean", 0.0)))


@kernel
def _squared_gaps_m2(fixes: np.ndarray, spots_m: np.ndarray) -> np.ndarray:
    """The squared distance from each fix to the nearest of the (2, spots)."""
    gaps_m2 = np.empty(len(fixes))
    for row in range(len(fixes)):
        nearest_m2 = math.inf
        x_m = fixes[row, X] + FLOOR_OFFSET_M * fixes[row, FLOOR]
        for spot in range(spots_m.shape[1]):
            gap_m2 = (spots_m[0, spot] - x_m) ** 2 + (spots_m[1, spot] - fixes[row, Y]) ** 2
            nearest_m2 = min(nearest_m2, gap_m2)
        gaps_m2[row] = nearest_m2
    return gaps_m2


@entry_kernel
def _inputs(slots: np.ndarray, faded: Faded, usual_dbm: np.ndarray, has_angles: np.ndarray, size: int) -> np.ndarray:
    """The network's inputs, float32 (tags, size). For each time constant in turn:

    - the common level of RSSI, and the amount of data;
    - for each anchor, its RSSI less that level, which a louder or quieter tag leaves alone, and its freshness;
    - if that anchor has angles, the sine and cosine of its azimuth, and its elevation.

    A mean's freshness goes from 0 to 1 with its weight. Every value is multiplied by it, and so fades to 0 in silence.
    """
    anchor_count = len(usual_dbm)
    inputs = np.zeros((len(slots), size), np.float32)
    excess_db = np.empty(anchor_count)  # over the anchor's usual RSSI
    freshness = np.empty((anchor_count, 3))
    for row in range(len(slots)):
        at = 0
        for scale in range(faded.means.shape[1]):
            means = faded.means[slots[row], scale]
            weights = faded.weights[slots[row], scale]
            level_db = 0.0
            rssi_freshness = 1e-6
            largest_weight = 0.0
            for anchor in range(anchor_count):
                for kind in range(3):
                    freshness[anchor, kind] = weights[anchor, kind] / (weights[anchor, kind] + HALF_WEIGHT)
                    largest_weight = max(largest_weight, weights[anchor, kind])
                excess_db[anchor] = 0.0
                if weights[anchor, RSSI] > 0:
                    excess_db[anchor] = power_to_dbm(means[anchor, MEAN_POWER]) - usual_dbm[anchor]
                level_db += freshness[anchor, RSSI] * excess_db[anchor]
                rssi_freshness += freshness[anchor, RSSI]
            level_db /= rssi_freshness

            inputs[row, at] = math.tanh(level_db / (2 * RSSI_UNIT_DB)) * 2
            inputs[row, at + 1] = math.log1p(largest_weight) - 1
            at += 2
            for anchor in range(anchor_count):
                inputs[row, at] = freshness[anchor, RSSI] * (excess_db[anchor] - level_db) / RSSI_UNIT_DB
                inputs[row, at + 1] = max(freshness[anchor, RSSI], freshness[anchor, AZIMUTH])
                at += 2
                if has_angles[anchor]:
                    elevation_deg = means[anchor, MEAN_ELEVATION]
                    inputs[row, at] = 2 * freshness[anchor, AZIMUTH] * means[anchor, MEAN_SINE]
                    inputs[row, at + 1] = 2 * freshness[anchor, AZIMUTH] * means[anchor, MEAN_COSINE]
                    inputs[row, at + 2] = freshness[anchor, ELEVATION] * elevation_deg / ELEVATION_UNIT_DEG
                    at += 3
    return inputs
