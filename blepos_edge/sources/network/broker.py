"""The source for nodes and gateways on the site's broker. A protocol for it is a Format, with `broker_protocol`."""

import collections
import functools
import math
import time
from typing import Any, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple, Type

import numpy as np

from blepos_edge.broker.bulk import BulkConnection, Message
from blepos_edge.broker.filters import matcher, widest
from blepos_edge.data.health import OFFLINE, Drops
from blepos_edge.data.reports import TAG_ID, Reports, join_reports
from blepos_edge.site import Site
from blepos_edge.site.values import Keys, Required, label, topic_filter
from blepos_edge.sources.listener import Listener
from blepos_edge.sources.network.delay import BrokerDelay
from blepos_edge.sources.network.format import MALFORMED, Format, News, Reading, node_key
from blepos_edge.sources.network.mailbox import Mailbox
from blepos_edge.sources.network.node import Node, NodeSource
from blepos_edge.sources.source import Protocol, Source

CONNECT_WAIT_S = 0.5
FROZEN_S = 3.0  # without an answer for this long, the broker is as good as down
UNHEARD = "Check node and topic, its own MQTT settings, and the broker's access list. `blepos doctor` lists the nodes"


def broker_protocol(name: str, kind: Type[Format], needs_topic: bool = False, **declarations: Any) -> Protocol:
    """declarations: further fields of Protocol."""
    keys: Keys = {Required("node"): label, Required("topic") if needs_topic else "topic": topic_filter}
    return Protocol(name, BrokerSource, keys, decoder=kind, **declarations)


class _Route:
    """From the messages of one protocol to its nodes."""

    def __init__(self, kind: Type[Format], nodes: Sequence[Node]) -> None:
        self.format = kind()
        self._by_name = {node_key(node.listener.receiver.options["node"]): node for node in nodes}
        topics = {node: node.listener.receiver.options.get("topic") for node in nodes}
        self._own_topics = {node: matcher(self.format.filters(topic)) for node, topic in topics.items() if topic}
        self.filters = widest(each for topic in topics.values() for each in self.format.filters(topic))
        self.matches = matcher(self.filters)
        self._named = functools.lru_cache(4096)(lambda name: self._by_name.get(node_key(name)))

    def replace_nodes(self, by_listener: Mapping[Listener, Node]) -> None:
        self._by_name = {name: by_listener.get(node.listener, node) for name, node in self._by_name.items()}
        self._own_topics = {by_listener.get(node.listener, node): own for node, own in self._own_topics.items()}

    def node_of(self, news: News, topic: str) -> Optional[Node]:
        if news.node is not None:
            return self._named(news.node)
        owners = [node for node, matches in self._own_topics.items() if matches(topic)]
        return owners[0] if len(owners) == 1 else None


class _Delivery(NamedTuple):
    """The messages of one read."""

    arrived_s: float
    delay_s: float
    messages: List[Message]


_Heard = Dict[Node, List[Tuple[_Delivery, Reading]]]


