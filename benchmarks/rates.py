#!/usr/bin/env python3
"""Tags at every rate: slow ones, receivers that report out of step, and how steady and prompt zones are.

The first three parts respace the public recordings, and are skipped without them. The rest is simulated.

example: benchmarks/rates.py
"""

import argparse
import logging
from typing import Iterator, List, Tuple

import numpy as np
from harness import SITES, run_main
from rooms import ROOMS, lattice, rectangle
from simplest import loudest

from blepos_edge.config.load import load_site
from blepos_edge.data.positions import ENTER
from blepos_edge.data.recording import Recording, join_recordings
from blepos_edge.data.reports import RSSI
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.positioning.replay import replay
from blepos_edge.simulation.nodes import trimmed_mean
from blepos_edge.simulation.room import Impairments, Room
from blepos_edge.simulation.walks import Route, walk
from blepos_edge.site import Site, Tag, TagList, Zone
from blepos_edge.survey.evaluate import join_scores, score
from blepos_edge.survey.load import load_survey
from blepos_edge.survey.stretches import side_by_side, stretches

STANDING = {"ceiling": "standing.csv.gz", "tetam": "nine-months-later.csv.gz"}
SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1.0]])
# Only fades, and mild ones, so that the place is much better than its radius says.
QUIET_ROOM = Impairments(field=(0, 0, 0), bias=(0, 0, 0), rice_factor=10.0)


def tiled(site: Site, side_m: float) -> Site:
    corner_m = site.box_m[0]
    counts = np.ceil(np.ptp(site.box_m, axis=0) / side_m).astype(int)
    return site._replace(zones=tuple(Zone(str(at), corner_m + (SQUARE + at) * side_m) for at in np.ndindex(*counts)))


def newest_in_each(recording: Recording, period_s: float, offsets_s: np.ndarray) -> Tuple[Recording, np.ndarray]:
    """One tag's last report from each anchor in each period, and the number of that period."""
    reports = recording.reports
    period = np.floor((reports.time_s - offsets_s[reports.anchor]) / period_s).astype(np.int64)
    _, backwards = np.unique((period * len(offsets_s) + reports.anchor)[::-1], return_index=True)
    rows = np.sort(reports.size - 1 - backwards)
    return recording.take(rows), period[rows]


def respaced(site: Site, stretch: Recording, interval_s: float) -> Recording:
    """A stretch as one packet for each of its seconds, with this interval between them."""
    packets, second = newest_in_each(stretch, 1.0, np.full(len(site.anchors), stretch.reports.time_s[0] - 0.3))
    return packets._replace(reports=packets.reports._replace(time_s=second * interval_s))


def staggered(site: Site, recording: Recording, period_s: float, seed: int) -> Recording:
    """Of each anchor's reports, only the last in each of its own periods."""
    offsets_s = np.random.default_rng(seed).uniform(0, period_s, len(site.anchors))
    tags = (recording.take(recording.reports.tag == tag_id) for tag_id in np.unique(recording.reports.tag))
    return join_recordings([newest_in_each(own, period_s, offsets_s)[0] for own in tags])


def slow_tags() -> Iterator[str]:
    for name, file_name in STANDING.items():
        site = tiled(load_site(SITES / name / "site.toml"), 3.0)
        spots = stretches(load_survey(site, SITES / name / file_name))
        for interval_s in (1.0, 10.0, 60.0):
            own_site, packets = side_by_side(site, [respaced(site, spot, interval_s) for spot in spots])
            figures = score(own_site, None, packets).summary()
            changes = figures["zone_changes"] / figures["positions"]
            yield (
                f"{name}, standing, every {interval_s:.0f} s: {figures['mean_m']:.3f} m, "
                f"held {figures['accuracy_held']:.0%}, a change of tile at {changes:.2%} of packets"
            )


def out_of_step(draws: int = 10) -> Iterator[str]:
    site = load_site(SITES / "house" / "site.toml")
    for part in ("test", "earlier"):
        whole = load_survey(site, SITES / "house" / f"{part}.csv.gz")
        recordings = [staggered(site, whole, 5.0, seed) for seed in range(draws)]
        ours = join_scores(score(site, None, each) for each in recordings).summary()
        simplest = join_scores(loudest(site, each, 11.0) for each in recordings).summary()
        yield (
            f"house, {part}, out of step: {ours['right_zone']:.1%}, {ours['zone_changes'] / draws:.0f} changes; "
            f"the loudest over 11 s {simplest['right_zone']:.1%}, {simplest['zone_changes'] / draws:.0f}"
        )


def averaged(recording: Recording) -> Recording:
    """With each RSSI as ESPresense 4 gives it: the mean of its link's last 15 s, without the outliers."""
    reports = recording.reports
    measured = reports.measured.copy()
    _, link = np.unique(np.char.add(reports.tag, reports.anchor.astype(bytes)), return_inverse=True)
    for rows in (np.flatnonzero(link == each) for each in range(link.max() + 1)):
        firsts = reports.time_s[rows].searchsorted(reports.time_s[rows] - 15)
        levels_dbm = reports.measured[rows, RSSI].tolist()
        measured[rows, RSSI] = [trimmed_mean(levels_dbm[first : last + 1]) for last, first in enumerate(firsts)]
    return recording._replace(reports=reports._replace(measured=measured, averaged=np.ones(reports.size, bool)))


def as_packets(recording: Recording) -> Recording:
    return recording._replace(reports=recording.reports._replace(averaged=np.zeros(recording.reports.size, bool)))


