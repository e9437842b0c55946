"""The nodes and gateways that are on a site's broker, listed or not."""

import contextlib
import json
import re
import time
from typing import Any, Callable, Dict, Iterator, NamedTuple, Optional, Set, Tuple

from paho.mqtt.client import MQTTMessage

from blepos_edge.broker.connection import Connection
from blepos_edge.broker.filters import matcher
from blepos_edge.data.health import NOTE, Finding
from blepos_edge.site import Site
from blepos_edge.site.values import Required
from blepos_edge.sources.network.broker import BrokerSource
from blepos_edge.sources.network.format import MALFORMED, Format, node_key
from blepos_edge.sources.protocols.registry import PROTOCOLS

MAX_NODES = 200
CONNECT_WAIT_S = 1.0


class _Search(NamedTuple):
    protocol: str
    format: Format
    topic: Optional[str]  # that a receiver of the site has; None for the maker's default
    matches: Callable[[str], Any]


class NodeFinder:
    """It reads the whole broker inside a `with` block. Nothing is kept of a message but its node."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._searches = list(_searches(site))
        self._found: Dict[Tuple[str, str], Tuple[str, Optional[str]]] = {}  # a name and a topic, by protocol and key
        self._offline: Set[Tuple[str, str]] = set()
        self._connection = Connection(site.mqtt, quiet=True)
        self._connection.subscribe("#", self._read)
        self._started_s = 0.0

    def __enter__(self) -> "NodeFinder":
        self._connection.start()
        self._started_s = time.monotonic()
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def findings(self, seconds: float) -> Iterator[Finding]:
        """After it has listened for this long in all."""
        if self._connection.wait_until_up(CONNECT_WAIT_S):
            time.sleep(max(self._started_s + seconds - time.monotonic(), 0.0))
        listed = {(each.protocol, node_key(each.options.get("node", ""))) for each in self._site.receivers}
        entries = [self._entry(key) for key in sorted(self._found.copy()) if key not in listed]
        if entries:
            heading = (
                f"{len(entries)} unlisted nodes are on the broker. Paste those that are yours, each with an [[anchor]]:"
            )
            yield Finding(NOTE, "\n".join([heading, *entries]))

    def _entry(self, key: Tuple[str, str]) -> str:
        name, topic = self._found[key]
        lines = ["[[receiver]]" + "  # offline" * (key in self._offline), f'protocol = "{key[0]}"']
        lines.append(f"node = {json.dumps(name, ensure_ascii=False)}")
        if topic:
            lines.append(f"topic = {json.dumps(topic, ensure_ascii=False)}")
        lines.append(f'anchor = "{re.sub("[^A-Za-z0-9_-]", "_", name)[:64]}"')
        return "\n".join(lines)

    def _read(self, message: MQTTMessage) -> None:
        topic = message.topic
        for search in self._searches:
            if len(message.payload) <= search.format.max_bytes and search.matches(topic):
                with contextlib.suppress(*MALFORMED):
                    self._note(search, topic, bytes(message.payload))

    def _note(self, search: _Search, topic: str, payload: bytes) -> None:
        needs_topic = any(isinstance(key, Required) and key == "topic" for key in PROTOCOLS[search.protocol].keys)
        for news in search.format.read(topic, payload):
            if news.node and (news.node + topic).isprintable() and len(self._found) < MAX_NODES:
                key = (search.protocol, node_key(news.node))
                self._found.setdefault(key, (news.node[:100], search.topic or (topic if needs_topic else None)))
                if news.online is False:
                    self._offline.add(key)


def _searches(site: Site) -> Iterator[_Search]:
    for name, protocol in PROTOCOLS.items():
        if protocol.source is BrokerSource:
            own_topics = [each.options.get("topic") for each in site.receivers if each.protocol == name]
            for topic in dict.fromkeys([None, *own_topics]):
                kind = protocol.decoder()
                yield _Search(name, kind, topic, matcher(kind.filters(topic)))
