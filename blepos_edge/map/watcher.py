"""What is behind the map's pages: it follows the site file, and has the feed and the history that this asks for."""

import contextlib
import hashlib
import logging
import os
import socket
import threading
import time
from pathlib import Path
from typing import Any, List, Optional, Tuple

from paho.mqtt.client import MQTTMessage

from blepos_edge.base.errors import UserError
from blepos_edge.broker.connection import Connection
from blepos_edge.broker.topics import Topics
from blepos_edge.config.load import load_site
from blepos_edge.history.keeper import Keeper, history_path
from blepos_edge.map.checks import BAD, MALFORMED, WARN, Remark, read_event
from blepos_edge.map.feed import Feed
from blepos_edge.site import Site
from blepos_edge.web.drawing import Drawing, draw

log = logging.getLogger(__name__)

LOOK_EVERY_S = 0.5


class Watcher:
    """It works inside a `with` block. Raises UserError for a site whose plans or secrets cannot be read."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.drawing: Drawing = draw(site)
        self.keeper: Optional[Keeper] = None
        self.feed = Feed(site, lambda: self.keeper)
        self._events: Optional[Connection] = None
        self._stamps = _stamps(site)
        self._site_problem: Optional[str] = None
        self._closing = False
        self._thread = threading.Thread(target=self._keep_looking, name="site file", daemon=True)

    def __enter__(self) -> "Watcher":
        self._follow_history()
        self.feed.connection.start()
        self._thread.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._closing = True
        self._thread.join()
        self.feed.connection.close()
        self._end_history()

    def faults(self) -> List[Remark]:
        health = None if self.feed.trouble else self.feed.health
        faults = list(health.faults) if health else []
        keeper = self.keeper
        if keeper and keeper.problem:
            faults.append(Remark("the history", BAD, keeper.problem))
        if self._site_problem:
            faults.append(Remark("the map", WARN, f"it shows the site as it was: {self._site_problem}"))
        return faults

    def _keep_looking(self) -> None:
        while not self._closing:
            time.sleep(LOOK_EVERY_S)
            if self.feed.connection.up:
                self.feed.connection.ask()
            stamps = _stamps(self.site)
            if stamps != self._stamps or (self._site_problem and int(time.monotonic() / LOOK_EVERY_S) % 20 == 0):
                self._stamps = stamps
                self._take_up_site()

    def _take_up_site(self) -> None:
        try:
            site = load_site(self.site.path)
            drawing = draw(site)
            is_elsewhere = (site.name, site.mqtt) != (self.site.name, self.site.mqtt)
            feed = Feed(site, lambda: self.keeper) if is_elsewhere else self.feed
        except UserError as error:
            problem = str(error).splitlines()[0]
            if problem != self._site_problem:
                log.warning("going on with the site as it was: %s", problem)
            self._site_problem = problem
            return
        self.site, self.drawing, self._site_problem = site, drawing, None
        if is_elsewhere:
            self.feed.connection.close()
            self._end_history()
            self.feed = feed
            feed.connection.start()
        self._follow_history()

    def _follow_history(self) -> None:
        site = self.site
        if self.keeper and (not site.history or self.keeper.path != history_path(site)):
            self._end_history()
        if self.keeper:
            self.keeper.site = site
        elif site.history:
            # The broker keeps the events for this client while it is away.
            whose = hashlib.sha256(socket.gethostname().encode() + os.fsencode(str(history_path(site)))).hexdigest()
            self._events = Connection(site.mqtt, f"blepos-history-{whose[:8]}", quiet=True, persistent=True)
            self._events.subscribe(Topics(site).events, self._take_event)
            self.keeper = Keeper(site)
            self._events.start()

    def _end_history(self) -> None:
        keeper, events = self.keeper, self._events
        if events:
            events.close()
        self.keeper = self._events = None
        if keeper:
            keeper.close()

    def _take_event(self, message: MQTTMessage) -> None:
        keeper = self.keeper
        try:
            if keeper and not message.retain:
                keeper.add_event(read_event(bytes(message.payload)))
        except MALFORMED:
            self.feed.dropped_count += 1


def _stamps(site: Site) -> List[Tuple[int, ...]]:
    """They change with the site file or a plan."""
    paths: List[Path] = [site.path, *(floor.plan.image for floor in site.floors if floor.plan)]
    stamps: List[Tuple[int, ...]] = []
    for path in paths:
        with contextlib.suppress(OSError):
            status = path.stat()
            stamps.append((status.st_ino, status.st_size, status.st_ctime_ns))
    return stamps
