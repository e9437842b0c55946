"""Which zone each tag is in, with enough hysteresis that a tag lying near a border stays in one.

A change of zone is found by a CUSUM test. For a tag that is d past a border, and a slack s:

    evidence <- max(evidence + (d / s - 1) dt, 0)

The zone changes once the evidence passes a threshold.
"""

import math
from typing import List, NamedTuple, Optional

import numpy as np

from blepos_edge.base.jit import entry_kernel, kernel
from blepos_edge.positioning.tracking.tracker import Tracks
from blepos_edge.positioning.window import LOST_S, Window
from blepos_edge.site import Site
from blepos_edge.site.grid import Grid
from blepos_edge.site.outline import area_m2, depth_m, depths_m

NOWHERE = -1  # outside every zone; as an index it picks the last of `Zones.names`, which is None

# These are tuned with benchmarks/accuracy.py. The slack is a share of accuracy_m: a wide one for a tag that
# lies still, and a narrow one for a tag that walks.
STILL_M_S, STILL_SLACK_SHARE = 0.25, 0.55
WALKING_M_S, WALKING_SLACK_SHARE = 0.6, 0.18
THRESHOLD_S = 0.25  # How long a change takes at twice the slack.


class _Shapes(NamedTuple):
    """The zones, from small to large."""

    corners_m: np.ndarray  # (corners, 2), of one zone after another
    starts: np.ndarray  # (zones + 1,) where each zone's corners begin, and where the last one's end
    deepest_m: np.ndarray  # (zones,) how far inside each a tag can be


class _Memory(NamedTuple):
    """A row for each slot."""

    zone: np.ndarray
    evidence_s: np.ndarray


class Zones:
    def __init__(self, site: Site, slot_count: int) -> None:
        zones = sorted(site.zones, key=lambda zone: area_m2(zone.outline_m))  # so that the smaller one wins
        outlines_m = [zone.outline_m for zone in zones]
        self.names: List[Optional[str]] = [*(zone.name for zone in zones), None]
        self.of_slot = np.full(slot_count, NOWHERE)
        self._memory = _Memory(self.of_slot, evidence_s=np.zeros(slot_count))
        self._shapes = _Shapes(
            corners_m=np.concatenate([np.empty((0, 2)), *outlines_m]),
            starts=np.cumsum([0, *map(len, outlines_m)]),
            deepest_m=np.array([_deepest_m(outline_m) for outline_m in outlines_m]),
        )

    def update(self, window: Window, tracks: Tracks) -> np.ndarray:
        """The index into `names` of the zone of each tag of the window."""
        if len(self.names) > 1:
            _follow(window.slots, window.elapsed_s, tracks, self._shapes, self._memory)
        return self.of_slot[window.slots]


def _deepest_m(outline_m: np.ndarray) -> float:
    return float(depths_m(outline_m, Grid.over(outline_m, cell_m=0.02, max_cells=900).centres_m()).max())


@kernel
def _depth_in_m(shapes: _Shapes, zone: int, x_m: float, y_m: float) -> float:
    return depth_m(shapes.corners_m[shapes.starts[zone] : shapes.starts[zone + 1]], x_m, y_m)


@kernel
def _slack_m(accuracy_m: float, speed_m_s: float) -> float:
    walking = min(max((speed_m_s - STILL_M_S) / (WALKING_M_S - STILL_M_S), 0.0), 1.0)
    return accuracy_m * (STILL_SLACK_SHARE + walking * (WALKING_SLACK_SHARE - STILL_SLACK_SHARE))


@entry_kernel
def _follow(slots: np.ndarray, elapsed_s: np.ndarray, tracks: Tracks, shapes: _Shapes, memory: _Memory) -> None:
    for row in range(len(slots)):
        slot = slots[row]
        x_m = tracks.place_m[row, 0]
        y_m = tracks.place_m[row, 1]
        held = memory.zone[slot]
        found = NOWHERE  # the smallest zone that the place is in
        for zone in range(len(shapes.deepest_m)):
            if _depth_in_m(shapes, zone, x_m, y_m) >= 0:
                found = zone
                break

        speed_m_s = math.hypot(tracks.velocity_m_s[row, 0], tracks.velocity_m_s[row, 1])
        slack_m = _slack_m(tracks.accuracy_m[row], speed_m_s)
        past_border_m = -1.0  # for a tag that is where it was, which drains the evidence
        if found != held:
            depth_in_held_m = 0.0 if held == NOWHERE else _depth_in_m(shapes, held, x_m, y_m)
            if depth_in_held_m < 0:  # it has left its zone
                past_border_m = -depth_in_held_m
            else:  # it has entered a smaller one, or its first
                past_border_m = _depth_in_m(shapes, found, x_m, y_m)
                slack_m = min(slack_m, shapes.deepest_m[found] / 2)

        evidence_s = max(memory.evidence_s[slot] + (past_border_m / slack_m - 1) * min(elapsed_s[row], 1.0), 0.0)
        if evidence_s > THRESHOLD_S or elapsed_s[row] > LOST_S:
            memory.zone[slot] = found
            evidence_s = 0.0
        memory.evidence_s[slot] = evidence_s
