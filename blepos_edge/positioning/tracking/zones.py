"""Which zone each tag is in, with enough hysteresis that a tag lying near a border stays in one."""

from typing import List, Optional

import numpy as np

from blepos_edge.base.jit import kernel
from blepos_edge.positioning.tracking.kalman import Tracks
from blepos_edge.positioning.window import LOST_S, Window
from blepos_edge.site import Site
from blepos_edge.site.grid import Grid
from blepos_edge.site.outline import area_m2, depths_m

NOWHERE = -1  # outside every zone; as an index it picks the last of `Zones.names`, which is None

# A tag changes zone once it has been past the border by more than a slack, for long enough.
# The slack is a share of accuracy_m: a wide one for a tag that lies still, and a narrow one for a tag that walks.
SPEEDS_M_S, SLACK_SHARES = (0.25, 0.6), (0.55, 0.18)
EVIDENCE_S = 0.25  # how long it takes at twice the slack


class Zones:
    def __init__(self, site: Site, slot_count: int) -> None:
        self._zones = sorted(site.zones, key=lambda zone: area_m2(zone.outline_m))  # so that the smaller one wins
        self.names: List[Optional[str]] = [*(zone.name for zone in self._zones), None]
        self.of_slot = np.full(slot_count, NOWHERE)
        self._evidence_s = np.zeros(slot_count)
        self._deepest_m = np.array(
            [
                depths_m(zone.outline_m, Grid.over(zone.outline_m, 0.02, 0.0, 900).centres_m()).max()
                for zone in self._zones
            ]
        )

    def update(self, window: Window, tracks: Tracks) -> np.ndarray:
        """The index into `names` of the zone of each tag of the window."""
        if self._zones:
            depth_m = np.array([depths_m(zone.outline_m, tracks.place_m) for zone in self._zones])
            state = (self.of_slot, self._evidence_s)
            slacks_m = tracks.accuracy_m * np.interp(np.hypot(*tracks.velocity_m_s.T), SPEEDS_M_S, SLACK_SHARES)
            _follow(window.slots, window.elapsed_s, depth_m, self._deepest_m, slacks_m, *state)
        return self.of_slot[window.slots]


@kernel
def _follow(
    slots: np.ndarray,
    elapsed_s: np.ndarray,
    depth_m: np.ndarray,
    deepest_m: np.ndarray,
    slacks_m: np.ndarray,
    zone_of: np.ndarray,
    evidence_s: np.ndarray,
) -> None:
    """depth_m: (zones, tags), how far each tag is inside each zone, with the zones from small to large."""
    for row in range(len(slots)):
        slot, found = slots[row], NOWHERE
        for zone in range(len(depth_m) - 1, -1, -1):
            if depth_m[zone, row] >= 0:
                found = zone
        held, slack_m = zone_of[slot], slacks_m[row]
        past_border_m = -1.0
        if held != NOWHERE and depth_m[held, row] < 0:
            past_border_m = -depth_m[held, row]
        elif found != held:
            past_border_m, slack_m = depth_m[found, row], min(slack_m, deepest_m[found] / 2)
        evidence_s[slot] = max(evidence_s[slot] + (past_border_m / slack_m - 1) * min(elapsed_s[row], 1.0), 0.0)
        if evidence_s[slot] > EVIDENCE_S or elapsed_s[row] > LOST_S:
            zone_of[slot], evidence_s[slot] = found, 0.0
