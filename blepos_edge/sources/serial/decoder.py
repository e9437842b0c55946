"""What a protocol's decoder is: bytes and the time in; reports, bytes to send and when to call again out."""

import abc
import math
from typing import NamedTuple, Optional, Sequence, Tuple

import numpy as np

from blepos_edge.data.reports import TAG_ID
from blepos_edge.site import Receiver
from blepos_edge.sources.identity import Identities

Row = Tuple[int, bytes, Tuple[float, float, float]]  # one report of a Decoded


class Decoded(NamedTuple):
    """The reports that one call completed, a row each, and what the decoder wants next."""

    ends: np.ndarray  # how many of the call's bytes had arrived when the report was whole
    ids: np.ndarray  # TAG_ID
    measured: np.ndarray  # float32 (reports, 3)
    send: bytes = b""
    wake_s: float = math.inf  # call again by then, even with no bytes
    clock_s: Optional[np.ndarray] = None  # when the board made each report, by a clock of its own
    hang_up_s: Optional[float] = None  # close the port, because of the decoder's problem, and leave it for this long


def decoded(rows: Sequence[Row]) -> Decoded:
    ends, ids, measured = zip(*rows) if rows else ((), (), ())
    with np.errstate(over="ignore"):
        return Decoded(np.array(ends, np.int64), np.array(ids, TAG_ID), np.array(measured, np.float32).reshape(-1, 3))


class Decoder(abc.ABC):
    """One is made each time that a port opens. It does no I/O, never raises, and holds a bounded number of bytes."""

    baud = 115200  # the protocol's defaults
    flow_control = False
    has_one_client = False  # whether a new connection could take the receiver from another program

    def __init__(self, receiver: Receiver, identities: Identities) -> None:
        """Its protocol's own keys are in `receiver.options`."""
        self.identities = identities
        self.started = True  # False until a board that needs a start-up sequence has been through it
        self.problem: Optional[str] = None  # what is wrong with the board, with the remedy
        self.problem_state: Optional[str] = None  # the state that this puts it in; None if it still works
        self.board_id: Optional[str] = None  # what the board last called itself, if its frames say
        # These three are totals.
        self.frame_count = 0  # well-formed frames, with or without a report
        self.bad_byte_count = 0
        self.poor_packet_count = 0  # packets whose samples gave no angles

    @classmethod
    def with_files_read(cls, receiver: Receiver) -> Receiver:
        """The receiver, with what its files hold among its options. It is called once, and may raise UserError."""
        return receiver

    def warm_up(self) -> None:
        """Compile or load the decoder's kernels."""
        self.feed(b"", 0.0)

    @abc.abstractmethod
    def feed(self, data: bytes, now_s: float) -> Decoded:
        """Take the next bytes. How a stream is split into calls changes nothing."""

    @abc.abstractmethod
    def skip(self) -> None:
        """Hear that bytes were lost before the next ones, so that two halves are never joined into one frame."""


class LineDecoder(Decoder):
    """A decoder for a protocol of text lines, which end in CR, LF or both."""

    max_line_bytes = 1024

    def __init__(self, receiver: Receiver, identities: Identities) -> None:
        super().__init__(receiver, identities)
        self._tail = b""

    @abc.abstractmethod
    def parse(self, lines: bytes) -> Decoded:
        """Decode whole lines that each end in LF, and count them as frames or as bad bytes."""

    def feed(self, data: bytes, now_s: float) -> Decoded:
        held, text = len(self._tail), self._tail + data.replace(b"\r", b"\n")
        cut = text.rfind(b"\n") + 1
        self._tail = text[cut:]
        if len(self._tail) > self.max_line_bytes:
            self.skip()
        result = self.parse(text[:cut])
        return result._replace(ends=result.ends - held)

    def skip(self) -> None:
        self.bad_byte_count += max(len(self._tail) - 1, 0)
        self._tail = b"\0"  # no protocol's line starts like this, so the rest of the broken one is refused
