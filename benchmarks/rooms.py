"""Simulated sites of several sizes and kinds, for the benchmarks."""

from pathlib import Path
from typing import Any, Dict, Optional, Sequence, Tuple

import numpy as np

from blepos_edge.config.load import load_site
from blepos_edge.data.recording import Recording, join_recordings
from blepos_edge.simulation.rig import EXAMPLE_SITE
from blepos_edge.simulation.room import Room
from blepos_edge.simulation.walks import simulate
from blepos_edge.site import Anchor, Floor, Site, Zone


def rectangle(
    width_m: float, depth_m: float, spots: Sequence[Tuple[float, float]], height_m: float, angles: Optional[str] = None
) -> Site:
    """A room with anchors at `spots`, which are shares of its width and depth. They face the floor or the middle."""
    size_m, anchors = np.array([width_m, depth_m], float), []
    for number, spot in enumerate(spots):
        x_m, y_m = (size_m * spot).tolist()
        yaw_deg = float(np.degrees(np.arctan2(depth_m / 2 - y_m, width_m / 2 - x_m)))
        anchors.append(Anchor(f"a{number}", (x_m, y_m, height_m), angles, yaw_deg, -90.0 if angles == "polar" else 0.0))
    return Site(
        Path("simulated"), "simulated", (Floor(size_m * [[0, 0], [1, 0], [1, 1], [0, 1]]),), 1.2, tuple(anchors)
    )


def lattice(across: int, along: int, inset: float = 0.0) -> Sequence[Tuple[float, float]]:
    return [(x, y) for x in np.linspace(inset, 1 - inset, across) for y in np.linspace(inset, 1 - inset, along)]


def simulated_survey(site: Site, seconds: float, rate_hz: float, seed: int, tag_count: int = 1) -> Recording:
    return join_recordings(list(simulate(Room(site), seconds, tag_count, rate_hz, seed=seed)))


ROOMS = {  # each with its tags' report rate
    "office": (load_site(EXAMPLE_SITE), 10.0),
    "hall": (rectangle(40, 25, lattice(3, 2, 0.2), 6.0, "polar"), 2.0),
    "small-rssi": (rectangle(5, 4, lattice(2, 2), 2.4), 10.0),
    "large-rssi": (rectangle(30, 20, lattice(4, 3), 3.0), 1.0),
}


def building(floor_count: int, rooms_across: int, rooms_along: int, anchor_every: int = 1) -> Site:
    """Floors of 4 x 5 m rooms, with an RSSI anchor near a corner of every so many."""
    room_m = np.array([4.0, 5.0])
    square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    floors, zones, anchors = [], [], []
    for level in range(floor_count):
        floors.append(Floor(square * room_m * [rooms_across, rooms_along], f"floor{level}", 3.0 * level))
        for i, j in np.ndindex(rooms_across, rooms_along):
            name = f"r{level}-{i}-{j}"
            zones.append(Zone(name, (square + [i, j]) * room_m, floors[-1].name, walls=True))
            if (i + j + level) % anchor_every == 0:
                x_m, y_m = ((np.array([i, j]) + 0.3) * room_m).tolist()
                anchors.append(Anchor(name, (x_m, y_m, 2.0), floor=floors[-1].name))
    return Site(Path("simulated"), "simulated", tuple(floors), 1.2, tuple(anchors), zones=tuple(zones))


BUILDING = (building(3, 6, 3, anchor_every=2), 2.0)


def hall() -> Site:
    """An L of 120 x 80 m, with 60 zones of long names, of which some are triangles, and an array over every third."""
    outline_m = np.array([[0, 0], [120, 0], [120, 40], [60, 40], [60, 80], [0, 80.0]])
    corners_m = [np.array([x, y]) for y in range(0, 80, 10) for x in range(0, 120, 12) if x < 60 or y < 40]
    zones = []
    for number, corner_m in enumerate(corners_m, 1):
        shape = [[0, 0], [12, 0], [0, 10]] if number % 7 == 0 else [[0, 0], [12, 0], [12, 10], [0, 10]]
        zones.append(Zone(f"Incoming goods inspection bay {number}", (corner_m + shape).astype(float)))
    anchors = [
        Anchor(f"ceiling-array-{number}", (x + 6.0, y + 5.0, 7.0), "polar", 0.0, -90.0)
        for number, (x, y) in enumerate(np.array(corners_m[::3]).tolist(), 1)
    ]
    return Site(Path("simulated"), "hall", (Floor(outline_m),), 1.2, tuple(anchors), zones=tuple(zones))


def document_of(site: Site) -> Dict[str, Any]:
    """The tables of a site file for one of these sites."""

    def table(entry: Any) -> Dict[str, Any]:
        given = {key: value for key, value in entry._asdict().items() if value is not None}
        return {key: np.asarray(value).tolist() for key, value in given.items()}

    tables: Dict[str, Any] = {"site": {"name": site.name, "tag_height_m": site.tag_height_m}}
    if site.floor_names:
        tables["floor"] = list(map(table, site.floors))
    else:
        tables["site"]["outline_m"] = site.floors[0].outline_m.tolist()
    return {**tables, "anchor": list(map(table, site.anchors)), "zone": list(map(table, site.zones))}
