"""Where places lie in relation to an outline."""

import math
from typing import Tuple

import numpy as np

from blepos_edge.base.jit import kernel

INSET_M = 0.002  # how far inside `confine` puts a place, so that it is still inside once rounded for publishing


@kernel
def _nearest_edge(outline_m: np.ndarray, x: float, y: float) -> Tuple[float, float, float]:
    """The depth of (x, y), negative outside, and the nearest point on the outline."""
    nearest_m2 = math.inf
    nearest_x, nearest_y = x, y
    inside = False
    x0, y0 = outline_m[-1, 0], outline_m[-1, 1]
    for corner in range(len(outline_m)):
        x1, y1 = outline_m[corner, 0], outline_m[corner, 1]
        dx, dy = x1 - x0, y1 - y0
        if (y0 > y) != (y1 > y) and x < x0 + dx * (y - y0) / dy:  # a ray towards +x crosses this edge
            inside = not inside
        along = min(max(((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy + 1e-18), 0.0), 1.0)
        edge_x, edge_y = x0 + along * dx, y0 + along * dy
        distance_m2 = (x - edge_x) ** 2 + (y - edge_y) ** 2
        if distance_m2 < nearest_m2:
            nearest_m2 = distance_m2
            nearest_x, nearest_y = edge_x, edge_y
        x0, y0 = x1, y1
    distance_m = math.sqrt(nearest_m2)
    return distance_m if inside else -distance_m, nearest_x, nearest_y


@kernel
def depth_m(outline_m: np.ndarray, x: float, y: float) -> float:
    """How far a place lies inside the outline; negative outside."""
    return _nearest_edge(outline_m, x, y)[0]


@kernel
def depths_m(outline_m: np.ndarray, places_m: np.ndarray) -> np.ndarray:
    """The depth of each of the (places, 2)."""
    depths = np.empty(len(places_m))
    for row in range(len(places_m)):
        depths[row] = depth_m(outline_m, places_m[row, 0], places_m[row, 1])
    return depths


@kernel
def confine(outline_m: np.ndarray, places_m: np.ndarray) -> np.ndarray:
    """Move each place that is outside to the nearest one inside, in place. Returns how far each one moved."""
    moved_m = np.zeros(len(places_m))
    for row in range(len(places_m)):
        inside_m, edge_x, edge_y = _nearest_edge(outline_m, places_m[row, 0], places_m[row, 1])
        if inside_m < INSET_M / 2:
            moved_m[row] = max(-inside_m, 0.0)
            deepest_m = -math.inf
            for turn in range(16):  # at a corner no normal points inwards, so try all round
                x = edge_x + INSET_M * math.cos(turn * math.pi / 8)
                y = edge_y + INSET_M * math.sin(turn * math.pi / 8)
                inside_m = depth_m(outline_m, x, y)
                if inside_m > deepest_m:
                    deepest_m = inside_m
                    places_m[row, 0], places_m[row, 1] = x, y
    return moved_m


def random_places(outline_m: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, 2) places spread evenly over the inside of the outline."""
    places_m = np.empty((0, 2))
    while len(places_m) < count:
        tried_m = rng.uniform(outline_m.min(axis=0), outline_m.max(axis=0), (max(count, 64), 2))
        places_m = np.vstack([places_m, tried_m[depths_m(outline_m, tried_m) > 0]])
    return places_m[:count]


def area_m2(outline_m: np.ndarray) -> float:
    """The area inside an outline that does not cross itself."""
    x, y = (outline_m - outline_m[0]).T
    return abs(float(np.sum(x * np.roll(y, -1) - y * np.roll(x, -1)))) / 2
