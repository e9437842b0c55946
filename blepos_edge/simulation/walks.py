"""Simulated tags that walk about a site and advertise, as a survey."""

from typing import Iterator, List, NamedTuple, Sequence

import numpy as np

from blepos_edge.data.recording import Recording, join_recordings
from blepos_edge.data.reports import RSSI, make_reports
from blepos_edge.radio.calibration import Floors
from blepos_edge.simulation.room import Room
from blepos_edge.site import Site
from blepos_edge.site.outline import depth_m, depths_m, random_places
from blepos_edge.site.patterns import example_id

ADVERTISING_DELAY_S = 0.01  # Bluetooth adds up to this much to every interval, so no tag keeps in step with anything
REST_SHARE, MEAN_REST_S = 0.3, 6.0  # how often a tag rests on reaching a waypoint, and for how long
STAIRS_SHARE, STAIRS_S = 0.3, 8.0  # how often it tries the next floor instead, and how long that takes
CHUNK_REPORTS = 20_000
MOST_AT_ONCE = 200_000  # packets times anchors; a limit on memory


class Route(NamedTuple):
    """Straight legs between timed waypoints. A tag stays at the last one."""

    time_s: np.ndarray
    place_m: np.ndarray  # (waypoints, 2)
    floor: Floors = 0  # for all waypoints, or for each

    def at(self, time_s: np.ndarray) -> np.ndarray:
        return np.column_stack([np.interp(time_s, self.time_s, axis_m) for axis_m in self.place_m.T])

    def floor_at(self, time_s: np.ndarray) -> np.ndarray:
        return np.interp(time_s, self.time_s, np.broadcast_to(self.floor, self.time_s.shape)).round().astype(int)


def wander(site: Site, seconds: float, speed_m_s: float, rng: np.random.Generator) -> Route:
    """A route between random places that never leaves the outlines, with a rest or a flight of stairs now and then.

    The site has no doors and no stairs, so a tag finds them wherever it needs them.
    """
    floor = int(rng.integers(len(site.floors))) if len(site.floors) > 1 else 0
    waypoints = [(0.0, random_places(site.floors[floor].outline_m, 1, rng)[0], floor)]
    while waypoints[-1][0] < seconds and speed_m_s > 0:
        for goal_m in random_places(site.floors[floor].outline_m, 16, rng):
            time_s, place_m, floor = waypoints[-1]
            length_m = float(np.linalg.norm(goal_m - place_m))
            leg_m = np.linspace(place_m, goal_m, int(length_m * 10) + 2)
            if depths_m(site.floors[floor].outline_m, leg_m).min() <= 0:
                continue
            time_s += length_m / speed_m_s
            waypoints.append((time_s, goal_m, floor))
            if rng.random() < REST_SHARE:
                waypoints.append((time_s + rng.exponential(MEAN_REST_S), goal_m, floor))
            elif len(site.floors) > 1 and rng.random() < STAIRS_SHARE:
                other = floor + int(rng.choice([-1, 1]))
                if 0 <= other < len(site.floors) and depth_m(site.floors[other].outline_m, *goal_m) > 0:
                    waypoints.append((time_s + STAIRS_S, goal_m, other))
    return Route(*map(np.array, zip(*waypoints)))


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
        floor = np.concatenate([route.floor_at(own_s[own_due]) for route, own_s, own_due in zip(routes, times_s, due)])
        measured = np.empty((len(sender), len(site.anchors), 3), np.float32)
        for height_m in np.unique(heights_m):
            same_height = np.flatnonzero(heights_m[sender] == height_m)
            for packets in np.array_split(same_height, len(same_height) * len(site.anchors) // MOST_AT_ONCE + 1):
                measured[packets] = room.measure(places_m[packets], height_m, rng, floor[packets])
        packet, anchor = np.nonzero(~np.isnan(measured[..., RSSI]))
        reports = make_reports(sent_s[packet].round(3), np.array(ids)[sender[packet]], anchor, measured[packet, anchor])
        yield join_recordings([Recording.of(reports, places_m[packet], floor[packet])])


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
    routes = [wander(room.site, seconds, speed_m_s, rng) for _ in range(tag_count)]
    return walk(room, tag_ids(room.site, tag_count), routes, seconds, rate_hz, rng, chunk_s)
