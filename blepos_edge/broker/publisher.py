"""The daemon's side of MQTT. No call waits for the broker, and only events queue up while it is away or frozen."""

import collections
import contextlib
import logging
import math
import time
from typing import Any, Deque, List, Optional, Sequence

from paho.mqtt.client import MQTTMessage, MQTTMessageInfo

from blepos_edge.broker.bursts import BurstConnection
from blepos_edge.broker.echoes import Echoes, describe_refusal
from blepos_edge.broker.events import EventQueue, is_settled
from blepos_edge.broker.topics import ALIVE, HEARTBEAT_S, NOT_ALIVE, OFFLINE, ONLINE, Topics
from blepos_edge.site import Site

log = logging.getLogger(__name__)

MAX_BEHIND_S = 1.0  # positions are dropped while the broker is this far behind
MAX_BEHIND_TO_OFFER_S = 0.3  # and what matters less, much sooner
MAX_UNACKNOWLEDGED = 200  # retained messages in flight; the rest wait here, where a newer one replaces an older
MAX_LEFTOVERS = 20_000
FAREWELL_S = 2.0


class Publisher:
    def __init__(self, site: Site) -> None:
        self.topics = Topics(site)
        self.connection = BurstConnection(site.mqtt, f"{site.mqtt.topic_prefix}-{site.name}")
        self.unsent_count = 0  # messages dropped because the broker was away or behind
        self._echoes = Echoes(self.connection)
        self.events = EventQueue(self.connection, self._echoes, self.topics.events)
        self._client = self.connection.client
        self._client.will_set(self.topics.status, OFFLINE, qos=1, retain=True)
        self._client.max_inflight_messages_set(0)
        self._client.on_unsubscribe = self._note_caught_up
        self._session = 0
        self._asked_s, self._behind = math.inf, False  # when the broker was asked to confirm, if it has not yet
        self._confirmed_s = -math.inf  # it has handled all that was sent by then
        self._refused: List[str] = []  # topics whose messages it drops
        self._beat_s = -math.inf  # when this connection last said that it is alive
        self._retained = {self.topics.status: ONLINE}  # all that the broker should hold
        self._due: "collections.OrderedDict[str, None]" = collections.OrderedDict()
        self._unacknowledged: Deque[MQTTMessageInfo] = collections.deque()
        self._leftovers: Deque[str] = collections.deque(maxlen=MAX_LEFTOVERS)
        self._status_is_wrong = False
        self.connection.subscribe(self.topics.status, self._note_status)
        for topic in (self.topics.state("+"), self.topics.summary("+")):
            self.connection.subscribe(topic, self.note_retained)

    def __enter__(self) -> "Publisher":
        self.connection.start()
        return self

    def __exit__(self, *_: Any) -> None:
        """Say `offline`, which a clean disconnection would not. If that fails, the will says it."""
        give_up_s = time.monotonic() + FAREWELL_S
        while len(self.events) and self.connection.up and time.monotonic() < give_up_s:
            self.events.flush()
            time.sleep(0.005)
        if len(self.events):
            log.warning(
                "broker %s: it has not taken the last %d events, which are lost",
                self.connection.address,
                len(self.events),
            )
        if self.connection.up:
            farewell = self._client.publish(self.topics.status, OFFLINE, qos=1, retain=True)
            with contextlib.suppress(RuntimeError, ValueError):
                farewell.wait_for_publish(FAREWELL_S)
                if farewell.is_published():
                    self.connection.close()

    @property
    def problem(self) -> Optional[str]:
        """Why a broker that is connected does not pass messages on, with the remedy."""
        return describe_refusal(self._refused) if self._refused else None

    def send(self, topics: Sequence[str], payloads: Sequence[str]) -> None:
        """Publish on topics of one kind, at QoS 0: now, or not at all.

        QoS 0 has no acknowledgement, and buffers would hide a frozen broker for minutes and then deliver a stale burst.
        So a burst is followed by an UNSUBSCRIBE that changes nothing, whose answer shows how far the broker is.
        """
        self._follow_session()
        now_s = time.monotonic()
        behind = now_s - self._asked_s > MAX_BEHIND_S
        if behind != self._behind and self.connection.up:
            self._behind = behind
            news = "it is not keeping up, so positions are dropped" if behind else "it has caught up"
            log.log(logging.WARNING if behind else logging.INFO, "broker %s: %s", self.connection.address, news)
        if behind or not self.connection.up:
            self.unsent_count += len(payloads)
            return
        self._echoes.expect(topics, now_s)
        self.connection.publish_all(topics, payloads)
        self._ask_how_far(now_s)

    def offer(self, topic: str, payload: str) -> bool:
        """Publish at QoS 0 unless that could hold the positions up, and return whether it was."""
        self._follow_session()
        now_s = time.monotonic()
        if now_s - self._asked_s > MAX_BEHIND_TO_OFFER_S or not self.connection.up:
            return False
        self._client.publish(topic, payload)
        self._ask_how_far(now_s)
        return True

    def retain(self, topic: str, payload: Optional[str]) -> None:
        """Have the broker hold a payload from the next `flush` on, across its restarts too. None clears the topic."""
        if payload is not None:
            self._retained[topic], self._due[topic] = payload, None
        elif self._retained.pop(topic, None) is not None:
            self._due.pop(topic, None)
            self._leftovers.append(topic)

    def resend(self) -> None:
        """Make every retained message due again, in the order in which they were first retained."""
        self._due = collections.OrderedDict.fromkeys(self._retained)

    def flush(self) -> None:
        """Send the events and the retained messages that are due. Call it once a window."""
        if not self.connection.up:
            return
        self._follow_session()
        now_s = time.monotonic()
        self.events.flush()
        if self._status_is_wrong:
            self._status_is_wrong, self._due[self.topics.status] = False, None
        while self._unacknowledged and is_settled(self._unacknowledged[0]):
            self._unacknowledged.popleft()
        while (self._due or self._leftovers) and len(self._unacknowledged) < MAX_UNACKNOWLEDGED:
            topic = self._leftovers.popleft() if self._leftovers else None
            if topic not in self._retained:
                topic = topic or self._due.popitem(last=False)[0]
                if topic in self._retained:
                    self._echoes.expect([topic], now_s)
                self._unacknowledged.append(self._client.publish(topic, self._retained.get(topic), qos=1, retain=True))
        self._beat(now_s)
        self._follow_refusals()

    def note_retained(self, message: MQTTMessage) -> None:
        """Have a topic that an earlier run left on the broker cleared, unless this run retains it too."""
        if message.retain and message.payload:
            self._leftovers.append(message.topic)

    def _ask_how_far(self, now_s: float) -> None:
        if self._asked_s == math.inf:
            self._asked_s = now_s
            self._client.unsubscribe(self.topics.root)

    def _follow_session(self) -> None:
        if self._session != self.connection.session:
            self._session, self._asked_s, self._behind = self.connection.session, math.inf, False
            self._echoes.forget()
            self._beat_s = -math.inf
            self._client.publish(self.topics.alive, NOT_ALIVE, retain=True)
            self.resend()

    def _beat(self, now_s: float) -> None:
        """`alive` is retained as false, and said to be true only in passing.

        A broker that loses power brings back what it had retained, and sends no will. So whoever subscribes starts from
        false, and only a daemon that runs can change that. It first brings the retained states up to date.
        """
        catching_up = self._beat_s == -math.inf and self._due
        if now_s - self._beat_s >= HEARTBEAT_S and not catching_up:
            self._beat_s = now_s
            self.send([self.topics.alive], [ALIVE])

    def _follow_refusals(self) -> None:
        refused, earlier = self._echoes.missing(self._confirmed_s), self._refused
        self._refused = refused
        if set(refused) - set(earlier):
            log.error("broker %s: %s", self.connection.address, self.problem)
        elif refused != earlier:  # the list has changed, so every topic gets another chance
            log.info("broker %s: it passes messages on again", self.connection.address)
            self._refused = []
            self._echoes.forget()
            self.resend()

    def _note_caught_up(self, *_: Any) -> None:
        if self._asked_s < math.inf:
            self._confirmed_s = self._asked_s
        self._asked_s = math.inf

    def _note_status(self, message: MQTTMessage) -> None:
        """The will of an earlier connection can reach the broker after this one has said `online`."""
        self._status_is_wrong |= not message.retain and message.payload == OFFLINE.encode()
