"""What is heard just now: the tags to choose from, and what each anchor hears of the chosen one."""

import math
from typing import Any, Dict, List, NamedTuple, Optional, Sequence

from blepos_edge.data.health import ReceiverHealth
from blepos_edge.data.reports import RSSI, Reports
from blepos_edge.site import Site
from blepos_edge.survey.names import name_of

MAX_TAGS = 4096  # besides those that are listed by their id
FORGET_S = 600.0
MEMORY_S = 1.0  # of a level, which would jump by 10 dB from packet to packet


class Level(NamedTuple):
    time_s: float
    rssi_dbm: float  # NaN from a receiver that gives only angles
    anchor: int

    def describe(self, now_s: float) -> Dict[str, Any]:
        rssi_dbm = None if math.isnan(self.rssi_dbm) else round(self.rssi_dbm)
        return {"age_s": round(now_s - self.time_s, 1), "rssi_dbm": rssi_dbm}


class Hearing:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._loudest: Dict[bytes, Level] = {}  # of each tag, until a tag is chosen
        self._levels: Dict[int, Level] = {}  # of the chosen tag, by anchor
        self._tag_id: Optional[bytes] = None

    def follow(self, tag_id: Optional[bytes]) -> None:
        self._tag_id = tag_id
        self._levels.clear()

    def add(self, reports: Reports) -> None:
        if self._tag_id:
            reports = reports.take(reports.tag == self._tag_id)
        levels = map(Level, reports.time_s.tolist(), reports.measured[:, RSSI].tolist(), reports.anchor.tolist())
        for tag_id, level in zip(reports.tag.tolist(), levels):
            if self._tag_id:
                self._levels[level.anchor] = _smoothed(self._levels.get(level.anchor), level)
            else:
                self._note_tag(tag_id, level)

    def tags(self, now_s: float) -> List[Dict[str, Any]]:
        """Each that is listed by its id, and each that has been heard and matches a pattern."""
        site = self._site
        self._loudest = {tag_id: each for tag_id, each in self._loudest.items() if now_s - each.time_s < FORGET_S}
        labels = site.tags.labels
        entries = []
        for tag_id in dict.fromkeys([*site.tags.by_id, *self._loudest]):
            name = name_of(site, tag_id)
            level = self._loudest.get(tag_id)
            heard = {**level.describe(now_s), "anchor": site.anchors[level.anchor].id} if level else {}
            entries.append({"name": name, "label": labels.get(name, name), **heard})
        return entries

    def anchors(self, now_s: float, receivers: Sequence[ReceiverHealth]) -> List[Dict[str, Any]]:
        problems = {each.anchor: f"{each.state}: {each.problem}" for each in receivers if each.problem}
        entries = []
        for index, anchor in enumerate(self._site.anchors):
            heard = self._levels[index].describe(now_s) if index in self._levels else {}
            entries.append({"id": anchor.id, "problem": problems.get(anchor.id), **heard})
        return entries

    def _note_tag(self, tag_id: bytes, level: Level) -> None:
        earlier = self._loudest.get(tag_id)
        if not earlier:
            if len(self._loudest) < MAX_TAGS or tag_id in self._site.tags.by_id:
                self._loudest[tag_id] = level
        elif level.rssi_dbm >= earlier.rssi_dbm or level.time_s - earlier.time_s > MEMORY_S:
            self._loudest[tag_id] = level


def _smoothed(earlier: Optional[Level], level: Level) -> Level:
    if not earlier or math.isnan(earlier.rssi_dbm):
        return level
    if math.isnan(level.rssi_dbm):
        return earlier._replace(time_s=level.time_s)
    kept = math.exp(-max(level.time_s - earlier.time_s, 0.0) / MEMORY_S)
    return level._replace(rssi_dbm=kept * earlier.rssi_dbm + (1 - kept) * level.rssi_dbm)
