"""A site's receivers as simulated boards on pseudo-terminals, for the real daemon to read."""

import contextlib
import os
import pty
import select
import threading
import time
import tty
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple

import numpy as np
import tomlkit

from blepos_edge.base.errors import UserError
from blepos_edge.base.files import replacing
from blepos_edge.config.document import make_paths_absolute, read_document
from blepos_edge.config.load import load_site
from blepos_edge.data.reports import Reports
from blepos_edge.simulation.boards import BOARDS
from blepos_edge.site import Receiver
from blepos_edge.sources.protocols.registry import PROTOCOLS

EXAMPLE_SITE = Path(__file__).with_name("demo.toml")
MAX_QUEUE_S = 0.1  # a board whose link is full keeps this much waiting, and drops the rest
TICK_S = 0.002  # frames that are due within one tick are written together, as a USB serial adapter would


class SimulatedPort:
    """A pseudo-terminal behind a link, as a real port is behind one in /dev/serial/by-id."""

    def __init__(self, link: Path) -> None:
        self.link = link
        self.lost_byte_count = 0  # written while the terminal's buffer was full
        self._fds: Optional[Tuple[int, int]] = None
        self.plug()

    def plug(self) -> None:
        """Appear, under a new device name."""
        self._fds = board_end, host_end = pty.openpty()
        tty.setraw(host_end)
        os.set_blocking(board_end, False)
        if self.link.is_symlink():
            self.link.unlink()  # left by a simulation that was killed
        self.link.symlink_to(os.ttyname(host_end))

    def unplug(self) -> None:
        fds, self._fds = self._fds, None
        if fds:
            self.link.unlink()
            for fd in fds:
                os.close(fd)

    @property
    def fd(self) -> Optional[int]:
        """The board's end."""
        fds = self._fds
        return fds[0] if fds else None

    def write(self, data: bytes) -> int:
        """Send what fits, and return how much that was."""
        fd, count = self.fd, 0
        with contextlib.suppress(OSError):
            count = 0 if fd is None else os.write(fd, data)
        self.lost_byte_count += len(data) - count
        return count


class Script(NamedTuple):
    """Reports as writes to ports, made ahead so that playing them costs next to nothing."""

    writes: List[Tuple[float, int, List[bytes]]]  # when, to which port, and which frames
    write_of_report: np.ndarray  # the index of the write that carries each report; -1 if none does


class Rig:
    """Writes a copy of a site file into `folder`, with its ports led to simulated boards. `site` is that copy.

    A site without receivers gets one for each anchor, and one without tags follows them all.
    tables: replace the site file's tables of the same names, except that `positioning` is merged.
    """

    FIRST_LINE = "# Written by blepos for simulated receivers, and written again each time that they start.\n"

    def __init__(self, site_path: Path, folder: Path, **tables: Any) -> None:
        original, document = load_site(site_path), read_document(site_path).unwrap()
        make_paths_absolute(document, site_path)
        if "positioning" in tables:
            tables["positioning"] = {**document.get("positioning", {}), **tables["positioning"]}
        document.update(tables)
        document["tag"] = document.get("tag") or [{"id": "*"}]
        document["receiver"] = document.get("receiver") or [
            {"protocol": "ublox" if anchor.angles == "direct" else "text", "anchor": anchor.id}
            for anchor in original.anchors
        ]
        for protocol in {receiver["protocol"] for receiver in document["receiver"]} - set(BOARDS):
            raise UserError(f'{site_path}: the protocol "{protocol}" has no simulated board. Use another to simulate.')
        self.ports = [SimulatedPort(folder / f"port{number}") for number in range(len(document["receiver"]))]
        for receiver, port in zip(document["receiver"], self.ports):
            receiver["port"] = str(port.link)
        with replacing(folder / "site.toml", copy_of=site_path) as file:
            file.write((self.FIRST_LINE + tomlkit.dumps(document)).encode())
        self.site = load_site(folder / "site.toml")
        self.boards = [BOARDS[each.protocol](each, number) for number, each in enumerate(self.site.receivers)]
        self._closing = threading.Event()
        self._answering = threading.Thread(target=self._keep_answering, name="boards", daemon=True)

    def __enter__(self) -> "Rig":
        self._answering.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._closing.set()
        self._answering.join()
        for port in self.ports:
            port.unplug()

    def script(self, reports: Reports, paced: bool = False) -> Script:
        """paced: hold each port to its baud rate, which a pseudo-terminal does not do by itself."""
        frames: Dict[Tuple[int, int], List[bytes]] = {}
        carried_by: Dict[int, Tuple[int, int]] = {}
        for number, (receiver, board) in enumerate(zip(self.site.receivers, self.boards)):
            byte_s, free_s = (
                paced * 10 / receiver.options.get("baud", PROTOCOLS[receiver.protocol].decoder.baud),
                -np.inf,
            )
            for row, time_s, sender, measured in self._heard_by(receiver, reports):
                if free_s - time_s <= MAX_QUEUE_S:
                    frame = board.frame(time_s, sender, measured)
                    free_s = max(free_s, time_s) + len(frame) * byte_s
                    key = (round(free_s / TICK_S), number)
                    frames.setdefault(key, []).append(frame)
                    carried_by[row] = min(key, carried_by.get(row, key))
        order = {key: index for index, key in enumerate(sorted(frames))}
        carriers = [order[carried_by[row]] if row in carried_by else -1 for row in range(reports.size)]
        return Script(
            [(tick * TICK_S, number, frames[tick, number]) for tick, number in order], np.array(carriers, int)
        )

    def _heard_by(self, receiver: Receiver, reports: Reports) -> Iterator[Tuple[int, float, str, List[float]]]:
        """The row, time, sender and measurements of each report that a receiver makes."""
        if receiver.tag:
            beacons = np.array([anchor.beacon or "" for anchor in self.site.anchors])[reports.anchor]
            rows = np.flatnonzero((reports.tag == receiver.tag.encode()) & (beacons != ""))
            senders = beacons[rows]
        else:
            rows = np.flatnonzero(reports.anchor == self.site.anchor_ids.index(str(receiver.anchor)))
            senders = reports.tag[rows].astype(str)
        return zip(rows.tolist(), reports.time_s[rows].tolist(), senders.tolist(), reports.measured[rows].tolist())

    def _keep_answering(self) -> None:
        while not self._closing.is_set():
            number_of = {port.fd: number for number, port in enumerate(self.ports) if port.fd is not None}
            with contextlib.suppress(OSError):  # a port was unplugged meanwhile
                for fd in select.select(list(number_of), [], [], 0.05)[0]:
                    self.ports[number_of[fd]].write(self.boards[number_of[fd]].hear(os.read(fd, 4096)))

    def play(self, script: Script, start_s: Optional[float] = None) -> np.ndarray:
        """Write a script at its own pace. Returns the Unix time just before each report was written, or NaN.

        start_s: the monotonic time of the script's time 0; by default, now.
        """
        start_s = time.monotonic() if start_s is None else start_s
        written_s = []
        for due_s, number, frames in script.writes:
            wait_s = start_s + due_s - time.monotonic()
            if wait_s > 0:
                time.sleep(wait_s)
            written_s.append(time.time())
            self.ports[number].write(self.boards[number].emit(frames))
        return np.array(written_s + [np.nan])[script.write_of_report]
