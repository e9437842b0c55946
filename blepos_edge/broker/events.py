"""The queue of events, which must outlast a broker's outage."""

import collections
import logging
import time
from typing import Any, Deque

from paho.mqtt.client import MQTT_ERR_NO_CONN, MQTT_ERR_SUCCESS, MQTTMessageInfo

from blepos_edge.broker.connection import Connection
from blepos_edge.broker.echoes import Echoes

log = logging.getLogger(__name__)

MAX_WAITING = 50_000  # some 10 MB; ten minutes of 80 events a second
MAX_IN_FLIGHT = 200


class EventQueue:
    """Events wait here while the broker is away or behind, and then go out in order.

    paho keeps those that it has been given until the broker acknowledges them, and sends them again after a
    reconnection.
    """

    def __init__(self, connection: Connection, echoes: Echoes, topic: str) -> None:
        self._echoes = echoes
        self._connection = connection
        self._topic = topic
        self._waiting: Deque[str] = collections.deque(maxlen=MAX_WAITING)
        self._in_flight: Deque[Any] = collections.deque()
        self.dropped_count = 0  # the oldest go first

    def __len__(self) -> int:
        return len(self._waiting) + len(self._in_flight)

    def add(self, payload: str) -> None:
        if len(self._waiting) == self._waiting.maxlen:
            self.dropped_count += 1
        self._waiting.append(payload)

    def flush(self) -> None:
        while self._in_flight and is_settled(self._in_flight[0]):
            self._in_flight.popleft()
        while self._waiting and self._connection.up and len(self._in_flight) < MAX_IN_FLIGHT:
            self._echoes.expect([self._topic], time.monotonic())
            message = self._connection.client.publish(self._topic, self._waiting[0], qos=1)
            if message.rc not in (MQTT_ERR_SUCCESS, MQTT_ERR_NO_CONN):  # with these two, paho has it
                return
            self._waiting.popleft()
            self._in_flight.append(message)


def is_settled(message: MQTTMessageInfo) -> bool:
    try:
        return message.is_published()
    except (RuntimeError, ValueError):  # how paho says that it could not send the message at once
        return True