class BrokerSource(NodeSource):
    """It has a connection of its own, so that a flood of messages holds up no position. `collect` decodes them."""

    def __init__(self, site: Site, listeners: Sequence[Listener], protocols: Mapping[str, Protocol]) -> None:
        nodes_of: Dict[str, List[Node]] = collections.defaultdict(list)
        self.nodes = []
        for listener in listeners:
            protocol = protocols[listener.receiver.protocol]
            self.nodes.append(Node(listener, protocol, protocol.decoder.heartbeat_s, UNHEARD))
            nodes_of[protocol.name].append(self.nodes[-1])
        self._routes = [_Route(protocols[name].decoder, nodes) for name, nodes in nodes_of.items()]
        self._filters = widest(each for route in self._routes for each in route.filters)
        self._connection = BulkConnection(site.mqtt, self._filters, self._receive, self._note_answer)
        self._mailbox: Mailbox[_Delivery] = Mailbox()
        self._counts: Dict[str, int] = collections.Counter()  # by their names in Drops
        self._session = 0
        self._delay = BrokerDelay(math.inf)

    def start(self) -> None:
        self._connection.start()
        self._connection.wait_until_up(CONNECT_WAIT_S)

    def close(self) -> None:
        self._connection.close()

    def give_way(self, successor: "BrokerSource") -> Source:
        own = {node.listener: node for node in self.nodes}
        has_new_nodes = any(node.listener not in own for node in successor.nodes)
        self.nodes = [own.get(node.listener, node) for node in successor.nodes]
        formats = {type(route.format): route.format for route in self._routes}
        self._routes = successor._routes
        for route in self._routes:
            route.format = formats.get(type(route.format), route.format)
            route.replace_nodes(own)
        if has_new_nodes or self._filters != successor._filters:
            self._filters = successor._filters
            self._connection.subscribe_afresh(self._filters)  # which also brings the retained statuses
        return self

    def collect(self) -> Reports:
        now_s = time.monotonic()
        deliveries = self._mailbox.take()  # first, so that a new connection's statuses are never forgotten below
        if self._session != self._connection.session:
            self._delay = BrokerDelay(now_s)
            self._session = self._connection.session
            for node in self.nodes:
                node.cut_off(None)
        if self._connection.up and self._delay.wants_question(now_s):
            self._connection.ask()
        heard: _Heard = collections.defaultdict(list)
        for delivery in deliveries:
            for message in delivery.messages:
                self._read(delivery, message, heard)
        reports = join_reports([_reports(node.listener, rows) for node, rows in heard.items()])
        self._review(now_s)
        return reports

    def drops(self) -> Drops:
        own = Drops(
            bad_bytes=sum(node.bad_byte_count for node in self.nodes),
            oversized_messages=self._connection.oversized_count,
            shed_messages=self._mailbox.shed_count,
        )
        return own.plus(Drops(**self._counts))

    def _receive(self, messages: List[Message]) -> None:
        now_s = time.monotonic()
        delay_s = self._delay.at(now_s) if self._session == self._connection.session else 0.0
        byte_count = sum([len(topic) + len(payload) for topic, payload, _ in messages])
        self._mailbox.put(_Delivery(now_s, delay_s, messages), len(messages), byte_count)

    def _note_answer(self) -> None:
        self._delay.note_answer(time.monotonic())

    def _read(self, delivery: _Delivery, message: Message, heard: _Heard) -> None:
        """Where the topics of several protocols overlap, a message is for the first that can read it."""
        raw_topic, payload, retained = message
        topic = raw_topic.decode(errors="replace")
        fault = "unlisted_messages"
        for route in self._routes:
            if len(self._routes) > 1 and not route.matches(topic):
                continue
            if len(payload) > route.format.max_bytes:
                fault = "oversized_messages"
                continue
            try:
                told = route.format.read(topic, payload)
            except MALFORMED:
                fault = "malformed_messages"
                continue
            for news in told:
                self._take(route.node_of(news, topic), news, delivery, retained, heard)
            return
        self._counts[fault] += 1

    def _take(self, node: Optional[Node], news: News, delivery: _Delivery, retained: bool, heard: _Heard) -> None:
        if not node:
            self._counts["unlisted_messages"] += 1
        elif news.online is not None:
            node.announce(news.online)
            if news.online and not retained:
                node.hear(delivery.arrived_s)
        elif retained:  # it may be any age
            self._counts["retained_messages"] += 1
        else:
            node.hear(delivery.arrived_s - delivery.delay_s, news.heartbeat)
            node.bad_byte_count += news.bad_byte_count
            for reading in news.readings:
                heard[node].append((delivery, reading))

    def _review(self, now_s: float) -> None:
        connection = self._connection
        if not connection.up:
            for node in self.nodes:
                node.cut_off(connection.problem and f"the broker at {connection.address} is down: {connection.problem}")
        elif self._delay.unanswered_s(now_s) > FROZEN_S:
            for node in self.nodes:
                node.settle(OFFLINE, f"the broker at {connection.address} does not keep up. Check its load")
        else:
            for node in self.nodes:
                node.review(now_s, self._delay.answered_s)


def _reports(listener: Listener, rows: List[Tuple[_Delivery, Reading]]) -> Reports:
    has_clock = not any(math.isnan(reading.clock_s) for _, reading in rows)
    if has_clock:
        rows.sort(key=lambda row: row[1].clock_s)
    identities = listener.identities
    with np.errstate(over="ignore"):
        measured = np.array([reading.measured for _, reading in rows], np.float32)
    return listener.reports(
        arrived_s=np.array([delivery.arrived_s for delivery, _ in rows]),
        senders=np.array([reading.sender(identities) for _, reading in rows], TAG_ID),
        measured=measured,
        clock_s=np.array([reading.clock_s for _, reading in rows]) if has_clock else None,
        delay_s=max(delivery.delay_s for delivery, _ in rows),
        averaged=[reading.averaged for _, reading in rows],
    )
