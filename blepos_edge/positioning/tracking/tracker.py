"""The tracker: each tag's fixes go through its IMM estimator, and come out as a place, a velocity and an accuracy."""

import math
from typing import NamedTuple, Tuple

import numpy as np

from blepos_edge.base.jit import entry_kernel, inner_kernel
from blepos_edge.positioning.building.belief import WALKER_M_S, Whereabouts
from blepos_edge.positioning.fixes import COV_XY, LAG_S, VAR_X, VAR_Y
from blepos_edge.positioning.handover import Handover
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.tracking.imm import MOVING, STILL, correct_modes, predict_modes, start
from blepos_edge.positioning.tracking.kalman import VELOCITY
from blepos_edge.positioning.window import LOST_S, Window
from blepos_edge.site import Site
from blepos_edge.site.cells import OUTSIDE_REACH_M
from blepos_edge.site.outline import Outlines, confine_in

# Physical: the radius that holds 95 % of a Gaussian, over the root of its covariance's trace, is 1.73 if it is round
# and 1.96 if it is flat.
RADIUS_95 = 1.8
VELOCITY_S = 0.7  # Specified in docs/mqtt.md: the time over which the published velocity is averaged.
# These are tuned with benchmarks/accuracy.py and benchmarks/rates.py.
# The standard deviation of each component of velocity, as a share of the tag's top speed. A vehicle is mostly near it.
SPEED_SHARE, VEHICLE_SPEED_SHARE = 0.4, 0.65
VEHICLE_M_S = 3.0
LAG_UNCERTAINTY = 4.0  # Receivers smooth by unknown amounts, so the true lag may be this many times a fix's.

# The reports of one packet may straddle two windows. The second's fix has them all, so the step is then taken again.
STRADDLING_S = 0.05  # Physical: receivers report one packet within this real time of each other.
WHOLE_PACKET_S = 0.4  # Only after a step this long does it matter.

SHORTEST_STEP_S = 1e-3  # keeps divisions by dt finite


class Tracks(NamedTuple):
    """A row for each tag of a window."""

    place_m: np.ndarray  # (tags, 2), inside its floor's outline
    velocity_m_s: np.ndarray  # (tags, 2)
    covariance_m2: np.ndarray  # (tags, 2, 2); the root of its trace is accuracy_m / RADIUS_95
    accuracy_m: np.ndarray


class _Filters(NamedTuple):
    """A row for each slot."""

    x: np.ndarray  # (slots, modes, 4)
    p: np.ndarray  # (slots, modes, 4, 4)
    moving: np.ndarray  # the probability of the moving mode
    place_m: np.ndarray  # (slots, 2), the modes' weighted mean after the last fix
    velocity_m_s: np.ndarray  # (slots, 2), as last published, but by the tag's own clock

    @classmethod
    def empty(cls, count: int) -> "_Filters":
        return cls(*(np.zeros((count, *shape)) for shape in ((2, 4), (2, 4, 4), (), (2,), (2,))))


class _Steps(NamedTuple):
    slots: np.ndarray  # these three are by row, and the others by slot
    elapsed_s: np.ndarray
    pace: np.ndarray
    max_speed_m_s: np.ndarray
    last_step_s: np.ndarray


class _Bounds(NamedTuple):
    corners_m: np.ndarray  # these two are the Outlines of the floors
    starts: np.ndarray
    origin_m: np.ndarray  # of the belief's places
    widest_m: float  # a radius that holds all of the site and its surroundings, from anywhere in it


class Tracker:
    def __init__(self, site: Site, tags: TagSlots) -> None:
        outlines = Outlines.of([floor.outline_m for floor in site.floors])
        widest_m = math.hypot(*np.ptp(site.box_m, axis=0)) + OUTSIDE_REACH_M
        self._bounds = _Bounds(*outlines, site.box_m[0], widest_m)
        self._tags = tags
        self._filters = _Filters.empty(tags.capacity)
        self._before_step = _Filters.empty(tags.capacity)
        self._step_s = np.zeros(
            (tags.capacity, 2)
        )  # the length and the lag of each tag's last step, if it may be redone

    def take_over(self, earlier: "Tracker", handover: Handover) -> None:
        handover.copy((*self._filters, *self._before_step), (*earlier._filters, *earlier._before_step))
        handover.copy([self._step_s], [earlier._step_s])

    def update(self, window: Window, fixes: np.ndarray, believed: Whereabouts, sharp: np.ndarray) -> Tracks:
        """sharp: for each tag, whether its fix knows its place better than the belief does."""
        steps = _Steps(window.slots, window.elapsed_s, window.pace, self._tags.max_speed_m_s, self._step_s)
        place_m, velocity_m_s, covariance_m2 = _track(steps, fixes, self._filters, self._before_step)
        return Tracks(
            place_m, velocity_m_s, covariance_m2, _keep_inside(place_m, covariance_m2, believed, sharp, self._bounds)
        )


