"""A site's receivers as simulated boards on pseudo-terminals, for the real daemon to read."""

import contextlib
import os
import pty
import time
import tty
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

import numpy as np
import tomlkit

from blepos_edge.reports import Reports
from blepos_edge.simulation.boards import BOARDS
from blepos_edge.site import load_site
from blepos_edge.site.file import read_document

EXAMPLE_SITE = Path(__file__).with_name("demo.toml")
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
        self.link.symlink_to(os.ttyname(host_end))

    def unplug(self) -> None:
        fds, self._fds = self._fds, None
        if fds:
            self.link.unlink()
            for fd in fds:
                os.close(fd)

    def write(self, data: bytes) -> int:
        """Send what fits, and return how much that was."""
        fds, count = self._fds, 0
        with contextlib.suppress(OSError):
            count = os.write(fds[0], data) if fds else 0
        self.lost_byte_count += len(data) - count
        return count


class Script(NamedTuple):
    """Reports as writes to ports, made ahead so that playing them costs next to nothing."""

    writes: List[Tuple[float, int, bytes]]  # when, to which port, and what
    write_of_report: np.ndarray  # the index of the write that carries each report; -1 if no receiver sends it


class Rig:
    """Writes a copy of a site file into `folder`, with its ports led to simulated boards. `site` is that copy.

    A site without receivers gets one for each anchor, and one without tags follows them all.
    tables: replace the site file's tables of the same names, except that `positioning` is merged.
    """

    def __init__(self, site_path: Path, folder: Path, **tables: Any) -> None:
        original, document = load_site(site_path), read_document(site_path).unwrap()
        if original.positioning.model:
            document["positioning"]["model"] = str(original.positioning.model.resolve())
        document.setdefault("positioning", {}).update(tables.pop("positioning", {}))
        document.update(tables)
        document["tag"] = document.get("tag") or [{"id": "*"}]
        document["receiver"] = document.get("receiver") or [
            {"protocol": "ublox" if anchor.angles == "direct" else "text", "anchor": anchor.id}
            for anchor in original.anchors
        ]
        self.ports = [SimulatedPort(folder / f"port{number}") for number in range(len(document["receiver"]))]
        for receiver, port in zip(document["receiver"], self.ports):
            receiver["port"] = str(port.link)
        (folder / "site.toml").write_text(tomlkit.dumps(document), encoding="utf-8")
        self.site = load_site(folder / "site.toml")
        self.boards = [BOARDS[receiver.protocol](number) for number, receiver in enumerate(self.site.receivers)]

    def __enter__(self) -> "Rig":
        return self

    def __exit__(self, *_: Any) -> None:
        for port in self.ports:
            port.unplug()

    def script(self, reports: Reports) -> Script:
        frames: Dict[Tuple[int, int], List[bytes]] = {}
        carried_by: Dict[int, Tuple[int, int]] = {}
        for number, (receiver, board) in enumerate(zip(self.site.receivers, self.boards)):
            rows = np.flatnonzero(reports.anchor == self.site.anchor_ids.index(receiver.anchor))
            own = reports.take(rows)
            for row, time_s, tag_id, measured in zip(
                rows.tolist(), own.time_s.tolist(), own.tag.tolist(), own.measured.tolist()
            ):
                key = carried_by[row] = (round(time_s / TICK_S), number)
                frames.setdefault(key, []).append(board.frame(time_s, tag_id.decode(), measured))
        order = {key: index for index, key in enumerate(sorted(frames))}
        writes = [(tick * TICK_S, number, b"".join(frames[tick, number])) for tick, number in order]
        return Script(
            writes, np.array([order[carried_by[row]] if row in carried_by else -1 for row in range(reports.size)], int)
        )

    def play(self, script: Script, start_s: Optional[float] = None) -> np.ndarray:
        """Write a script at its own pace. Returns the Unix time just before each report was written, or NaN.

        start_s: the monotonic time of the script's time 0; by default, now.
        """
        start_s = time.monotonic() if start_s is None else start_s
        written_s = []
        for due_s, number, data in script.writes:
            wait_s = start_s + due_s - time.monotonic()
            if wait_s > 0:
                time.sleep(wait_s)
            written_s.append(time.time())
            self.ports[number].write(data)
        return np.array(written_s + [np.nan])[script.write_of_report]
