"""How a tag moves from cell to cell in one step: a random walk that seldom passes through a wall or a floor.

For cells i and j with the areas a, the prior densities q and the distance d between them:

    flow = a_i a_j min(q_i, q_j) barrier exp(-d^2 / 2 s^2) / (2 pi s^2)
    p(i to j) = flow / (a_i q_i)

The flow is the same both ways, so a tag of which nothing is heard spreads out to the prior, and piles up nowhere.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from blepos_edge.site import Site
from blepos_edge.site.cells import Cells

# These are tuned with benchmarks/accuracy.py.
STEP_M = 1.0  # s: the standard deviation of a walker's step in a second, along each axis.
STEP_CELLS = 1.0  # s is at least this many cells, or the belief would trail a tag that crosses large ones.
REACH_SD = 2.2
MOVING_SHARE = 0.9
THROUGH_WALL = 0.5  # The barriers. The site file has no doors and no stairs, so they may be anywhere.
THROUGH_FLOOR = 0.001
OUTSIDE_DENSITY = 0.01  # q outside, against 1 inside.


class Motion(NamedTuple):
    """A sparse matrix. The targets of cell i are those from starts[i] up to starts[i + 1], the likeliest first."""

    starts: np.ndarray
    target: np.ndarray  # int32
    chance: np.ndarray  # float32
    prior: np.ndarray  # float32 (cells,): a_i q_i


def random_walk(site: Site, cells: Cells) -> Motion:
    count = len(cells.floor)
    inside = np.arange(count) < cells.inside_count
    density = np.where(inside, 1.0, OUTSIDE_DENSITY)
    prior = cells.area_m2 * density
    size_m = np.where(inside, cells.size_m, np.sqrt(cells.area_m2))
    step_m = np.maximum(STEP_M, STEP_CELLS * size_m)

    # Floors are set far apart along a third axis, and each is then matched with itself and with the one below.
    tree = cKDTree(np.column_stack([cells.place_m, cells.floor * 1e4]))
    reach_m = np.maximum(REACH_SD * step_m, 1.5 * size_m)
    found = [
        tree.query_ball_point(tree.data + [0, 0, side * 1e4], reach_m * (0.6 if side else 1)) for side in (-1, 0, 1)
    ]
    i = np.concatenate([np.repeat(np.arange(count), list(map(len, near))) for near in found])
    j = np.concatenate([np.concatenate(near) for near in found]).astype(int)
    once = (size_m[i] > size_m[j]) | (size_m[i] == size_m[j]) & (i > j)  # each pair, with the larger cell's step
    i, j = i[once], j[once]

    distance_m2 = ((cells.place_m[i] - cells.place_m[j]) ** 2).sum(axis=1)
    barrier = np.where((cells.room[i] != cells.room[j]) | _cross_a_wall(site, cells, i, j), THROUGH_WALL, 1.0)
    barrier[cells.floor[i] != cells.floor[j]] = THROUGH_FLOOR
    flow = MOVING_SHARE * barrier * cells.area_m2[i] * cells.area_m2[j] * np.minimum(density[i], density[j])
    flow *= np.exp(-distance_m2 / (2 * step_m[i] ** 2)) / (2 * np.pi * step_m[i] ** 2)
    flow *= (step_m.min() / step_m[i]) ** 2  # a long step is taken as much more seldom

    source = np.concatenate([i, j])
    chance = np.tile(flow, 2) / prior[source]
    leaving = np.bincount(source, chance, count)
    chance /= np.maximum(leaving, 1)[source]
    order = np.lexsort((-chance, source))
    return Motion(
        starts=np.append(0, np.bincount(source, minlength=count).cumsum()),
        target=np.concatenate([j, i]).astype(np.int32)[order],
        chance=chance.astype(np.float32)[order],
        prior=prior.astype(np.float32),
    )


def _cross_a_wall(site: Site, cells: Cells, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """Whether one of the listed walls stands between each pair of cells inside."""
    crossed = np.zeros(len(i), bool)
    pairs = np.flatnonzero(np.maximum(i, j) < cells.inside_count)
    pairs = pairs[cells.place_m[i[pairs], 0].argsort()]
    from_m, to_m = cells.place_m[i[pairs]], cells.place_m[j[pairs]]
    reach_m = abs(to_m - from_m).max(initial=0)
    for wall in site.walls:
        for start_m, end_m in zip(wall.line_m, wall.line_m[1:]):
            low_m, high_m = np.minimum(start_m, end_m) - reach_m, np.maximum(start_m, end_m) + reach_m
            near = np.arange(*from_m[:, 0].searchsorted([low_m[0], high_m[0]]))
            near = near[(from_m[near, 1] > low_m[1]) & (from_m[near, 1] < high_m[1])]
            near = near[cells.floor[i[pairs[near]]] == site.floor_of(wall)]
            parted = _is_left(start_m, end_m, from_m[near]) != _is_left(start_m, end_m, to_m[near])
            parted &= _is_left(from_m[near], to_m[near], start_m) != _is_left(from_m[near], to_m[near], end_m)
            crossed[pairs[near[parted]]] = True
    return crossed


def _is_left(start_m: np.ndarray, end_m: np.ndarray, place_m: np.ndarray) -> np.ndarray:
    (along_x, along_y), (x_m, y_m) = (end_m - start_m).T, (place_m - start_m).T
    return along_x * y_m > along_y * x_m
