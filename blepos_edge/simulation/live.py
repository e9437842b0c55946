"""Simulated tags that advertise to a rig's boards in real time."""

import time
from typing import Callable, Optional

import numpy as np

from blepos_edge.simulation.rig import Rig
from blepos_edge.simulation.room import Room
from blepos_edge.simulation.walks import Route, tag_ids, walk, wander

CHUNK_S = 0.25
ROUTE_S = 600.0  # the tags get new routes this often


def advertise_for_ever(
    rig: Rig,
    room: Room,
    tag_count: int,
    rate_hz: float,
    speed_m_s: float,
    seed: int = 0,
    held: Callable[[], Optional[Route]] = lambda: None,
) -> None:
    """The tags wander. While `held` gives a route, the first of them takes that."""
    rng, ids = np.random.default_rng(seed), tag_ids(rig.site, tag_count)
    while True:
        routes = [wander(rig.site, ROUTE_S, speed_m_s, rng) for _ in ids]
        first_route, start_s = routes[0], time.monotonic()
        for part in walk(room, ids, routes, ROUTE_S, rate_hz, rng, CHUNK_S):
            rig.play(rig.script(part.reports), start_s)
            routes[0] = held() or first_route
