"""A connection to the site's broker that keeps itself up, in paho's thread, and says why when it is down."""

import logging
import socket
import time
from typing import Any, Callable, Dict, Optional

import paho.mqtt.client as paho

from blepos_edge.site import Mqtt

log = logging.getLogger(__name__)

RETRY_S = (1, 5)  # the first and the longest wait
SEND_BUFFER_BYTES = 32768  # a frozen broker would otherwise hide thousands of positions here, to deliver them late

Handler = Callable[[paho.MQTTMessage], None]


def new_client(client_id: str = "") -> paho.Client:
    """A client of paho 1.6 or 2. Their callbacks differ in the arguments after the first few."""
    if hasattr(paho, "CallbackAPIVersion"):
        return paho.Client(paho.CallbackAPIVersion.VERSION2, client_id=client_id)
    return paho.Client(client_id=client_id)


class Connection:
    """Nothing here waits for the broker. Handlers run in paho's thread."""

    def __init__(self, settings: Mqtt, client_id: str = "") -> None:
        self._settings = settings
        self.address = f"{settings.host}:{settings.port}"
        self.up = False
        self.problem: Optional[str] = None  # why it is down, with the remedy
        self.session = 0  # counts the connections made
        self._subscriptions: Dict[str, Handler] = {}
        self._closing = False
        client = self.client = new_client(client_id)
        client.suppress_exceptions = True  # one would end paho's thread, with every publish still reporting success
        client.reconnect_delay_set(*RETRY_S)
        client.on_socket_open, client.on_connect = self._on_socket_open, self._on_connect
        client.on_connect_fail, client.on_disconnect = self._on_connect_fail, self._on_disconnect

    def subscribe(self, topic: str, handler: Handler) -> None:
        """Call it before `start`. The subscription is renewed with every connection."""
        self._subscriptions[topic] = handler
        self.client.message_callback_add(topic, lambda _client, _data, message: handler(message))

    def start(self) -> None:
        self.client.connect_async(self._settings.host, self._settings.port, self._settings.keepalive_s)
        self.client.loop_start()

    def wait_until_up(self, limit_s: float) -> bool:
        """For commands that can do nothing without the broker. Gives up at the first failure."""
        give_up_s = time.monotonic() + limit_s
        while not self.up and not self.problem and time.monotonic() < give_up_s:
            time.sleep(0.01)
        return self.up

    def close(self) -> None:
        """Disconnect cleanly, which cancels the will. paho's thread is not waited for, as the broker may be frozen."""
        self._closing = True
        self.client.disconnect()

    def _on_socket_open(self, _client: Any, _data: Any, sock: Any) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Nagle's algorithm costs 40 ms a burst
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)

    def _on_connect(self, _client: Any, _data: Any, _flags: Any, reason: Any, *_: Any) -> None:
        if reason != 0:
            return self._down(f"it refused the connection: {paho.connack_string(reason)}")
        for topic in self._subscriptions:
            self.client.subscribe(topic)
        self.session += 1
        self.up, self.problem = True, None
        log.info("broker %s: connected", self.address)

    def _on_connect_fail(self, *_: Any) -> None:
        self._down("cannot connect. Check that it runs, and host and port under [mqtt]")

    def _on_disconnect(self, *_: Any) -> None:
        if self.up and not self._closing:
            self._down("the connection was lost")
        self.up = False

    def _down(self, problem: str) -> None:
        if problem != self.problem:
            log.warning("broker %s: %s; trying again", self.address, problem)
        self.up, self.problem = False, problem
