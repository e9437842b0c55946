"""The thread that empties the ports into their backlogs, since a tty's own buffer is small."""

import resource
import select
import threading
import time
from typing import List, Sequence, Tuple

from blepos_edge.base.errors import UserError
from blepos_edge.sources.serial.opening import OPENING_FILES
from blepos_edge.sources.serial.port import SETTLE_S, Port

READ_PAUSE_S = 0.006  # reads in bulk are cheap, and 1 Mbaud takes 41 ms to fill a tty's buffer
IDLE_POLL_S = 0.2
STALL_S = 0.5  # ports unread for this long mean that the whole process was held up
OTHER_FILES = 64  # the broker, the GPU, caches and libraries


def _allow_open_files(port_count: int) -> None:
    needed = port_count + OPENING_FILES + OTHER_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < needed:
        raise UserError(
            f"{port_count} receivers need {needed} open files, and the limit is {hard}. "
            "Raise it with `ulimit -n`, or with LimitNOFILE in the service's unit."
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, needed), hard))


class Reader:
    def __init__(self, ports: Sequence[Port]) -> None:
        _allow_open_files(len(ports))
        self._ports = ports
        self._lock = threading.RLock()
        self._closing = threading.Event()
        self._read_s = time.monotonic()
        self._longest_gap_s = 0.0  # between reads while bytes were flowing, since the last `catch_up`
        self._resting = True  # whether the thread is waiting for bytes, and not pausing between reads
        self._thread = threading.Thread(target=self._keep_reading, name="read ports", daemon=True)

    def start(self) -> None:
        """Open the ports, and give those that open at once the time to settle."""
        self._read_s = time.monotonic()
        for port in self._ports:
            port.start()
        time.sleep(0.05)
        self._thread.start()
        time.sleep(SETTLE_S)

    def close(self) -> None:
        self._closing.set()
        for port in self._ports:
            port.close()

    def follow(self, ports: Sequence[Port]) -> None:
        """Read these from now on. Those that it has been reading stay open."""
        with self._lock:
            earlier, self._ports = self._ports, ports
        for port in set(earlier).difference(ports):
            port.close()
        for port in set(ports).difference(earlier):
            port.start()

    def catch_up(self) -> Tuple[float, float]:
        """Read what is waiting now. Returns the time, and the longest gap between reads since the last call."""
        if not self._thread.is_alive():
            raise RuntimeError("the thread that reads the ports has died")
        with self._lock:
            self._read()
            gap_s = self._longest_gap_s
            self._longest_gap_s = 0.0
        return time.monotonic(), gap_s

    def _poll(self, timeout_s: float) -> List[Port]:
        """The ports that have bytes waiting or have hung up."""
        port_of = {port.fd: port for port in self._ports}
        poller = select.poll()
        for fd in port_of:
            if fd is not None:
                poller.register(fd, select.POLLIN)
        return [port_of[fd] for fd, _ in poller.poll(timeout_s * 1000)]

    def _read(self) -> bool:
        """Empty every port into its backlog, and return whether there was anything."""
        with self._lock:
            now_s = time.monotonic()
            ready = self._poll(0)
            for port in ready:
                port.read(stall_after_s=self._read_s + STALL_S)
            if ready and not self._resting:
                self._longest_gap_s = max(self._longest_gap_s, now_s - self._read_s)
            self._read_s = now_s
        return bool(ready)

    def _keep_reading(self) -> None:
        while not self._closing.is_set():
            self._resting = not self._read()
            if self._resting:
                self._poll(IDLE_POLL_S)
            else:
                time.sleep(READ_PAUSE_S)
