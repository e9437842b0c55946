"""Where a survey has been, and where it has not."""

from typing import Any, List, Sequence, Tuple

import numpy as np
from scipy.spatial import cKDTree

from blepos_edge.data.recording import Recording
from blepos_edge.positioning.methods.fusion import FLOOR_OFFSET_M
from blepos_edge.site import Site
from blepos_edge.site.grid import Grid
from blepos_edge.site.outline import depths_m

THIN_M = 2.0


def unfolded(places_m: np.ndarray, floor: Any) -> np.ndarray:
    """The (places, 2) with the floors laid far apart along x, so that no place is near one on another floor."""
    return places_m + np.multiply.outer(floor, [FLOOR_OFFSET_M, 0.0])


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


def thin_places(site: Site, surveys: Sequence[Recording], most: int = 5) -> Tuple[float, List[Tuple[np.ndarray, int]]]:
    """The share of the floors that is over THIN_M from any surveyed place; and the places that would help the most.

    Each of those comes with its floor. A zone that was surveyed without places counts as covered.
    """
    grid_m = Grid.over(site.box_m, 0.25, max_cells=40_000 / len(site.floors)).centres_m()
    inside = [grid_m[depths_m(floor.outline_m, grid_m) > 0] for floor in site.floors]
    floors = np.repeat(np.arange(len(inside)), list(map(len, inside)))
    floor_m = np.concatenate(inside)
    apart_m = unfolded(floor_m, floors)
    zones = np.concatenate([survey.true_zone[survey.has_truth & ~survey.has_place] for survey in surveys])
    thin = ~np.isin(site.zones_at(floor_m, floors), zones)
    truth_m = np.concatenate([unfolded(survey.truth_m, survey.true_floor)[survey.has_place] for survey in surveys])
    if len(truth_m):
        thin &= cKDTree(spot_means(truth_m, 0.1)).query(apart_m)[0] > THIN_M

    share = thin.sum() / max(len(thin), 1)
    places: List[Tuple[np.ndarray, int]] = []
    while thin.any() and len(places) < most:
        reached = cKDTree(apart_m[thin]).query_ball_point(apart_m[thin], THIN_M, return_length=True)
        best = np.flatnonzero(thin)[reached.argmax()]
        places.append((floor_m[best], int(floors[best])))
        thin &= np.linalg.norm(apart_m - apart_m[best], axis=1) > THIN_M
    return float(share), places