@entry_kernel
def _track(steps: _Steps, fixes: np.ndarray, estimates: _Filters, before_step: _Filters) -> Tuple[np.ndarray, ...]:
    """The first three fields of Tracks, before they are kept inside. Updates the estimates of the window's tags."""
    slots, elapsed_s, pace, max_speed_m_s, last_step_s = steps
    place_m = np.empty((len(slots), 2))
    velocity_m_s = np.empty((len(slots), 2))
    covariance_m2 = np.empty((len(slots), 2, 2))
    for row in range(len(slots)):
        slot = slots[row]
        fix = fixes[row]
        x = estimates.x[slot]
        p = estimates.p[slot]
        dt = max(elapsed_s[row], SHORTEST_STEP_S)
        if dt * pace[row] < STRADDLING_S and last_step_s[slot, 0]:
            dt += last_step_s[slot, 0]
            fix[LAG_S] = last_step_s[slot, 1]
            last_step_s[slot, 0] = 0.0
            _copy(before_step, estimates, slot)
        elif dt > WHOLE_PACKET_S:
            last_step_s[slot, 0] = dt
            last_step_s[slot, 1] = fix[LAG_S]
            _copy(estimates, before_step, slot)
        else:
            last_step_s[slot, 0] = 0.0
        speed_sd_m_s = _speed_sd_m_s(max_speed_m_s[slot])
        if dt > LOST_S:
            moving = start(x, p, fix, speed_sd_m_s)
        else:
            moving = predict_modes(x, p, estimates.moving[slot], dt, speed_sd_m_s)
            moving = correct_modes(x, p, moving, dt, fix)
        estimates.moving[slot] = moving

        for axis in range(2):
            combined_m = x[STILL, axis] + moving * (x[MOVING, axis] - x[STILL, axis])
            place_m[row, axis] = combined_m + fix[LAG_S] * moving * x[MOVING, VELOCITY + axis]  # makes up for the lag
            # The filter's own velocity is drawn towards zero by design, so the one to publish is the track's slope.
            slope_m_s = (combined_m - estimates.place_m[slot, axis]) / dt
            smoothed_m_s = estimates.velocity_m_s[slot, axis]
            smoothed_m_s -= math.expm1(-dt / VELOCITY_S) * (slope_m_s - smoothed_m_s)
            estimates.place_m[slot, axis] = combined_m
            estimates.velocity_m_s[slot, axis] = 0.0 if dt > LOST_S else smoothed_m_s
            velocity_m_s[row, axis] = estimates.velocity_m_s[slot, axis] / pace[row]

        # P shrinks as fixes add up, but a reflection's bias stays. So the covariance to publish is the fix's.
        lag_m = LAG_UNCERTAINTY * fix[LAG_S] * moving * speed_sd_m_s
        covariance_m2[row, 0, 0] = fix[VAR_X] + lag_m**2 / 2
        covariance_m2[row, 0, 1] = fix[COV_XY]
        covariance_m2[row, 1, 0] = fix[COV_XY]
        covariance_m2[row, 1, 1] = fix[VAR_Y] + lag_m**2 / 2
    return place_m, velocity_m_s, covariance_m2


@inner_kernel
def _speed_sd_m_s(max_speed_m_s: float) -> float:
    vehicle = min(max((max_speed_m_s - WALKER_M_S) / (VEHICLE_M_S - WALKER_M_S), 0.0), 1.0)
    return max_speed_m_s * (SPEED_SHARE + vehicle * (VEHICLE_SPEED_SHARE - SPEED_SHARE))


@inner_kernel
def _copy(source: _Filters, target: _Filters, slot: int) -> None:
    target.moving[slot] = source.moving[slot]
    for first in range(2):
        target.place_m[slot, first] = source.place_m[slot, first]
        target.velocity_m_s[slot, first] = source.velocity_m_s[slot, first]
        for second in range(4):
            target.x[slot, first, second] = source.x[slot, first, second]
            for third in range(4):
                target.p[slot, first, second, third] = source.p[slot, first, second, third]


@entry_kernel
def _keep_inside(
    place_m: np.ndarray, covariance_m2: np.ndarray, believed: Whereabouts, sharp: np.ndarray, bounds: _Bounds
) -> np.ndarray:
    """Move each place into its floor's outline, and scale its covariance to the radius. Returns the radii.

    A radius still reaches all that it did before the move. RSSI says little of where outside a tag is, so the radius
    must then hold the building's belief too.
    """
    accuracy_m = np.empty(len(place_m))
    for row in range(len(place_m)):
        tracked_x_m, tracked_y_m = place_m[row, 0], place_m[row, 1]
        x_m, y_m = confine_in(bounds.corners_m, bounds.starts, believed.floor[row], tracked_x_m, tracked_y_m)
        place_m[row, 0], place_m[row, 1] = x_m, y_m

        tracked_radius_m = RADIUS_95 * math.sqrt(covariance_m2[row, 0, 0] + covariance_m2[row, 1, 1])
        radius_m = tracked_radius_m + math.hypot(x_m - tracked_x_m, y_m - tracked_y_m)
        if not sharp[row]:
            radius_m = max(radius_m, believed.doubt_m[row])
            if not believed.inside[row]:
                dx_m = bounds.origin_m[0] + believed.place_m[row, 0] - x_m
                dy_m = bounds.origin_m[1] + believed.place_m[row, 1] - y_m
                radius_m = max(radius_m, math.hypot(math.hypot(dx_m, dy_m), RADIUS_95 * believed.sd_m[row]))
        accuracy_m[row] = min(radius_m, bounds.widest_m)
        for i in range(2):
            for j in range(2):
                covariance_m2[row, i, j] *= (accuracy_m[row] / tracked_radius_m) ** 2
    return accuracy_m
