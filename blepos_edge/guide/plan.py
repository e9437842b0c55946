"""The rooms and spots that a survey should visit, how far it has got, and where to go next."""

import math
from typing import List, NamedTuple, Optional, Sequence

import numpy as np

from blepos_edge.data.recording import UNKNOWN, Recording
from blepos_edge.site import Site
from blepos_edge.site.outline import area_m2, random_places
from blepos_edge.survey.record.truth import DONE_SHARE, SPOT_S, ZONE_S, Truth, grid_spots, heard_for_s, rooms_of

LEAST_SPACING_M = 2.5
SPOTS_A_FLOOR = 14  # about five minutes, with the walking
EARLIER_CELL_M = 0.5  # to which the places of an earlier survey are rounded, since a path has thousands
MAX_EARLIER_SPOTS = 500
STAIRS_M = 1000.0  # what a change of floor counts for, so that each is finished first


class Visit(NamedTuple):
    truth: Truth
    seconds: float


class Stop(NamedTuple):
    truth: Truth
    middle_m: np.ndarray
    reach_m: float  # of a spot: a visit that is this near on both axes counts for it


class Plan:
    """seconds: for each stop, in the place of the usual."""

    def __init__(self, site: Site, seconds: Optional[float]) -> None:
        self._seconds = seconds
        rng = np.random.default_rng(0)
        middles_m = [random_places(zone.outline_m, 64, rng).mean(axis=0) for zone in site.zones]
        self.rooms = [Stop(room, middles_m[room.zone], 0.0) for room in rooms_of(site)]
        self.spots: List[Stop] = []
        for index, floor in enumerate(site.floors):
            spacing_m = max(LEAST_SPACING_M, math.sqrt(area_m2(floor.outline_m) / SPOTS_A_FLOOR))
            spots = grid_spots(site, index, spacing_m)
            self.spots += [Stop(spot, np.asarray(spot.place_m), spacing_m / 2) for spot in spots]
        self._middles_m = middles_m

    def seconds_for(self, truth: Truth) -> float:
        return self._seconds or (ZONE_S if truth.place_m is None else SPOT_S)

    def shares_done(self, stops: Sequence[Stop], visits: Sequence[Visit]) -> List[float]:
        """Of each stop, from 0 to 1."""
        seconds = np.array([visit.seconds for visit in visits])
        zones = np.array([visit.truth.zone for visit in visits])
        floors = np.array([visit.truth.floor for visit in visits])
        places_m = np.array([self._middle_m(visit.truth) for visit in visits]).reshape(-1, 2)
        shares = []
        for stop in stops:
            there = (zones == stop.truth.zone) & (floors == stop.truth.floor)
            if stop.truth.zone == UNKNOWN:
                there &= abs(places_m - stop.middle_m).max(axis=1) <= stop.reach_m
            share = float(seconds[there].sum()) / self.seconds_for(stop.truth)
            shares.append(1.0 if share >= DONE_SHARE else round(share, 2))
        return shares

    def next_of(self, stops: Sequence[Stop], shares: Sequence[float], last: Optional[Truth]) -> Optional[int]:
        """The index of the nearest stop that is not done."""
        left = [index for index, share in enumerate(shares) if share < 1]
        if not left or not last:
            return left[0] if left else None
        here_m = self._middle_m(last)
        distances_m = [
            np.linalg.norm(stops[index].middle_m - here_m) + STAIRS_M * abs(stops[index].truth.floor - last.floor)
            for index in left
        ]
        return left[int(np.argmin(distances_m))]

    def _middle_m(self, truth: Truth) -> np.ndarray:
        return self._middles_m[truth.zone] if truth.place_m is None else truth.place_m


def visits_in(site: Site, earlier: Recording) -> List[Visit]:
    """Those of a recording that is being continued."""
    time_s = earlier.reports.time_s
    zones = np.unique(earlier.true_zone[earlier.true_zone != UNKNOWN]).tolist()
    visits = [Visit(Truth.of_zone(site, zone), heard_for_s(time_s[earlier.true_zone == zone])) for zone in zones]
    placed = earlier.take(earlier.has_place & (earlier.true_floor != UNKNOWN))
    if not placed.reports.size:
        return visits
    cells = np.column_stack([placed.true_floor, np.rint(placed.truth_m / EARLIER_CELL_M)])
    _, cell, counts = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    for number in np.argsort(-counts)[:MAX_EARLIER_SPOTS]:
        rows = np.flatnonzero(cell.ravel() == number)
        spot = Truth(int(placed.true_floor[rows[0]]), placed.truth_m[rows].mean(axis=0).round(2))
        visits.append(Visit(spot, heard_for_s(placed.reports.time_s[rows])))
    return visits
