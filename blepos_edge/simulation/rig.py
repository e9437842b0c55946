"""A site's receivers as simulated boards and nodes, for the real daemon to read."""

import base64
import contextlib
import os
import re
import select
import threading
import time
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple, Type

import numpy as np
import tomlkit

from blepos_edge.base.errors import UserError
from blepos_edge.base.files import replacing
from blepos_edge.broker.connection import Connection
from blepos_edge.config.document import make_paths_absolute, read_document
from blepos_edge.config.load import load_site
from blepos_edge.data.reports import Reports
from blepos_edge.simulation.boards import BOARDS, Board
from blepos_edge.simulation.broker import free_port
from blepos_edge.simulation.nodes import NODES, Node
from blepos_edge.simulation.ports import BrokerTopics, Port, TcpServer, Terminal, UdpSender
from blepos_edge.simulation.proxy import EsphomeProxy
from blepos_edge.site import Mqtt, Receiver

EXAMPLE_SITE = Path(__file__).with_name("demo.toml")
EXAMPLE_HOUSE = Path(__file__).with_name("house.toml")
TWINS: Dict[str, Type[Board]] = {**BOARDS, **NODES, "esphome": EsphomeProxy}
MAX_QUEUE_S = 0.1  # a board whose link is full keeps this much waiting, and drops the rest
TICK_S = 0.002  # frames that are due within one tick are written together, as a USB serial adapter would
CONNECT_WAIT_S = 2.0


class Script(NamedTuple):
    """Reports as writes to ports, made ahead so that playing them costs next to nothing."""

    writes: List[Tuple[float, int, List[bytes]]]  # when, to which port, and which frames
    write_of_report: np.ndarray  # the index of the write that carries each report; -1 if none does


class Rig:
    """Writes a copy of a site file into `folder`, with its ports led to simulated boards. `site` is that copy.

    Simulated nodes publish on the site's broker below `simulated`, where nobody takes them for real ones.
    A site without receivers gets one for each anchor, and one without tags follows them all.
    tables: replace the site file's tables of the same names, except that `positioning` is merged.
    """

    FIRST_LINE = "# Written by blepos for simulated receivers, and written again each time that they start.\n"

    def __init__(self, site_path: Path, folder: Path, **tables: Any) -> None:
        original, document = load_site(site_path), read_document(site_path).unwrap()
        make_paths_absolute(document, site_path)
        if "history" in document:
            document["history"]["file"] = "history.sqlite"  # beside the copy, so the real one gets nothing simulated
        if "positioning" in tables:
            tables["positioning"] = {**document.get("positioning", {}), **tables["positioning"]}
        document.update(tables)
        document["tag"] = document.get("tag") or [{"id": "*"}]
        document["receiver"] = document.get("receiver") or [
            {"protocol": "ublox" if anchor.angles == "direct" else "text", "anchor": anchor.id}
            for anchor in original.anchors
        ]
        for protocol in {receiver["protocol"] for receiver in document["receiver"]} - set(TWINS):
            raise UserError(f'{site_path}: the protocol "{protocol}" has no simulated board. Use another to simulate.')
        self._folder = folder
        self._udp_port = free_port()
        prefix = document.get("mqtt", {}).get("topic_prefix", Mqtt().topic_prefix)
        self._root = f"{prefix}/{document['site']['name']}/simulated"
        ports = [self._lead_away(receiver, number) for number, receiver in enumerate(document["receiver"])]
        with replacing(folder / "site.toml", copy_of=site_path) as file:
            file.write((self.FIRST_LINE + tomlkit.dumps(document)).encode())
        self.site = load_site(folder / "site.toml")
        self.boards = [TWINS[each.protocol](each, number) for number, each in enumerate(self.site.receivers)]
        self._connection = Connection(self.site.mqtt) if None in ports else None
        self.ports: List[Any] = [port or self._topics_of(board) for port, board in zip(ports, self.boards)]
        self._lock = threading.Lock()  # keeps a board's bytes in the order in which it made them
        self._closing = threading.Event()
        self._answering = threading.Thread(target=self._keep_answering, name="boards", daemon=True)

    def __enter__(self) -> "Rig":
        if self._connection:
            self._connection.start()
            self._connection.wait_until_up(CONNECT_WAIT_S)
        self._answering.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._closing.set()
        self._answering.join()
        for port in self.ports:
            port.unplug()
            if isinstance(port, BrokerTopics):
                port.announce(b"")
        if self._connection:
            self._connection.close()
            self._connection.client.loop_stop()

    def _lead_away(self, receiver: Dict[str, Any], number: int) -> Optional[Port]:
        """Change a receiver's table so that nothing real is touched. Returns its port, unless it is on the broker."""
        protocol = receiver["protocol"]
        if protocol in NODES:
            receiver["node"] = re.sub("[+#/]", "_", receiver["node"])
            own_levels = f"/{receiver['node']}/BTtoMQTT" if protocol == "openmqttgateway" else ""
            receiver["topic"] = f"{self._root}/{protocol}{own_levels}"
            return None
        port: Any
        if protocol == "esphome":
            port = TcpServer()
            if "key_file" in receiver:
                receiver["key_file"] = str(self._folder / f"port{number}.key")
                Path(receiver["key_file"]).write_bytes(base64.b64encode(os.urandom(32)))
        elif receiver.get("port", "").startswith("udp://"):
            port = UdpSender(self._udp_port)
            receiver.setdefault("board_id", f"board{number}")
        else:
            port = Terminal(self._folder / f"port{number}")
        receiver["port"] = str(port.link) if isinstance(port, Terminal) else port.url
        return port

    def _topics_of(self, board: Board) -> Port:
        assert self._connection and isinstance(board, Node)
        return BrokerTopics(self._connection, board)

    def script(self, reports: Reports, paced: bool = False) -> Script:
        """paced: hold each port to its baud rate, which a pseudo-terminal does not do by itself."""
        frames: Dict[Tuple[int, int], List[bytes]] = {}
        carried_by: Dict[int, Tuple[int, int]] = {}
        for number, (receiver, board) in enumerate(zip(self.site.receivers, self.boards)):
            baud = receiver.options.get("baud", board.baud) if paced else 0
            byte_s = 10 / baud if baud else 0.0
            free_s = -np.inf
            for row, time_s, sender, measured in self._heard_by(receiver, reports):
                frame = board.frame(time_s, sender, measured) if free_s - time_s <= MAX_QUEUE_S else b""
                if frame:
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
            with contextlib.suppress(OSError, ValueError):  # a port was unplugged meanwhile
                for fd in select.select(list(number_of), [], [], 0.05)[0]:
                    self._answer(self.ports[number_of[fd]], self.boards[number_of[fd]])
            for port, board in zip(self.ports, self.boards):
                if isinstance(board, Node):
                    with self._lock:
                        port.write(board.tick(time.monotonic()))

    def _answer(self, port: Port, board: Board) -> None:
        data = port.read()
        with self._lock:
            port.write(board.reboot() if data is None else board.hear(data))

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
            with self._lock:
                self.ports[number].write(self.boards[number].emit(frames))
        return np.array(written_s + [np.nan])[script.write_of_report]
