"""Which zones each tag is in, with enough hysteresis that a tag lying near a border stays on one side.

Each zone is followed by itself, with a CUSUM test. For a tag that is d past the border, and a slack s:

    evidence <- max(evidence + (d / s - 1) dt, 0)

The tag crosses once the evidence passes a threshold. With it go the borders of the zone's neighbours, so that a tag is
never in two zones that lie side by side, nor in neither.

A place from RSSI alone is drawn towards the middle of the anchors, and often lies in the wrong room. So where the
building's belief is sure of a zone, the tag is in that one, wherever its place is.
"""

import math
from typing import Any, List, NamedTuple, Optional, Tuple

import numpy as np

from blepos_edge.base.jit import entry_kernel, inner_kernel
from blepos_edge.positioning.building.belief import CHANGE_ODDS, Whereabouts
from blepos_edge.positioning.handover import Handover
from blepos_edge.positioning.tracking.tracker import Tracks
from blepos_edge.positioning.window import LOST_S, Window
from blepos_edge.site import NOWHERE, Site
from blepos_edge.site.outline import confine_in
from blepos_edge.site.zone_index import ZoneIndex, candidates_at, depth_in_m, index_zones

LEAST_BORDERS = 16  # that one tag may have; more where so many zones lie on each other

# These are tuned with benchmarks/accuracy.py and benchmarks/rates.py. Times are by the tag's own clock.
# The slack is a share of accuracy_m: a wide one for a tag that lies still, and a narrow one for a tag that travels.
STILL_SLACK_SHARE = 0.55
WALKING_SLACK_SHARE = 0.18
STILL_M_S, WALKING_M_S = 0.25, 0.6
# A speed from moment to moment is mostly noise. What shows travel beyond doubt is a displacement, which is the gap
# between a quick and a slow mean of the place. It must be large, and larger than the jitter about the quick one.
TRAVELLING_SLACK_SHARE = 0.015
QUICK_MEAN_S, SLOW_MEAN_S = 1.5, 8.0
TRAVEL_M = 0.62
TRAVEL_JITTERS = 8.0
BRISK_M_S, BRISK_TRAVEL_M = 1.2, 2.0  # No jitter explains both this speed and this displacement.
OVERSHOOT_S = 0.025  # A track runs on when its tag stops, so the slack grows with the speed.
THRESHOLD_S = 0.25  # How long a change takes at twice the slack.
TAKING_SHARE = 0.45  # Of the belief, with which it can put a tag in a zone.
KEEPING_SHARE = 0.3  # With which it keeps one there,
KEEPING_TRAVELLER_SHARE = 0.9  # and one that travels.
PROBATION_S = 2.5  # After a restart, a tag's first positions take it across no border that is within their radius.

_TAG_STATE = np.dtype(
    [
        ("border_count", np.int64),
        ("restored", np.int64),  # whether its borders are from an earlier run, and it has not been heard since
        ("unproven", np.int64),  # whether the site has changed since it was last heard
        ("known", np.int64),  # whether it has been heard since it was last absent
        ("probation_s", float),  # that is left
        ("quick_x_m", float),
        ("quick_y_m", float),
        ("slow_x_m", float),
        ("slow_y_m", float),
        ("jitter_m2", float),
    ]
)
_BORDER = np.dtype(
    [
        ("zone", np.int64),
        ("is_in", np.int64),
        ("evidence_s", float),
        ("past_m", float),  # how far the tag is on the other side; negative if it is not
    ]
)


class _Memory(NamedTuple):
    """A row for each slot."""

    borders: np.ndarray  # (slots, some): the zones that a tag is in, and those that it may be entering
    states: np.ndarray
    zone: np.ndarray  # the smallest that it is in
    floor: np.ndarray
    change_count: np.ndarray
    last_place_m: np.ndarray
    is_new: np.ndarray  # this one is by zone: whether it came with the last change of the site


