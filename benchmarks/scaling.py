#!/usr/bin/env python3
"""How the pipeline's cost grows with what is listed, and its longest window in a large building. All is simulated.

Each packet is heard by the 8 anchors at which it is loudest. Figures are the medians of three runs, without decoding
and publishing.

example: benchmarks/scaling.py
"""

import time
from typing import List, Sequence, Tuple

import numpy as np
from harness import describe_machine, run_main
from rooms import building, lattice, rectangle

from blepos_edge.data.recording import join_recordings
from blepos_edge.data.reports import RSSI, Reports
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.positioning.replay import windows
from blepos_edge.simulation.room import Room
from blepos_edge.simulation.walks import walk, wander
from blepos_edge.site import Site, Zone

HEARD_BY = 8
SPACING_M = 8.0
SECONDS = 12.0
Fleet = Sequence[Tuple[int, float, float]]  # for each kind of tag: how many, their rate in Hz, and their speed in m/s
WALKERS: Fleet = [(500, 1.0, 0.8)]
MIXED: Fleet = [(100, 5.0, 1.5), (400, 1.0, 0.8), (500, 1.0, 0.0), (1000, 0.1, 0.0)]


class NearestOnly(Room):
    def measure(self, *arguments, **keywords) -> np.ndarray:
        measured = super().measure(*arguments, **keywords)
        np.put_along_axis(measured, np.argsort(-measured[..., RSSI], axis=1)[:, HEARD_BY:, None], np.nan, axis=1)
        return measured


def reports_of(site: Site, fleet: Fleet) -> Reports:
    room, rng, parts = NearestOnly(site), np.random.default_rng(0), []
    for kind, (count, rate_hz, speed_m_s) in enumerate(fleet):
        ids = [b"d%d%010d" % (kind, number) for number in range(count)]
        parts += walk(room, ids, [wander(site, SECONDS, speed_m_s, rng) for _ in ids], SECONDS, rate_hz, rng)
    return join_recordings(parts).reports


def open_hall(across: int) -> Site:
    return rectangle(SPACING_M * across, SPACING_M * across, lattice(across, across, 0.5 / across), 3.0)


def with_zones(site: Site, across: int, along: int) -> Site:
    """Round ones, of 200 corners each."""
    size_m = np.ptp(site.box_m, axis=0) / [across, along]
    turns = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    ring = 0.5 + 0.49 * np.column_stack([np.cos(turns), np.sin(turns)])
    return site._replace(zones=tuple(Zone(f"z{i}-{j}", (ring + [i, j]) * size_m) for i, j in np.ndindex(across, along)))


def large_building() -> Site:
    """Three floors, with 204 rooms and 510 anchors."""
    site = building(3, 17, 4)
    anchors = [
        anchor._replace(id=f"{anchor.id}-{copy}", position_m=tuple(np.add(anchor.position_m, shift_m).tolist()))
        for number, anchor in enumerate(site.anchors)
        for copy, shift_m in enumerate([(0, 0, 0), (2, 2.5, 0), (0, 2.8, 0)][: 2 + number % 2])
    ]
    return site._replace(anchors=tuple(anchors))


def window_times_s(site: Site, reports: Reports) -> List[float]:
    pipeline, times_s = Pipeline(site), []
    pipeline.warm_up()
    for close_s, window in list(windows([reports], site.positioning.window_s)):
        start_s = time.process_time()
        pipeline.step(close_s, window)
        times_s.append(time.process_time() - start_s)
    return times_s


def measure(name: str, site: Site, fleet: Fleet, reference_us: float = 0.0) -> float:
    reports = reports_of(site, fleet)
    runs_s = np.array([window_times_s(site, reports) for _ in range(3)])
    report_us = 1e6 * float(np.median(runs_s.sum(axis=1))) / reports.size
    ratio = f"{report_us / reference_us:.2f}" if reference_us else ""
    print(f"{name:36}  {report_us:11.2f}  {ratio:>5}  {1000 * np.median(runs_s.max(axis=1)):17.1f}", flush=True)
    return report_us


def main() -> int:
    print(f"Simulated; {describe_machine()}\n{'':36}  us a report  ratio  longest window ms")
    few_anchors_us = measure("16 anchors", open_hall(4), WALKERS)
    measure("900 anchors", open_hall(30), WALKERS, few_anchors_us)
    few_zones_us = measure("4 zones", with_zones(open_hall(10), 2, 2), WALKERS)
    measure("200 zones", with_zones(open_hall(10), 20, 10), WALKERS, few_zones_us)
    measure("510 anchors, 204 rooms, 2,000 tags", large_building(), MIXED)
    return 0


if __name__ == "__main__":
    run_main(main)
