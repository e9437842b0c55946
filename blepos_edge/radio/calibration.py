"""The calibration: all that is believed about a site's anchors."""

from typing import Sequence, Union

import numpy as np

from blepos_edge.radio import model as radio
from blepos_edge.site import Anchor


class Calibration:
    """Each anchor's pose, path loss and noise, and what the radio model makes of them. It never changes.

    It comes from the site file or is fitted to a survey, and a model file carries the one that it was trained with. A
    pipeline has one, which its geometry, its anchor health and its model share.
    """

    def __init__(self, anchors: Sequence[Anchor]) -> None:
        self.anchors = tuple(anchors)
        self.noise = np.array([radio.noise(anchor) for anchor in anchors])  # (anchors, 3)

    def expected(self, places_m: np.ndarray, height_m: Union[float, np.ndarray]) -> np.ndarray:
        """Error-free measurements for tags at (places, 2), as (places, anchors, 3)."""
        return radio.expected(self.anchors, places_m, height_m)

    def sharpness(self, should_measure: np.ndarray) -> np.ndarray:
        return radio.sharpness(self.anchors, should_measure)

    def height_correction(
        self, anchor: np.ndarray, places_m: np.ndarray, from_m: np.ndarray, to_m: float
    ) -> np.ndarray:
        """What to add to each report's measurements, had its tag been carried at `to_m` and not at `from_m`.

        anchor, places_m and from_m have a row for each report. Returns float32 (reports, 3).
        """
        correction = np.zeros((len(anchor), 3), np.float32)
        other_height = from_m != to_m
        for index in np.unique(anchor[other_height]).tolist():
            rows = np.flatnonzero(other_height & (anchor == index))
            one = self.anchors[index : index + 1]
            wanted = radio.expected(one, places_m[rows], to_m)
            actual = radio.expected(one, places_m[rows], from_m[rows])
            correction[rows] = radio.residuals(wanted, actual)[:, 0]
        return correction
