"""One serial port or TCP link: opened in the background, read in bulk, and opened again whenever it goes away."""

import collections
import contextlib
import ctypes
import errno
import math
import os
import termios
import threading
import time
from typing import Deque, List, NamedTuple, Optional, Tuple

from blepos_edge.sources.listener import STALE
from blepos_edge.sources.serial.opening import TCP, Wiring, connected, opened, why_closed, why_gone

RETRY_S = 0.5
SETTLE_S = 0.3  # what comes first after opening, or after a stall, lay in a buffer for an unknown time
MAX_BACKLOG_BYTES = 400_000  # four seconds of a 1 Mbaud link
_TTY_BUFFER_BYTES = 4000  # a read as long as this has probably left more behind

# Unlike os.read, calls through this keep the GIL. The reads never block, and in a busy window winning the GIL back
# after each of them took long enough for the ports to overflow.
_libc = ctypes.PyDLL(None, use_errno=True)  # type: ignore[arg-type]
_libc.read.argtypes, _libc.read.restype = [ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t], ctypes.c_ssize_t


class Backlog(NamedTuple):
    """What a port has read since it was last asked."""

    opening: int  # counts the times that the port was opened
    chunks: List[Tuple[float, bytes]]  # arrival time on the monotonic clock, and bytes
    after_loss: bool  # whether bytes were shed before the first chunk


class Port:
    """Its own thread opens it, since opening can block. Every other call returns at once, from any thread."""

    def __init__(self, name: str, wiring: Wiring) -> None:
        self.name = name
        self.baud = wiring.baud
        self.is_remote = name.startswith(TCP)
        self._wiring = wiring
        self._retry_s = -math.inf  # it is not opened again before then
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

    def hang_up(self, problem: str, pause_s: float = 0.0) -> None:
        """Close the port. Its thread then opens it again, after a short pause or this one."""
        with self._lock:
            self._retry_s = time.monotonic() + pause_s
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

    def waiting_s(self) -> Tuple[float, float]:
        """When the first and the last bytes of the backlog arrived."""
        with self._lock:
            return (self._chunks[0][0], self._chunks[-1][0]) if self._chunks else (STALE, STALE)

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
                    self.hang_up(why_gone(self.name))
                break
            parts.append(self._buffer[:count])  # type: ignore[arg-type]
        return b"".join(parts)

    def _keep_open(self) -> None:
        while not self._closing.is_set():
            try:
                with connected(self.name) if self.is_remote else opened(self.name, self._wiring) as fd:
                    with self._lock:
                        self.take()
                        self._hung_up.clear()
                        self._opening += 1
                        self.fd, self.problem, self.fresh_from_s = fd, None, time.monotonic() + SETTLE_S
                    if not self._closing.is_set():
                        self._hung_up.wait()
            except (OSError, ValueError, termios.error) as error:
                self.hang_up(why_closed(self.name, error))
            time.sleep(RETRY_S)  # on Python 3.6 an Event's time-out follows the wall clock, which can jump
            time.sleep(max(self._retry_s - time.monotonic(), 0.0))