class Zones:
    def __init__(self, site: Site, slot_count: int) -> None:
        self.names: List[Optional[str]] = [*site.names.zones, None]  # so NOWHERE picks None
        self.floor_names = [*(floor.name for floor in site.floors), None]
        self.of_slot = np.full(slot_count, NOWHERE)
        self.floor_of_slot = np.full(slot_count, NOWHERE)
        self.change_count = np.zeros(slot_count, np.int64)  # of each slot's zones and floor
        self.last_place_m = np.zeros((slot_count, 3))  # x, y and the radius
        self._site = site
        self._index = index_zones(site)
        most_at_a_place = int(np.diff(self._index.bucket_spans).max())
        border_count = min(len(site.zones), max(LEAST_BORDERS, 2 * most_at_a_place))
        self._borders = np.zeros((slot_count, border_count), _BORDER)
        self._states = np.zeros(slot_count, _TAG_STATE)
        self._memory = _Memory(
            self._borders,
            self._states,
            self.of_slot,
            self.floor_of_slot,
            self.change_count,
            self.last_place_m,
            np.zeros(len(site.zones), bool),
        )

    def update(self, window: Window, tracks: Tracks, believed: Whereabouts, sharp: np.ndarray) -> np.ndarray:
        """The smallest zone that each tag of the window is in."""
        _follow(window.slots, window.elapsed_s, tracks, believed, sharp, self._index, self._memory)
        return self.of_slot[window.slots]

    def names_of(self, slot: int) -> List[str]:
        """Every zone that a tag is in, from the smallest up."""
        borders = self._borders[slot, : self._states["border_count"][slot]].tolist()
        zones = sorted((zone for zone, is_in, *_ in borders if is_in), key=self._index.size_rank.__getitem__)
        return [self._site.zones[zone].name for zone in zones]

    def restore(self, slot: int, floor: int, zones: List[int]) -> None:
        """Put a tag where an earlier run had it. zones: from the smallest up."""
        zones = zones[: self._borders.shape[1]]
        self._borders[slot, : len(zones)] = [(zone, True, 0.0, 0.0) for zone in zones] or 0
        self._states["border_count"][slot] = len(zones)
        self._states["restored"][slot] = True
        self.of_slot[slot] = zones[0] if zones else NOWHERE
        self.floor_of_slot[slot] = floor

    def take_over(self, earlier: "Zones", handover: Handover) -> None:
        """A tag stays in those of its zones that are left. It enters a new one at once, if that is where it is."""
        slots = handover.new_slots
        handover.copy((self._states, self.last_place_m), (earlier._states, earlier.last_place_m))
        borders, old_borders = ((each._borders, each._states["border_count"]) for each in (self, earlier))
        handover.copy_entries(borders, old_borders, "zone", handover.of.zone)
        self.of_slot[slots] = handover.of.zone[earlier.of_slot[handover.old_slots]]
        self.floor_of_slot[slots] = handover.of.floor[earlier.floor_of_slot[handover.old_slots]]
        self._states["unproven"][slots] = True
        self._memory.is_new[:] = ~np.isin(np.arange(len(self._site.zones)), handover.of.zone)

    def let_go(self, slot: int) -> None:
        """Take a tag out of every zone. When it is next heard, it enters those that it is in at once."""
        self._states[slot] = 0
        self.of_slot[slot] = NOWHERE


@inner_kernel
def _travel(state: Any, x_m: float, y_m: float, speed_m_s: float, elapsed_s: float) -> float:
    """From 0 to 1: how surely a tag is on its way somewhere. Updates the means of its place."""
    quick_gain = 1.0 if elapsed_s > LOST_S else -math.expm1(-elapsed_s / QUICK_MEAN_S)
    slow_gain = 1.0 if elapsed_s > LOST_S else -math.expm1(-elapsed_s / SLOW_MEAN_S)
    state.quick_x_m += quick_gain * (x_m - state.quick_x_m)
    state.quick_y_m += quick_gain * (y_m - state.quick_y_m)
    state.slow_x_m += slow_gain * (x_m - state.slow_x_m)
    state.slow_y_m += slow_gain * (y_m - state.slow_y_m)
    along_x_m = state.quick_x_m - state.slow_x_m
    along_y_m = state.quick_y_m - state.slow_y_m
    displacement_m = math.hypot(along_x_m, along_y_m) + 1e-9
    across_m = ((x_m - state.quick_x_m) * along_y_m - (y_m - state.quick_y_m) * along_x_m) / displacement_m
    state.jitter_m2 += slow_gain * (across_m**2 - state.jitter_m2)
    needed_m = max(TRAVEL_M, TRAVEL_JITTERS * math.sqrt(state.jitter_m2))
    if speed_m_s > BRISK_M_S:
        needed_m = min(needed_m, BRISK_TRAVEL_M)
    return min(max(3 * (displacement_m / needed_m - 1), 0.0), 1.0)


@inner_kernel
def _slack_m(accuracy_m: float, speed_m_s: float, travel: float) -> float:
    walking = min(max((speed_m_s - STILL_M_S) / (WALKING_M_S - STILL_M_S), 0.0), 1.0)
    share = STILL_SLACK_SHARE + walking * (WALKING_SLACK_SHARE - STILL_SLACK_SHARE)
    return accuracy_m * (share + travel * (TRAVELLING_SLACK_SHARE - share)) + OVERSHOOT_S * speed_m_s


