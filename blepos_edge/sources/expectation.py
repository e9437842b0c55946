"""Telling a receiver that has gone deaf from one that has no tag in range.

A tag that leaves grows faint first. So a receiver is overdue only if it heard a tag well, then heard nothing at all,
and other receivers go on hearing that tag.
"""

import collections
import math
from typing import AbstractSet, Deque, Optional, Tuple

from blepos_edge.data.reports import RSSI, Reports, join_reports
from blepos_edge.site import Site

RECENT_WINDOWS = 12
WELL_HEARD_DB = 7.0  # over the sensitivity
LEAST_QUIET_S = 8.0
QUIET_GAPS = 3.0  # of the longest between its recent reports
LONGEST_QUIET_S = 600.0
WATCH_AFTER_S = 2.0
OVERDUE_MISSES = 6  # seconds in which others heard the tag


class Expectation:
    """Of one receiver."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self._recent: Deque[Tuple[float, Reports]] = collections.deque(maxlen=RECENT_WINDOWS)
        self._tag_ids: Optional[AbstractSet[bytes]] = None  # the listed ones that it heard well, once it is quiet
        self._miss_count = 0
        self._missed_s = -math.inf
        self.watch_from_s = math.inf  # from then on, `follow` wants each window
        self.overdue = False

    def note(self, reports: Reports, now_s: float) -> None:
        """Take what the receiver has heard in a window, from strangers too."""
        self._recent.append((now_s, reports))
        self._tag_ids = None
        self._miss_count = 0
        self.watch_from_s = now_s + WATCH_AFTER_S
        self.overdue = False

    def forget(self) -> None:
        """Expect nothing until it is heard from again."""
        self.watch_from_s = math.inf
        self.overdue = False

    @property
    def quiet_limit_s(self) -> float:
        """A silence that is longer than this is unusual for the receiver."""
        times_s = [time_s for time_s, _ in self._recent]
        gap_s = max((after - before for before, after in zip(times_s, times_s[1:])), default=0.0)
        return min(max(QUIET_GAPS * gap_s, LEAST_QUIET_S), LONGEST_QUIET_S)

    def follow(self, heard: AbstractSet[bytes], now_s: float) -> None:
        """Take the tags that the other receivers have heard in a window."""
        if self._tag_ids is None:
            self._tag_ids = self._well_heard()
        quiet_s = now_s - self._recent[-1][0]
        if now_s - self._missed_s >= 0.9 and not self._tag_ids.isdisjoint(heard):
            self._missed_s = now_s
            self._miss_count += 1
            self.overdue = self._miss_count >= OVERDUE_MISSES and quiet_s > self.quiet_limit_s
        if self.overdue or not self._tag_ids or quiet_s > 2 * LONGEST_QUIET_S:
            self.watch_from_s = math.inf

    def _well_heard(self) -> AbstractSet[bytes]:
        reports = join_reports([part for _, part in self._recent])
        last_dbm = dict(zip(reports.tag.tolist(), reports.measured[:, RSSI].tolist()))
        least_dbm = self.site.sensitivity_dbm + WELL_HEARD_DB
        return {tag_id for tag_id, dbm in last_dbm.items() if not dbm < least_dbm and self.site.tags.find(tag_id)}
