"""Where a survey has been, and where it has not."""

from typing import List, Sequence, Tuple

import numpy as np
from scipy.spatial import cKDTree

from blepos_edge.data.recording import Recording
from blepos_edge.site import Site
from blepos_edge.site.grid import Grid

THIN_M = 2.0


def spot_numbers(truth_m: np.ndarray, cell_m: float) -> np.ndarray:
    """For each place, the number of its spot: a cell of this size that the survey has been in."""
    i, j = np.rint((truth_m - truth_m.min(axis=0)) / cell_m).astype(np.int64).T
    return np.unique(i * (j.max() + 1) + j, return_inverse=True)[1]


def spot_means(truth_m: np.ndarray, cell_m: float) -> np.ndarray:
    """The mean place of each spot, (spots, 2), in the order of their numbers."""
    spot = spot_numbers(truth_m, cell_m)
    return np.column_stack([np.bincount(spot, axis_m) for axis_m in truth_m.T]) / np.bincount(spot)[:, None]


def even_chances(truth_m: np.ndarray) -> np.ndarray:
    """Chances of drawing each example that weigh every surveyed place alike, however long the tag stood there."""
    spot = spot_numbers(truth_m, 0.5)
    counts = np.bincount(spot)
    return 1 / counts[spot] / len(counts)


def thin_places(site: Site, surveys: Sequence[Recording], most: int = 5) -> Tuple[float, List[np.ndarray]]:
    """The share of the floor that is over THIN_M from any surveyed place, and the places that would help the most."""
    floor_m = Grid.over(site.box_m, 0.25, max_cells=40_000).centres_m()
    floor_m = floor_m[site.outside_m(floor_m) < 0]
    truth_m = np.concatenate([survey.truth_m for survey in surveys])
    truth_m = truth_m[~np.isnan(truth_m[:, 0])]
    spots_m = spot_means(truth_m, 0.1)
    thin_m = floor_m[cKDTree(spots_m).query(floor_m)[0] > THIN_M]
    share, places_m = len(thin_m) / max(len(floor_m), 1), []  # type: float, List[np.ndarray]
    while len(thin_m) and len(places_m) < most:
        reached = cKDTree(thin_m).query_ball_point(thin_m, THIN_M, return_length=True)
        places_m.append(thin_m[reached.argmax()])
        thin_m = thin_m[np.linalg.norm(thin_m - places_m[-1], axis=1) > THIN_M]
    return share, places_m
