"""Method `autoencoder`, from "Adaptive Scheme of Denoising Autoencoder for Estimating Indoor Localization Based on
RSSI Analytics in BLE Environment".

The network takes each anchor's recent RSSI samples, and gives the probability of each cell of the floor.
"""

from typing import Any, Dict, Sequence

import numpy as np

from blepos_edge.positioning.filters.dense import DenseWindow
from blepos_edge.positioning.filters.samples import RssiSamples
from blepos_edge.positioning.fixes import CORRELATION_S, COV_XY, FIX_COLUMNS, LAG_S, PLACE, VAR_X, VAR_Y
from blepos_edge.positioning.methods.blending import widen_by_disagreement
from blepos_edge.positioning.methods.method import LearnedMethod
from blepos_edge.site import Anchor

NOISE_SCHEMES = ("gaussian", "proportional", "occurrence", "deviation")

# These are tuned with benchmarks/papers/autoencoder.py.
FIX_CORRELATION_S = 1.0  # The likeliest cell jumps about, so fixes must be averaged for long.
DISAGREEMENT_SD = 3.0


class Autoencoder(LearnedMethod):
    name = "autoencoder"

    def __init__(self, anchors: Sequence[Anchor], settings: Dict[str, Any], slot_count: int) -> None:
        self._settings = settings
        self._samples = RssiSamples(slot_count, len(anchors), settings["history"], settings["sample_s"])
        self.by_slot = self._samples.by_slot
        self._centre_m = np.mean(settings["cells_m"], axis=0)
        x_m, y_m = (settings["cells_m"] - self._centre_m).T
        self._moments = np.column_stack([x_m, y_m, x_m * x_m, x_m * y_m, y_m * y_m])
        self.input_size = len(anchors) * settings["history"]
        self.output_size = len(x_m)

    def inputs(self, window: DenseWindow) -> np.ndarray:
        """The samples, scaled so that the survey's range is 0 to 1. A silent anchor's are 0, like a far one's."""
        low_dbm, high_dbm = self._settings["rssi_range_dbm"]
        scaled = (self._samples.update(window).reshape(-1, self.input_size) - low_dbm) / (high_dbm - low_dbm)
        return np.minimum(np.fmax(scaled, 0), 1)

    def fixes(self, inputs: np.ndarray, outputs: np.ndarray, geometry_fixes: np.ndarray) -> np.ndarray:
        """The mean and covariance of the cells, weighted by their probabilities."""
        x_m, y_m, xx_m2, xy_m2, yy_m2 = (outputs @ self._moments).T
        floor_m2 = self._settings["least_variance_m2"]
        fixes = np.zeros((len(outputs), FIX_COLUMNS))
        fixes[:, PLACE] = np.column_stack([x_m, y_m]) + self._centre_m
        fixes[:, VAR_X] = xx_m2 - x_m**2 + floor_m2
        fixes[:, COV_XY] = xy_m2 - x_m * y_m
        fixes[:, VAR_Y] = yy_m2 - y_m**2 + floor_m2
        fixes[:, CORRELATION_S] = FIX_CORRELATION_S
        fixes[:, LAG_S] = geometry_fixes[:, LAG_S]
        widen_by_disagreement(fixes, geometry_fixes, DISAGREEMENT_SD)
        return fixes
