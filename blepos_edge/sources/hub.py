"""The hub: owns every receiver's port, and hands out the listed tags' reports a window at a time."""

import resource
import select
import threading
import time
from typing import Any, Dict, List

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.data.reports import Reports, join_reports
from blepos_edge.site import Site
from blepos_edge.sources.gate import Gate
from blepos_edge.sources.serial.link import Link
from blepos_edge.sources.serial.port import OPENING_FILES, SETTLE_S, Port
from blepos_edge.sources.serial.status import STARTING, STREAMING, SWAPPED, WORKING, Status

READ_PAUSE_S = 0.006  # reads in bulk are cheap, and 1 Mbaud takes 41 ms to fill a tty's buffer
IDLE_POLL_S = 0.2
STALL_S = 0.5  # ports unread for this long mean that the whole process was held up
OTHER_FILES = 64  # the broker, the GPU, caches and libraries
MAX_AGE_S = 0.4  # an older report could not be in a position within 500 ms


def _allow_open_files(port_count: int) -> None:
    needed = port_count + OPENING_FILES + OTHER_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < needed:
        raise UserError(
            f"{port_count} receivers need {needed} open files, and the limit is {hard}. "
            "Raise it with `ulimit -n`, or with LimitNOFILE in the service's unit."
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, needed), hard))


class Hub:
    """A thread only moves bytes out of the ports, so that a busy window loses none. `collect` decodes them in bulk.

    max_age_s: `collect` drops reports that have waited longer. Those of unknown age are always dropped.
    """

    def __init__(self, site: Site, max_age_s: float = MAX_AGE_S) -> None:
        _allow_open_files(len(site.receivers))
        self._max_age_s = max_age_s
        self.links = [Link(receiver, site) for receiver in site.receivers]
        self.statuses = [Status(link) for link in self.links]
        self.longest_read_gap_s = 0.0  # between reads while bytes were flowing; its reader resets it
        self._gate = Gate(site)
        self._stale_count = self._swapped_count = 0
        self._read_lock, self._closing = threading.Lock(), threading.Event()
        self._read_s = time.monotonic()
        self._resting = True  # whether the reader is waiting for bytes, and not pausing between reads
        self._reader = threading.Thread(target=self._keep_reading, name="read ports", daemon=True)

    def __enter__(self) -> "Hub":
        """Open the ports, and give those that open at once the time to settle."""
        self._read_s = time.monotonic()
        for link in self.links:
            link.port.start()
        time.sleep(0.05)
        self._reader.start()
        time.sleep(SETTLE_S)
        return self

    def __exit__(self, *_: Any) -> None:
        self._closing.set()
        for link in self.links:
            link.port.close()

    @property
    def listening(self) -> bool:
        """Whether any receiver works."""
        return any(status.state in WORKING for status in self.statuses)

    @property
    def drops(self) -> Dict[str, int]:
        return {
            "bad_bytes": sum(link.bad_byte_count for link in self.links),
            "shed_bytes": sum(link.port.shed_byte_count for link in self.links),
            "poor_packets": sum(link.poor_packet_count for link in self.links),
            "swapped_reports": self._swapped_count,
            "stale_reports": self._stale_count,
            "unlisted_reports": self._gate.unlisted_count + sum(link.stranger_count for link in self.links),
            "impossible_reports": self._gate.impossible_count,
        }

    def wait_for_boards(self, limit_s: float) -> None:
        """Discard reports until the boards that need it have been started, or have failed to start."""
        give_up_s = time.monotonic() + limit_s
        self.collect()
        while time.monotonic() < give_up_s and any(status.state == STARTING for status in self.statuses):
            time.sleep(READ_PAUSE_S)
            self.collect()

    def collect(self) -> Reports:
        """The reports that have arrived since the last call, stamped from the monotonic clock."""
        if not self._reader.is_alive():
            raise RuntimeError("the thread that reads the ports has died")
        self._read()
        now_s = time.monotonic()
        any_streaming, parts = any(status.state == STREAMING for status in self.statuses), []
        for status in self.statuses:
            part = status.link.collect(now_s)
            status.review(now_s, self.statuses, any_streaming)
            if status.state == SWAPPED:
                self._swapped_count += part.size
            elif part.size:
                parts.append(part)
        reports = join_reports(parts)
        if not reports.size:
            return reports
        fresh = reports.time_s > now_s - self._max_age_s
        self._stale_count += reports.size - int(np.count_nonzero(fresh))
        kept = np.flatnonzero(self._gate.screen(reports) & fresh)
        return reports.take(kept[np.argsort(reports.time_s[kept], kind="stable")])

    def _poll(self, timeout_s: float) -> List[Port]:
        """The ports that have bytes waiting or have hung up."""
        ports = {link.port.fd: link.port for link in self.links}
        poller = select.poll()
        for fd in ports:
            if fd is not None:
                poller.register(fd, select.POLLIN)
        return [ports[fd] for fd, _ in poller.poll(timeout_s * 1000)]

    def _read(self) -> bool:
        """Empty every port into its backlog, and return whether there was anything."""
        with self._read_lock:
            now_s, ready = time.monotonic(), self._poll(0)
            for port in ready:
                port.read(self._read_s + STALL_S)
            if ready and not self._resting:
                self.longest_read_gap_s = max(self.longest_read_gap_s, now_s - self._read_s)
            self._read_s = now_s
        return bool(ready)

    def _keep_reading(self) -> None:
        while not self._closing.is_set():
            if self._read():
                self._resting = False
                time.sleep(READ_PAUSE_S)
            else:
                self._resting = True
                self._poll(IDLE_POLL_S)
