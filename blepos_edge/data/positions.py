"""What positioning makes of a window: positions, changes of state, and events."""

from typing import Any, Dict, List, NamedTuple, Optional, Tuple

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


class Sighting(NamedTuple):
    """Where and when a tag was last heard."""

    seen_s: float
    x_m: float
    y_m: float
    accuracy_m: float
    floor: Optional[str]
    last_zone: Optional[str]  # the zone that it was in then, or else the last one before

    def published(self, epoch_s: float) -> Dict[str, Any]:
        """Its keys, rounded. `epoch_s` is added to the time."""
        rounded = self._replace(
            seen_s=round(self.seen_s + epoch_s, 3),
            x_m=round(self.x_m, 3),
            y_m=round(self.y_m, 3),
            accuracy_m=round(self.accuracy_m, 2),
        )
        return dict(rounded._asdict())


class State(NamedTuple):
    present: Optional[bool]  # None while there is no telling
    zone: Optional[str] = None  # these three are empty unless it is present
    zones: Tuple[str, ...] = ()  # every one that it is in, from the smallest up
    entered_s: Optional[float] = None  # when it entered `zone`
    sighting: Optional[Sighting] = None  # as of this change; None if it has never been heard


ENTER, LEAVE = "enter", "leave"


class Event(NamedTuple):
    tag: str
    event: str
    zone: str
    time_s: float
    dwell_s: Optional[float]  # of a leave


class Changes(NamedTuple):
    """All that one window changed."""

    time_s: float  # when it closed
    positions: Positions
    states: Dict[str, Optional[State]]  # by tag name, those that differ from before; None for a tag that is forgotten
    events: List[Event]


class Acquaintance(NamedTuple):
    """What the receivers know of a tag, which says when to call it absent."""

    interval_s: Optional[float]  # None if it has been heard only once
    regular_s: float  # the longest interval that it has kept to; 0 if there is none
    anchors: List[str]  # some that last heard it


class Memory(NamedTuple):
    """What a restart keeps of a tag."""

    sighting: Sighting
    absent: bool
    entered_s: Dict[str, float]  # when it entered each zone that it is in
    acquaintance: Acquaintance


Memories = Dict[bytes, Memory]  # by tag id
