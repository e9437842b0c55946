"""One receiver at work: its port, its decoder, and the reports that they give."""

import math
from typing import Dict, Optional, Set

import numpy as np

from blepos_edge.data.reports import AZIMUTH, NO_REPORTS, RSSI, TAG_ID, Reports
from blepos_edge.site import Receiver, Site, Tag, TagList
from blepos_edge.sources.identity import Resolver
from blepos_edge.sources.protocols.registry import DECODERS
from blepos_edge.sources.serial.decoder import Decoded
from blepos_edge.sources.serial.port import SETTLE_S, STALE, Port

MAX_STRANGERS = 1000
BACKLOG_S = 0.25  # reports that were made this much further apart than they arrived had been waiting somewhere


class Link:
    """The counts and times are for whoever judges the receiver's state."""

    def __init__(self, receiver: Receiver, site: Site) -> None:
        self.receiver = receiver
        self._anchor_of_beacon: Dict[bytes, int] = {
            a.beacon.encode(): index for index, a in enumerate(site.anchors) if a.beacon
        }
        self._anchor = site.anchor_ids.index(receiver.anchor) if receiver.anchor else None
        self._wanted = (
            TagList([Tag(beacon.decode()) for beacon in self._anchor_of_beacon]) if receiver.tag else site.tags
        )
        keyed = [tag for tag in self._wanted if tag.irk]
        self._resolver: Optional[Resolver] = Resolver(keyed) if keyed else None
        self.decoder = DECODERS[receiver.protocol](receiver, self._wanted)
        self.decoder.warm_up()
        flow_control = self.decoder.flow_control if receiver.flow_control is None else receiver.flow_control
        self.port = Port(receiver.port, receiver.baud or self.decoder.baud, flow_control)
        self.report_count = self.bad_byte_count = self.poor_packet_count = self.stranger_count = 0
        self.strangers: Optional[Set[bytes]] = None
        self.bad_bytes_on_end = self._opening = 0
        self.opened_s = self.data_s = self.reported_s = -math.inf  # when it last opened, sent bytes, and sent a report
        self._wake_s = self._trusted_from_s = math.inf

    def note_strangers(self) -> None:
        """Have a receiver on a tag keep the ids that are no anchor's beacon, for a user who asks. Call it first."""
        if self.receiver.tag:
            self.strangers, self._wanted = set(), TagList([*self._wanted, Tag("*")])

    def collect(self, now_s: float) -> Reports:
        """Decode what the port has read. Each report is stamped with the arrival of its last byte."""
        opening, chunks, after_loss = self.port.take()
        if opening != self._opening:
            self.decoder, self._opening = type(self.decoder)(self.receiver, self._wanted), opening
            self._wake_s = self.opened_s = now_s
            self._trusted_from_s, self.bad_bytes_on_end = math.inf, 0
        if after_loss:
            self.decoder.skip()
        if chunks:
            self.data_s = now_s
        elif now_s < self._wake_s:
            return NO_REPORTS
        arrived_s, parts = zip(*chunks) if chunks else ((now_s,), (b"",))
        result = self._decode(b"".join(parts), now_s)
        if not len(result.ids):
            return NO_REPORTS
        self.reported_s = now_s
        time_s = np.array(arrived_s)[np.cumsum([len(part) for part in parts]).searchsorted(result.ends)]
        # A board keeps old reports while nobody reads, and a slow one may send them after the port has settled.
        self._trusted_from_s = min(self._trusted_from_s, now_s + SETTLE_S)
        if now_s < self._trusted_from_s and result.clock_s is not None:
            if time_s[0] == STALE or np.ptp(result.clock_s) - (time_s[-1] - time_s[0]) > BACKLOG_S:
                time_s[:] = STALE
        return self._reports(time_s, result)

    def _decode(self, data: bytes, now_s: float) -> Decoded:
        decoder = self.decoder
        result = decoder.feed(data, now_s)
        self._wake_s = result.wake_s
        if result.send:
            self.port.write(result.send)
        self.report_count += len(result.ids)
        self.bad_byte_count += decoder.bad_byte_count
        self.poor_packet_count += decoder.poor_packet_count
        # Noise makes up a frame now and then, so one frame forgives only a frame's worth of bad bytes.
        self.bad_bytes_on_end = max(
            min(self.bad_bytes_on_end + decoder.bad_byte_count, 1000) - 200 * decoder.frame_count, 0
        )
        decoder.frame_count = decoder.bad_byte_count = decoder.poor_packet_count = 0
        return result

    def _reports(self, time_s: np.ndarray, result: Decoded) -> Reports:
        receiver, ids, measured = self.receiver, result.ids, result.measured
        if receiver.use == "angles":
            measured[:, RSSI] = np.nan
        if receiver.use == "rssi" or receiver.tag:
            measured[:, AZIMUTH:] = np.nan
        if receiver.tag:  # it hears the anchors' beacons
            anchor = np.array([self._anchor_of_beacon.get(sender, -1) for sender in ids.tolist()], np.int32)
            self.stranger_count += int(np.count_nonzero(anchor < 0))
            if self.strangers is not None and len(self.strangers) < MAX_STRANGERS:
                self.strangers.update(ids[anchor < 0].tolist())
            return Reports(time_s, np.full(len(ids), receiver.tag, TAG_ID), anchor, measured).take(anchor >= 0)
        if self._resolver:
            self._resolver.resolve(ids)
        return Reports(time_s, ids, np.full(len(ids), self._anchor, np.int32), measured)
