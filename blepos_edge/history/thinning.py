"""Thinning positions to stays. A new one begins when a tag has moved, or has changed its zone or floor."""

import math
from typing import Dict, List, NamedTuple, Optional

from blepos_edge.history.rows import LONGEST_GAP_S

LEAST_MOVE_M = 0.5
MOVE_SHARE = 0.25  # of the radius, since a place from RSSI wanders while its tag lies still
LEAST_STAY_S = 2.0
CLOCK_STEP_S = 60.0  # a position that is older than the last by more than this comes after a change of the clock


class Place(NamedTuple):
    x_m: float
    y_m: float
    accuracy_m: float
    zone: Optional[str]
    floor: Optional[str]
    inside: bool


class Stay(NamedTuple):
    """A stay, or a piece of one."""

    tag: str
    start_s: float
    end_s: float
    place: Place


class _Open:
    """A stay that may yet go on."""

    def __init__(self, time_s: float, place: Place) -> None:
        self.place = place
        self.began_s = self.heard_s = time_s
        self.given_s: Optional[float] = None  # how far it has been handed out


class Thinner:
    """It does no I/O, and has no clock."""

    def __init__(self) -> None:
        self._open: Dict[str, _Open] = {}
        self._pieces: List[Stay] = []

    def add(self, tag: str, time_s: float, place: Place) -> None:
        stay = self._open.get(tag)
        if stay and not -CLOCK_STEP_S < time_s - stay.heard_s < LONGEST_GAP_S:
            self.end(tag)
            stay = None
        if stay and time_s > stay.heard_s:
            stay.heard_s = time_s
            if _has_left(stay, place):
                self.end(tag)
                stay = None
        if not stay:
            self._open[tag] = _Open(time_s, place)

    def end(self, tag: str) -> None:
        """The tag is not known to have stayed after it was last heard."""
        if tag in self._open:
            self._hand_out(tag, self._open.pop(tag))

    def take(self, now_s: float) -> List[Stay]:
        """All that has not been taken yet, with the open stays as far as they have come."""
        for tag, stay in list(self._open.items()):
            self._hand_out(tag, stay)
            if now_s - stay.heard_s > 2 * LONGEST_GAP_S:
                del self._open[tag]
        pieces, self._pieces = self._pieces, []
        return pieces

    def _hand_out(self, tag: str, stay: _Open) -> None:
        if stay.given_s != stay.heard_s:
            self._pieces.append(
                Stay(tag, stay.began_s if stay.given_s is None else stay.given_s, stay.heard_s, stay.place)
            )
            stay.given_s = stay.heard_s


def _has_left(stay: _Open, place: Place) -> bool:
    earlier = stay.place
    if (place.zone, place.floor, place.inside) != (earlier.zone, earlier.floor, earlier.inside):
        return True
    least_m = max(LEAST_MOVE_M, MOVE_SHARE * place.accuracy_m)
    return (
        stay.heard_s - stay.began_s >= LEAST_STAY_S
        and math.hypot(place.x_m - earlier.x_m, place.y_m - earlier.y_m) > least_m
    )
