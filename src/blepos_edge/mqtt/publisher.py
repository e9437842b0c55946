"""The daemon's side of MQTT. No call waits for the broker, and no queue grows while the broker is away or frozen."""

import collections
import contextlib
import time
from typing import Any, Deque, Optional, Sequence, Tuple

from paho.mqtt.client import MQTTMessage, MQTTMessageInfo

from blepos_edge.mqtt.connection import Connection
from blepos_edge.mqtt.messages import OFFLINE, ONLINE, Topics
from blepos_edge.site import Site

MAX_UNSENT_S = 0.3  # positions are dropped while older ones have waited this long to be sent
MAX_UNACKNOWLEDGED = 200  # retained messages in flight; the rest wait here, where a newer one replaces an older
MAX_LEFTOVERS = 10_000
FAREWELL_S = 2.0


def _is_settled(message: MQTTMessageInfo) -> bool:
    try:
        return message.is_published()
    except (RuntimeError, ValueError):  # how paho says that it gave the message up
        return True


class Publisher:
    def __init__(self, site: Site) -> None:
        self.topics = Topics(site)
        self.connection = Connection(site.mqtt, f"{site.mqtt.topic_prefix}-{site.name}")
        self.unsent_count = 0  # messages dropped because the broker was away or slow
        self._client = self.connection.client
        self._client.will_set(self.topics.status, OFFLINE, qos=1, retain=True)
        self._client.max_inflight_messages_set(0)
        self._session = 0
        self._retained = {self.topics.status: ONLINE}  # all that the broker should hold
        self._due: "collections.OrderedDict[str, None]" = collections.OrderedDict()
        self._unacknowledged: Deque[MQTTMessageInfo] = collections.deque()
        self._bursts: Deque[Tuple[float, MQTTMessageInfo]] = collections.deque()  # the last message of each
        self._leftovers: Deque[str] = collections.deque(maxlen=MAX_LEFTOVERS)
        self.connection.subscribe(self.topics.state("+"), self._note_retained)

    def __enter__(self) -> "Publisher":
        self.connection.start()
        return self

    def __exit__(self, *_: Any) -> None:
        """Say `offline`, which a clean disconnection would not. If that fails, the will says it."""
        if self.connection.up:
            farewell = self._client.publish(self.topics.status, OFFLINE, qos=1, retain=True)
            with contextlib.suppress(RuntimeError, ValueError):
                farewell.wait_for_publish(FAREWELL_S)
                if farewell.is_published():
                    self.connection.close()

    def send(self, topics: Sequence[str], payloads: Sequence[str]) -> None:
        """Publish at QoS 0 now, or not at all."""
        now_s, bursts = time.monotonic(), self._bursts
        while bursts and _is_settled(bursts[0][1]):
            bursts.popleft()
        if not self.connection.up or (bursts and now_s - bursts[0][0] > MAX_UNSENT_S):
            self.unsent_count += len(payloads)
        elif payloads:
            bursts.append((now_s, list(map(self._client.publish, topics, payloads))[-1]))

    def retain(self, topic: str, payload: Optional[str]) -> None:
        """Have the broker hold a payload from the next `flush` on, across its restarts too. None clears the topic."""
        if payload is not None:
            self._retained[topic], self._due[topic] = payload, None
        elif self._retained.pop(topic, None) is not None:
            self._due.pop(topic, None)
            self._leftovers.append(topic)

    def flush(self) -> None:
        """Send the retained messages that are due. Call it once a window."""
        if not self.connection.up:
            return
        if self._session != self.connection.session:
            self._session = self.connection.session
            self._due = collections.OrderedDict.fromkeys(self._retained)
            self._bursts.clear()
        while self._unacknowledged and _is_settled(self._unacknowledged[0]):
            self._unacknowledged.popleft()
        while (self._due or self._leftovers) and len(self._unacknowledged) < MAX_UNACKNOWLEDGED:
            if self._leftovers:
                topic = self._leftovers.popleft()
                if topic in self._retained:
                    continue
            else:
                topic, _ = self._due.popitem(last=False)
            self._unacknowledged.append(self._client.publish(topic, self._retained.get(topic), qos=1, retain=True))

    def _note_retained(self, message: MQTTMessage) -> None:
        """Find what an earlier run left on the broker, so that topics of tags that are gone get cleared."""
        if message.retain and message.payload:
            self._leftovers.append(message.topic)
