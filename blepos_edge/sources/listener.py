"""What one receiver hears, as reports between a tag and an anchor, whichever source brings it."""

from typing import Set

import numpy as np

from blepos_edge.data.reports import AZIMUTH, RSSI, TAG_ID, Reports
from blepos_edge.site import Receiver, Site, Tag, TagList
from blepos_edge.sources.identity import Resolver

MAX_STRANGERS = 1000


class Listener:
    """A receiver at an anchor hears tags. One that rides on a tag hears the anchors' beacons.

    curious: have a receiver on a tag keep the ids that are no anchor's beacon, for a user who has asked for them.
    """

    def __init__(self, receiver: Receiver, site: Site, curious: bool = False) -> None:
        self.receiver = receiver
        self.stranger_count = 0  # of senders that a receiver on a tag heard, and that are no anchor's beacon
        self.strangers: Set[bytes] = set()
        self._curious = curious
        self._anchor = site.anchor_ids.index(receiver.anchor) if receiver.anchor else None
        self._anchor_of_beacon = {
            anchor.beacon.encode(): index for index, anchor in enumerate(site.anchors) if anchor.beacon
        }
        self.wanted = site.tags  # the ids to prefer, where a sender has several
        if receiver.tag:
            beacons = [Tag(beacon.decode()) for beacon in self._anchor_of_beacon]
            self.wanted = TagList([*beacons, Tag("*")] if curious else beacons)
        keyed = [tag for tag in self.wanted if tag.irk]
        self._resolver = Resolver(keyed) if keyed else None

    def reports(self, time_s: np.ndarray, senders: np.ndarray, measured: np.ndarray) -> Reports:
        """senders is TAG_ID, and measured is float32 (reports, 3). Both may be changed in place."""
        receiver = self.receiver
        if receiver.use == "angles":
            measured[:, RSSI] = np.nan
        if receiver.use == "rssi" or receiver.tag:
            measured[:, AZIMUTH:] = np.nan
        if receiver.tag:
            return self._from_beacons(time_s, senders, measured)
        if self._resolver:
            self._resolver.resolve(senders)
        return Reports(time_s, senders, np.full(len(senders), self._anchor, np.int32), measured)

    def _from_beacons(self, time_s: np.ndarray, senders: np.ndarray, measured: np.ndarray) -> Reports:
        anchor = np.array([self._anchor_of_beacon.get(sender, -1) for sender in senders.tolist()], np.int32)
        self.stranger_count += int(np.count_nonzero(anchor < 0))
        if self._curious and len(self.strangers) < MAX_STRANGERS:
            self.strangers.update(senders[anchor < 0].tolist())
        return Reports(time_s, np.full(len(senders), self.receiver.tag, TAG_ID), anchor, measured).take(anchor >= 0)
