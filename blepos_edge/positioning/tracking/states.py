"""Each tag's state and its events: what is published when its presence, its floor or its zones change.

It also holds the tag's last sighting, which outlasts its absence, and which a restart brings back.
"""

from typing import Container, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from blepos_edge.base.jit import entry_kernel
from blepos_edge.data.positions import ENTER, LEAVE, Event, Memories, Memory, Sighting, State
from blepos_edge.positioning.building.belief import Beliefs
from blepos_edge.positioning.handover import Handover
from blepos_edge.positioning.links import Links
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.tracking.presence import ABSENT, AS_PUBLISHED, PRESENT, Presence
from blepos_edge.positioning.tracking.zones import Zones
from blepos_edge.positioning.window import History
from blepos_edge.site import NOWHERE, Site


class _Watched(NamedTuple):
    """A row for each slot. A change in any of the first three makes a new state."""

    presence: np.ndarray
    change_count: np.ndarray  # of its zones and its floor
    turnover: np.ndarray
    told: np.ndarray  # (slots, 3): those, as of the last state


class _Tag:
    """What is kept of the tag in a slot."""

    def __init__(self, name: str, turnover: int) -> None:
        self.name = name
        self.turnover = turnover
        self.entered_s: Dict[str, float] = {}  # of the zones that it has entered and not left, the smallest first
        self.sighting: Optional[Sighting] = None  # as of its last state
        self.absent = False  # the same, of the last that could tell


