"""Taking many messages from the broker with one read.

paho makes four system calls for each message, which costs ten times as much as decoding it. Here paho still connects,
logs in, subscribes and reconnects. Once it is connected, its `loop_read` is this module's, which takes all that waits.
"""

import contextlib
import socket
import ssl
import time
from typing import Any, Callable, List, Tuple

import paho.mqtt.client as paho

from blepos_edge.broker.connection import Client, Connection
from blepos_edge.site import Mqtt

PUBLISH, UNSUBACK = 3, 11  # the top four bits of a packet
RETAIN, QOS = 0x01, 0x06
MAX_PACKET_BYTES = 1_100_000  # a longer one is passed over as it comes, and never held
READ_BYTES = 1 << 18
READ_PAUSE_S = 0.005  # so that a read finds many
_NOTHING_WAITS = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)

Message = Tuple[bytes, bytes, bool]  # its topic, its payload, and whether it was retained


class PacketReader:
    """Cuts the bytes from a broker into packets. It does no I/O."""

    def __init__(self) -> None:
        self._buffer = b""
        self._to_skip = 0

    def feed(self, data: bytes) -> Tuple[List[Message], int, bool]:
        """The messages that these bytes complete, how many were too long, and whether an UNSUBSCRIBE was answered."""
        buffer = self._buffer + data[self._to_skip :]
        self._to_skip = max(self._to_skip - len(data), 0)
        messages = []
        oversized_count = at = 0
        answered = False
        while True:
            size, start = _remaining_length(buffer, at + 1)
            end = start + size
            if size > MAX_PACKET_BYTES:
                oversized_count += 1
                self._to_skip = max(end - len(buffer), 0)
            elif size < 0 or end > len(buffer):
                break
            elif buffer[at] >> 4 == PUBLISH and size >= 2:
                topic_end = start + 2 + (buffer[start] << 8 | buffer[start + 1])
                payload_start = topic_end + 2 if buffer[at] & QOS else topic_end
                messages.append((buffer[start + 2 : topic_end], buffer[payload_start:end], bool(buffer[at] & RETAIN)))
            else:
                answered |= buffer[at] >> 4 == UNSUBACK
            at = end
        self._buffer = buffer[at:]
        return messages, oversized_count, answered


def _remaining_length(buffer: bytes, at: int) -> Tuple[int, int]:
    """The length, or -1 if it is unfinished; and the offset after it."""
    size = 0
    for shift in (0, 7, 14, 21):
        if at >= len(buffer):
            return -1, at
        size |= (buffer[at] & 0x7F) << shift
        at += 1
        if buffer[at - 1] < 0x80:
            break
    return size, at


class _BulkClient(Client):
    connection: "BulkConnection"

    def loop_read(self, max_packets: int = 1) -> Any:
        if self.connection.up and self.connection.read(self.socket()):
            return paho.MQTT_ERR_SUCCESS
        return super().loop_read(max_packets)  # the login's answer, or the end of the connection

    def loop_misc(self) -> Any:
        """paho would not see the answers to its pings."""
        if not self.connection.up:
            return super().loop_misc()
        self.connection.give_up_if_dead(self.socket())
        return paho.MQTT_ERR_SUCCESS


class BulkConnection(Connection):
    """Its owner must call `ask` at least once a second, which stands in for the pings. Handlers run in paho's thread.

    take: is given the messages of each read. answered: is called once the broker has answered `ask`.
    """

    client_type = _BulkClient

    def __init__(
        self,
        settings: Mqtt,
        filters: List[str],
        take: Callable[[List[Message]], None],
        answered: Callable[[], None],
        quiet: bool = True,
    ) -> None:
        super().__init__(settings, quiet=quiet)
        client: Any = self.client
        client.connection = self
        self.oversized_count = 0
        self._take = take
        self._answered = answered
        self._dead_after_s = 1.5 * settings.keepalive_s
        self._reader = PacketReader()
        self._reader_session = 0
        self._read_s = 0.0
        self.subscribe_afresh(filters)

    def subscribe_afresh(self, filters: List[str]) -> None:
        """To these and no others. The broker sends what it has retained on them again."""
        dropped = [each for each in self._subscriptions if each not in filters]
        self._subscriptions = {each: [] for each in filters}
        for each in filters if self.up else ():
            self.client.subscribe(each)
        if dropped and self.up:
            self.client.unsubscribe(dropped)

    def ask(self) -> None:
        """With an UNSUBSCRIBE that changes nothing. Its answer waits in line behind the messages."""
        self.client.unsubscribe("blepos-edge/unused")

    def read(self, sock: Any) -> bool:
        """Returns whether the connection still stands."""
        self._follow_session()
        parts: List[bytes] = []
        try:
            while sum(map(len, parts)) < READ_BYTES and b"" not in parts[-1:]:
                parts.append(sock.recv(READ_BYTES))
        except OSError as error:
            if not isinstance(error, _NOTHING_WAITS):
                parts.append(b"")
        self._read_s = time.monotonic()
        messages, oversized_count, answered = self._reader.feed(b"".join(parts))
        self.oversized_count += oversized_count
        if messages:
            self._take(messages)
        if answered:
            self._answered()
        if messages and sum(map(len, parts)) < READ_BYTES:
            time.sleep(READ_PAUSE_S)
        return b"" not in parts[-1:]

    def give_up_if_dead(self, sock: Any) -> None:
        self._follow_session()
        if sock and time.monotonic() - self._read_s > self._dead_after_s:
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    def _follow_session(self) -> None:
        if self._reader_session != self.session:
            self._reader_session = self.session
            self._reader = PacketReader()
            self._read_s = time.monotonic()
