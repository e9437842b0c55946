"""One serial receiver at work: its port, its decoder, and the reports that they give."""

import math
from typing import Type

import numpy as np

from blepos_edge.data.reports import NO_REPORTS, Reports
from blepos_edge.sources.listener import STALE, Listener
from blepos_edge.sources.serial.decoder import Decoded, Decoder
from blepos_edge.sources.serial.opening import Wiring
from blepos_edge.sources.serial.port import SETTLE_S, Port

BACKLOG_S = 0.25  # reports that were made this much further apart than they arrived had been waiting somewhere
BURST_PAUSE_S, LONGEST_BURST_S = 0.02, 0.25  # a burst is over after this pause, and is waited for this long at most


class Noise:
    """The bytes that are part of no frame. A board's boot log is over in a moment, and a wrong baud rate is not."""

    FORGIVEN_BYTES = 200  # by each frame, and no more, since noise makes one up now and then
    GARBLE_BYTES, MAX_BYTES = 500, 1000
    GARBLE_SECONDS = 3
    MEMORY_S = 90.0

    def __init__(self) -> None:
        self.seconds = 0  # in how many different ones they came
        self._byte_count = 0
        self._counted_s = -math.inf

    @property
    def is_garble(self) -> bool:
        return self._byte_count > self.GARBLE_BYTES and self.seconds >= self.GARBLE_SECONDS

    def add(self, bad_byte_count: int, frame_count: int, now_s: float) -> None:
        if not bad_byte_count and not self._byte_count:
            return
        if now_s - self._counted_s > self.MEMORY_S:
            self._byte_count = self.seconds = 0
        if bad_byte_count and now_s - self._counted_s >= 1.0:
            self._counted_s = now_s
            self.seconds += 1
        unforgiven = min(self._byte_count + bad_byte_count, self.MAX_BYTES) - self.FORGIVEN_BYTES * frame_count
        self._byte_count = max(unforgiven, 0)
        if not self._byte_count:
            self.seconds = 0


class Link:
    """The counts and times are for whoever judges the receiver's state."""

    def __init__(self, listener: Listener, decoder_type: Type[Decoder]) -> None:
        self.listener = listener
        self.receiver = decoder_type.with_files_read(listener.receiver)
        self.decoder = decoder_type(self.receiver, listener.identities)
        self.decoder.warm_up()
        options = self.receiver.options
        wiring = Wiring(
            baud=options.get("baud", decoder_type.baud),
            flow_control=options.get("flow_control", decoder_type.flow_control),
            dtr_rts=options.get("dtr_rts", True),
        )
        self.port = Port(self.receiver.port, wiring)
        self.noise = Noise()
        self.data_s = -math.inf  # when it last sent bytes
        self.opened_s = math.inf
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
        """Decode what the port has read. Each report arrived with its last byte."""
        if self.listener.lateness.in_bursts and self._is_in_mid_burst(now_s):
            return NO_REPORTS  # the end of a part would pass for new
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
        chunk_of_report = np.cumsum([len(part) for part in parts]).searchsorted(result.ends)
        time_s = np.array(arrived_s)[chunk_of_report]

        # A board keeps old reports while nobody reads, and a slow one may send them after the port has settled.
        self._trusted_from_s = min(self._trusted_from_s, now_s + SETTLE_S)
        if now_s < self._trusted_from_s and result.clock_s is not None:
            if time_s[0] == STALE or np.ptp(result.clock_s) - (time_s[-1] - time_s[0]) > BACKLOG_S:
                time_s[:] = STALE
        return self.listener.reports(time_s, result.ids, result.measured, result.clock_s)

    def _is_in_mid_burst(self, now_s: float) -> bool:
        first_s, last_s = self.port.waiting_s()
        is_flowing = now_s - last_s < BURST_PAUSE_S and now_s - first_s < LONGEST_BURST_S
        return is_flowing and self.listener.lateness.lag_s(now_s) > 0

    def _begin_again(self, now_s: float) -> None:
        """With a new decoder, since the port has just opened."""
        self._earlier_bad_bytes = self.bad_byte_count
        self._earlier_poor_packets = self.poor_packet_count
        self.decoder = type(self.decoder)(self.receiver, self.listener.identities)
        self.noise = Noise()
        self.opened_s = self._wake_s = now_s
        self._trusted_from_s = math.inf

    def _decode(self, data: bytes, now_s: float) -> Decoded:
        decoder = self.decoder
        frames_before = decoder.frame_count
        bad_bytes_before = decoder.bad_byte_count
        result = decoder.feed(data, now_s)
        self._wake_s = result.wake_s
        if result.send:
            self.port.write(result.send)
        if result.hang_up_s is not None:
            self.port.hang_up(str(decoder.problem), result.hang_up_s)
        self.noise.add(decoder.bad_byte_count - bad_bytes_before, decoder.frame_count - frames_before, now_s)
        return result
