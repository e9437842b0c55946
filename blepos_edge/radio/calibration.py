"""The calibration: all that is believed about a site's anchors, and about what stands in their way."""

from typing import Optional, Sequence, Union

import numpy as np

from blepos_edge.base.jit import entry_kernel
from blepos_edge.data.reports import RSSI
from blepos_edge.radio import model as radio
from blepos_edge.radio.obstacles import Obstacles, obstruct, survey_obstacles
from blepos_edge.site import Anchor, Site

Heights = Union[float, np.ndarray]  # above the tag's own floor; one for all places, or one for each
Floors = Union[int, np.ndarray]


class Calibration:
    """Each anchor's pose, path loss and noise, the walls and floors, and what the radio model makes of them.

    It never changes. A pipeline has one, which its geometry, its anchor health and its model share.

    anchors: as they were fitted to a survey, in place of the site's. A model file carries such.
    """

    def __init__(self, site: Site, anchors: Optional[Sequence[Anchor]] = None) -> None:
        self.anchors = tuple(anchors or site.anchors)
        self.origin_m = site.box_m[0]  # of the kernels' places
        self.obstacles = survey_obstacles(site)
        rows = []
        for anchor, entered in zip(self.anchors, site.anchors):
            floor = site.floor_of(entered)
            rows.append(radio.as_row(anchor, np.array([*self.origin_m, -site.floors[floor].level_m]), floor))
        self.rows = np.array(rows)  # the anchors, as the kernels take them

    def places(self, places_m: np.ndarray, height_m: Heights, floor: Floors = 0) -> np.ndarray:
        """The (places, 2) as the kernels take them."""
        return radio.as_places(places_m - self.origin_m, self.obstacles.levels_m[floor] + height_m, floor)

    def loss_db(self, anchor: int, places: np.ndarray) -> np.ndarray:
        """What walls and floors take from the signal between an anchor and each of the kernels' places."""
        return _loss_db(self.obstacles, anchor, self.rows[anchor], places)

    def losses_db(self, places: np.ndarray) -> np.ndarray:
        """Every anchor's `loss_db` in whole dB, uint8 (anchors, places). It has no rows if nothing is in the way."""
        if not len(self.obstacles.crossings) and len(self.obstacles.levels_m) == 1:
            return np.empty((0, places.shape[1]), np.uint8)
        losses_db = np.empty((len(self.rows), places.shape[1]), np.uint8)
        for anchor, row in enumerate(losses_db):
            row[:] = self.loss_db(anchor, places).round().clip(0, 255)
        return losses_db

    def expected_by(self, anchor: int, places: np.ndarray) -> np.ndarray:
        """One anchor's error-free measurements, (places, 3). Angles are NaN where there are none."""
        measured = radio.predict(self.rows[anchor], places)
        measured[:, RSSI] -= self.loss_db(anchor, places)
        return measured

    def expected(self, places_m: np.ndarray, height_m: Heights, floor: Floors = 0) -> np.ndarray:
        """Every anchor's, for tags at (places, 2), as (places, anchors, 3)."""
        places = self.places(places_m, height_m, floor)
        return np.stack([self.expected_by(anchor, places) for anchor in range(len(self.rows))], axis=1)

    def height_correction(
        self, anchor: np.ndarray, places_m: np.ndarray, floor: np.ndarray, from_m: np.ndarray, to_m: float
    ) -> np.ndarray:
        """What to add to each report's measurements, had its tag been carried at `to_m` and not at `from_m`.

        The arrays have a row for each report. Returns float32 (reports, 3).
        """
        correction = np.zeros((len(anchor), 3), np.float32)
        other_height = from_m != to_m
        for index in np.unique(anchor[other_height]).tolist():
            rows = np.flatnonzero(other_height & (anchor == index))
            wanted = self.expected_by(index, self.places(places_m[rows], to_m, floor[rows]))
            actual = self.expected_by(index, self.places(places_m[rows], from_m[rows], floor[rows]))
            correction[rows] = radio.residuals(wanted, actual)
        return correction


@entry_kernel
def _loss_db(obstacles: Obstacles, anchor: int, origin: np.ndarray, places: np.ndarray) -> np.ndarray:
    loss_db = np.empty(places.shape[1], np.float32)
    obstruct(obstacles, anchor, origin, places, len(loss_db), loss_db)
    return loss_db
