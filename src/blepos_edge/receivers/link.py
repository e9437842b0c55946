"""One receiver at work: its port, its decoder, and how it is doing."""

import logging
import math
from typing import Any, Dict, Optional, Tuple

import numpy as np

from blepos_edge.receivers.port import Port
from blepos_edge.receivers.protocols import DECODERS
from blepos_edge.reports import NO_REPORTS, Reports
from blepos_edge.site import Receiver, Site

log = logging.getLogger(__name__)

OFFLINE, IDLE, STREAMING, GARBLED = "offline", "idle", "streaming", "garbled"
WORKING = (IDLE, STREAMING)

QUIET_S = 5.0  # without a report for this long, a receiver is no longer streaming
GARBLED_BYTES = 500  # bad bytes on end; more than a boot banner
BITS_PER_BYTE = 10  # 8N1


class Link:
    def __init__(self, receiver: Receiver, site: Site) -> None:
        self.receiver = receiver
        self._anchor = site.anchor_ids.index(receiver.anchor)
        self._new_decoder = DECODERS[receiver.protocol]
        self._decoder = self._new_decoder()
        self._decoder.feed(b"", 0.0)  # compiles its kernels before the first window
        flow_control = self._decoder.flow_control if receiver.flow_control is None else receiver.flow_control
        self.port = Port(receiver.port, receiver.baud or self._decoder.baud, flow_control)
        self.state, self.problem = OFFLINE, None  # type: str, Optional[str]
        self.report_count = self.bad_byte_count = 0
        self._opening = self._bad_bytes_on_end = 0
        self._wake_s, self._reported_s = math.inf, -math.inf
        self._counted = (math.nan, 0, 0)  # the time, reports and bytes at the last call of `health`

    def collect(self, now_s: float) -> Reports:
        """Decode what the port has read. Each report is stamped with the arrival of its last byte."""
        opening, chunks, after_loss = self.port.take()
        if opening != self._opening:
            self._decoder, self._opening, self._bad_bytes_on_end = self._new_decoder(), opening, 0
            self._wake_s, self._reported_s = now_s, -math.inf
        if after_loss:
            self._decoder.skip()
        if not chunks and now_s < self._wake_s:
            return NO_REPORTS
        arrived_s, parts = zip(*chunks) if chunks else ((now_s,), (b"",))
        decoder = self._decoder
        decoder.frame_count = decoder.bad_byte_count = 0
        ends, ids, measured, send, self._wake_s = decoder.feed(b"".join(parts), now_s)
        if send:
            self.port.write(send)
        self.report_count += len(ids)
        self.bad_byte_count += decoder.bad_byte_count
        self._bad_bytes_on_end = 0 if decoder.frame_count else self._bad_bytes_on_end + decoder.bad_byte_count
        if not len(ids):
            return NO_REPORTS
        self._reported_s = now_s
        time_s = np.array(arrived_s)[np.cumsum([len(part) for part in parts]).searchsorted(ends)]
        return Reports(time_s, ids, np.full(len(ids), self._anchor, np.int32), measured)

    def review(self, now_s: float) -> None:
        """Bring `state` and `problem` up to date, and log a change once."""
        state, problem = self._judge(now_s)
        if problem != self.problem or (state in WORKING) != (self.state in WORKING):
            level = logging.WARNING if problem else logging.INFO
            log.log(
                level,
                "receiver %s on %s: %s",
                self.receiver.anchor,
                self.port.name,
                f"{state}: {problem}" if problem else "reading",
            )
        self.state, self.problem = state, problem

    def health(self, now_s: float) -> Dict[str, Any]:
        """The receiver's entry in `health`. Rates are means since the last call."""
        (then_s, reports, byte_count), self._counted = self._counted, (now_s, self.report_count, self.port.byte_count)
        span_s = now_s - then_s if now_s > then_s else math.inf
        return {
            "anchor": self.receiver.anchor,
            "port": self.port.name,
            "state": self.state,
            "problem": self.problem,
            "reports_per_s": round((self.report_count - reports) / span_s, 1),
            "link_share": round((self.port.byte_count - byte_count) * BITS_PER_BYTE / self.port.baud / span_s, 3),
            "reports": self.report_count,
            "bad_bytes": self.bad_byte_count,
        }

    def _judge(self, now_s: float) -> Tuple[str, Optional[str]]:
        if self.port.fd is None:
            return OFFLINE, self.port.problem
        if self._bad_bytes_on_end > GARBLED_BYTES:
            return (
                GARBLED,
                f'data but no valid frames. Check baud ({self.port.baud}) and protocol ("{self.receiver.protocol}")',
            )
        return STREAMING if now_s - self._reported_s < QUIET_S else IDLE, None
