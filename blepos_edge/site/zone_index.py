"""A site's zones as a kernel takes them, with a way to find those at a place that does not try them all."""

import math
from typing import NamedTuple, Tuple

import numpy as np

from blepos_edge.base.jit import inner_kernel
from blepos_edge.site.grid import Grid
from blepos_edge.site.layout import NOWHERE, Site
from blepos_edge.site.outline import Outlines, area_m2, depths_m, nearest_edge

BUCKETS_PER_ZONE = 16
TOUCHING_M = 0.05  # Zones that overlap by no more than this were meant to lie side by side.
SAMPLES = 900  # places in a zone, or in the box that two have in common


class ZoneIndex(NamedTuple):
    """Zones are numbered as in the site."""

    corners_m: np.ndarray  # these two are their Outlines
    starts: np.ndarray
    floor: np.ndarray
    has_obstacles: bool  # whether the site has walls or several floors
    size_rank: np.ndarray  # 0 for the smallest
    deepest_m: np.ndarray  # how far inside each a tag can be
    overlap: np.ndarray  # (zones, zones) mask
    # The site's box is cut into buckets. Each lists the zones whose own box touches it, from the smallest up.
    corner_m: np.ndarray
    bucket_m: float
    bucket_spans: np.ndarray  # (floors, rows, columns, 2): where its candidates begin and end
    candidates: np.ndarray


def index_zones(site: Site) -> ZoneIndex:
    zones = site.zones
    floors = np.array([site.floor_of(zone) for zone in zones], np.int64)
    boxes_m = np.array([[zone.outline_m.min(axis=0), zone.outline_m.max(axis=0)] for zone in zones]).reshape(-1, 2, 2)
    by_size = np.argsort([area_m2(zone.outline_m) for zone in zones], kind="stable")

    grid = Grid.over(site.box_m, 0.5, max_cells=BUCKETS_PER_ZONE * len(zones) / len(site.floors) + 1)
    buckets = [np.empty(0, np.int64)]
    for zone in by_size:
        (low_i, high_i), (low_j, high_j) = np.unravel_index(grid.cells(boxes_m[zone]), grid.shape)
        i, j = np.mgrid[low_i : high_i + 1, low_j : high_j + 1]
        buckets.append(((floors[zone] * grid.shape[0] + i) * grid.shape[1] + j).ravel())
    listed = np.repeat(by_size, list(map(len, buckets[1:])))
    bucket = np.concatenate(buckets)
    counts = np.bincount(bucket, minlength=len(site.floors) * grid.shape[0] * grid.shape[1])
    spans = np.column_stack([counts.cumsum() - counts, counts.cumsum()])
    outlines = Outlines.of([zone.outline_m for zone in zones])
    return ZoneIndex(
        corners_m=outlines.corners_m,
        starts=outlines.starts,
        floor=floors,
        has_obstacles=bool(site.all_walls) or len(site.floors) > 1,
        size_rank=by_size.argsort(),
        deepest_m=np.array([_deepest_m(zone.outline_m) for zone in zones]),
        overlap=_overlap(site, floors, boxes_m),
        corner_m=grid.origin_m - grid.cell_m / 2,
        bucket_m=grid.cell_m,
        bucket_spans=spans.reshape(len(site.floors), *grid.shape, 2),
        candidates=listed[bucket.argsort(kind="stable")].astype(np.int64),
    )


def _deepest_m(outline_m: np.ndarray) -> float:
    """A grid may miss a long thin zone altogether. Half the width of that is its area over its perimeter."""
    sampled_m = depths_m(outline_m, Grid.over(outline_m, cell_m=0.02, max_cells=SAMPLES).centres_m()).max()
    perimeter_m = np.hypot(*(outline_m - np.roll(outline_m, 1, axis=0)).T).sum()
    return float(max(sampled_m, area_m2(outline_m) / perimeter_m))


def _overlap(site: Site, floors: np.ndarray, boxes_m: np.ndarray) -> np.ndarray:
    overlap = np.eye(len(floors), dtype=bool)
    for first, zone in enumerate(site.zones):
        low_m = np.maximum(boxes_m[first, 0], boxes_m[:first, 0])
        high_m = np.minimum(boxes_m[first, 1], boxes_m[:first, 1])
        near = (high_m - low_m > TOUCHING_M).all(axis=1) & (floors[:first] == floors[first])
        for second in np.flatnonzero(near):
            grid = Grid.over(np.array([low_m[second], high_m[second]]), TOUCHING_M, max_cells=10 * SAMPLES)
            common = np.isin(grid.covered_by(zone.outline_m), grid.covered_by(site.zones[second].outline_m))
            overlap[first, second] = overlap[second, first] = common.any()
    return overlap


@inner_kernel
def depth_in_m(index: ZoneIndex, zone: int, x_m: float, y_m: float) -> float:
    return nearest_edge(index.corners_m[index.starts[zone] : index.starts[zone + 1]], x_m, y_m)[0]


@inner_kernel
def candidates_at(index: ZoneIndex, floor: int, x_m: float, y_m: float) -> Tuple[int, int]:
    """Where in `candidates` the zones that may hold a place begin and end."""
    if floor == NOWHERE:
        return 0, 0
    _, row_count, column_count, _ = index.bucket_spans.shape
    i = min(max(math.floor((x_m - index.corner_m[0]) / index.bucket_m), 0), row_count - 1)
    j = min(max(math.floor((y_m - index.corner_m[1]) / index.bucket_m), 0), column_count - 1)
    return index.bucket_spans[floor, i, j, 0], index.bucket_spans[floor, i, j, 1]
