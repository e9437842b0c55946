"""The far ends of simulated receivers' links: a pseudo-terminal, a TCP server, a UDP sender or topics on a broker."""

import abc
import contextlib
import os
import pty
import socket
import tty
from pathlib import Path
from typing import Optional, Tuple

from blepos_edge.broker.connection import Connection
from blepos_edge.simulation.broker import LOOPBACK, free_port
from blepos_edge.simulation.nodes import Node, messages_in

SEND_LIMIT_S = 1.0


class Port(abc.ABC):
    """It starts plugged in."""

    lost_byte_count = 0  # written while there was no room, or nobody to take them

    @abc.abstractmethod
    def plug(self) -> None:
        """Appear."""

    @abc.abstractmethod
    def unplug(self) -> None:
        """Vanish."""

    @abc.abstractmethod
    def write(self, data: bytes) -> int:
        """Send what fits, and return how much that was."""

    @property
    def fd(self) -> Optional[int]:
        """What to wait on for `read`; None if the host cannot send."""
        return None

    def read(self) -> Optional[bytes]:
        """What the host has sent; None if it has just connected."""
        return b""


class Terminal(Port):
    """A pseudo-terminal behind a link, as a real port is behind one in /dev/serial/by-id."""

    def __init__(self, link: Path) -> None:
        self.link = link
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
        fds = self._fds
        return fds[0] if fds else None

    def read(self) -> bytes:
        fd = self.fd
        return b"" if fd is None else os.read(fd, 4096)

    def write(self, data: bytes) -> int:
        fd, count = self.fd, 0
        with contextlib.suppress(OSError):
            count = 0 if fd is None else os.write(fd, data)
        self.lost_byte_count += len(data) - count
        return count


class TcpServer(Port):
    """It serves one client at a time."""

    def __init__(self) -> None:
        self._address = (LOOPBACK, free_port())
        self.url = "socket://%s:%d" % self._address
        self.connection_count = 0
        self._server: Optional[socket.socket] = None
        self._client: Optional[socket.socket] = None
        self.plug()

    def plug(self) -> None:
        server = socket.socket()
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.setblocking(False)
        server.bind(self._address)
        server.listen(1)
        self._server = server

    def unplug(self) -> None:
        server, self._server = self._server, None
        if server:
            server.close()
        self._hang_up()

    @property
    def fd(self) -> Optional[int]:
        waiting = self._client or self._server
        return waiting.fileno() if waiting else None

    def read(self) -> Optional[bytes]:
        client, server = self._client, self._server
        if server and not client:
            self._client = client = server.accept()[0]
            client.settimeout(SEND_LIMIT_S)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.connection_count += 1
            return None
        data = b""
        with contextlib.suppress(OSError):
            data = client.recv(4096) if client else b""
        if not data:
            self._hang_up()
        return data

    def write(self, data: bytes) -> int:
        client = self._client
        with contextlib.suppress(OSError):
            if client:
                client.sendall(data)
                return len(data)
        self._hang_up()
        self.lost_byte_count += len(data)
        return 0

    def _hang_up(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()


class UdpSender(Port):
    DATAGRAM_BYTES = 1000  # so that some end in mid-line

    def __init__(self, port: int) -> None:
        self._address = (LOOPBACK, port)
        self.url = "udp://%s:%d" % self._address
        self.plug()

    def plug(self) -> None:
        self._socket = socket.socket(type=socket.SOCK_DGRAM)

    def unplug(self) -> None:
        self._socket.close()

    def write(self, data: bytes) -> int:
        count = 0
        with contextlib.suppress(OSError):
            while count < len(data):
                count += self._socket.sendto(data[count : count + self.DATAGRAM_BYTES], self._address)
        self.lost_byte_count += len(data) - count
        return count


class BrokerTopics(Port):
    """All of a rig's nodes share one connection, so this publishes the node's will itself."""

    def __init__(self, connection: Connection, node: Node) -> None:
        self._connection = connection
        self._node = node
        self._announced_session = 0
        self._plugged = True

    def plug(self) -> None:
        self._plugged = True
        self._announced_session = 0

    def unplug(self) -> None:
        self._plugged = False
        self.announce(b"offline")

    def announce(self, status: bytes) -> None:
        """An empty status clears the topic."""
        if self._node.status_topic and self._connection.up:
            self._connection.client.publish(self._node.status_topic, status, retain=True)

    def write(self, data: bytes) -> int:
        if not self._plugged or not self._connection.up:
            self.lost_byte_count += len(data)
            return 0
        if self._announced_session != self._connection.session:
            self._announced_session = self._connection.session
            self.announce(b"online")
        for topic, payload in messages_in(data):
            self._connection.client.publish(topic, payload)
        return len(data)
