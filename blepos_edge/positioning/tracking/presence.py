"""Whether each tag is present.

A tag is absent only once the receivers that last heard it have listened for its time-out on end. By default that is
several of the tag's own intervals. A receiver on a network can die unnoticed, so one of them must also have shown life
well after the tag was last heard.
"""

import math
from typing import NamedTuple, Sequence

import numpy as np

from blepos_edge.base.jit import entry_kernel
from blepos_edge.data.reports import Hearing
from blepos_edge.positioning.handover import Handover
from blepos_edge.positioning.links import Links, LinkTable, best_of_last_heard
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.window import History
from blepos_edge.site import NOWHERE
from blepos_edge.site.settings import LEAST_ABSENT_AFTER_S

ABSENT, PRESENT, UNKNOWN = range(3)
AS_PUBLISHED = (False, True, None)

# Specified in docs/mqtt.md. A lone receiver that misses a fifth of the packets misses four in a row once in 600.
ABSENT_AFTER_INTERVALS = 4.5
UNMEASURED_ABSENT_AFTER_S = 150.0  # for a tag that has been heard once, and may speak once a minute
OUTLIVED_SHARE = 1 / 3  # of the time-out. So a node that shows life every 15 s never holds up the usual 30 s.


class _Slots(NamedTuple):
    """A row for each slot."""

    heard_s: np.ndarray  # of the history
    absent_after_s: np.ndarray  # of the slots
    carried_since_s: np.ndarray  # since when the receiver on the tag has worked; -inf if it has none
    presence: np.ndarray


class Presence:
    def __init__(self, tags: TagSlots, history: History, links: Links, anchor_count: int) -> None:
        self._tags = tags
        self._links = links
        self.of_slot = np.full(tags.capacity, UNKNOWN)
        self._slots = _Slots(history.heard_s, tags.absent_after_s, np.full(tags.capacity, -np.inf), self.of_slot)
        self._working_since_s = np.full(anchor_count, np.inf)
        self._always_s = np.full(anchor_count, np.inf)
        self._deaf_slots: Sequence[int] = ()
        self.due_s = math.inf  # when silence alone will next change something, if the receivers go on listening

    def review(self, now_s: float, hearing: Hearing) -> None:
        """Bring `of_slot` up to date."""
        if hearing.deaf_tags or self._deaf_slots:
            self._slots.carried_since_s[list(self._deaf_slots)] = now_s
            self._deaf_slots = self._tags.slots_of(hearing.deaf_tags)
            self._slots.carried_since_s[list(self._deaf_slots)] = math.inf
        alive_s = self._always_s if hearing.alive_s is None else hearing.alive_s
        tables = (self._slots, self._links.table, hearing.anchors, alive_s, self._working_since_s)
        self.due_s = _review(now_s, self._tags.used_count, *tables)

    def take_over(self, earlier: "Presence", handover: Handover) -> None:
        handover.copy((self.of_slot, self._slots.carried_since_s), (earlier.of_slot, earlier._slots.carried_since_s))
        self._deaf_slots = np.flatnonzero(self._slots.carried_since_s == math.inf).tolist()
        kept = np.flatnonzero(handover.of.anchor != NOWHERE)
        self._working_since_s[handover.of.anchor[kept]] = earlier._working_since_s[kept]

    def absent(self) -> np.ndarray:
        return self.of_slot == ABSENT

    def warm_up(self) -> None:
        spare = self._working_since_s.copy()
        _review(0.0, 0, self._slots, self._links.table, np.ones(len(spare), bool), self._always_s, spare)


@entry_kernel
def _review(
    now_s: float,
    count: int,
    slots: _Slots,
    links: LinkTable,
    working: np.ndarray,
    alive_s: np.ndarray,
    working_since_s: np.ndarray,
) -> float:
    """For the first `count` slots. Updates `working_since_s` of each anchor too. Returns `due_s`."""
    any_since_s = math.inf
    all_since_s = -math.inf
    any_alive_s = -math.inf
    for anchor in range(len(working)):
        working_since_s[anchor] = min(working_since_s[anchor], now_s) if working[anchor] else math.inf
        any_since_s = min(any_since_s, working_since_s[anchor])
        all_since_s = max(all_since_s, working_since_s[anchor])
        any_alive_s = max(any_alive_s, alive_s[anchor])

    due_s = math.inf
    for slot in range(count):
        since_s = any_since_s
        if all_since_s > max(any_since_s, slots.heard_s[slot]):  # only then do the tag's own receivers matter
            since_s = best_of_last_heard(links, slot, working_since_s, -1.0, any_since_s)
        since_s = max(since_s, slots.carried_since_s[slot])

        limit_s = slots.absent_after_s[slot]
        if math.isnan(limit_s):
            interval_s = links.slowest_s[slot] if links.holder[slot] == links.turnover[slot] else 0.0
            limit_s = max(ABSENT_AFTER_INTERVALS * interval_s, LEAST_ABSENT_AFTER_S)
            if math.isnan(interval_s):
                limit_s = UNMEASURED_ABSENT_AFTER_S
        if slots.heard_s[slot] >= now_s - limit_s:
            slots.presence[slot] = UNKNOWN if math.isinf(since_s) else PRESENT
            due_s = min(due_s, slots.heard_s[slot] + limit_s)
        elif since_s < now_s - limit_s:
            outlived_s = max(slots.heard_s[slot], since_s) + OUTLIVED_SHARE * limit_s
            if slots.presence[slot] != ABSENT:
                is_sure = best_of_last_heard(links, slot, alive_s, 1.0, any_alive_s) > outlived_s
                slots.presence[slot] = ABSENT if is_sure else UNKNOWN
        else:
            slots.presence[slot] = UNKNOWN
            due_s = min(due_s, since_s + limit_s)
    return due_s
