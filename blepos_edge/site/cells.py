"""A building cut into cells, over which a tag's belief is kept.

Inside, a cell is the part of a square that lies on one floor, in one room and in one zone. The squares are a fraction
of the anchors' spacing wide, which is about what RSSI can resolve, so their number follows the anchors' and not the
floor's area. Outside, they double in size with the distance from the building.
"""

from typing import List, NamedTuple, Sequence, Tuple

import numpy as np

from blepos_edge.site.grid import Grid
from blepos_edge.site.layout import NOWHERE, Site
from blepos_edge.site.outline import area_m2, depths_m

CELLS_PER_SPACING = 4.0  # Tuned (benchmarks/accuracy.py).
CELL_LIMITS_M = (0.5, 8.0)
PIXELS_PER_CELL = 8  # along a side
MAX_PIXELS = 4e6  # a limit on memory, for all floors together
OUTSIDE_REACH_M = 30.0  # Physical: a tag further from the building is seldom heard in it.


class Cells(NamedTuple):
    """A row for each cell. Those inside come first."""

    place_m: np.ndarray  # (cells, 2), the centroid
    floor: np.ndarray
    area_m2: np.ndarray
    room: np.ndarray  # the smallest that holds it, as an index into the site's zones
    zone: np.ndarray
    inside_count: int
    size_m: float  # of a square inside
    pixels: Grid
    of_pixel: np.ndarray  # int32 (floors, rows, columns): the cell that each pixel is part of


def cut_into_cells(site: Site) -> Cells:
    spacing_m = np.sqrt(sum(area_m2(floor.outline_m) for floor in site.floors) / len(site.anchors))
    size_m = float(np.clip(spacing_m / CELLS_PER_SPACING, *CELL_LIMITS_M))
    pixels = Grid.over(site.box_m, size_m / PIXELS_PER_CELL, max_cells=MAX_PIXELS / len(site.floors))
    rooms = [index for index, zone in enumerate(site.zones) if zone.walls]
    of_pixel = np.full((len(site.floors), *pixels.shape), NOWHERE, np.int32)
    parts: List[Tuple[np.ndarray, ...]] = []
    count = 0
    for floor in range(len(site.floors)):
        inside = _pixels_inside(site.floors[floor].outline_m, pixels)
        i, j = np.unravel_index(inside, pixels.shape)
        room = paint_zones(site, rooms, floor, pixels)[inside]
        zone = paint_zones(site, range(len(site.zones)), floor, pixels)[inside]
        square_i, square_j = (
            np.floor(index * min(pixels.cell_m / size_m, 1) + 1e-9).astype(np.int64) for index in (i, j)
        )
        shape = (*pixels.shape, len(site.zones) + 1, len(site.zones) + 1)
        keys = np.ravel_multi_index((square_i, square_j, room - NOWHERE, zone - NOWHERE), shape)
        _, first, cell, pixel_count = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        of_pixel[floor].flat[inside] = count + cell
        centroid = np.column_stack([np.bincount(cell, i), np.bincount(cell, j)]) / pixel_count[:, None]
        place_m = pixels.origin_m + centroid * pixels.cell_m
        parts.append((place_m, np.full(len(first), floor), pixel_count * pixels.cell_m**2, room[first], zone[first]))
        count += len(first)
    parts += _cells_outside(site, size_m)
    place_m, floors, areas_m2, room, zone = map(np.concatenate, zip(*parts))
    return Cells(place_m, floors, areas_m2, room, zone, count, size_m, pixels, of_pixel)


def paint_zones(site: Site, zones: Sequence[int], floor: int, pixels: Grid) -> np.ndarray:
    """For each pixel of a floor, the smallest of these zones that holds it."""
    painted = np.full(pixels.shape[0] * pixels.shape[1], NOWHERE)
    on_floor = [index for index in zones if site.floor_of(site.zones[index]) == floor]
    for index in sorted(on_floor, key=lambda index: -area_m2(site.zones[index].outline_m)):
        painted[pixels.covered_by(site.zones[index].outline_m)] = index
    return painted


def _pixels_inside(outline_m: np.ndarray, pixels: Grid) -> np.ndarray:
    """A floor that is thinner than a pixel has those of its corners."""
    inside = pixels.covered_by(outline_m)
    return inside if len(inside) else np.unique(pixels.cells(outline_m))


def _cells_outside(site: Site, size_m: float) -> List[Tuple[np.ndarray, ...]]:
    """Bands round the building, each one cell deep. All floors have the first, as a site may be only a wing."""
    parts = []
    near_m = 0.0
    size_m *= 1.5
    while near_m < OUTSIDE_REACH_M:
        far_m = near_m + size_m
        centres_m = Grid.over(site.box_m, size_m, margin_m=far_m).centres_m()
        outside_m = site.outside_m(centres_m)
        band_m = centres_m[(outside_m > near_m) & (outside_m <= far_m)]
        for floor, each in enumerate(site.floors):
            beside = band_m[(floor == 0) | (depths_m(each.outline_m, band_m) >= -far_m) & (near_m == 0)]
            parts.append((beside, *(np.full(len(beside), value) for value in (floor, size_m**2, NOWHERE, NOWHERE))))
        near_m = far_m
        size_m *= 2
    return parts