def means() -> Iterator[str]:
    """Each figure is beside that of taking the means for packets, and that of the simplest method."""
    for name, pattern in (("house", "test*"), ("sparse", "test*"), ("tetam", "walk-*")):
        site = load_site(SITES / name / "site.toml")
        wholes = [averaged(load_survey(site, path)) for path in sorted((SITES / name).glob(pattern))]
        for period_s in (1.0, 5.0):
            sent = [staggered(site, whole, period_s, 0) for whole in wholes]
            scorings = (
                (score(site, None, each) for each in sent),
                (score(site, None, as_packets(each)) for each in sent),
                (loudest(site, each, 1.5 * period_s) for each in sent),
            )
            form = (
                "{right_zone:.1%}, {zone_changes} changes" if site.zones else "{mean_m:.2f} m, held {accuracy_held:.0%}"
            )
            ours, naive, simplest = (form.format(**join_scores(scores).summary()) for scores in scorings)
            yield f"{name}, means every {period_s:.0f} s: {ours}; as packets {naive}; simplest {simplest}"


def follow(room: Room, routes: List[Route], rate_hz: float, seed: int = 0) -> Recording:
    ids = [b"%d" % number for number in range(len(routes))]
    return join_recordings(list(walk(room, ids, routes, routes[0].time_s[-1], rate_hz, np.random.default_rng(seed))))


def moved_tags(name: str, interval_s: float = 30.0, count: int = 40) -> np.ndarray:
    """The mean error at each of 26 packets of tags that are put somewhere else after the 20th."""
    site = ROOMS[name][0]._replace(tags=TagList([]))
    places_m = np.random.default_rng(0).uniform(*site.box_m, (count, 2, 2)).repeat(2, axis=1)
    routes = [Route(np.array([0, 20, 20.001, 26]) * interval_s, own_m) for own_m in places_m]
    scores = score(site, None, follow(Room(site), routes, 1 / interval_s))
    packet = (scores.time_s // interval_s).astype(int)
    return np.bincount(packet, scores.error_m) / np.bincount(packet)


def two_rooms() -> Site:
    site = rectangle(8, 5, lattice(3, 2), 2.2)
    return site._replace(zones=(Zone("west", SQUARE * [4, 5]), Zone("east", (SQUARE + [1, 0]) * [4, 5])))


def slow_walkers(rate_hz: float, count: int = 20) -> Tuple[float, float]:
    """The mean error and the share of the time in the wrong zone, over 6 m at 0.2 m/s."""
    routes = [Route(np.array([0, 30.0]), np.array([[1, y_m], [7, y_m]])) for y_m in np.linspace(1.5, 3.5, count)]
    figures = score(two_rooms(), None, follow(Room(two_rooms(), 0, QUIET_ROOM), routes, rate_hz)).summary()
    return figures["mean_m"], 1 - figures["right_zone"]


def lying_on_a_border(rate_hz: float, impairments: Impairments, count: int = 20) -> int:
    """The changes of zone of so many tags in five minutes, after their first 5 s."""
    routes = [Route(np.array([0, 300.0]), np.array([[4, y_m]] * 2)) for y_m in np.linspace(1, 4, count)]
    recording = follow(Room(two_rooms(), 0, impairments), routes, rate_hz)
    steps = replay(Pipeline(two_rooms()), [recording.reports])
    return sum(event.event == ENTER and event.time_s > 5 for changes in steps for event in changes.events)


def forklift_entries(depth_m: float, count: int = 40) -> float:
    """The share of forklifts at 3 m/s that give an `enter`, when they go this far into a walkway, and then back."""
    hall = rectangle(30, 20, lattice(3, 2, 0.2), 8.0, "polar")
    site = hall._replace(zones=(Zone("walkway", SQUARE * [4, 20]),), tags=TagList([Tag("*", max_speed_m_s=3.0)]))
    leg_s, wait_s = (10 + depth_m) / 3, 0.0 if depth_m > 0 else 5.0
    times_s = np.cumsum([0, leg_s, wait_s + 1e-3, leg_s])
    routes = [
        Route(times_s, np.column_stack([[14, 4 - depth_m, 4 - depth_m, 14], [y_m] * 4]))
        for y_m in np.linspace(2, 18, count)
    ]
    in_sight = Impairments(field=(2.0, 2.0, 2.0), bias=(0, 0, 0), angle_noise_deg=(4.0, 4.0))
    steps = replay(Pipeline(site), [follow(Room(site, 0, in_sight), routes, 10.0).reports])
    return len({event.tag for changes in steps for event in changes.events}) / count


def simulated() -> Iterator[str]:
    for name in ("hall", "large-rssi"):
        errors_m = moved_tags(name)
        after = ", ".join(f"{error_m:.2f}" for error_m in errors_m[20:23])
        yield f"simulated {name}, every 30 s: {errors_m[15:20].mean():.2f} m, and after a move {after} m"
    for rate_hz in (1.0, 10.0):
        error_m, wrong = slow_walkers(rate_hz)
        yield f"simulated walkers at 0.2 m/s and {rate_hz:.0f} Hz: {error_m:.2f} m, in the wrong zone {wrong:.1%}"
        counts = [lying_on_a_border(rate_hz, impairments) for impairments in (QUIET_ROOM, Impairments())]
        yield f"20 simulated tags on that border for 5 minutes: {counts[0]} changes, and {counts[1]} in a usual room"
    dipping, stopping = forklift_entries(1.0, 200), forklift_entries(-1.0, 200)
    yield f"simulated forklifts: {dipping:.0%} enter from 1 m in, and {stopping:.0%} from 1 m short"


def main() -> int:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    logging.disable(logging.WARNING)
    for part in (slow_tags, out_of_step, means, simulated) if SITES.is_dir() else (simulated,):
        for line in part():
            print(line, flush=True)
    return 0


if __name__ == "__main__":
    run_main(main)
