"""How a receiver is doing, in a word and a remedy. Each source judges that in its own way."""

import logging
import math
from typing import List, Optional, Tuple

from blepos_edge.data.health import (
    FAIL,
    IDLE,
    LAGGING,
    NOTE,
    OFFLINE,
    OK,
    STARTING,
    STREAMING,
    WORKING,
    Finding,
    ReceiverHealth,
)
from blepos_edge.sources.lateness import LATEST_S
from blepos_edge.sources.listener import Listener
from blepos_edge.sources.source import Protocol

log = logging.getLogger(__name__)

RATE_SPAN_S = 2.0
OVERDUE = "it has gone quiet while other receivers hear tags that it heard well"

Verdict = Tuple[str, Optional[str]]  # a state, and the problem with its remedy


class Status:
    """quiet_s: without a report for this long, the receiver is no longer streaming."""

    def __init__(self, listener: Listener, protocol: Protocol, quiet_s: float) -> None:
        self.listener = listener
        self.protocol = protocol
        self.state = OFFLINE
        self.problem: Optional[str] = None
        self.link_share = 0.0
        self.bad_byte_count = 0
        self._quiet_s = quiet_s
        self._reports_per_s = 0.0
        self._counted_s = -math.inf
        self._counted_reports = 0

    @property
    def title(self) -> str:
        receiver = self.listener.receiver
        return f"receiver {receiver.anchor or receiver.tag} on {receiver.place}"

    def health(self) -> ReceiverHealth:
        receiver = self.listener.receiver
        return ReceiverHealth(
            anchor=receiver.anchor,
            tag=receiver.tag,
            port=receiver.place,
            state=self.state,
            problem=self.problem,
            reports_per_s=round(self._reports_per_s, 1),
            link_share=round(self.link_share, 3),
            lag_s=round(self.listener.lateness.lag_s(self._counted_s), 1),
            reports=self.listener.report_count,
            bad_bytes=self.bad_byte_count,
        )

    def finding(self, facts: List[str]) -> Finding:
        """For `doctor`. facts: what to say of a receiver that streams, besides its rate."""
        if self.problem:
            return Finding(FAIL, f"{self.title}: {self.problem}")
        if self.state != STREAMING:
            return Finding(NOTE, f"{self.title}: alive, no tags. {self.protocol.idle_hint}")
        facts = [f"{self._reports_per_s:.0f} reports/s", *facts]
        if self.bad_byte_count:
            facts.append(f"{self.bad_byte_count} bad bytes")
        return Finding(OK, f"{self.title}: {', '.join(facts)}")

    def measure_rate(self, now_s: float) -> float:
        """Returns the span that was measured over; 0 if it is too early."""
        span_s = now_s - self._counted_s
        if span_s < RATE_SPAN_S:
            return 0.0
        self._reports_per_s = (self.listener.report_count - self._counted_reports) / span_s
        self._counted_s = now_s
        self._counted_reports = self.listener.report_count
        return span_s

    def judge_reports(self, now_s: float, problem: Optional[str] = None) -> Verdict:
        """The verdict on a receiver that is there. problem: what else keeps it from working well."""
        lateness = self.listener.lateness
        lag = lateness.problem(now_s)
        if lag and lateness.behind_s > LATEST_S:
            return LAGGING, lag
        return STREAMING if now_s - self.listener.reported_s < self._quiet_s else IDLE, problem or lag

    def settle(self, state: str, problem: Optional[str]) -> None:
        """Take up a verdict, and log a change once. A new start does not yet show that a problem has gone."""
        if state == STARTING and self.problem:
            return
        if problem and problem != self.problem:
            log.warning("%s: %s: %s", self.title, state, problem)
        elif not problem and state in WORKING and (self.problem or self.state not in WORKING):
            log.info("%s: working", self.title)
        self.state = state
        self.problem = problem
