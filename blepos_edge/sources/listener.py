"""What one receiver hears, as reports between a tag and an anchor, whichever source brings it."""

import math
import time
from typing import Any, Optional, Set

import numpy as np

from blepos_edge.data.reports import AZIMUTH, RSSI, TAG_ID, Reports
from blepos_edge.site import Receiver, Site
from blepos_edge.sources.expectation import Expectation
from blepos_edge.sources.identity import Identities
from blepos_edge.sources.lateness import LATEST_S, Lateness

MAX_AGE_S = 0.4  # a report that has waited longer in this process could not be in a position within 500 ms
STALE = -math.inf  # the time of a report that is too old, or of unknown age
MAX_STRANGERS = 1000


class Listener:
    """A receiver at an anchor hears tags. One that rides on a tag hears the anchors' beacons.

    batch_s: for how long the receiver gathers reports by design.
    curious: have a receiver on a tag keep the ids that are no anchor's beacon, for a user who has asked for them.
    """

    def __init__(
        self,
        receiver: Receiver,
        site: Site,
        identities: Identities,
        batch_s: float = 0.0,
        max_age_s: float = MAX_AGE_S,
        curious: bool = False,
    ) -> None:
        self.identities = identities
        self.lateness = Lateness(batch_s)
        self.expectation = Expectation(site)
        self.alive_s = math.inf  # A source whose receivers can die unnoticed puts each one's last sign of life here.
        self.report_count = 0
        self.reported_s = -math.inf
        self.stranger_count = 0  # of senders that a receiver on a tag heard, and that are no anchor's beacon
        self.strangers: Set[bytes] = set()
        self._max_age_s = max_age_s
        self._curious = curious
        self.follow(receiver, site)

    def follow(self, receiver: Receiver, site: Site) -> None:
        """Take up the receiver's entry in a site."""
        self.receiver = receiver
        self.expectation.site = site
        self.anchor = site.anchor_ids.index(receiver.anchor) if receiver.anchor else -1
        beacons = enumerate(site.anchors if receiver.tag else ())
        self._anchor_of_beacon = {anchor.beacon.encode(): index for index, anchor in beacons if anchor.beacon}

    def reports(
        self,
        arrived_s: np.ndarray,
        senders: np.ndarray,
        measured: np.ndarray,
        clock_s: Optional[np.ndarray] = None,
        delay_s: float = 0.0,
        averaged: Any = False,
    ) -> Reports:
        """One window's reports, oldest first, each with the time at which it was heard. There must be at least one.

        arrived_s is on the monotonic clock, or STALE. senders is TAG_ID, and measured is float32 (reports, 3). They
        may be changed in place. clock_s is the receiver's own time for each, and delay_s a delay that the source knows.
        """
        receiver = self.receiver
        self.reported_s = time.monotonic()
        self.report_count += len(senders)
        time_s = self._heard_s(arrived_s, senders, clock_s, delay_s)
        if receiver.use == "angles":
            measured[:, RSSI] = np.nan
        if receiver.use == "rssi" or receiver.tag:
            measured[:, AZIMUTH:] = np.nan
        anchor = np.full(len(senders), self.anchor, np.int32)
        reports = Reports(time_s, senders, anchor, measured, np.full(len(senders), averaged, bool))
        if receiver.tag:
            return self._from_beacons(reports)
        self.identities.resolve(senders)
        self.expectation.note(reports, self.reported_s)
        return reports

    def _heard_s(
        self, time_s: np.ndarray, senders: np.ndarray, clock_s: Optional[np.ndarray], delay_s: float
    ) -> np.ndarray:
        rows: Any = slice(None)
        if min(time_s[0], time_s[-1]) <= self.reported_s - self._max_age_s:
            time_s[time_s <= self.reported_s - self._max_age_s] = STALE
            rows = np.flatnonzero(time_s != STALE)
            if not len(rows):
                return time_s
        ages_s = self.lateness.ages_s(time_s[rows], senders[rows], None if clock_s is None else clock_s[rows], delay_s)
        if ages_s is not None:
            time_s[rows] = np.where(ages_s > LATEST_S, STALE, time_s[rows] - ages_s)
        return time_s

    def _from_beacons(self, heard: Reports) -> Reports:
        anchor = np.array([self._anchor_of_beacon.get(sender, -1) for sender in heard.tag.tolist()], np.int32)
        self.stranger_count += int(np.count_nonzero(anchor < 0))
        if self._curious and len(self.strangers) < MAX_STRANGERS:
            self.strangers.update(filter(None, heard.tag[anchor < 0].tolist()))
        return heard._replace(tag=np.full(heard.size, self.receiver.tag, TAG_ID), anchor=anchor).take(anchor >= 0)
