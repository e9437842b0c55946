"""What the service has sent through the broker, kept until a command collects it."""

import collections
import contextlib
import math
import threading
import time
from typing import Deque, List, Optional, Tuple

from paho.mqtt.client import MQTTMessage

from blepos_edge.broker.batches import RENEWAL_S
from blepos_edge.broker.connection import Connection
from blepos_edge.broker.topics import ONLINE, Topics
from blepos_edge.data.health import Health
from blepos_edge.site import Site

MAX_WAITING_BYTES = 30_000_000  # a million reports


class Inbox:
    """Raises UserError if the broker's secrets cannot be read."""

    def __init__(self, site: Site) -> None:
        self.topics = Topics(site)
        self.connection = Connection(site.mqtt, quiet=True)
        self.online = False  # what the broker holds, which a power cut can leave wrong
        self.health: Optional[Health] = None
        self._lock = threading.Lock()
        self._waiting: Deque[Tuple[float, bytes]] = collections.deque()
        self._waiting_bytes = 0
        self._asked_s = -math.inf
        self.connection.subscribe(self.topics.status, self._take_status)
        self.connection.subscribe(self.topics.reports, self._take_batch)
        self.connection.subscribe(self.topics.reports_health, self._take_health)

    def keep_asking(self) -> None:
        """Renew the lease when that is due. It lapses once this is no longer called, for whatever reason."""
        now_s = time.monotonic()
        if self.connection.up and now_s - self._asked_s >= RENEWAL_S:
            self._asked_s = now_s
            self.connection.client.publish(self.topics.reports_wanted, "{}")

    def take(self) -> List[Tuple[float, bytes]]:
        """Each batch since the last call, with the time of its arrival."""
        with self._lock:
            taken = list(self._waiting)
            self._waiting.clear()
            self._waiting_bytes = 0
        return taken

    def _take_status(self, message: MQTTMessage) -> None:
        self.online = message.payload == ONLINE.encode()
        self._asked_s = -math.inf  # a daemon that has just started knows of no lease

    def _take_batch(self, message: MQTTMessage) -> None:
        """The oldest go first. They are counted by the gap that they leave."""
        if message.retain:
            return
        with self._lock:
            self._waiting.append((time.monotonic(), bytes(message.payload)))
            self._waiting_bytes += len(message.payload)
            while self._waiting_bytes > MAX_WAITING_BYTES:
                self._waiting_bytes -= len(self._waiting.popleft()[1])

    def _take_health(self, message: MQTTMessage) -> None:
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
            self.health = Health.from_json(message.payload.decode())
