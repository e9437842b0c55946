"""Publishing many messages with one write, which costs a fraction of what paho takes for them one by one.

A burst's first message goes through paho's queue, and so keeps its place among the others. paho says when it has
written that. The socket is then between two packets, and the rest follows at once, in paho's own thread.
"""

import contextlib
import functools
import itertools
import socket
import struct
import threading
from typing import Any, Dict, Sequence

from blepos_edge.broker.connection import Connection
from blepos_edge.site import Mqtt

PUBLISH_AT_QOS_0 = 0x30


def publish_packets(topics: Sequence[str], payloads: Sequence[str]) -> bytes:
    encoded_topics = list(map(str.encode, topics))
    encoded_payloads = list(map(str.encode, payloads))
    heads = map(_head, map(len, encoded_topics), map(len, encoded_payloads))
    return b"".join(itertools.chain.from_iterable(zip(heads, encoded_topics, encoded_payloads)))


@functools.lru_cache(maxsize=4096)
def _head(topic_size: int, payload_size: int) -> bytes:
    """All that comes before the topic. The packet's length is written seven bits to a byte, from the lowest."""
    head = [PUBLISH_AT_QOS_0]
    size = 2 + topic_size + payload_size
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + struct.pack(">H", topic_size)


class BurstConnection(Connection):
    """It holds every burst until that is written, so its owner must stop when the broker falls behind."""

    def __init__(self, settings: Mqtt, client_id: str = "") -> None:
        super().__init__(settings, client_id)
        self._rest_of: Dict[int, bytes] = {}  # by the id of the first message
        self._lock = threading.RLock()  # paho may write that message before it has returned its id
        self.client.on_publish = self._write_the_rest

    def publish_all(self, topics: Sequence[str], payloads: Sequence[str]) -> None:
        """At QoS 0. It does not wait."""
        rest = publish_packets(topics[1:], payloads[1:])
        with self._lock:
            first = self.client.publish(topics[0], payloads[0])
            if rest and not first.rc:
                self._rest_of[first.mid] = rest

    def _on_socket_open(self, client: Any, data: Any, sock: Any) -> None:
        super()._on_socket_open(client, data, sock)
        with self._lock:
            self._rest_of.clear()  # paho has dropped their first messages

    def _write_the_rest(self, _client: Any, _data: Any, message_id: int, *_: Any) -> None:
        with self._lock:
            rest = self._rest_of.pop(message_id, None)
        sock: Any = self.client.socket()
        if not rest or not sock:
            return
        try:
            sock.settimeout(self._settings.keepalive_s)
            sock.sendall(rest)
        except OSError:  # half a packet may have gone, so only a new connection can go on
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
        finally:
            sock.setblocking(False)
