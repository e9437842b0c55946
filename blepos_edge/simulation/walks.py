"""Simulated tags that walk about a room and advertise, as a survey."""

from typing import Iterator, List, NamedTuple, Sequence

import numpy as np

from blepos_edge.data.recording import Recording, join_recordings
from blepos_edge.data.reports import RSSI, make_reports
from blepos_edge.simulation.room import Room
from blepos_edge.site import Site
from blepos_edge.site.outline import depths_m, random_places
from blepos_edge.site.patterns import example_id

ADVERTISING_DELAY_S = 0.01  # Bluetooth adds up to this much to every interval, so no tag keeps in step with anything
REST_SHARE, MEAN_REST_S = 0.3, 6.0  # how often a tag rests on reaching a waypoint, and for how long
CHUNK_REPORTS = 20_000


class Route(NamedTuple):
    """Straight legs between timed waypoints. A tag stays at the last one."""

    time_s: np.ndarray
    place_m: np.ndarray  # (waypoints, 2)

    def at(self, time_s: np.ndarray) -> np.ndarray:
        return np.column_stack([np.interp(time_s, self.time_s, axis_m) for axis_m in self.place_m.T])


def wander(outline_m: np.ndarray, seconds: float, speed_m_s: float, rng: np.random.Generator) -> Route:
    """A route between random places that never leaves the outline, with a rest now and then."""
    times_s, places_m = [0.0], [random_places(outline_m, 1, rng)[0]]
    while times_s[-1] < seconds and speed_m_s > 0:
        for goal_m in random_places(outline_m, 16, rng):
            length_m = float(np.linalg.norm(goal_m - places_m[-1]))
            if depths_m(outline_m, np.linspace(places_m[-1], goal_m, int(length_m * 10) + 2)).min() > 0:
                times_s.append(times_s[-1] + length_m / speed_m_s)
                places_m.append(goal_m)
                if rng.random() < REST_SHARE:
                    times_s.append(times_s[-1] + rng.exponential(MEAN_REST_S))
                    places_m.append(goal_m)
    return Route(np.array(times_s), np.array(places_m))


def tag_ids(site: Site, count: int) -> List[bytes]:
    """Ids for simulated tags that the site lists: its own first, and then addresses that fit its patterns."""
    ids = list(site.tags.by_id)[:count]
    patterns = [tag.id for tag in site.tags if "*" in tag.id] or ["*"]
    for number in range(1, count - len(ids) + 1):
        ids.append(example_id(patterns[number % len(patterns)], number).encode())
    return ids


def walk(
    room: Room,
    ids: Sequence[bytes],
    routes: Sequence[Route],
    seconds: float,
    rate_hz: float,
    rng: np.random.Generator,
    chunk_s: float = 0.0,
) -> Iterator[Recording]:
    """The survey of tags that follow their routes for `seconds`, a chunk at a time; by default, long ones."""
    site, tag_count = room.site, len(ids)
    heights_m = np.array([site.height_of_m(tag_id) for tag_id in ids])
    jitter_s = min(ADVERTISING_DELAY_S, 0.5 / rate_hz)
    next_s = rng.uniform(0, 1 / rate_hz, tag_count)
    chunk_s = chunk_s or max(CHUNK_REPORTS / (tag_count * len(site.anchors)), 4) / rate_hz
    for start_s in np.arange(0, seconds, chunk_s):
        end_s = min(start_s + chunk_s, seconds)
        intervals_s = (
            1 / rate_hz + rng.uniform(-0.5, 0.5, (tag_count, int((end_s - start_s) * rate_hz * 4 / 3) + 2)) * jitter_s
        )
        times_s = next_s[:, None] + intervals_s.cumsum(axis=1) - intervals_s
        due = times_s < end_s
        next_s = times_s[np.arange(tag_count), due.sum(axis=1)]
        sender, sent_s = due.nonzero()[0], times_s[due]
        places_m = np.concatenate([route.at(own_s[own_due]) for route, own_s, own_due in zip(routes, times_s, due)])
        measured = np.empty((len(sender), len(site.anchors), 3), np.float32)
        for height_m in np.unique(heights_m):
            packets = heights_m[sender] == height_m
            measured[packets] = room.measure(places_m[packets], height_m, rng)
        packet, anchor = np.nonzero(~np.isnan(measured[..., RSSI]))
        reports = make_reports(sent_s[packet].round(3), np.array(ids)[sender[packet]], anchor, measured[packet, anchor])
        yield join_recordings([Recording(reports, places_m[packet])])


def simulate(
    room: Room,
    seconds: float,
    tag_count: int = 1,
    rate_hz: float = 10.0,
    speed_m_s: float = 0.8,
    seed: int = 0,
    chunk_s: float = 0.0,
) -> Iterator[Recording]:
    """The survey of tags that wander about the room, a chunk at a time."""
    rng = np.random.default_rng([seed, 1])
    routes = [wander(room.site.outline_m, seconds, speed_m_s, rng) for _ in range(tag_count)]
    return walk(room, tag_ids(room.site, tag_count), routes, seconds, rate_hz, rng, chunk_s)