@entry_kernel
def _follow(
    slots: np.ndarray,
    elapsed_s: np.ndarray,
    tracks: Tracks,
    believed: Whereabouts,
    sharp: np.ndarray,
    index: ZoneIndex,
    memory: _Memory,
) -> None:
    for row in range(len(slots)):
        slot = slots[row]
        state = memory.states[slot]
        borders = memory.borders[slot]
        floor = believed.floor[row]
        x_m, y_m, accuracy_m = tracks.place_m[row, 0], tracks.place_m[row, 1], tracks.accuracy_m[row]
        memory.last_place_m[slot, 0] = x_m
        memory.last_place_m[slot, 1] = y_m
        memory.last_place_m[slot, 2] = accuracy_m
        state.probation_s = PROBATION_S if state.restored else state.probation_s - elapsed_s[row]
        state.restored = False
        afresh = not state.known or floor != memory.floor[slot] or not believed.inside[row]
        afresh |= elapsed_s[row] > LOST_S and sharp[row]
        state.known = True
        memory.change_count[slot] += floor != memory.floor[slot]
        memory.floor[slot] = floor
        if not len(index.floor):
            continue

        speed_m_s = math.hypot(tracks.velocity_m_s[row, 0], tracks.velocity_m_s[row, 1])
        travel = _travel(state, x_m, y_m, speed_m_s, elapsed_s[row])
        if not sharp[row] and (believed.silent_share[row] > 0 or index.has_obstacles):
            travel = 0.0  # there a place from RSSI strays far, and the belief knows better
        claimed = NOWHERE if sharp[row] else _claim(believed, row, memory.zone[slot], travel)
        if afresh and index.has_obstacles and not sharp[row]:
            claimed = max(believed.zones[row, 0], NOWHERE)  # it holds none, so the likeliest needs no more
        if claimed != NOWHERE:
            x_m, y_m = confine_in(index.corners_m, index.starts, claimed, x_m, y_m)
        count = _measure(borders, state.border_count, index, floor if believed.inside[row] else NOWHERE, x_m, y_m)

        slack_m = _slack_m(accuracy_m, speed_m_s, travel)
        for entry in range(count):
            border = borders[entry]
            own_slack_m = slack_m if border.is_in else min(slack_m, index.deepest_m[border.zone] / 2)
            border.evidence_s += (border.past_m / own_slack_m - 1) * min(elapsed_s[row], 1.0)
            border.evidence_s = max(border.evidence_s, 0.0)
        for entry in range(count):
            border = borders[entry]
            crossing = afresh or border.zone == claimed or border.evidence_s > THRESHOLD_S
            crossing |= state.unproven and memory.is_new[border.zone]
            if crossing and border.past_m > (accuracy_m if state.probation_s > 0 else 0.0):
                _cross(borders, count, entry, index)
                memory.change_count[slot] += 1
            elif state.probation_s > 0:
                border.evidence_s = 0.0
        state.unproven = False
        state.border_count, memory.zone[slot] = _tidy(borders, count, index)


@inner_kernel
def _claim(believed: Whereabouts, row: int, held: int, travel: float) -> int:
    """The zone that the belief is sure of, given the one that the tag has been in."""
    likeliest, share = believed.zones[row, 0], believed.zone_shares[row, 0]
    held_share = 0.0
    for rank in range(believed.zones.shape[1]):
        if believed.zones[row, rank] == held:
            held_share = believed.zone_shares[row, rank]
    if held != likeliest and share > TAKING_SHARE and share > CHANGE_ODDS * held_share:
        return likeliest
    keeping_share = KEEPING_SHARE + travel * (KEEPING_TRAVELLER_SHARE - KEEPING_SHARE)
    return held if held == likeliest and share > keeping_share else NOWHERE


@inner_kernel
def _measure(borders: np.ndarray, count: int, index: ZoneIndex, floor: int, x_m: float, y_m: float) -> int:
    """Fill in `past_m`, and add a border for each other zone that holds the place. Returns the new count."""
    known_count = count
    for entry in range(count):
        border = borders[entry]
        depth_m = depth_in_m(index, border.zone, x_m, y_m) if index.floor[border.zone] == floor else -1e3
        border.past_m = -depth_m if border.is_in else depth_m
    first, end = candidates_at(index, floor, x_m, y_m)
    for candidate in range(first, end):
        zone = index.candidates[candidate]
        is_new = count < len(borders)
        for entry in range(known_count):
            is_new &= borders[entry].zone != zone
        depth_m = depth_in_m(index, zone, x_m, y_m) if is_new else -1.0
        if depth_m > 0:
            borders[count].zone = zone
            borders[count].is_in = False
            borders[count].evidence_s = 0.0
            borders[count].past_m = depth_m
            count += 1
    return count


@inner_kernel
def _cross(borders: np.ndarray, count: int, entry: int, index: ZoneIndex) -> None:
    """Take a tag across one border, and across those that it has passed of the zones that lie beside that one."""
    zone, was_in = borders[entry].zone, borders[entry].is_in
    for other in range(count):
        border: Any = borders[other]
        beside = border.is_in != was_in and not index.overlap[zone, border.zone]
        if border.past_m > 0 and (other == entry or beside):
            border.is_in = not border.is_in
            border.past_m = -border.past_m
            border.evidence_s = 0.0


@inner_kernel
def _tidy(borders: np.ndarray, count: int, index: ZoneIndex) -> Tuple[int, int]:
    """Drop the borders that nothing speaks for. Returns the new count, and the smallest zone that the tag is in."""
    kept = 0
    smallest = NOWHERE
    for entry in range(count):
        zone = borders[entry].zone
        if borders[entry].is_in and (smallest == NOWHERE or index.size_rank[zone] < index.size_rank[smallest]):
            smallest = zone
        if borders[entry].is_in or borders[entry].evidence_s > 0:
            borders[kept] = borders[entry]
            kept += 1
    return kept, smallest
