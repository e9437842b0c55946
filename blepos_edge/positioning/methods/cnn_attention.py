"""Method `cnn-attention`, from "A Bluetooth Indoor Positioning System Based on Deep Learning with RSSI and AoA".

Each anchor's filtered distance and angles make one vector. The network takes its outer product, and gives x and y.
"""

from typing import Any, Dict, Sequence

import numpy as np

from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI
from blepos_edge.positioning.filters.angles import AngleFilter
from blepos_edge.positioning.filters.dense import DenseWindow
from blepos_edge.positioning.filters.distance import DistanceFilter
from blepos_edge.positioning.fixes import CORRELATION_S, COVARIANCE, FIX_COLUMNS, PLACE
from blepos_edge.positioning.methods.blending import hand_over, widen_by_disagreement
from blepos_edge.positioning.methods.method import LearnedMethod
from blepos_edge.positioning.window import RECENT_S
from blepos_edge.site import Anchor

# These are tuned with benchmarks/papers/cnn_attention.py.
FIX_CORRELATION_S = 0.3  # The filters have smoothed the inputs already.
DISAGREEMENT_SD = 1.0  # It has seen only the surveyed paths, so it is doubted early.
SILENT_SHARES = (0.2, 0.6)  # Of its inputs, beyond the survey's, over which geometry takes over.

# Specified: the model files were trained with it. Unclipped, the inputs' products would swamp the convolutions.
MAX_DEVIATIONS = 4.0


class CnnAttention(LearnedMethod):
    name = "cnn-attention"
    output_size = 2

    def __init__(self, anchors: Sequence[Anchor], settings: Dict[str, Any], slot_count: int) -> None:
        self._settings = settings
        self._distances = DistanceFilter(slot_count, **settings["distance_filter"])
        self._angles = AngleFilter(slot_count, **settings["angle_filter"])
        self.by_slot = self._distances.by_slot + self._angles.by_slot
        # An azimuth that can wrap enters as sine and cosine; a direct one stays within 90 degrees and needs no cosine.
        used = [[True, bool(a.angles), a.angles in ("spherical", "polar"), bool(a.angles)] for a in anchors]
        self._used = np.flatnonzero(used)
        self.input_size = len(self._used)

    def filtered(self, window: DenseWindow) -> np.ndarray:
        """Fold in a window, and return distance, azimuth and elevation, (tags, anchors, 3); NaN for what is silent."""
        filtered = np.concatenate([self._distances.update(window)[..., None], self._angles.update(window)], axis=-1)
        filtered[window.age_s >= RECENT_S] = np.nan
        return filtered

    def vectors(self, filtered: np.ndarray) -> np.ndarray:
        """The paper's vector for each tag, (tags, input_size)."""
        azimuths_rad = np.radians(filtered[..., AZIMUTH])
        values = np.stack(
            [filtered[..., RSSI], np.sin(azimuths_rad), np.cos(azimuths_rad), filtered[..., ELEVATION]], axis=-1
        )
        return values.reshape(len(values), -1)[:, self._used]

    def standardise(self, values: np.ndarray) -> np.ndarray:
        """A silent value becomes 0, the survey's mean, which also blanks its row and column of the outer product."""
        deviations = (values - self._settings["input_mean"]) / self._settings["input_scale"]
        deviations[np.isnan(deviations)] = 0.0
        return np.ascontiguousarray(deviations.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS), np.float32)

    def inputs(self, window: DenseWindow) -> np.ndarray:
        return self.standardise(self.vectors(self.filtered(window)))

    def fixes(self, inputs: np.ndarray, outputs: np.ndarray, geometry_fixes: np.ndarray) -> np.ndarray:
        fixes = np.zeros((len(outputs), FIX_COLUMNS))
        fixes[:, PLACE] = outputs + np.array(self._settings["centre_m"])
        fixes[:, COVARIANCE] = self._settings["covariance_m2"]
        fixes[:, CORRELATION_S] = FIX_CORRELATION_S
        widen_by_disagreement(fixes, geometry_fixes, DISAGREEMENT_SD)
        silent_share = (inputs == 0).mean(axis=1) - self._settings["silent_share"]
        return hand_over(fixes, geometry_fixes, np.interp(silent_share, SILENT_SHARES, [0, 1]))
