"""How each receiver is doing, in a word and a remedy."""

import logging
import math
from typing import Optional, Sequence, Tuple

from blepos_edge.data.health import (
    FAIL,
    FAILING,
    GARBLED,
    IDLE,
    NOTE,
    OFFLINE,
    OK,
    SILENT,
    STARTING,
    STREAMING,
    SWAPPED,
    WORKING,
    Finding,
    ReceiverHealth,
)
from blepos_edge.sources.serial.holders import holders
from blepos_edge.sources.serial.link import Link

log = logging.getLogger(__name__)


QUIET_S = 5.0  # without a report for this long, a receiver is no longer streaming
SILENT_S = 7.0  # this long after its last second of bytes, while others stream, it is silent
REOPEN_S = 30.0  # how often a silent one is opened again
GARBLED_BYTES = 500  # more than a boot banner
RATE_SPAN_S = 2.0
FULL_SHARE, ROOMY_SHARE = 0.85, 0.7  # of a link, at which the warning comes and goes
BITS_PER_BYTE = 10  # 8N1
SILENT_REMEDY = "Check its power, firmware, baud and flow_control"


class Status:
    """idle_hint: why a board of this protocol may hear no tags."""

    def __init__(self, link: Link, idle_hint: str) -> None:
        self.link = link
        self.title = f"receiver {link.receiver.anchor or link.receiver.tag} on {link.port.name}"
        self.state = OFFLINE
        self.problem: Optional[str] = None
        self.reports_per_s = 0.0
        self.link_share = 0.0
        self._entered_id = link.receiver.options.get("board_id")
        self.board_id = self._entered_id  # the board that belongs here: as entered, or else the first one heard
        self._idle_hint = idle_hint
        self._full = False
        self._counted = (-math.inf, 0, 0)  # a time, with the counts of reports and bytes then
        self._missed_from_s = math.inf  # since when others have streamed while it sent nothing
        self._reopened_s = -math.inf

    def review(self, now_s: float, everyone: Sequence["Status"], any_streaming: bool) -> None:
        """Bring the state up to date, and log a change once."""
        self._measure(now_s)
        sending = self.link.data_s > now_s - 1.0
        if sending or not any_streaming or self.state == OFFLINE:
            self._missed_from_s = now_s
        if self.state == SILENT and not sending and self.link.port.problem in (None, self.problem):
            state, problem = self.state, self.problem  # a port that opens again proves nothing
        else:
            state, problem = self._judge(now_s, everyone)
        if state == SILENT and (self.state != SILENT or now_s - self._reopened_s > REOPEN_S):
            self._reopened_s = now_s
            self.link.port.hang_up(str(problem))
        if problem and problem != self.problem:
            log.warning("%s: %s: %s", self.title, state, problem)
        elif not problem and state in WORKING and (self.problem or self.state not in WORKING):
            log.info("%s: working", self.title)
        self.state, self.problem = state, problem

    def health(self) -> ReceiverHealth:
        link = self.link
        return ReceiverHealth(
            anchor=link.receiver.anchor,
            tag=link.receiver.tag,
            port=link.port.name,
            state=self.state,
            problem=self.problem,
            reports_per_s=round(self.reports_per_s, 1),
            link_share=round(self.link_share, 3),
            reports=link.report_count,
            bad_bytes=link.bad_byte_count,
        )

    def examine(self) -> Finding:
        """The verdict after a few seconds, which cannot wait for the patience of `review`."""
        link = self.link
        rivals = holders(link.port.name)
        if self.problem or rivals:
            problem = self.problem or "another program reads it too, and takes some of its bytes. Stop that program"
            return Finding(FAIL, "\nheld by ".join([f"{self.title}: {problem}", *rivals]))
        if self.state == STREAMING:
            return Finding(OK, f"{self.title}: {self._describe_stream()}")
        if link.bad_byte_count:
            return Finding(FAIL, f"{self.title}: {self._garbled()}")
        if self.state == IDLE and link.port.byte_count:
            return Finding(NOTE, f"{self.title}: alive, no tags. {self._idle_hint}")
        return Finding(FAIL, f"{self.title}: open, but silent. {SILENT_REMEDY}")

    def _describe_stream(self) -> str:
        link = self.link
        facts = [f"{self.reports_per_s:.0f} reports/s", f"link {self.link_share:.0%} full at {link.port.baud} baud"]
        if link.bad_byte_count:
            facts.append(f"{link.bad_byte_count} bad bytes")
        if link.poor_packet_count:
            facts.append(f"{link.poor_packet_count} packets without angles")
        if self.board_id:
            facts.append(f'board_id = "{self.board_id}"')
        return ", ".join(facts)

    def _garbled(self) -> str:
        link = self.link
        return f'data but no valid frames. Check baud ({link.port.baud}) and protocol ("{link.receiver.protocol}")'

    def _measure(self, now_s: float) -> None:
        link, (then_s, report_count, byte_count) = self.link, self._counted
        if now_s - then_s >= RATE_SPAN_S:
            self._counted = (now_s, link.report_count, link.port.byte_count)
            self.reports_per_s = (link.report_count - report_count) / (now_s - then_s)
            self.link_share = (link.port.byte_count - byte_count) * BITS_PER_BYTE / link.port.baud / (now_s - then_s)
            self._full = self.link_share > (ROOMY_SHARE if self._full else FULL_SHARE)

    def _judge(self, now_s: float, everyone: Sequence["Status"]) -> Tuple[str, Optional[str]]:
        link, decoder = self.link, self.link.decoder
        if link.port.fd is None:
            return OFFLINE, link.port.problem
        if link.bad_bytes_on_end > GARBLED_BYTES:
            return GARBLED, self._garbled()
        if decoder.problem:
            return SILENT if decoder.started else FAILING, decoder.problem
        if not decoder.started:
            return STARTING, None
        if now_s - self._missed_from_s > SILENT_S:
            return SILENT, f"it sends nothing while other receivers hear tags. {SILENT_REMEDY}"
        self.board_id = self.board_id or decoder.board_id
        if decoder.board_id and decoder.board_id.lower() != str(self.board_id).lower():
            owners = [other for other in everyone if str(other.board_id).lower() == decoder.board_id.lower()]
            if owners or self._entered_id:
                whose = f"that of {owners[0].title}" if owners else f"not {self.board_id}"
                return (
                    SWAPPED,
                    f"the board here is {whose}, so its reports are dropped. Check the cables, ports and board_id",
                )
        full = "its link is full, so reports are lost or late. Raise baud on the board and here, or slow the tags down"
        return STREAMING if now_s - link.reported_s < QUIET_S else IDLE, full if self._full else None
