"""Where places lie in relation to an outline."""

import math
from typing import NamedTuple, Sequence, Tuple

import numpy as np

from blepos_edge.base.jit import inner_kernel, kernel

INSET_M = 0.002  # how far inside `confine` puts a place, so that it is still inside once rounded for publishing


@inner_kernel
def nearest_edge(outline_m: np.ndarray, x: float, y: float) -> Tuple[float, float, float]:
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
    return nearest_edge(outline_m, x, y)[0]


@kernel
def depths_m(outline_m: np.ndarray, places_m: np.ndarray) -> np.ndarray:
    """The depth of each of the (places, 2)."""
    depths = np.empty(len(places_m))
    for row in range(len(places_m)):
        depths[row] = nearest_edge(outline_m, places_m[row, 0], places_m[row, 1])[0]
    return depths


@inner_kernel
def confine_one(outline_m: np.ndarray, x: float, y: float) -> Tuple[float, float]:
    """The place itself if it is inside, and otherwise the nearest one that is."""
    inside_m, edge_x, edge_y = nearest_edge(outline_m, x, y)
    if inside_m < INSET_M / 2:
        deepest_m = -math.inf
        for turn in range(16):  # at a corner no normal points inwards, so try all round
            tried_x = edge_x + INSET_M * math.cos(turn * math.pi / 8)
            tried_y = edge_y + INSET_M * math.sin(turn * math.pi / 8)
            inside_m = nearest_edge(outline_m, tried_x, tried_y)[0]
            if inside_m > deepest_m:
                deepest_m = inside_m
                x, y = tried_x, tried_y
    return x, y


@kernel
def confine(outline_m: np.ndarray, places_m: np.ndarray) -> None:
    """Move each of the (places, 2) inside, in place."""
    for row in range(len(places_m)):
        places_m[row, 0], places_m[row, 1] = confine_one(outline_m, places_m[row, 0], places_m[row, 1])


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


class Outlines(NamedTuple):
    """Many outlines, in a form that a kernel takes."""

    corners_m: np.ndarray  # (corners, 2), of one outline after another
    starts: np.ndarray  # (outlines + 1,) where each one's corners begin, and where the last one's end

    @classmethod
    def of(cls, outlines_m: Sequence[np.ndarray]) -> "Outlines":
        return cls(np.concatenate([np.empty((0, 2)), *outlines_m]), np.cumsum([0, *map(len, outlines_m)]))


@inner_kernel
def confine_in(corners_m: np.ndarray, starts: np.ndarray, index: int, x: float, y: float) -> Tuple[float, float]:
    """`confine_one`, for one of some Outlines."""
    return confine_one(corners_m[starts[index] : starts[index + 1]], x, y)
