"""Tag slots. All that is remembered of a tag lives in preallocated arrays, at its slot."""

import itertools
import math
from typing import Callable, Dict, List, Optional, Sequence, Tuple

import numpy as np

from blepos_edge.data.reports import Reports
from blepos_edge.positioning.window import History, SlottedReports
from blepos_edge.site import Site, Tag

MAX_MATCHED_TAGS = 2048  # slots for tags that a pattern matches; each tag listed by its id has one besides
FORGET_AFTER_S = 3600.0  # for an absent tag that only * matches, as a passer-by. Others stay while there is room
FREED_AT_ONCE = 256


class TagSlots:
    """Gives each tag a slot. Tags that are listed by id keep theirs; the others hold one until it is released."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._listed_count = len(site.tags.by_id)
        self.capacity = self._listed_count + MAX_MATCHED_TAGS
        self.names: List[str] = [""] * self.capacity  # as published; empty for a free slot
        self.ids: List[bytes] = [b""] * self.capacity
        self.absent_after_s = np.full(self.capacity, np.nan)  # NaN where the tag's own interval decides
        self.height_m = np.full(self.capacity, site.tag_height_m)
        self.max_speed_m_s = np.ones(self.capacity)
        self.turnover = np.zeros(self.capacity, np.int64)  # counts its admissions and releases, so it is odd while held
        self.refused_count = 0  # reports dropped for want of a slot
        self.used_count = 0  # no slot from this one on has ever been given out
        self._forget_after_s = np.full(self.capacity, np.inf)
        self._next_expiry_s = -math.inf
        self._started_s = math.inf
        self._slot_of: Dict[bytes, int] = {}
        self._free = list(reversed(range(self.capacity)))
        self._given_names = {tag.name.encode() for tag in site.tags if tag.name}
        for tag_id in site.tags.by_id:
            self._admit(tag_id)

    def assign(self, reports: Reports) -> SlottedReports:
        """The reports with their tags' slots. Those of a tag for which there is none are dropped, and counted."""
        ids = reports.tag.tolist()
        slots = list(map(self._slot_of.get, ids, itertools.repeat(-1)))
        if -1 not in slots:
            return SlottedReports.of(reports, np.array(slots, np.int64))
        newcomers = sorted(set(ids).difference(self._slot_of, self._given_names))
        for tag_id in newcomers[: len(self._free)]:
            self._admit(tag_id)
        slots = list(map(self._slot_of.get, ids, itertools.repeat(-1)))
        self.refused_count += slots.count(-1)
        slotted = SlottedReports.of(reports, np.array(slots, np.int64))
        return slotted.take(slotted.slot >= 0)

    def slots_of(self, tag_ids: Sequence[bytes]) -> List[int]:
        return [self._slot_of[tag_id] for tag_id in tag_ids if tag_id in self._slot_of]

    def restore(self, tag_id: bytes) -> Optional[int]:
        """A slot for a tag of an earlier run, if the site still takes it."""
        if (
            tag_id not in self._slot_of
            and self._free
            and self._site.tags.find(tag_id)
            and tag_id not in self._given_names
        ):
            self._admit(tag_id)
        return self._slot_of.get(tag_id)

    def take_over(self, earlier: "TagSlots") -> Tuple[np.ndarray, np.ndarray]:
        """Give a slot to each of its tags that this site still takes. Returns their old slots, and their new ones."""
        self.refused_count = earlier.refused_count
        self._started_s = earlier._started_s
        pairs = [(slot, self.restore(tag_id)) for tag_id, slot in earlier._slot_of.items()]
        old, new = np.array([pair for pair in pairs if pair[1] is not None], np.int64).reshape(-1, 2).T
        return old, new

    def expire(self, now_s: float, history: History, absent: Callable[[], np.ndarray]) -> List[int]:
        """Free and return the slots of matched tags that are absent and long gone; or some, if no slot is left.

        absent: gives a mask of the slots. A tag whose receivers are down is not absent, however long it is silent.
        """
        if self._free and now_s < self._next_expiry_s:
            return []
        self._started_s = min(self._started_s, now_s)
        matched = slice(self._listed_count, self.used_count)
        heard_s = history.heard_s[matched]
        heard_s = np.where(heard_s == -np.inf, self._started_s, heard_s)  # for those of an earlier run
        held = self.turnover[matched] % 2 == 1
        limit_s = np.fmax(self.absent_after_s[matched], self._site.positioning.usual_absent_after_s)
        if self._free:
            is_gone = absent()[matched] & (heard_s < now_s - limit_s - self._forget_after_s[matched])
        else:
            is_gone = absent()[matched] | (heard_s < now_s - limit_s - FORGET_AFTER_S)
        rows = np.flatnonzero(held & is_gone)
        if not self._free:  # passers-by go first, and then those that have been gone longest
            passing = rows[np.isfinite(self._forget_after_s[matched][rows])]
            rows = passing if len(passing) else rows[heard_s[rows].argsort()[:FREED_AT_ONCE]]
        gone = self._listed_count + rows
        for slot in gone.tolist():
            self._release(slot)
        history.forget(gone)
        self._next_expiry_s = max(heard_s[held].min(initial=now_s) + FORGET_AFTER_S, now_s + 1)
        return list(gone.tolist())

    def _release(self, slot: int) -> None:
        del self._slot_of[self.ids[slot]]
        self.names[slot] = ""
        self.turnover[slot] += 1
        self._free.append(slot)

    def _admit(self, tag_id: bytes) -> None:
        tag = self._site.tags.find(tag_id) or Tag("*")
        slot = self._slot_of[tag_id] = self._free.pop()
        self.used_count = max(self.used_count, slot + 1)
        self.names[slot] = tag.name or tag_id.decode()
        self.turnover[slot] += 1
        self.ids[slot] = tag_id
        self.absent_after_s[slot] = tag.absent_after_s or self._site.positioning.absent_after_s or math.nan
        self._forget_after_s[slot] = FORGET_AFTER_S if tag.id == "*" and self._site.tags else math.inf
        self.height_m[slot] = self._site.height_of_m(tag_id)
        self.max_speed_m_s[slot] = tag.max_speed_m_s
