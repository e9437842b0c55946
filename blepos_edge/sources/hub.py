"""The hub: owns a site's sources, and hands out the listed tags' reports a window at a time."""

import time
from typing import Any, Dict, List, Type

import numpy as np

from blepos_edge.data.health import STARTING, WORKING, Drops, Finding, ReceiverHealth
from blepos_edge.data.reports import Hearing, Reports, join_reports
from blepos_edge.site import Site
from blepos_edge.sources.gate import Gate
from blepos_edge.sources.listener import Listener
from blepos_edge.sources.protocols.registry import PROTOCOLS
from blepos_edge.sources.source import Source

MAX_AGE_S = 0.4  # an older report could not be in a position within 500 ms
START_PAUSE_S = 0.006  # between looks at boards that are starting


class Hub:
    """It listens inside a `with` block.

    max_age_s: `collect` drops reports that have waited longer. Those of unknown age are always dropped.
    curious: see Listener.
    """

    def __init__(self, site: Site, max_age_s: float = MAX_AGE_S, curious: bool = False) -> None:
        self.listeners = [Listener(receiver, site, curious) for receiver in site.receivers]
        served: Dict[Type[Source], List[Listener]] = {}
        for listener in self.listeners:
            served.setdefault(PROTOCOLS[listener.receiver.protocol].source, []).append(listener)
        self._sources = {kind(listeners, PROTOCOLS): listeners for kind, listeners in served.items()}
        self._max_age_s = max_age_s
        self._gate = Gate(site)
        self._stale_count = 0
        self._site = site
        self._known_states: List[str] = []  # those that `_hearing` was made from
        self._hearing = Hearing(np.zeros(len(site.anchors), bool))

    def __enter__(self) -> "Hub":
        for source in self._sources:
            source.start()
        return self

    def __exit__(self, *_: Any) -> None:
        for source in self._sources:
            source.close()

    def collect(self) -> Reports:
        """The reports that have arrived since the last call, oldest first, stamped from the monotonic clock."""
        reports = join_reports([source.collect() for source in self._sources])
        if not reports.size:
            return reports
        fresh = reports.time_s > time.monotonic() - self._max_age_s
        self._stale_count += reports.size - int(np.count_nonzero(fresh))
        kept = np.flatnonzero(self._gate.admit(reports) & fresh)
        return reports.take(kept[np.argsort(reports.time_s[kept], kind="stable")])

    def wait_for_boards(self, limit_s: float) -> None:
        """Discard reports until the boards that need it have been started, or have failed to start."""
        give_up_s = time.monotonic() + limit_s
        self.collect()
        while time.monotonic() < give_up_s and STARTING in self._states():
            time.sleep(START_PAUSE_S)
            self.collect()

    @property
    def hearing(self) -> Hearing:
        """An anchor can give reports if one of its receivers works, or one that can hear its beacon."""
        states = self._states()
        if states != self._known_states:
            receivers = [listener.receiver for listeners in self._sources.values() for listener in listeners]
            working = [receiver for receiver, state in zip(receivers, states) if state in WORKING]
            anchor_ids = {receiver.anchor for receiver in working}
            riders = {receiver.tag for receiver in working if receiver.tag}
            anchors = [each.id in anchor_ids or bool(riders and each.beacon) for each in self._site.anchors]
            deaf_tags = {receiver.tag.encode() for receiver in receivers if receiver.tag and receiver.tag not in riders}
            self._known_states = states
            self._hearing = Hearing(np.array(anchors), sorted(deaf_tags))
        return self._hearing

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
        return own.plus(*(source.drops() for source in self._sources))

    def health(self) -> List[ReceiverHealth]:
        """In the order of the site file."""
        by_listener: Dict[Listener, ReceiverHealth] = {}
        for source, listeners in self._sources.items():
            by_listener.update(zip(listeners, source.health()))
        return [by_listener[listener] for listener in self.listeners]

    def examine(self) -> List[Finding]:
        return [finding for source in self._sources for finding in source.examine()]

    def _states(self) -> List[str]:
        return [state for source in self._sources for state in source.states()]
