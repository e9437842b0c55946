"""What stands between an anchor and a tag: walls and floors, each of which takes its loss off the signal.

This is the multi-wall model. So that a ray need not be tried against every wall, the view from each anchor is cut into
sectors, and each sector lists the walls that its middle ray meets, from the nearest on. Heights are tested for the ray
itself, so a tag may be at any height. Places are float32, from the bottom left of the site's box.
"""

import math
from typing import NamedTuple, Tuple

import numpy as np

from blepos_edge.base.jit import inner_kernel, kernel
from blepos_edge.base.simd import atan2, single
from blepos_edge.site import Site
from blepos_edge.site.grid import Grid

X, Y, Z, FLOOR = range(4)  # the rows of an array of places; z is on the scale of the floors' levels

# Limits on memory. A wall's ends are off by at most an 80th of its distance.
SECTOR_COUNT = 256
MOST_CROSSINGS = 12  # in a sector; no signal is left behind so many
REACH_M = 100.0  # further walls are ignored
SLAB_PIXELS = 250_000  # for each floor

# Physical.
THICKEST_WALL_M = 0.35  # The outlines of two rooms that are this close are the faces of one wall.
MOUNTED_M = 0.02  # An anchor so close to a wall hangs on it, on a side that we cannot tell.

# Tuned (benchmarks/accuracy.py): what each obstacle but the worst counts for, as a signal also finds ways round.
FURTHER_SHARE = 0.55

_X0, _Y0, _X1, _Y1, _LOSS_DB, _BOTTOM_M, _TOP_M = range(7)  # the columns of a floor's segments
_DISTANCE_M = 0  # a crossing has this, and then the segment's last three
_CROSSING_LOSS_DB, _CROSSING_BOTTOM_M, _CROSSING_TOP_M = 1, 2, 3


class Obstacles(NamedTuple):
    # (anchors, 3, sectors + 1): where each sector's crossings begin, on the floor below, the anchor's own, and above.
    starts: np.ndarray
    crossings: np.ndarray  # float32 (crossings, 4)
    levels_m: np.ndarray  # float32 (floors,)
    slabs_db: np.ndarray  # uint8 (floors, rows, columns): the loss of each floor, and 0 beyond its outline
    slab_pixel_m: float


def survey_obstacles(site: Site) -> Obstacles:
    origin_m = site.box_m[0]
    segments = [_segments(site, floor) for floor in range(len(site.floors))]
    sector_count = SECTOR_COUNT if any(map(len, segments)) else 0
    starts = np.zeros((len(site.anchors), 3, sector_count + 1), np.int32)
    parts = [np.empty((0, 4), np.float32)]
    count = 0
    for index, anchor in enumerate(site.anchors if sector_count else ()):
        x_m, y_m = anchor.position_m[:2] - origin_m
        for side, floor in enumerate(site.floor_of(anchor) + np.array([-1, 0, 1])):
            if 0 <= floor < len(site.floors):
                counts, crossings = _look_around(segments[floor], x_m, y_m)
                starts[index, side] = count + np.append(0, counts.cumsum())
                parts.append(crossings)
                count += len(crossings)
    levels_m = np.array([floor.level_m for floor in site.floors], np.float32)
    return Obstacles(starts, np.concatenate(parts), levels_m, *_slabs(site))


def _segments(site: Site, floor: int) -> np.ndarray:
    """The straight pieces of a floor's walls, and of its rooms' outlines."""
    bottom_m = site.floors[floor].level_m
    ceiling_m = site.floors[floor + 1].level_m if floor + 1 < len(site.floors) else math.inf
    origin_m = site.box_m[0]
    pieces = [np.empty((0, 7))]
    for wall in site.all_walls:
        if site.floor_of(wall) == floor:
            line_m = wall.line_m - origin_m
            loss_db = site.wall_loss_db if wall.loss_db is None else wall.loss_db
            top_m = ceiling_m if wall.height_m is None else bottom_m + wall.height_m
            pieces.append(np.column_stack([line_m[:-1], line_m[1:], [[loss_db, bottom_m, top_m]] * (len(line_m) - 1)]))
    return np.concatenate(pieces)


def _slabs(site: Site) -> Tuple[np.ndarray, float]:
    box_m = site.box_m
    grid = Grid.over(box_m, 0.1, max_cells=SLAB_PIXELS if len(site.floors) > 1 else 1)
    grid = grid._replace(origin_m=box_m[0] + grid.cell_m / 2)
    slabs_db = np.zeros((len(site.floors), *grid.shape), np.uint8)
    for slab_db, floor in zip(slabs_db, site.floors):
        slab_db.flat[grid.covered_by(floor.outline_m)] = round(site.floor_loss_db)
    return slabs_db, grid.cell_m


