"""What positioning makes of a window: positions, and changes of state."""

from typing import Dict, List, NamedTuple, Optional

import numpy as np


class Positions(NamedTuple):
    """One window's positions. Row i of every column belongs to one tag."""

    tag: List[str]  # its name, or else its id
    time_s: np.ndarray  # of the newest report used
    place_m: np.ndarray  # (tags, 2)
    velocity_m_s: np.ndarray  # (tags, 2)
    covariance_m2: np.ndarray  # (tags, 2, 2), of the place's error
    accuracy_m: np.ndarray  # the radius that holds the truth 95 % of the time
    anchor_count: np.ndarray
    floor: List[Optional[str]]  # None in a site without [[floor]]
    inside: np.ndarray
    zone: List[Optional[str]]
    method: List[str]


NO_POSITIONS = Positions(
    tag=[],
    time_s=np.empty(0),
    place_m=np.empty((0, 2)),
    velocity_m_s=np.empty((0, 2)),
    covariance_m2=np.empty((0, 2, 2)),
    accuracy_m=np.empty(0),
    anchor_count=np.empty(0, int),
    floor=[],
    inside=np.empty(0, bool),
    zone=[],
    method=[],
)


class State(NamedTuple):
    present: Optional[bool]  # None while there is no telling
    zone: Optional[str]
    floor: Optional[str] = None


class Changes(NamedTuple):
    """All that one window changed."""

    time_s: float  # when it closed
    positions: Positions
    states: Dict[str, Optional[State]]  # by tag name, those that differ from before; None for a tag that is forgotten
