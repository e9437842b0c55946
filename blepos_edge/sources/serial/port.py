"""One serial port: opened in the background, read in bulk, and opened again whenever it goes away."""

import collections
import contextlib
import ctypes
import errno
import math
import os
import termios
import threading
import time
from typing import Deque, Iterator, List, NamedTuple, Optional, Tuple

import serial

RETRY_S = 0.5
SETTLE_S = 0.3  # what comes first after opening, or after a stall, lay in a buffer for an unknown time
STALE = -math.inf  # the arrival time given to such bytes
MAX_BACKLOG_BYTES = 400_000  # four seconds of a 1 Mbaud link
MAX_OPENING = 16  # devices that are opened at one time
OPENING_FILES = 5 * MAX_OPENING  # which pyserial holds meanwhile
_opening = threading.BoundedSemaphore(MAX_OPENING)
_TTY_BUFFER_BYTES = 4000  # a read as long as this has probably left more behind

# Unlike os.read, calls through this keep the GIL. The reads never block, and in a busy window winning the GIL back
# after each of them took long enough for the ports to overflow.
_libc = ctypes.PyDLL(None, use_errno=True)  # type: ignore[arg-type]
_libc.read.argtypes, _libc.read.restype = [ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t], ctypes.c_ssize_t

HELD = "another program holds it. Stop that program; for the service: sudo systemctl stop blepos-edge"
_REMEDIES = {
    errno.ENOENT: "there is no such port. Plug the receiver in, and check its name under /dev/serial/by-id",
    errno.EACCES: "permission denied. Add the user to the group dialout, and log in again",
    errno.EBUSY: HELD,
    errno.EAGAIN: HELD,
}


class Backlog(NamedTuple):
    """What a port has read since it was last asked."""

    opening: int  # counts the times that the port was opened
    chunks: List[Tuple[float, bytes]]  # arrival time on the monotonic clock, and bytes
    after_loss: bool  # whether bytes were shed before the first chunk


class Port:
    """Its own thread opens it, since opening can block. Every other call returns at once, from any thread."""

    def __init__(self, name: str, baud: int, flow_control: bool) -> None:
        self.name, self.baud, self._flow_control = name, baud, flow_control
        self.fd: Optional[int] = None  # None while it is closed
        self.problem: Optional[str] = None  # why it is closed, with the remedy; None before the first try
        self.fresh_from_s = math.inf
        self.byte_count = self.shed_byte_count = 0
        self._buffer = ctypes.create_string_buffer(16384)
        self._lock = threading.RLock()
        self._chunks: Deque[Tuple[float, bytes]] = collections.deque()
        self._backlog_bytes = self._opening = 0
        self._after_loss = False
        self._hung_up, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_open, name=f"open {name}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self.hang_up("closed")

    def hang_up(self, problem: str) -> None:
        """Close the port. Its thread then opens it again."""
        with self._lock:
            self.fd, self.problem = None, problem
            self._hung_up.set()

    def read(self, stall_after_s: float) -> None:
        """Move the waiting bytes to the backlog. Call it only when poll has just found the port readable.

        If the time is past `stall_after_s`, the process was held up, and the bytes are of unknown age.
        """
        with self._lock:
            data = self._read_waiting()
            now_s = time.monotonic()
            if now_s > stall_after_s:
                self.fresh_from_s = now_s + SETTLE_S
            if data:
                self._chunks.append((now_s if now_s >= self.fresh_from_s else STALE, data))
                self.byte_count += len(data)
                self._backlog_bytes += len(data)
            while self._backlog_bytes > MAX_BACKLOG_BYTES:
                shed = len(self._chunks.popleft()[1])
                self._backlog_bytes, self._after_loss = self._backlog_bytes - shed, True
                self.shed_byte_count += shed

    def take(self) -> Backlog:
        with self._lock:
            backlog = Backlog(self._opening, list(self._chunks), self._after_loss)
            self._chunks.clear()
            self._backlog_bytes, self._after_loss = 0, False
        return backlog

    def write(self, data: bytes) -> None:
        """Send what fits without waiting. A command that is lost is sent again when its answer is missed."""
        with self._lock, contextlib.suppress(OSError):
            if self.fd is not None:
                os.write(self.fd, data)

    def _read_waiting(self) -> bytes:
        if self.fd is None:
            return b""
        parts: List[bytes] = []
        while not parts or (len(parts[-1]) >= _TTY_BUFFER_BYTES and len(parts) < 16):
            count = _libc.read(self.fd, self._buffer, len(self._buffer))
            if count <= 0:
                failed = count < 0 and ctypes.get_errno() != errno.EAGAIN
                at_its_end = count == 0 and not parts  # poll found it readable, and yet it has nothing
                if failed or at_its_end:
                    self.hang_up("it went away. Check the cable")
                break
            parts.append(self._buffer[:count])  # type: ignore[arg-type]
        return b"".join(parts)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        """The port's descriptor, which is all that stays open.

        pyserial keeps four more for each device. With 256 ports, the broker's socket would then get a number above
        1,023, which paho's select() cannot take.
        """
        if self.name.startswith("socket://"):
            with serial.serial_for_url(self.name, timeout=0) as bridge:
                yield bridge.fileno()
            return
        with _opening, serial.Serial(
            self.name, self.baud, rtscts=self._flow_control, timeout=0, exclusive=True
        ) as port:
            fd = os.dup(port.fileno())  # the settings and the lock stay with the copy
        try:
            yield fd
        finally:
            with contextlib.suppress(termios.error):
                termios.tcflush(fd, termios.TCOFLUSH)  # or closing would wait 30 s for a board that holds CTS low
            os.close(fd)

    def _keep_open(self) -> None:
        while not self._closing.is_set():
            try:
                with self._opened() as fd:
                    with self._lock:
                        self.take()
                        self._hung_up.clear()
                        self._opening += 1
                        self.fd, self.problem, self.fresh_from_s = fd, None, time.monotonic() + SETTLE_S
                    if not self._closing.is_set():
                        self._hung_up.wait()
            except (OSError, ValueError, termios.error) as error:
                self.hang_up(
                    _REMEDIES.get(
                        getattr(error, "errno", 0),
                        f"{error}. Check the port's name, and that it is a serial port or a bridge",
                    )
                )
            time.sleep(RETRY_S)  # on Python 3.6 an Event's time-out follows the wall clock, which can jump
