"""The calibration: all that is believed about a site's anchors, and about what stands in their way."""

from typing import Optional, Sequence, Union

import numpy as np
from scipy.spatial import cKDTree

from blepos_edge.base.jit import entry_kernel
from blepos_edge.data.reports import RSSI
from blepos_edge.radio import model as radio
from blepos_edge.radio.obstacles import FLOOR, Obstacles, Z, obstruct, survey_obstacles
from blepos_edge.site import Site

Heights = Union[float, np.ndarray]  # above the tag's own floor; one for all places, or one for each
Floors = Union[int, np.ndarray]
_FLOORS_APART = np.array([1, 1, 100])  # so that no place is near one on another floor


class Calibration:
    """Each anchor's pose, path loss and noise, the walls and floors, and what the radio model makes of them.

    It never changes. A pipeline has one, which its geometry, its anchor health and its model share.
    """

    def __init__(self, site: Site) -> None:
        self.anchors = site.anchors
        self.origin_m = site.box_m[0]  # of the kernels' places
        self.obstacles = survey_obstacles(site)
        rows = []
        for anchor in site.anchors:
            floor = site.floor_of(anchor)
            rows.append(radio.as_row(anchor, np.array([*self.origin_m, -site.floors[floor].level_m]), floor))
        self.rows = np.array(rows)  # the anchors, as the kernels take them
        self._shadowing = site.shadowing
        rows_by_id = site.shadowed_rows
        self._shadowed_row = [rows_by_id.get(anchor.id) for anchor in site.anchors]
        if site.shadowing:
            self._shadowed_places = cKDTree((site.shadowing.places_m - [*self.origin_m, 0]) * _FLOORS_APART)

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

    def shadows_db(self, places: np.ndarray, anchors: Optional[Sequence[int]] = None) -> np.ndarray:
        """What the shadowing map takes off besides, int8 (anchors, places). It has no rows if the site has no map."""
        if not self._shadowing:
            return np.empty((0, places.shape[1]), np.int8)
        places_m = np.column_stack([places[:Z].T, self.obstacles.levels_m[places[FLOOR].astype(int)]])
        gap_m, nearest = self._shadowed_places.query(places_m * _FLOORS_APART)
        reached = gap_m <= self._shadowing.reach_m
        rows = self._shadowed_row if anchors is None else [self._shadowed_row[anchor] for anchor in anchors]
        shadows_db = np.zeros((len(rows), places.shape[1]), np.int8)
        for own_db, row in zip(shadows_db, rows):
            if row is not None:
                own_db[reached] = self._shadowing.shadows_db[row, nearest[reached]]
        return shadows_db

    def expected_by(self, anchor: int, places: np.ndarray) -> np.ndarray:
        """One anchor's error-free measurements, (places, 3). Angles are NaN where there are none."""
        measured = radio.predict(self.rows[anchor], places)
        measured[:, RSSI] -= self.loss_db(anchor, places) + self.shadows_db(places, [anchor]).sum(axis=0)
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
