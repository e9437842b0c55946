"""What positioning makes of a window: positions, and changes of state."""

from typing import List, NamedTuple, Optional

import numpy as np


class Positions(NamedTuple):
    """One window's positions. Row i of every column belongs to one tag."""

    tag: List[str]  # its name, or else its id
    time_s: np.ndarray  # of the newest report used
    place_m: np.ndarray  # (tags, 2)
    velocity_m_s: np.ndarray  # (tags, 2)
    accuracy_m: np.ndarray
    anchor_count: np.ndarray
    zone: List[Optional[str]]
    method: List[str]


NO_POSITIONS = Positions([], np.empty(0), np.empty((0, 2)), np.empty((0, 2)), np.empty(0), np.empty(0, int), [], [])


class State(NamedTuple):
    present: Optional[bool]  # None while there is no telling
    zone: Optional[str]
