"""Judging a receiver on a serial port or a TCP link, and opening its port again when that may help."""

import math
from typing import Optional, Sequence

from blepos_edge.data.health import FAIL, GARBLED, OFFLINE, SILENT, STARTING, STREAMING, SWAPPED, Finding
from blepos_edge.sources.serial.holders import holders
from blepos_edge.sources.serial.link import Link
from blepos_edge.sources.source import Protocol
from blepos_edge.sources.status import OVERDUE, Status, Verdict

QUIET_S = 5.0
REOPEN_S = 30.0  # how often a silent one is opened again
FULL_SHARE, ROOMY_SHARE = 0.85, 0.7  # of a link, at which the warning comes and goes
BITS_PER_BYTE = 10  # 8N1
SILENT_REMEDY = "Check its power, firmware, baud and flow_control"
FULL = "its link is full, so reports are lost or late. Raise baud on the board and here, or slow the tags down"
RECONNECTING = "it has gone quiet, and is being connected afresh in case it has restarted"


class LinkStatus(Status):
    def __init__(self, link: Link, protocol: Protocol) -> None:
        super().__init__(link.listener, protocol, QUIET_S)
        self.link = link
        self._entered_id = link.receiver.options.get("board_id")
        self.board_id = self._entered_id  # the board that belongs here: as entered, or else the first one heard
        self._full = False
        self._counted_bytes = 0
        self._reopened_s = -math.inf

    def review(self, now_s: float, everyone: Sequence["LinkStatus"]) -> None:
        """Bring the state up to date."""
        link = self.link
        self._measure(now_s)
        if link.port.is_remote:
            self._watch_connection(now_s)
        sending = link.data_s > now_s - 1.0
        if self.state == SILENT and not sending and link.port.problem in (None, self.problem):
            state, problem = self.state, self.problem  # a port that opens again proves nothing
        else:
            state, problem = self._judge(now_s, everyone)
        if state == SILENT and now_s - max(self._reopened_s, self._spared_from_s()) > REOPEN_S:
            self._reopened_s = now_s
            self.listener.expectation.forget()
            link.port.hang_up(str(problem))
        elif state != SILENT:
            self._reopened_s = -math.inf
        self.settle(state, problem)

    def examine(self) -> Finding:
        """The verdict after a few seconds, which cannot wait for the patience of `review`."""
        link = self.link
        rivals = holders(link.port.name)
        if rivals:
            problem = self.problem or "another program reads it too, and takes some of its bytes. Stop that program"
            return Finding(FAIL, "\nheld by ".join([f"{self.title}: {problem}", *rivals]))
        if not self.problem and self.state != STREAMING and link.noise.seconds > 1:
            return Finding(FAIL, f"{self.title}: {self._garbled()}")
        if not self.problem and self.state in (STARTING, OFFLINE):
            return Finding(FAIL, f"{self.title}: no answer. {SILENT_REMEDY}")
        facts = [f"link {self.link_share:.0%} full at {link.port.baud} baud"] if link.port.baud else []
        if link.poor_packet_count:
            facts.append(f"{link.poor_packet_count} packets without angles")
        if self.board_id:
            facts.append(f'board_id = "{self.board_id}"')
        return self.finding(facts)

    def _spared_from_s(self) -> float:
        """A board that has never sent a byte may only be unable to answer, so its port is not closed at once."""
        return -math.inf if self.link.port.byte_count else self.link.opened_s

    def _watch_connection(self, now_s: float) -> None:
        """A bridge that restarts leaves a connection that is open and quiet, and only a new one shows that."""
        link = self.link
        if link.decoder.has_one_client:
            self.listener.alive_s = self.listener.reported_s
            return
        has_sent = link.data_s >= link.opened_s
        self.listener.alive_s = link.data_s if has_sent else math.inf  # then TCP's keep-alive watches it
        quiet_s = now_s - link.data_s
        if has_sent and link.port.fd is not None and quiet_s > QUIET_S:
            if quiet_s > self.listener.expectation.quiet_limit_s + self.listener.lateness.lag_s(now_s):
                link.port.hang_up(RECONNECTING)

    def _garbled(self) -> str:
        link = self.link
        return f'data but no valid frames. Check baud ({link.port.baud}) and protocol ("{link.receiver.protocol}")'

    def _measure(self, now_s: float) -> None:
        port = self.link.port
        self.bad_byte_count = self.link.bad_byte_count
        span_s = self.measure_rate(now_s)
        if span_s and port.baud:
            self.link_share = (port.byte_count - self._counted_bytes) * BITS_PER_BYTE / port.baud / span_s
            self._counted_bytes = port.byte_count
            self._full = self.link_share > (ROOMY_SHARE if self._full else FULL_SHARE)

    def _judge(self, now_s: float, everyone: Sequence["LinkStatus"]) -> Verdict:
        link, decoder = self.link, self.link.decoder
        if link.port.fd is None:
            return OFFLINE, link.port.problem
        if link.noise.is_garble and decoder.problem_state != GARBLED:
            return GARBLED, self._garbled()
        if decoder.problem and decoder.problem_state:
            return decoder.problem_state, decoder.problem
        if not decoder.started:
            return STARTING, None
        if self.listener.expectation.overdue and not decoder.has_one_client:
            return SILENT, f"{OVERDUE}. {SILENT_REMEDY}"
        swapped = self._swapped(everyone)
        if swapped:
            return SWAPPED, swapped
        full = ". ".join(filter(None, [FULL, self.protocol.advice])) if self._full else None
        return self.judge_reports(now_s, full or decoder.problem)

    def _swapped(self, everyone: Sequence["LinkStatus"]) -> Optional[str]:
        heard_id = self.link.decoder.board_id
        self.board_id = self.board_id or heard_id
        if not heard_id or heard_id.lower() == str(self.board_id).lower():
            return None
        owners = [other for other in everyone if str(other.board_id).lower() == heard_id.lower()]
        if not owners and not self._entered_id:
            return None
        whose = f"that of {owners[0].title}" if owners else f"not {self.board_id}"
        return f"the board here is {whose}, so its reports are dropped. Check the cables, ports and board_id"
