"""The source for boards whose lines come as UDP datagrams. Several share an address, and each line names its board."""

import collections
import contextlib
import errno
import json
import socket
import threading
import time
from typing import Any, Dict, Iterator, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from blepos_edge.data.health import NOTE, Drops, Finding
from blepos_edge.data.reports import NO_REPORTS, Reports, join_reports
from blepos_edge.site import Site
from blepos_edge.sources.listener import Listener
from blepos_edge.sources.network.mailbox import Mailbox
from blepos_edge.sources.network.node import Node, NodeSource
from blepos_edge.sources.serial.opening import HELD, host_and_port
from blepos_edge.sources.source import Protocol, Source

UDP = "udp://"
RETRY_S = 0.5
RECEIVE_BUFFER_BYTES = 1 << 20
MAX_SENDERS = 4096  # whose last line is unfinished
TAIL_LIMIT_S = 0.25  # after this, the rest of a line was lost
MAX_NAMED = 50
UNHEARD = "It speaks only while it hears a tag. Check board_id, the address that it sends to, and the firewall"


class _Datagram(NamedTuple):
    arrived_s: float
    sender: Any
    data: bytes


class _Socket:
    """Its own thread binds it, again and again, since the machine may get its address only later."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.mailbox: Mailbox[_Datagram] = Mailbox()
        self.problem: Optional[str] = None
        self.tried = threading.Event()
        self.closing = False
        self.thread = threading.Thread(target=self._keep_receiving, name=f"read {url}", daemon=True)

    def _keep_receiving(self) -> None:
        while not self.closing:
            try:
                family, kind, _, _, address = socket.getaddrinfo(*host_and_port(self.url), type=socket.SOCK_DGRAM)[0]
                with socket.socket(family, kind) as bound:
                    bound.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
                    bound.bind(address)
                    self.problem = None
                    self.tried.set()
                    self._receive(bound)
            except (OSError, ValueError) as error:
                reason = getattr(error, "strerror", None) or error
                other = f"cannot listen there ({reason}). Give an address of this machine, and a port above 1023"
                self.problem = HELD if getattr(error, "errno", 0) == errno.EADDRINUSE else other
                self.tried.set()
                time.sleep(RETRY_S)

    def _receive(self, bound: socket.socket) -> None:
        bound.settimeout(RETRY_S)
        while not self.closing:
            with contextlib.suppress(socket.timeout):
                data, sender = bound.recvfrom(65536)
                self.mailbox.put(_Datagram(time.monotonic(), sender, data), 1, len(data))


class _Board:
    def __init__(self, listener: Listener, protocol: Protocol) -> None:
        self.node = Node(listener, protocol, 0.0, UNHEARD)
        self.decoder = protocol.decoder(listener.receiver, listener.identities)
        self.decoder.warm_up()
        self.lines: List[Tuple[float, bytes]] = []  # of this window, with their arrival times

    def collect(self) -> Reports:
        if not self.lines:
            return NO_REPORTS
        arrived_s, lines = zip(*self.lines)
        self.lines = []
        bad_bytes_before = self.decoder.bad_byte_count
        result = self.decoder.parse(b"\n".join([*lines, b""]))
        self.node.bad_byte_count += self.decoder.bad_byte_count - bad_bytes_before
        if not len(result.ids):
            return NO_REPORTS
        self.node.hear(arrived_s[-1])
        line_of_report = np.cumsum([len(line) + 1 for line in lines]).searchsorted(result.ends)
        order = np.argsort(result.clock_s, kind="stable")  # datagrams can overtake each other
        time_s = np.array(arrived_s)[line_of_report[order]]
        return self.node.listener.reports(time_s, result.ids[order], result.measured[order], result.clock_s[order])


class _Address:
    """The boards that send to one socket. One without a board_id is alone there, and is the first that is heard."""

    def __init__(self, url: str, boards: Sequence[_Board]) -> None:
        self.socket = _Socket(url)
        self.boards = boards
        self.bad_byte_count = 0
        self.unlisted_count = 0
        self.unlisted_ids: Dict[str, None] = {}
        ids = [board.node.listener.receiver.options.get("board_id") for board in boards]
        self._by_id = {board_id.lower(): board for board_id, board in zip(ids, boards) if board_id}
        self._decoder = boards[0].decoder
        self._tails: "collections.OrderedDict[Any, Tuple[float, bytes]]" = collections.OrderedDict()

    def sort_out(self) -> None:
        """Give each line that has come to its board."""
        for arrived_s, line in self._lines():
            board_id = self._decoder.board_of(line)
            if board_id is None:
                self._decoder.parse(line + b"\n")  # which counts it, unless boards do send such lines
                continue
            if not self._by_id:
                self._by_id[board_id.lower()] = self.boards[0]
            if board_id.lower() in self._by_id:
                self._by_id[board_id.lower()].lines.append((arrived_s, line))
                continue
            self.unlisted_count += 1
            if len(self.unlisted_ids) < MAX_NAMED:
                self.unlisted_ids[board_id[:100]] = None

    def _lines(self) -> Iterator[Tuple[float, bytes]]:
        """A datagram can end in mid-line."""
        for arrived_s, sender, data in self.socket.mailbox.take():
            tail_s, tail = self._tails.pop(sender, (arrived_s, b""))
            if arrived_s - tail_s > TAIL_LIMIT_S or len(tail) > self._decoder.max_line_bytes:
                self.bad_byte_count += len(tail)
                tail = b""
            *lines, tail = (tail + data).replace(b"\r", b"\n").split(b"\n")
            if tail:
                self._tails[sender] = (arrived_s, tail[: self._decoder.max_line_bytes + 1])
            if len(self._tails) > MAX_SENDERS:
                self.bad_byte_count += len(self._tails.popitem(last=False)[1][1])
            yield from ((arrived_s, line) for line in lines if line)


class UdpSource(NodeSource):
    """Its protocol's decoder is a LineDecoder with `board_of`, whose reports have a clock. Nothing is ever sent."""

    def __init__(self, site: Site, listeners: Sequence[Listener], protocols: Mapping[str, Protocol]) -> None:
        boards = [_Board(listener, protocols[listener.receiver.protocol]) for listener in listeners]
        self.nodes = [board.node for board in boards]
        boards_at: Dict[str, List[_Board]] = collections.defaultdict(list)
        for listener, board in zip(listeners, boards):
            boards_at[listener.receiver.port].append(board)
        self._addresses = [_Address(url, own) for url, own in boards_at.items()]

    def start(self) -> None:
        for address in self._addresses:
            address.socket.thread.start()
        for address in self._addresses:
            address.socket.tried.wait(RETRY_S)

    def close(self) -> None:
        for address in self._addresses:
            address.socket.closing = True

    def give_way(self, successor: "UdpSource") -> Source:
        sockets = {address.socket.url: address.socket for address in self._addresses}
        nodes = {node.listener: node for node in self.nodes}
        for address in successor._addresses:
            if address.socket.url in sockets:
                address.socket = sockets.pop(address.socket.url)
            else:
                address.socket.thread.start()
            for board in address.boards:
                board.node = nodes.get(board.node.listener, board.node)
        for unused in sockets.values():
            unused.closing = True
        successor.nodes = [nodes.get(node.listener, node) for node in successor.nodes]
        return successor

    def collect(self) -> Reports:
        now_s = time.monotonic()
        parts = []
        for address in self._addresses:
            address.sort_out()
            problem = address.socket.problem
            for board in address.boards:
                parts.append(board.collect())
                if problem:
                    board.node.cut_off(problem)
                else:
                    board.node.review(now_s)
        return join_reports(parts)

    def drops(self) -> Drops:
        boards = [board for address in self._addresses for board in address.boards]
        return Drops(
            bad_bytes=sum(each.bad_byte_count for each in [*self._addresses, *(board.decoder for board in boards)]),
            unlisted_messages=sum(address.unlisted_count for address in self._addresses),
            shed_messages=sum(address.socket.mailbox.shed_count for address in self._addresses),
        )

    def examine(self) -> List[Finding]:
        findings = super().examine()
        for address in self._addresses:
            lines = [f"board_id = {json.dumps(board_id)}" for board_id in address.unlisted_ids]
            if lines:
                findings.append(Finding(NOTE, "\n".join([f"{address.socket.url} also hears these boards:", *lines])))
        return findings
