"""What the map knows: the latest of each tag and of the daemon, taken from the broker and trusted in nothing."""

import collections
import json
import math
import threading
import time
import uuid
from typing import Any, Callable, Deque, Dict, List, Optional, Tuple

from blepos_edge.broker.bulk import BulkConnection, Message
from blepos_edge.broker.topics import ALIVE, ALIVE_FOR_S, HEARTBEAT_S, ONLINE, Topics
from blepos_edge.history.keeper import Keeper
from blepos_edge.history.thinning import Place
from blepos_edge.map.checks import MALFORMED, HealthView, number, place_in, read_health, text, unix_time
from blepos_edge.site import Site

MAX_TAGS = 8192
CLOCK_SAMPLES = 30


class Tag:
    """What its state and its last position say."""

    def __init__(self) -> None:
        self.label: Optional[str] = None
        self.present: Optional[bool] = None
        self.has_state = False
        self.place: Optional[Place] = None
        self.seen_s = -math.inf  # by the daemon's wall clock
        self.is_followed = False  # whether that is from a position, or else only from its last change of state
        self.last_zone: Optional[str] = None
        self.version = 0


class Feed:
    """keeper: gives the history's keeper, if there is one now."""

    def __init__(self, site: Site, keeper: Callable[[], Optional[Keeper]]) -> None:
        self._keeper = keeper
        self.dropped_count = 0  # messages that were malformed, or about a tag too many
        self.health: Optional[HealthView] = None
        self._lock = threading.Lock()
        self._tags: Dict[str, Tag] = {}
        self._edition = uuid.uuid4().hex  # changes when a tag goes, so that pages fetch them all again
        self._version = 0
        self._online: Optional[bool] = None
        self._heard_s = time.monotonic()  # from the daemon; or, if it is not known to be alive, from the broker
        self._alive = False  # whether the daemon has spoken since the broker sent what it had retained
        self._leads_s: Deque[float] = collections.deque(maxlen=CLOCK_SAMPLES)  # of our wall clock over the daemon's
        topics = Topics(site)
        self._root = f"{topics.root}/".encode()
        filters = [topics.status, topics.alive, topics.health, topics.state("+"), topics.position("+")]
        self.connection = BulkConnection(site.mqtt, filters, self._take_all, lambda: None, quiet=False)

    @property
    def daemon_time_s(self) -> float:
        """Its wall clock now. The promptest `health` shows best how that differs from ours."""
        return time.time() - min(self._leads_s.copy(), default=0.0)

    def tags(self) -> List[Tuple[str, Tag]]:
        with self._lock:
            return list(self._tags.items())

    def news(self, edition: str, version: int) -> Dict[str, Any]:
        """The tags that have changed since the news of that edition and version."""
        now_s = self.daemon_time_s
        with self._lock:
            since = version if edition == self._edition else -1
            rows = [_row(name, tag, now_s) for name, tag in self._tags.items() if tag.version > since]
            return {"edition": self._edition, "version": self._version, "time_s": now_s, "tags": rows}

    @property
    def trouble(self) -> Optional[str]:
        """Why nothing that is shown is current."""
        quiet_s = time.monotonic() - self._heard_s
        if not self.connection.up:
            return f"The broker at {self.connection.address} is down: {self.connection.problem or 'no answer yet'}."
        if not self._online:
            return "The daemon is down. Start it with: sudo systemctl start blepos-edge"
        if not self._alive and quiet_s < 2 * HEARTBEAT_S:
            return "Waiting for a sign of life from the daemon."
        if not self._alive:
            return "The daemon is down, though the broker still holds online. That happens after a power cut."
        if quiet_s > ALIVE_FOR_S:
            return "Nothing is coming from the daemon. It or the broker may be frozen."
        return None

    def _take_all(self, messages: List[Message]) -> None:
        with self._lock:
            for topic, payload, retained in messages:
                try:
                    self._take(topic[len(self._root) :], payload, retained)
                except MALFORMED:
                    self.dropped_count += 1

    def _take(self, ending: bytes, payload: bytes, retained: bool) -> None:
        if ending.endswith(b"/position"):
            self._take_position(json.loads(payload.decode()), retained)
        elif ending.endswith(b"/state"):
            self._take_state(ending.split(b"/")[1].decode(), json.loads(payload.decode()) if payload else None)
        elif ending == b"health":
            self.health = read_health(payload.decode())
            self._leads_s.append(time.time() - self.health.health.time_s)
            self._note_life()
        elif ending == b"status":
            self._online, self._alive, self._heard_s = payload == ONLINE.encode(), not retained, time.monotonic()
        elif payload == ALIVE.encode():
            self._note_life()

    def _note_life(self) -> None:
        self._alive, self._heard_s = True, time.monotonic()

    def _changed(self, name: Optional[str]) -> Tag:
        if not name or (len(self._tags) >= MAX_TAGS and name not in self._tags):
            raise ValueError("no tag, or one too many")
        if name not in self._tags:
            self._tags[name] = Tag()
        self._version += 1
        self._tags[name].version = self._version
        return self._tags[name]

    def _take_position(self, keys: Dict[str, Any], retained: bool) -> None:
        name, place, time_s = text(keys["tag"]), place_in(keys), unix_time(keys["time_s"])
        tag = self._changed(name)
        tag.place, tag.seen_s, tag.is_followed = place, time_s, True
        tag.last_zone = place.zone or tag.last_zone
        keeper = self._keeper()
        if not retained:
            self._note_life()
            if keeper and name:
                keeper.add_position(name, time_s, place)

    def _take_state(self, name: str, keys: Optional[Dict[str, Any]]) -> None:
        keeper = self._keeper()
        if keeper and (keys is None or keys["present"] is not True):
            keeper.end_stay(name)
        if keys is None:
            if self._tags.pop(name, None):
                self._edition = uuid.uuid4().hex
            return
        is_placed = keys.get("seen_s") is not None
        place, seen_s = (place_in(keys), number(keys["seen_s"])) if is_placed else (None, -math.inf)
        tag = self._changed(text(name))
        tag.label, tag.has_state = text(keys.get("label")), True
        tag.present = keys["present"] if isinstance(keys["present"], bool) else None
        if place and seen_s > tag.seen_s:
            tag.place, tag.seen_s, tag.is_followed = place, seen_s, False
        tag.last_zone = text(keys.get("last_zone")) or tag.last_zone


def _row(name: str, tag: Tag, now_s: float) -> Dict[str, Any]:
    row: Dict[str, Any] = {"name": name, "label": tag.label, "present": tag.present if tag.has_state else "unstated"}
    if tag.place:
        x_m, y_m, accuracy_m, zone, floor, inside = tag.place
        row.update(x=x_m, y=y_m, accuracy=accuracy_m, zone=zone, level=floor, inside=inside, lastZone=tag.last_zone)
        row.update(age=round(max(now_s - tag.seen_s, 0.0), 2), followed=tag.is_followed)
    return row
