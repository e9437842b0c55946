"""The check that every report passes before it reaches any state, log or file."""

from typing import Iterable, Iterator

import numpy as np

from blepos_edge.data.recording import Recording
from blepos_edge.data.reports import Reports
from blepos_edge.site import Site

# Receivers send 0 or 127 for an unknown RSSI. Some give azimuth from 0 to 360.
_LOWEST = np.array([-127, -180, -90], np.float32)
_HIGHEST = np.array([-0.01, 360, 90], np.float32)


class Gate:
    """Drops the reports of unlisted tags, and measurements that no radio could have made, counting both."""

    def __init__(self, site: Site) -> None:
        self._tags = site.tags
        self._measures = np.array([[True, bool(anchor.angles), bool(anchor.angles)] for anchor in site.anchors])
        self.unlisted_count = 0
        self.impossible_count = 0

    def admit(self, reports: Reports) -> np.ndarray:
        """Blank the unusable measurements, in place, and return the mask of the reports to keep.

        A site that lists no tags takes them all. Angles from an anchor that the site gives none are blanked too.
        """
        measured = reports.measured
        listed = np.array(self._tags.lists(reports.tag.tolist()), bool) if self._tags else np.ones(reports.size, bool)
        with np.errstate(invalid="ignore"):
            impossible = (measured < _LOWEST) | (measured > _HIGHEST)
        measured[impossible | ~self._measures[reports.anchor]] = np.nan
        self.unlisted_count += reports.size - int(np.count_nonzero(listed))
        if impossible.any():
            self.impossible_count += int(np.count_nonzero(impossible.any(axis=1) & listed))
        rssi, azimuth, elevation = np.isnan(measured).T
        return listed & ~(rssi & azimuth & elevation)

    def passed(self, parts: Iterable[Recording]) -> Iterator[Reports]:
        """The reports to keep, of each part of a recording."""
        return (part.reports.take(self.admit(part.reports)) for part in parts)
