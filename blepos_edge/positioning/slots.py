"""Tag slots. All that is remembered of a tag lives in preallocated arrays, at its slot."""

import itertools
from typing import Dict, List

import numpy as np

from blepos_edge.site import Site, Tag

MAX_MATCHED_TAGS = 2048  # slots for tags that a pattern matches; each tag listed by its id has one besides


class TagSlots:
    """Gives each tag a slot. Tags that are listed by id keep theirs; the others hold one until it is released."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self.listed_count = len(site.tags.by_id)
        self.capacity = self.listed_count + MAX_MATCHED_TAGS
        self.names: List[str] = [""] * self.capacity  # as published; empty for a free slot
        self.height_m = np.full(self.capacity, site.tag_height_m)
        self.max_speed_m_s = np.ones(self.capacity)
        self.turnover = np.zeros(self.capacity, np.int64)  # counts the changes of each slot's holder
        self.refused_count = 0  # reports dropped for want of a slot
        self._slot_of: Dict[bytes, int] = {}
        self._free = list(reversed(range(self.capacity)))
        self._given_names = {tag.name.encode() for tag in site.tags if tag.name}
        for tag_id in site.tags.by_id:
            self._admit(tag_id)

    @property
    def free_count(self) -> int:
        return len(self._free)

    def assign(self, tag_ids: np.ndarray) -> np.ndarray:
        """The slot of each report's tag, or -1 if there is none to be had."""
        ids = tag_ids.tolist()
        slots = list(map(self._slot_of.get, ids, itertools.repeat(-1)))
        if -1 in slots:
            for tag_id in sorted(set(ids).difference(self._slot_of, self._given_names))[: len(self._free)]:
                self._admit(tag_id)
            slots = list(map(self._slot_of.get, ids, itertools.repeat(-1)))
            self.refused_count += slots.count(-1)
        return np.array(slots, np.int64)

    def release(self, slot: int) -> None:
        """Free the slot of a tag that a pattern matched."""
        del self._slot_of[self.names[slot].encode()]
        self.names[slot] = ""
        self.turnover[slot] += 1
        self._free.append(slot)

    def _admit(self, tag_id: bytes) -> None:
        tag = self._site.tags.find(tag_id) or Tag("*")
        slot = self._slot_of[tag_id] = self._free.pop()
        self.names[slot] = tag.name or tag_id.decode()
        self.turnover[slot] += 1
        self.height_m[slot] = self._site.height_of_m(tag_id)
        self.max_speed_m_s[slot] = tag.max_speed_m_s
