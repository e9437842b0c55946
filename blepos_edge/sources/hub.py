"""The hub: owns a site's sources, and hands out the listed tags' reports a window at a time."""

import time
from typing import Any, Dict, List, Optional, Tuple, Type

import numpy as np

from blepos_edge.data.health import WORKING, Drops, Finding, ReceiverHealth
from blepos_edge.data.reports import Hearing, Reports, join_reports
from blepos_edge.site import Receiver, Site, Tag, TagList
from blepos_edge.sources.gate import Gate
from blepos_edge.sources.identity import Identities
from blepos_edge.sources.listener import MAX_AGE_S, STALE, Listener
from blepos_edge.sources.protocols.registry import PROTOCOLS
from blepos_edge.sources.source import Source

START_PAUSE_S = 0.006  # between looks at boards that are starting


class Hub:
    """It listens inside a `with` block.

    max_age_s: `collect` drops reports that have waited longer. Those of unknown age are always dropped.
    curious: see Listener.
    earlier: the hub that this one will take over from. It is not disturbed before `take_over`.
    """

    def __init__(
        self, site: Site, max_age_s: float = MAX_AGE_S, curious: bool = False, earlier: Optional["Hub"] = None
    ) -> None:
        self._beacons = TagList([Tag(each.beacon) for each in site.anchors if each.beacon] + [Tag("*")] * curious)
        self._identities: Tuple[Identities, Identities] = (
            earlier._identities if earlier else (Identities(site.tags), Identities(self._beacons))
        )
        kept = {_connection_of(each.receiver): each for each in earlier.listeners} if earlier else {}
        self.listeners: List[Listener] = []
        served: Dict[Type[Source], List[Listener]] = {}
        for receiver in site.receivers:
            protocol = PROTOCOLS[receiver.protocol]
            identities = self._identities[bool(receiver.tag)]
            listener = Listener(receiver, site, identities, protocol.batch_s, max_age_s, curious)
            self.listeners.append(kept.get(_connection_of(receiver), listener))
            served.setdefault(protocol.source_of(receiver), []).append(self.listeners[-1])
        self._sources = {kind(site, listeners, PROTOCOLS): listeners for kind, listeners in served.items()}
        self._earlier_drops = Drops()  # of what has gone with a change of the site
        self._gate = Gate(site)
        self._stale_count = 0
        self._site = site
        self._known_states: List[str] = []  # those that `_hearing` was made from
        self._hearing = Hearing(np.zeros(len(site.anchors), bool))
        self._working: List[Listener] = []  # of those at anchors
        self._always_s = np.array([np.inf if anchor.beacon else -np.inf for anchor in site.anchors])

    def __enter__(self) -> "Hub":
        self.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def start(self) -> None:
        for source in self._sources:
            source.start()

    def close(self) -> None:
        for source in self._sources:
            source.close()

    def prepare_to_succeed(self, earlier: "Hub") -> None:
        """The slow half of `take_over`, which another thread may do: start the sources of a kind that is new."""
        for source in self._sources:
            if type(source) not in map(type, earlier._sources):
                source.start()

    def take_over(self, earlier: "Hub") -> None:
        """From then on, this one is to be closed, and not the earlier."""
        drops = earlier.drops
        for identities, tags in zip(self._identities, (self._site.tags, self._beacons)):
            identities.follow(tags)
        for listener, receiver in zip(self.listeners, self._site.receivers):
            listener.follow(receiver, self._site)
        running = {type(source): source for source in earlier._sources}
        self._sources = {
            running.pop(type(source)).give_way(source) if type(source) in running else source: listeners
            for source, listeners in self._sources.items()
        }
        for source in running.values():
            source.close()
        self._earlier_drops = drops.since(self.drops)

    def collect(self) -> Reports:
        """The reports that have arrived since the last call, oldest first, stamped from the monotonic clock.

        Those of a link that lags may be older than some of the last call's.
        """
        reports = join_reports([source.collect() for source in self._sources])
        if not reports.size:
            return reports
        fresh = reports.time_s != STALE
        self._stale_count += reports.size - int(np.count_nonzero(fresh))
        kept = np.flatnonzero(self._gate.admit(reports) & fresh)
        reports = reports.take(kept[np.argsort(reports.time_s[kept], kind="stable")])
        self._watch_quiet_receivers(reports)
        return reports

    def wait_for_boards(self, limit_s: float) -> None:
        """Discard reports until the boards that need it have been started, or have failed to start."""
        give_up_s = time.monotonic() + limit_s
        self.collect()
        while time.monotonic() < give_up_s and any(source.is_starting() for source in self._sources):
            time.sleep(START_PAUSE_S)
            self.collect()

    @property
    def hearing(self) -> Hearing:
        """An anchor can give reports if one of its receivers works, or one that can hear its beacon."""
        states = [state for source in self._sources for state in source.states()]
        if states != self._known_states:
            self._known_states = states
            self._follow_states()
        alive_s = self._always_s.copy()
        for listener in self._working:
            alive_s[listener.anchor] = max(alive_s[listener.anchor], listener.alive_s)
        return self._hearing._replace(alive_s=alive_s)

    @property
    def read_gap_s(self) -> float:
        return max((source.read_gap_s for source in self._sources), default=0.0)

    @property
    def drops(self) -> Drops:
        own = Drops(
            stale_reports=self._stale_count,
            unlisted_reports=self._gate.unlisted_count + sum(listener.stranger_count for listener in self.listeners),
            impossible_reports=self._gate.impossible_count,
        )
        return own.plus(self._earlier_drops, *(source.drops() for source in self._sources))

    def health(self) -> List[ReceiverHealth]:
        """In the order of the site file."""
        by_listener: Dict[Listener, ReceiverHealth] = {}
        for source, listeners in self._sources.items():
            by_listener.update(zip(listeners, source.health()))
        return [by_listener[listener] for listener in self.listeners]

    def examine(self) -> List[Finding]:
        return [finding for source in self._sources for finding in source.examine()]

    def _follow_states(self) -> None:
        listeners = [listener for own in self._sources.values() for listener in own]
        working = [listener for listener, state in zip(listeners, self._known_states) if state in WORKING]
        anchor_ids = {listener.receiver.anchor for listener in working}
        riders = {listener.receiver.tag for listener in working if listener.receiver.tag}
        anchors = [each.id in anchor_ids or bool(riders and each.beacon) for each in self._site.anchors]
        deaf_tags = {each.tag.encode() for each in self._site.receivers if each.tag and each.tag not in riders}
        self._hearing = Hearing(np.array(anchors), sorted(deaf_tags))
        self._working = [listener for listener in working if listener.receiver.anchor]

    def _watch_quiet_receivers(self, reports: Reports) -> None:
        now_s = time.monotonic()
        quiet = [each.expectation for each in self.listeners if now_s >= each.expectation.watch_from_s]
        heard = set(reports.tag.tolist()) if quiet else set()
        for expectation in quiet:
            expectation.follow(heard, now_s)


def _connection_of(receiver: Receiver) -> Tuple[Any, ...]:
    """What must be unchanged for a receiver to stay connected through a change of the site."""
    return (receiver.protocol, receiver.port, bool(receiver.tag), *sorted(receiver.options.items()))
