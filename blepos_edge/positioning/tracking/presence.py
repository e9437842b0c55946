"""Whether each tag is present, and in which zone: the state that is published when it changes."""

import math
from typing import Dict, Optional

import numpy as np

from blepos_edge.data.positions import State
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.tracking.zones import NOWHERE, Zones
from blepos_edge.positioning.window import History

ABSENT, PRESENT, UNKNOWN = range(3)


class Presence:
    """A tag is absent only once receivers have listened for `absent_after_s` on end without hearing it."""

    def __init__(self, tags: TagSlots, history: History, zones: Zones, absent_after_s: float) -> None:
        self._tags, self._history, self._zones, self._absent_after_s = tags, history, zones, absent_after_s
        self._listening_since_s = math.inf
        self._told = np.full((3, tags.capacity), -1)  # presence, zone and turnover, as last returned
        self._told_names = [""] * tags.capacity

    @property
    def present_count(self) -> int:
        return int(np.count_nonzero(self._told[0] == PRESENT))

    def changes(self, now_s: float, listening: bool) -> Dict[str, Optional[State]]:
        """The states that differ from the last call's, by tag name; None for a tag that has been forgotten.

        listening: whether any receiver works.
        """
        self._listening_since_s = min(self._listening_since_s, now_s) if listening else math.inf
        oldest_s = now_s - self._absent_after_s
        heard, unheard = PRESENT if listening else UNKNOWN, ABSENT if self._listening_since_s < oldest_s else UNKNOWN
        presence = np.where(self._history.heard_s >= oldest_s, heard, unheard)
        current = np.array([presence, np.where(presence == PRESENT, self._zones.of_slot, NOWHERE), self._tags.turnover])
        changes: Dict[str, Optional[State]] = {}
        for slot in np.flatnonzero((current != self._told).any(axis=0)).tolist():
            name, earlier_name = self._tags.names[slot], self._told_names[slot]
            if earlier_name and earlier_name != name:
                changes.setdefault(earlier_name, None)
            if name:
                changes[name] = State((False, True, None)[presence[slot]], self._zones.names[current[1, slot]])
            self._told_names[slot] = name
        self._told = current
        return changes