@kernel
def _look_around(segments: np.ndarray, x_m: float, y_m: float) -> Tuple[np.ndarray, np.ndarray]:
    """The number of crossings in each sector around a place, and those crossings."""
    counts = np.zeros(SECTOR_COUNT, np.int64)
    found = np.empty((SECTOR_COUNT, MOST_CROSSINGS + 1, 4), np.float32)
    sector_rad = 2 * math.pi / SECTOR_COUNT
    for segment in segments:
        x0, y0 = segment[_X0] - x_m, segment[_Y0] - y_m
        x1, y1 = segment[_X1] - x_m, segment[_Y1] - y_m
        if max(min(x0, x1), -max(x0, x1), min(y0, y1), -max(y0, y1)) > REACH_M:
            continue
        cross_m2 = x0 * y1 - x1 * y0
        if abs(cross_m2) <= MOUNTED_M * math.hypot(x1 - x0, y1 - y0):
            continue
        start_rad = math.pi + (math.atan2(y0, x0) if cross_m2 > 0 else math.atan2(y1, x1))
        end_rad = start_rad + math.atan2(abs(cross_m2), x0 * x1 + y0 * y1)
        for turn in range(math.ceil(start_rad / sector_rad - 0.5), math.ceil(end_rad / sector_rad - 0.5)):
            bearing_rad = (turn + 0.5) * sector_rad - math.pi
            distance_m = cross_m2 / (math.cos(bearing_rad) * (y1 - y0) - math.sin(bearing_rad) * (x1 - x0))
            same_wall_m = THICKEST_WALL_M * distance_m * math.hypot(x1 - x0, y1 - y0) / abs(cross_m2)  # along the ray
            sector = turn % SECTOR_COUNT
            counts[sector] = _insert(found[sector], counts[sector], distance_m, min(same_wall_m, 1.0), segment)

    crossings = np.empty((counts.sum(), 4), np.float32)
    row = 0
    for sector in range(SECTOR_COUNT):
        for rank in range(counts[sector]):
            for column in range(4):
                crossings[row, column] = found[sector, rank, column]
            row += 1
    return counts, crossings


@inner_kernel
def _insert(crossings: np.ndarray, count: int, distance_m: float, same_wall_m: float, segment: np.ndarray) -> int:
    """Add a crossing to the `count` that a sector has, unless it is one of them. Returns the new count.

    Of two that are the same wall, the first stays.
    """
    for rank in range(count):
        if abs(crossings[rank, _DISTANCE_M] - distance_m) < same_wall_m:
            return count
    rank = count
    while rank > 0 and crossings[rank - 1, _DISTANCE_M] > distance_m:
        for column in range(4):
            crossings[rank, column] = crossings[rank - 1, column]
        rank -= 1
    crossings[rank, _DISTANCE_M] = distance_m
    crossings[rank, _CROSSING_LOSS_DB] = segment[_LOSS_DB]
    crossings[rank, _CROSSING_BOTTOM_M] = segment[_BOTTOM_M]
    crossings[rank, _CROSSING_TOP_M] = segment[_TOP_M]
    return min(count + 1, MOST_CROSSINGS)


@inner_kernel
def obstruct(
    obstacles: Obstacles, anchor: int, origin: np.ndarray, places: np.ndarray, count: int, loss_db: np.ndarray
) -> None:
    """Fill in the loss between an anchor and each of the first `count` of the (4, places).

    origin: the anchor's own place, (4,).
    """
    starts, crossings, levels_m, slabs_db, slab_pixel_m = obstacles
    if not len(crossings) and len(levels_m) == 1:
        for place in range(count):
            loss_db[place] = 0
        return
    x_m, y_m, z_m, floor = origin[X], origin[Y], origin[Z], origin[FLOOR]
    sectors = loss_db
    for place in range(count):  # in a loop of its own, since this one is vectorised
        bearing_rad = atan2(places[Y, place] - y_m, places[X, place] - x_m)
        sectors[place] = min(
            (bearing_rad + single(math.pi)) * single(SECTOR_COUNT / (2 * math.pi)), single(SECTOR_COUNT - 1)
        )

    for place in range(count):
        dx_m = places[X, place] - x_m
        dy_m = places[Y, place] - y_m
        dz_m = places[Z, place] - z_m
        total_db = worst_db = single(0)
        if len(crossings):
            sector = int(sectors[place])
            distance_m = math.sqrt(dx_m * dx_m + dy_m * dy_m)
            slope = dz_m / distance_m
            far_side = min(max(1 + int(places[FLOOR, place] - floor), 0), 2)
            for side in range(min(far_side, 1), max(far_side, 1) + 1):
                for row in range(starts[anchor, side, sector], starts[anchor, side, sector + 1]):
                    if crossings[row, _DISTANCE_M] > distance_m:
                        break
                    height_m = z_m + slope * crossings[row, _DISTANCE_M]
                    if crossings[row, _CROSSING_BOTTOM_M] <= height_m < crossings[row, _CROSSING_TOP_M]:
                        total_db += crossings[row, _CROSSING_LOSS_DB]
                        worst_db = max(worst_db, crossings[row, _CROSSING_LOSS_DB])
        for slab in range(1, len(levels_m)):
            if (levels_m[slab] > z_m) != (levels_m[slab] > places[Z, place]):
                share = (levels_m[slab] - z_m) / dz_m
                i = (x_m + share * dx_m) / slab_pixel_m
                j = (y_m + share * dy_m) / slab_pixel_m
                if 0 <= i < slabs_db.shape[1] and 0 <= j < slabs_db.shape[2]:
                    total_db += single(slabs_db[slab, int(i), int(j)])
                    worst_db = max(worst_db, single(slabs_db[slab, int(i), int(j)]))
        loss_db[place] = worst_db + single(FURTHER_SHARE) * (total_db - worst_db)


@inner_kernel
def shade(shadows_db: np.ndarray, anchor: int, cells: np.ndarray, count: int, level_dbm: np.ndarray) -> None:
    """Take a table of `Calibration.shadows_db` off the levels at the first `count` of these columns."""
    for place in range(count if len(shadows_db) else 0):
        level_dbm[place] -= shadows_db[anchor, cells[place]]


@inner_kernel
def look_up_loss(losses_db: np.ndarray, anchor: int, cells: np.ndarray, count: int, loss_db: np.ndarray) -> None:
    """As `obstruct`, but from a table of `Calibration.losses_db`, for the first `count` of these columns."""
    if len(losses_db):
        for place in range(count):
            loss_db[place] = losses_db[anchor, cells[place]]
    else:
        for place in range(count):
            loss_db[place] = 0
