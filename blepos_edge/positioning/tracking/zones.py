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
from blepos_edge.positioning.tracking.tracker import Tracks
from blepos_edge.positioning.window import LOST_S, Window
from blepos_edge.site import NOWHERE, Site
from blepos_edge.site.outline import confine_in
from blepos_edge.site.zone_index import ZoneIndex, candidates_at, depth_in_m, index_zones

MAX_ZONES = 16  # that one tag is in or is entering; the smallest are kept

# These are tuned with benchmarks/accuracy.py. The slack is a share of accuracy_m: a wide one for a tag that
# lies still, and a narrow one for a tag that walks.
STILL_M_S, STILL_SLACK_SHARE = 0.25, 0.55
WALKING_M_S, WALKING_SLACK_SHARE = 0.6, 0.18
THRESHOLD_S = 0.25  # How long a change takes at twice the slack.
TAKING_SHARE = 0.45  # Of the belief, with which it can put a tag in a zone.
KEEPING_SHARE = 0.3  # With which it keeps one there.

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

    borders: np.ndarray  # (slots, MAX_ZONES): the zones that a tag is in, and those that it may be entering
    border_count: np.ndarray
    zone: np.ndarray  # the smallest that it is in
    floor: np.ndarray


class Zones:
    def __init__(self, site: Site, slot_count: int) -> None:
        self.names: List[Optional[str]] = [*site.names.zones, None]  # so NOWHERE picks None
        self.floor_names = [*(floor.name for floor in site.floors), None]
        self.of_slot = np.full(slot_count, NOWHERE)
        self.floor_of_slot = np.full(slot_count, NOWHERE)
        self._index = index_zones(site)
        borders = np.zeros((slot_count, min(len(site.zones), MAX_ZONES)), _BORDER)
        self._memory = _Memory(borders, np.zeros(slot_count, np.int64), self.of_slot, self.floor_of_slot)

    def update(self, window: Window, tracks: Tracks, believed: Whereabouts, sharp: np.ndarray) -> np.ndarray:
        """The smallest zone that each tag of the window is in."""
        _follow(window.slots, window.elapsed_s, tracks, believed, sharp, self._index, self._memory)
        return self.of_slot[window.slots]


@inner_kernel
def _slack_m(accuracy_m: float, speed_m_s: float) -> float:
    walking = min(max((speed_m_s - STILL_M_S) / (WALKING_M_S - STILL_M_S), 0.0), 1.0)
    return accuracy_m * (STILL_SLACK_SHARE + walking * (WALKING_SLACK_SHARE - STILL_SLACK_SHARE))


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
        floor = believed.floor[row]
        afresh = math.isinf(elapsed_s[row]) or floor != memory.floor[slot] or not believed.inside[row]
        afresh |= elapsed_s[row] > LOST_S and sharp[row]
        memory.floor[slot] = floor
        if not len(index.floor):
            continue
        borders = memory.borders[slot]
        x_m, y_m = tracks.place_m[row, 0], tracks.place_m[row, 1]
        claimed = NOWHERE if sharp[row] else _claim(believed, row, memory.zone[slot], index)
        if claimed != NOWHERE:
            x_m, y_m = confine_in(index.corners_m, index.starts, claimed, x_m, y_m)
        count = _measure(
            borders, memory.border_count[slot], index, floor if believed.inside[row] else NOWHERE, x_m, y_m
        )

        speed_m_s = math.hypot(tracks.velocity_m_s[row, 0], tracks.velocity_m_s[row, 1])
        slack_m = _slack_m(tracks.accuracy_m[row], speed_m_s)
        for entry in range(count):
            border = borders[entry]
            own_slack_m = slack_m if border.is_in else min(slack_m, index.deepest_m[border.zone] / 2)
            border.evidence_s += (border.past_m / own_slack_m - 1) * min(elapsed_s[row], 1.0)
            border.evidence_s = max(border.evidence_s, 0.0)
        for entry in range(count):
            border = borders[entry]
            at_once = afresh or border.zone == claimed
            if border.past_m > 0 and (at_once or border.evidence_s > THRESHOLD_S):
                _cross(borders, count, entry, index)
        memory.border_count[slot], memory.zone[slot] = _tidy(borders, count, index)


@inner_kernel
def _claim(believed: Whereabouts, row: int, held: int, index: ZoneIndex) -> int:
    """The zone that the belief is sure of, given the one that the tag has been in."""
    likeliest, share = believed.zones[row, 0], believed.zone_shares[row, 0]
    held_share = 0.0
    for rank in range(believed.zones.shape[1]):
        if believed.zones[row, rank] == held:
            held_share = believed.zone_shares[row, rank]
    if held != likeliest and share > TAKING_SHARE and share > CHANGE_ODDS * held_share:
        return likeliest
    return held if held == likeliest and share > KEEPING_SHARE else NOWHERE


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
