"""What the map knows: the latest of each tag and of the daemon, taken from the broker and trusted in nothing."""

import json
import math
import threading
import time
from typing import Any, Dict, List, Optional, Tuple

from paho.mqtt.client import MQTTMessage

from blepos_edge.broker.connection import Connection
from blepos_edge.broker.topics import ALIVE, ALIVE_FOR_S, HEARTBEAT_S, ONLINE, Topics
from blepos_edge.data.health import Health
from blepos_edge.site import Site

MAX_TAGS, MAX_TEXT, MAX_PAYLOAD_BYTES = 8192, 300, 4_000_000
FORGET_AFTER_S = 600.0


def _text(value: Any) -> Optional[str]:
    return value[:MAX_TEXT] if isinstance(value, str) else None


def _number(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError(value)
    return float(value)


class Feed:
    def __init__(self, site: Site) -> None:
        self.connection = Connection(site.mqtt)
        self.dropped_count = 0  # messages that were malformed, or about a tag too many
        self._lock = threading.Lock()
        self._tags: Dict[str, Tuple[float, list]] = {}  # when its position arrived, and the position
        self._online: Optional[bool] = None
        self._health: Dict[str, Any] = {}
        self._heard_s = time.monotonic()  # from the daemon; or, if it is not known to be alive, from the broker
        self._alive = False  # whether the daemon has spoken since the broker sent what it had retained
        topics = Topics(site)
        self.connection.subscribe(topics.status, self._take_status)
        self.connection.subscribe(topics.alive, self._take_alive)
        for topic, take in ((topics.position("+"), self._take_position), (topics.health, self._take_health)):
            self.connection.subscribe(topic, lambda message, take=take: self._take(take, message))  # type: ignore[misc]

    def news(self, since_s: float) -> Dict[str, Any]:
        """The state of things, with the tags that have moved since a monotonic time."""
        now_s = time.monotonic()
        with self._lock:
            self._tags = {tag: entry for tag, entry in self._tags.items() if now_s - entry[0] < FORGET_AFTER_S}
            tags = [
                [tag, round(now_s - heard_s, 2), *place]
                for tag, (heard_s, place) in self._tags.items()
                if heard_s >= since_s
            ]
        return {"trouble": self._trouble(now_s), "health": self._health, "tags": tags, "dropped": self.dropped_count}

    def _trouble(self, now_s: float) -> Optional[str]:
        if not self.connection.up:
            return f"The broker at {self.connection.address} is down: {self.connection.problem or 'no answer yet'}."
        if not self._online:
            return "The daemon is down. Start it with: sudo systemctl start blepos-edge"
        if not self._alive and now_s - self._heard_s < 2 * HEARTBEAT_S:
            return "Waiting for a sign of life from the daemon."
        if not self._alive:
            return "The daemon is down, though the broker still holds online. That happens after a power cut."
        if now_s - self._heard_s > ALIVE_FOR_S:
            return "Nothing is coming from the daemon. It or the broker may be frozen."
        return None

    def _take(self, take: Any, message: MQTTMessage) -> None:
        try:
            take(message.payload[:MAX_PAYLOAD_BYTES].decode())
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
            self.dropped_count += 1

    def _take_status(self, message: MQTTMessage) -> None:
        self._online, self._heard_s = message.payload == ONLINE.encode(), time.monotonic()
        self._alive = not message.retain

    def _take_alive(self, message: MQTTMessage) -> None:
        if message.payload == ALIVE.encode():
            self._note_life()

    def _note_life(self) -> None:
        self._alive, self._heard_s = True, time.monotonic()

    def _take_position(self, text: str) -> None:
        position = json.loads(text)
        tag = _text(position["tag"])
        place: List[Any] = [
            *(_number(position[key]) for key in ("x_m", "y_m", "accuracy_m")),
            _text(position.get("zone")),
            _text(position.get("floor")),
            position.get("inside") is not False,
        ]
        with self._lock:
            if not tag or (len(self._tags) >= MAX_TAGS and tag not in self._tags):
                raise ValueError(tag)
            self._tags[tag] = (time.monotonic(), place)
        self._note_life()

    def _take_health(self, text: str) -> None:
        """Sum the receivers up by anchor: its state is that of its worst."""
        health = Health.from_json(text)
        anchors = {}
        for receiver in sorted(health.receivers, key=lambda receiver: bool(receiver.problem)):
            name = _text(receiver.anchor) or f"receiver on {_text(receiver.tag)}"
            rate = _number(receiver.reports_per_s)
            anchors[name] = {"state": _text(receiver.state), "problem": _text(receiver.problem), "rate": rate}
        for anchor in health.pipeline.anchors:
            if anchor.problem:
                anchors[str(_text(anchor.id))] = {"state": "set aside", "problem": _text(anchor.problem), "rate": None}
        self._health = {
            "anchors": anchors,
            "method": _text(health.pipeline.method),
            "backend": _text(health.pipeline.backend),
            "model_error": _text(health.pipeline.model_error),
        }
        self._note_life()
