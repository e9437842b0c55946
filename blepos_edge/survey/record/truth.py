"""Where the surveyed tag is said to be."""

from typing import List, NamedTuple, Optional

import numpy as np

from blepos_edge.data.recording import UNKNOWN, Recording
from blepos_edge.site import Site
from blepos_edge.site.grid import Grid
from blepos_edge.site.outline import depths_m

SPOT_S, ZONE_S = 15.0, 30.0  # how long each is recorded, unless the user says otherwise
DONE_SHARE = 0.7  # of those seconds that a recording must have, for the spot or zone not to be proposed again
LONGEST_PAUSE_S = 5.0  # between two reports that count as one stay
WALL_CLEARANCE_M = 0.2  # no spot is proposed nearer to the outline


class Truth(NamedTuple):
    """A place on a floor, or a zone; or only the floor."""

    floor: int = UNKNOWN
    place_m: Optional[np.ndarray] = None
    zone: int = UNKNOWN

    @classmethod
    def of_zone(cls, site: Site, zone: int) -> "Truth":
        return cls(site.floor_of(site.zones[zone]), zone=zone)

    def describe(self, site: Site) -> str:
        """For a sentence: "at 2,3", or "in kitchen"."""
        if self.place_m is None:
            return f"in {site.zones[self.zone].name}"
        return f"at {show(self.place_m)}" + (f" on {site.floors[self.floor].name}" if len(site.floors) > 1 else "")

    def rows_in(self, recording: Recording) -> np.ndarray:
        """A mask of those that have this truth."""
        if self.place_m is None:
            return recording.true_zone == self.zone
        there = (np.nan_to_num(abs(recording.truth_m - self.place_m), nan=1) < 0.01).all(axis=1)
        return there & (recording.true_floor == self.floor)


def show(place_m: np.ndarray) -> str:
    return f"{place_m[0]:.10g},{place_m[1]:.10g}"


def heard_for_s(time_s: np.ndarray) -> float:
    """How long the reports at these times went on, without their pauses."""
    steps_s = np.diff(time_s)
    return float(steps_s[steps_s < LONGEST_PAUSE_S].sum())


def grid_spots(site: Site, floor: int, spacing_m: float) -> List[Truth]:
    """Spots all over a floor, in rows that go back and forth."""
    outline_m = site.floors[floor].outline_m
    grid = Grid.over(outline_m, spacing_m)
    spots_m = grid.centres_m().reshape(grid.shape + (2,)).round(2)
    spots_m[1::2] = spots_m[1::2, ::-1].copy()
    spots_m = spots_m.reshape(-1, 2)
    return [Truth(floor, spot_m) for spot_m in spots_m[depths_m(outline_m, spots_m) >= WALL_CLEARANCE_M]]


def rooms_of(site: Site) -> List[Truth]:
    """The rooms, a floor at a time. In a site that has none, every zone stands for one."""
    has_rooms = any(zone.walls for zone in site.zones)
    rooms = [Truth.of_zone(site, index) for index, zone in enumerate(site.zones) if zone.walls or not has_rooms]
    return sorted(rooms, key=lambda room: room.floor)