class States:
    def __init__(
        self,
        site: Site,
        tags: TagSlots,
        history: History,
        links: Links,
        beliefs: Beliefs,
        zones: Zones,
        presence: Presence,
    ) -> None:
        self._site = site
        self._tags = tags
        self._history = history
        self._links = links
        self._beliefs = beliefs
        self._zones = zones
        self._watched = _Watched(presence.of_slot, zones.change_count, tags.turnover, np.full((tags.capacity, 3), -1))
        self._of_slot: Dict[int, _Tag] = {}
        self._restored_s: Dict[float, None] = {}  # the times that came from an earlier run
        self._forgotten: List[Tuple[_Tag, Optional[Sighting]]] = []  # by a change of the site, and not yet told

    @property
    def present_count(self) -> int:
        return int(np.count_nonzero(self._watched.told[:, 0] == PRESENT))

    def changes(self, now_s: float) -> Tuple[Dict[str, Optional[State]], List[Event]]:
        """The new states by tag name, with None for a tag that is forgotten; and the events."""
        states: Dict[str, Optional[State]] = {}
        events: List[Event] = []
        while self._forgotten:
            tag, sighting = self._forgotten.pop()
            events += self._move(tag, [], sighting.seen_s if sighting else now_s)
            states[tag.name] = None
        for slot in _changed(self._watched, self._tags.used_count).tolist():
            earlier = self._of_slot.get(slot)
            if earlier and earlier.turnover != self._tags.turnover[slot]:
                del self._of_slot[slot]
                events += self._move(earlier, [], earlier.sighting.seen_s if earlier.sighting else now_s)
                states.setdefault(earlier.name, None)
            if self._tags.names[slot]:
                states[self._tags.names[slot]] = self._state(slot, events)
        return states, events

    def let_go(self, slot: int) -> None:
        """Have the next report in a slot owe nothing to where its tag was."""
        self._zones.let_go(slot)
        self._beliefs.let_go(slot)

    def warm_up(self) -> None:
        _changed(self._watched, 0)

    def memories(self) -> Memories:
        """All that `restore` needs."""
        found = {}
        for slot, tag in self._of_slot.items():
            sighting = self._sighting(slot, tag) if tag.turnover == self._tags.turnover[slot] else None
            if sighting:
                found[self._tags.ids[slot]] = Memory(
                    sighting, tag.absent, dict(tag.entered_s), self._links.acquaintance(slot, self._site)
                )
        return found

    def restore(self, memories: Memories) -> None:
        """Before the first window. Tags that the site no longer has are left out, and such zones will be left."""
        zone_index = {name: index for index, name in enumerate(self._site.names.zones)}
        floor_names = self._zones.floor_names[:-1]
        for tag_id, (sighting, absent, entered_s, acquaintance) in memories.items():
            slot = self._tags.restore(tag_id)
            if slot is None:
                continue
            tag = self._tag(slot)
            tag.sighting = self._as_here(sighting, zone_index, floor_names)
            tag.absent = absent
            tag.entered_s = dict(entered_s)
            self._restored_s.update(dict.fromkeys([sighting.seen_s, *entered_s.values()]))
            self._links.restore(slot, acquaintance, self._site)
            if sighting.floor in floor_names and not absent:
                floor = floor_names.index(sighting.floor)
                zones = [zone_index[name] for name in entered_s if name in zone_index]
                self._zones.restore(slot, floor, zones)
                self._beliefs.restore(slot, floor, zones[0] if zones else NOWHERE, sighting)

    def take_over(self, earlier: "States", handover: Handover) -> None:
        """A tag gets a new state only if that has changed. One that has gone, or been renamed, is forgotten."""
        self._restored_s = earlier._restored_s
        left = dict(earlier._of_slot)
        labels, old_labels = self._site.tags.labels, earlier._site.tags.labels
        zones, floors = set(self._zones.names), set(self._zones.floor_names)
        untouched = []
        for old_slot, slot in zip(handover.old_slots.tolist(), handover.new_slots.tolist()):
            old = left.get(old_slot)
            if not old or old.turnover != earlier._tags.turnover[old_slot]:
                continue
            tag = self._tag(slot)
            tag.absent = old.absent
            tag.sighting = old.sighting and self._as_here(old.sighting, zones, floors)
            if old.name == tag.name:
                tag.entered_s = left.pop(old_slot).entered_s
                is_same = tag.sighting == old.sighting and labels.get(tag.name) == old_labels.get(tag.name)
                if is_same and zones.issuperset(tag.entered_s):
                    untouched.append(slot)
        watched = self._watched
        watched.told[untouched] = np.column_stack([each[untouched] for each in watched[:3]])
        self._forgotten = [(tag, earlier._sighting(slot, tag)) for slot, tag in left.items()]

    def all_states(self) -> Dict[str, Optional[State]]:
        """As they were last told. Call it straight after `changes`."""
        return {tag.name: self._state(slot, []) for slot, tag in self._of_slot.items()}

    @staticmethod
    def _as_here(sighting: Sighting, zones: Container, floors: Container) -> Sighting:
        """Without a floor or a zone that the site no longer has."""
        return sighting._replace(
            floor=sighting.floor if sighting.floor in floors else None,
            last_zone=sighting.last_zone if sighting.last_zone in zones else None,
        )

    def shift_restored(self, shift_s: float) -> None:
        """Add to the times that came from an earlier run. They are tied to the wall clock, and ours is not."""

        def shifted(time_s: float) -> float:
            return time_s + shift_s if time_s in self._restored_s else time_s

        for tag in self._of_slot.values():
            tag.entered_s = {name: shifted(time_s) for name, time_s in tag.entered_s.items()}
            tag.sighting = tag.sighting and tag.sighting._replace(seen_s=shifted(tag.sighting.seen_s))
        self._restored_s = dict.fromkeys(map(shifted, self._restored_s))

    def _tag(self, slot: int) -> _Tag:
        if slot not in self._of_slot:
            self._of_slot[slot] = _Tag(self._tags.names[slot], int(self._tags.turnover[slot]))
        return self._of_slot[slot]

    def _state(self, slot: int, events: List[Event]) -> State:
        """Adds the tag's events. While there is no telling whether it is present, it has none."""
        tag = self._tag(slot)
        presence = self._watched.presence[slot]
        tag.sighting = sighting = self._sighting(slot, tag)
        if presence == ABSENT:
            self.let_go(slot)
        if sighting and presence in (PRESENT, ABSENT):
            tag.absent = bool(presence == ABSENT)
            events += self._move(tag, self._zones.names_of(slot) if presence == PRESENT else [], sighting.seen_s)
        entered_s = tag.entered_s if presence == PRESENT else {}
        zone = next(iter(entered_s), None)
        return State(AS_PUBLISHED[presence], zone, tuple(entered_s), entered_s[zone] if zone else None, sighting)

    def _sighting(self, slot: int, tag: _Tag) -> Optional[Sighting]:
        seen_s = float(self._history.heard_s[slot])
        if seen_s == -np.inf:  # not in this run
            return tag.sighting
        x_m, y_m, accuracy_m = self._zones.last_place_m[slot].tolist()
        last_zone = self._zones.names[self._zones.of_slot[slot]] or (tag.sighting and tag.sighting.last_zone)
        return Sighting(
            seen_s, x_m, y_m, accuracy_m, self._zones.floor_names[self._zones.floor_of_slot[slot]], last_zone
        )

    @staticmethod
    def _move(tag: _Tag, zones: List[str], time_s: float) -> List[Event]:
        """Put a tag in these zones and no others."""
        before = tag.entered_s
        tag.entered_s = {zone: before.get(zone, time_s) for zone in zones}
        left = [
            Event(tag.name, LEAVE, zone, time_s, max(time_s - before[zone], 0.0))
            for zone in before
            if zone not in zones
        ]
        return left + [Event(tag.name, ENTER, zone, time_s, None) for zone in reversed(zones) if zone not in before]


@entry_kernel
def _changed(watched: _Watched, count: int) -> np.ndarray:
    """Bring `told` up to date for the first `count` slots, and return those that differed."""
    changed = np.empty(count, np.int64)
    changed_count = 0
    for slot in range(count):
        current = (watched.presence[slot], watched.change_count[slot], watched.turnover[slot])
        if current != (watched.told[slot, 0], watched.told[slot, 1], watched.told[slot, 2]):
            for column in range(3):
                watched.told[slot, column] = current[column]
            changed[changed_count] = slot
            changed_count += 1
    return changed[:changed_count]
