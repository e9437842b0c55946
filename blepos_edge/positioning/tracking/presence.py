"""Whether each tag is present, and in which zone: the state that is published when it changes."""

import math
from typing import Dict, NamedTuple, Optional, Tuple

import numpy as np

from blepos_edge.base.jit import entry_kernel
from blepos_edge.data.positions import State
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.tracking.zones import Zones
from blepos_edge.positioning.window import History
from blepos_edge.site import NOWHERE

ABSENT, PRESENT, UNKNOWN = range(3)
_AS_PUBLISHED = (False, True, None)
_PRESENCE, _ZONE, _FLOOR, _TURNOVER = range(4)  # the columns of `_Slots.told`


class _Slots(NamedTuple):
    """A row for each slot. All but the last are the arrays of the history, the zones and the slots themselves."""

    heard_s: np.ndarray
    zone: np.ndarray
    floor: np.ndarray
    turnover: np.ndarray
    told: np.ndarray  # (slots, 4), as last returned


class Presence:
    """A tag is absent only once receivers have listened for `absent_after_s` on end without hearing it."""

    def __init__(self, tags: TagSlots, history: History, zones: Zones, absent_after_s: float) -> None:
        self._tags = tags
        self._zone_names = zones.names
        self._floor_names = zones.floor_names
        self._absent_after_s = absent_after_s
        self._slots = _Slots(
            history.heard_s, zones.of_slot, zones.floor_of_slot, tags.turnover, told=np.full((tags.capacity, 4), -1)
        )
        self._told_names = [""] * tags.capacity
        self._listening_since_s = math.inf
        self.due_s = math.inf  # when silence alone will next change a state, if the receivers go on listening

    @property
    def present_count(self) -> int:
        return int(np.count_nonzero(self._slots.told[:, _PRESENCE] == PRESENT))

    def changes(self, now_s: float, listening: bool) -> Dict[str, Optional[State]]:
        """The states that differ from the last call's, by tag name; None for a tag that has been forgotten.

        listening: whether any receiver works.
        """
        self._listening_since_s = min(self._listening_since_s, now_s) if listening else math.inf
        oldest_s = now_s - self._absent_after_s
        changed, silent_since_s = _review(self._slots, self._tags.used_count, oldest_s, self._listening_since_s)
        self.due_s = silent_since_s + self._absent_after_s

        changes: Dict[str, Optional[State]] = {}
        for slot in changed.tolist():
            name = self._tags.names[slot]
            earlier_name = self._told_names[slot]
            if earlier_name and earlier_name != name:
                changes.setdefault(earlier_name, None)
            if name:
                presence, zone, floor, _ = self._slots.told[slot].tolist()
                changes[name] = State(_AS_PUBLISHED[presence], self._zone_names[zone], self._floor_names[floor])
            self._told_names[slot] = name
        return changes


@entry_kernel
def _review(slots: _Slots, count: int, oldest_s: float, listening_since_s: float) -> Tuple[np.ndarray, float]:
    """Bring `told` up to date for the first `count` slots. A tag that was heard before `oldest_s` is not present.

    Returns the slots that changed, and since when the tag that will next become absent has been missed.
    """
    changed = np.empty(count, np.int64)
    changed_count = 0
    silent_since_s = math.inf
    for slot in range(count):
        if slots.heard_s[slot] >= oldest_s:
            presence = UNKNOWN if math.isinf(listening_since_s) else PRESENT
            silent_since_s = min(silent_since_s, slots.heard_s[slot])
        elif listening_since_s < oldest_s:
            presence = ABSENT
        else:
            presence = UNKNOWN
            silent_since_s = min(silent_since_s, listening_since_s)
        zone = slots.zone[slot] if presence == PRESENT else NOWHERE
        floor = slots.floor[slot] if presence == PRESENT else NOWHERE
        told = slots.told[slot]
        if (presence, zone, floor, slots.turnover[slot]) != (
            told[_PRESENCE],
            told[_ZONE],
            told[_FLOOR],
            told[_TURNOVER],
        ):
            slots.told[slot, _FLOOR] = floor
            slots.told[slot, _PRESENCE] = presence
            slots.told[slot, _ZONE] = zone
            slots.told[slot, _TURNOVER] = slots.turnover[slot]
            changed[changed_count] = slot
            changed_count += 1
    return changed[:changed_count], silent_since_s
