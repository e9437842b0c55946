"""How one anchor's shadows hang together: a Gaussian process with a level for each room, and a smooth field."""

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from blepos_edge.site import NOWHERE
from blepos_edge.survey.spots import unfolded

# These are tuned with benchmarks/calibration.py.
ROOM_SD_DB = 4.0
FIELD_SD_DB = 3.0
FIELD_M = 2.5  # The distance over which the field changes, or FIELD_CELLS if that is more.
FIELD_CELLS = 1.5

REACH = 5.0  # Of such distances. Beyond it, the correlation is taken for none.


class ShadowPrior:
    """Over some points, which the methods take by their indices."""

    def __init__(self, place_m: np.ndarray, floor: np.ndarray, room: np.ndarray, cell_m: float) -> None:
        self._places = unfolded(place_m, floor) / max(FIELD_M, FIELD_CELLS * cell_m)
        self._tree = cKDTree(self._places)
        self._room = room

    def covariance(self, spots: np.ndarray) -> np.ndarray:
        room = self._room[spots]
        same_room = (room[:, None] == room) & (room != NOWHERE)
        return _field_db2(cdist(self._places[spots], self._places[spots])) + ROOM_SD_DB**2 * same_room

    def everywhere_db(self, spots: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Every point's covariance with these spots, times their weights. Only near pairs take any work."""
        pairs = self._tree.sparse_distance_matrix(cKDTree(self._places[spots]), REACH, output_type="ndarray")
        field_db = np.bincount(pairs["i"], _field_db2(pairs["v"]) * weights[pairs["j"]], len(self._places))
        in_room = self._room[spots] != NOWHERE
        by_room = np.bincount(self._room[spots][in_room], weights[in_room], self._room.max() + 2)  # and 0 for NOWHERE
        return field_db + ROOM_SD_DB**2 * by_room[self._room]


def _field_db2(distance: np.ndarray) -> np.ndarray:
    """The cut-off also keeps the exponential from the denormal numbers, which are very slow."""
    return FIELD_SD_DB**2 * np.exp(-(np.minimum(distance, 2 * REACH) ** 2) / 2)
