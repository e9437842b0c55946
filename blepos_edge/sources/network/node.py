"""Judging a receiver that cannot be asked anything, and is known only by its messages."""

import collections
import math
from typing import Deque, List, Optional, Sequence

from blepos_edge.data.health import FAIL, OFFLINE, SILENT, STARTING, Finding, ReceiverHealth
from blepos_edge.sources.listener import Listener
from blepos_edge.sources.source import Protocol, Source
from blepos_edge.sources.status import OVERDUE, Status, Verdict

QUIET_S = 15.0  # three of ESPresense's usual intervals
FIRST_WORD_S = 20.0
MISSED_HEARTBEATS = 3
LEAST_SILENCE_S = 8.0
REMEDY = "Check its power and its network"


class Node(Status):
    """heartbeat_s: as in Format. unheard: the remedy if nothing ever comes."""

    def __init__(self, listener: Listener, protocol: Protocol, heartbeat_s: float, unheard: str) -> None:
        super().__init__(listener, protocol, QUIET_S)
        self.state = STARTING
        self._usual_heartbeat_s = heartbeat_s
        self._unheard = f"nothing has come from it. {unheard}"
        self._beats_s: Deque[float] = collections.deque(maxlen=3)
        self._silence_limit_s = max(MISSED_HEARTBEATS * heartbeat_s, LEAST_SILENCE_S)
        self._has_heartbeat = False
        self._online: Optional[bool] = None
        self._heard_s = -math.inf
        self._listening_s = math.inf  # since when its messages could have come

    def hear(self, time_s: float, heartbeat: bool = False) -> None:
        """Take a sign of life."""
        self._heard_s = time_s
        if self._online is False:
            self._online = None
        if heartbeat:
            self._note_heartbeat(time_s)

    def announce(self, online: bool) -> None:
        self._online = online

    def cut_off(self, problem: Optional[str]) -> None:
        """In place of `review`, while the way to it is down. Without a problem, that is still being set up."""
        self._online = None
        self._heard_s = -math.inf
        self._listening_s = math.inf
        self.listener.expectation.forget()
        self.settle(OFFLINE if problem else STARTING, problem)

    def review(self, now_s: float, vouched_s: float = -math.inf) -> None:
        """vouched_s: until when the broker would have told of its death, if it has a will there."""
        if math.isinf(self._listening_s):
            self._listening_s = now_s
            self.problem = self.problem and f"it has not been heard since the way to it came back. {REMEDY}"
        self.measure_rate(now_s)
        lives_by_will = self._online and not self._has_heartbeat and self._heard_s > -math.inf
        self.listener.alive_s = vouched_s if lives_by_will else self._heard_s - self.listener.lateness.behind_s
        self.settle(*self._judge(now_s))

    def examine(self) -> Finding:
        if self.state == STARTING:
            return Finding(FAIL, f"{self.title}: {self._unheard}")
        return self.finding([])

    def _note_heartbeat(self, time_s: float) -> None:
        """Its interval may have been changed. An outage lengthens only one gap, so the shorter of two counts."""
        self._has_heartbeat = True
        self._beats_s.append(time_s)
        if len(self._beats_s) == self._beats_s.maxlen:
            first_s, second_s, third_s = self._beats_s
            interval_s = max(min(second_s - first_s, third_s - second_s), self._usual_heartbeat_s)
            self._silence_limit_s = max(MISSED_HEARTBEATS * interval_s, LEAST_SILENCE_S)

    def _judge(self, now_s: float) -> Verdict:
        if self._online is False:
            return OFFLINE, f"the broker says that it has gone. {REMEDY}"
        if self._heard_s == -math.inf:
            if now_s - self._listening_s > max(FIRST_WORD_S, self._silence_limit_s if self._online else 0.0):
                return SILENT, self._unheard
            if not self._online:
                return STARTING, None
        elif self._has_heartbeat:
            if now_s - self._heard_s > self._silence_limit_s:
                return SILENT, f"its regular messages have stopped. {REMEDY}"
        elif self.listener.expectation.overdue and not self._online:
            return SILENT, f"{OVERDUE}. {REMEDY}"
        return self.judge_reports(now_s)


class NodeSource(Source):
    """A source whose receivers are nodes."""

    nodes: Sequence[Node]

    def states(self) -> List[str]:
        return [node.state for node in self.nodes]

    def is_starting(self) -> bool:
        """A node cannot be hurried."""
        return False

    def health(self) -> List[ReceiverHealth]:
        return [node.health() for node in self.nodes]

    def examine(self) -> List[Finding]:
        return [node.examine() for node in self.nodes]
