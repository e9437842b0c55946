"""A house of two floors, and a radio in it that shares nothing with the product's."""

import numpy as np

from blepos_edge.data.recording import Recording, join_recordings
from blepos_edge.data.reports import make_reports

# Each room is 4 x 5 m: its floor, and its place in a row from west to east.
ROOMS = {"kitchen": (0, 0), "hall": (0, 1), "lounge": (0, 2), "bedroom": (1, 0), "landing": (1, 1), "study": (1, 2)}
FLOORS = ("ground", "upper")
ANCHORS = ("kitchen", "lounge", "bedroom", "landing", "study")


def anchor_place_m(room):
    return [4 * ROOMS[room][1] + 1.5, 2.0 + ROOMS[room][0], 1.8]


HOUSE = """
[site]
name = "home"
tag_height_m = 1.0

[[floor]]
name = "upper"
level_m = 3
outline_m = [[0, 0], [12, 0], [12, 5], [0, 5]]

[[floor]]
name = "ground"
level_m = 0
outline_m = [[0, 0], [12, 0], [12, 5], [0, 5]]
"""
for _room in ANCHORS:
    HOUSE += (
        f'\n[[anchor]]\nid = "{_room}"\nfloor = "{FLOORS[ROOMS[_room][0]]}"\nposition_m = {anchor_place_m(_room)}\n'
    )
for _room, (_floor, _column) in ROOMS.items():
    _corners_m = [[4 * (_column + x), 5 * y] for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))]
    HOUSE += f'\n[[zone]]\nname = "{_room}"\nfloor = "{FLOORS[_floor]}"\nwalls = true\noutline_m = {_corners_m}\n'


def visit(rooms, seconds=60.0, interval_s=0.5, tag=b"person", power_db=0.0, seed=0):
    """A tag that stays at a random place in each room in turn, with the room as the truth.

    Free-space loss, 6 dB for each wall and 14 dB for the floor, shadows that belong to the place, and Rayleigh fades.
    """
    rng = np.random.default_rng(seed)
    anchors_m = np.array([np.add(anchor_place_m(room), [0, 0, 3 * ROOMS[room][0]]) for room in ANCHORS])
    parts = []
    for number, room in enumerate(rooms):
        floor, column = ROOMS[room]
        place_m = [4 * column + rng.uniform(0.7, 3.3), rng.uniform(0.7, 4.3), 3 * floor + 1]
        level_dbm = power_db - 56 - 20 * np.log10(np.linalg.norm(anchors_m - place_m, axis=1)) + rng.normal(0, 2, 5)
        level_dbm -= [6 * abs(ROOMS[each][1] - column) + 14 * (ROOMS[each][0] != floor) for each in ANCHORS]
        time_s = number * seconds + np.arange(0, seconds, interval_s)
        rssi_dbm = (level_dbm + 10 * np.log10(rng.exponential(size=(len(time_s), 5)))).round()
        packet, anchor = np.nonzero((rssi_dbm > -96) & (rng.random(rssi_dbm.shape) < 0.9))
        measured = np.column_stack([rssi_dbm[packet, anchor], np.full((len(packet), 2), np.nan)])
        reports = make_reports(time_s[packet], tag, anchor, measured)
        parts.append(Recording.of(reports, np.full((len(packet), 2), np.nan), floor, list(ROOMS).index(room)))
    return join_recordings(parts)
