"""What the binary protocols share: frames without a checksum, and a board that the host must start."""

import abc
import math
from typing import Generator, List, NamedTuple, Optional, Tuple

from blepos_edge.data.health import FAILING
from blepos_edge.site import Receiver
from blepos_edge.sources.identity import Identities
from blepos_edge.sources.serial.decoder import Decoded, Decoder, Row, decoded

ANSWER_LIMIT_S = 1.0
RESET_LIMIT_S = 2.0
RETRY_S = (0.25, 0.5, 1.0, 2.0)  # after the first failure in a row, the second, and so on
PROBE_AFTER_S = 2.0  # without a frame for this long, the board is asked whether it still scans
PARTIAL_LIMIT_S = 0.1  # a frame that stays unfinished through this much silence was never one

NOT_A_FRAME, UNFINISHED = 0, 1 << 16  # what `frame_size` can say besides a size


class Request(NamedTuple):
    """One step of a conversation with a board."""

    name: str
    data: bytes  # to send
    answer: Optional[int]  # the key that the answer is known by; None just to let `limit_s` pass
    limit_s: float = ANSWER_LIMIT_S


Conversation = Generator[Request, int, None]  # yields requests, and is sent the status of each one's answer


class Refusal(Exception):
    """The board would not do what was asked."""


def insist(request: Request) -> Conversation:
    status = yield request
    if status:
        raise Refusal(f"it refused to {request.name} (status 0x{status:02X}). Check its firmware")


class FramedDecoder(Decoder):
    """Finds frames, and keeps a conversation going that starts the board and starts it again after any failure."""

    def __init__(self, receiver: Receiver, identities: Identities) -> None:
        super().__init__(receiver, identities)
        self.started = False
        self.in_step = True  # whether the last bytes were a frame
        self.heard_s = self._data_s = self.now_s = -math.inf
        self._buffer = b""
        self._failure_count = 0
        self._conversation: Optional[Conversation] = None
        self._request, self._deadline_s = Request("begin", b"", None), -math.inf
        self._to_send: List[bytes] = []

    @abc.abstractmethod
    def frame_size(self, buffer: bytes, at: int) -> int:
        """The size of the frame that begins at `at`; or NOT_A_FRAME, or UNFINISHED if it is too early to tell."""

    @abc.abstractmethod
    def take_frame(self, frame: bytes, end: int, rows: List[Row]) -> bool:
        """Act on a frame: add its reports to `rows`, or call `answered` or `restart`. False if it is malformed."""

    @abc.abstractmethod
    def start_up(self) -> Conversation:
        """From a reset to scanning."""

    @abc.abstractmethod
    def probe(self) -> Request:
        """A request that the board refuses while it is scanning, and so grants only if it has stopped."""

    def confirm_scan(self) -> Conversation:
        """What is asked of a board that has been quiet."""
        if (yield self.probe()) == 0:
            raise Refusal("it had stopped scanning, and is being started again")

    def chores(self) -> Conversation:
        """What there is to ask of a board that is scanning. `nudge` brings it forward."""
        yield from ()

    def finish(self, rows: List[Row]) -> Decoded:
        """The result of a call, from the rows that its frames gave."""
        return decoded(rows)

    def feed(self, data: bytes, now_s: float) -> Decoded:
        self.now_s, held, buffer = now_s, len(self._buffer), self._buffer + data
        if data:
            self._data_s = now_s
        give_up = now_s >= self._data_s + PARTIAL_LIMIT_S
        at, rows = 0, []  # type: int, List[Row]
        while at < len(buffer):
            size = self.frame_size(buffer, at)
            whole = at + size <= len(buffer) and size != UNFINISHED
            if not whole and not give_up:
                break
            if size and whole and self.take_frame(buffer[at : at + size], max(at + size - held, 0), rows):
                self.frame_count += 1
                at, self.in_step, self.heard_s = at + size, True, now_s
            else:
                self.bad_byte_count += 1
                at, self.in_step = at + 1, False
        self._buffer = buffer[at:]
        if now_s >= self._deadline_s:
            self._time_out()
        send, self._to_send = b"".join(self._to_send), []
        wake_s = min(self._deadline_s, self._data_s + PARTIAL_LIMIT_S if self._buffer else math.inf)
        return self.finish(rows)._replace(send=send, wake_s=wake_s)

    def skip(self) -> None:
        self.bad_byte_count += len(self._buffer)
        self._buffer, self.in_step = b"", False

    def awaits(self, answer: int) -> bool:
        return self._request.answer == answer

    def answered(self, answer: int, status: int) -> None:
        if self.awaits(answer):
            self._advance(status)

    def nudge(self) -> None:
        if self.started and self._request.answer is None:
            self._deadline_s = self.now_s

    def restart(self, problem: str) -> None:
        """Abandon the conversation, and begin again with a reset after a pause."""
        pause_s = RETRY_S[min(self._failure_count, len(RETRY_S) - 1)]
        self.started, self._conversation = False, None
        self.problem, self.problem_state = problem, FAILING
        self._failure_count += 1
        self._request, self._deadline_s = Request("pause", b"", None), self.now_s + pause_s

    def _time_out(self) -> None:
        if self._request.answer is None:
            self._advance(0)
        else:
            self.restart(f"no answer when asked to {self._request.name}. Check its firmware, baud and flow_control")

    def _advance(self, status: int) -> None:
        try:
            if self._conversation:
                self._request = self._conversation.send(status)
            else:
                self._conversation = self._converse()
                self._request = next(self._conversation)
        except Refusal as refusal:
            return self.restart(str(refusal))
        self._to_send.append(self._request.data)
        self._deadline_s = self.now_s + self._request.limit_s

    def _converse(self) -> Conversation:
        yield from self.start_up()
        self.started, self._failure_count = True, 0
        self.problem = self.problem_state = None
        while True:
            yield Request("listen", b"", None, PROBE_AFTER_S / 4)
            yield from self.chores()
            if self.now_s - self.heard_s > PROBE_AFTER_S:
                yield from self.confirm_scan()


def rssi_alone(rssi_dbm: int) -> Tuple[float, float, float]:
    return rssi_dbm, math.nan, math.nan
