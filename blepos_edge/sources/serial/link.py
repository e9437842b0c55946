"""One serial receiver at work: its port, its decoder, and the reports that they give."""

import math
from typing import Type

import numpy as np

from blepos_edge.data.reports import NO_REPORTS, Reports
from blepos_edge.sources.listener import Listener
from blepos_edge.sources.serial.decoder import Decoded, Decoder
from blepos_edge.sources.serial.port import SETTLE_S, STALE, Port

BACKLOG_S = 0.25  # reports that were made this much further apart than they arrived had been waiting somewhere
# Noise makes up a frame now and then, so one frame forgives only a frame's worth of bad bytes.
FORGIVEN_BYTES, MAX_BAD_BYTES_ON_END = 200, 1000


class Link:
    """The counts and times are for whoever judges the receiver's state."""

    def __init__(self, listener: Listener, decoder_type: Type[Decoder]) -> None:
        self._listener = listener
        self.receiver = listener.receiver
        self.decoder = decoder_type(self.receiver, listener.wanted)
        self.decoder.warm_up()
        options = self.receiver.options
        baud = options.get("baud", decoder_type.baud)
        self.port = Port(self.receiver.port, baud, options.get("flow_control", decoder_type.flow_control))
        self.report_count = 0
        self.bad_bytes_on_end = 0
        self.data_s = -math.inf  # when it last sent bytes
        self.reported_s = -math.inf  # when it last sent a report
        self._earlier_bad_bytes = 0  # of the decoders of earlier openings, as is the next
        self._earlier_poor_packets = 0
        self._opening = 0
        self._wake_s = math.inf
        self._trusted_from_s = math.inf

    @property
    def bad_byte_count(self) -> int:
        return self._earlier_bad_bytes + self.decoder.bad_byte_count

    @property
    def poor_packet_count(self) -> int:
        return self._earlier_poor_packets + self.decoder.poor_packet_count

    def collect(self, now_s: float) -> Reports:
        """Decode what the port has read. Each report is stamped with the arrival of its last byte."""
        opening, chunks, after_loss = self.port.take()
        if opening != self._opening:
            self._opening = opening
            self._begin_again(now_s)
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
        chunk_of_report = np.cumsum([len(part) for part in parts]).searchsorted(result.ends)
        time_s = np.array(arrived_s)[chunk_of_report]

        # A board keeps old reports while nobody reads, and a slow one may send them after the port has settled.
        self._trusted_from_s = min(self._trusted_from_s, now_s + SETTLE_S)
        if now_s < self._trusted_from_s and result.clock_s is not None:
            if time_s[0] == STALE or np.ptp(result.clock_s) - (time_s[-1] - time_s[0]) > BACKLOG_S:
                time_s[:] = STALE
        return self._listener.reports(time_s, result.ids, result.measured)

    def _begin_again(self, now_s: float) -> None:
        """With a new decoder, since the port has just opened."""
        self._earlier_bad_bytes = self.bad_byte_count
        self._earlier_poor_packets = self.poor_packet_count
        self.decoder = type(self.decoder)(self.receiver, self._listener.wanted)
        self.bad_bytes_on_end = 0
        self._wake_s = now_s
        self._trusted_from_s = math.inf

    def _decode(self, data: bytes, now_s: float) -> Decoded:
        decoder = self.decoder
        frames_before = decoder.frame_count
        bad_bytes_before = decoder.bad_byte_count
        result = decoder.feed(data, now_s)
        self._wake_s = result.wake_s
        if result.send:
            self.port.write(result.send)
        self.report_count += len(result.ids)
        on_end = min(self.bad_bytes_on_end + decoder.bad_byte_count - bad_bytes_before, MAX_BAD_BYTES_ON_END)
        self.bad_bytes_on_end = max(on_end - FORGIVEN_BYTES * (decoder.frame_count - frames_before), 0)
        return result
