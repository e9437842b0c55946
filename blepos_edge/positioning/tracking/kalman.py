"""The tracker: two fixed-size Kalman filters for each tag, one that stands still and one that moves.

They interact as in the IMM estimator. A standing tag is averaged for many seconds, and a moving one is followed
closely. The state of each is (x, y, vx, vy).
"""

import math
from typing import NamedTuple, Tuple

import numpy as np

from blepos_edge.base.jit import kernel
from blepos_edge.positioning.fixes import COV_XY, JITTER_S, LAG_S, MOVING, VAR_X, VAR_Y, X, Y
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.window import LOST_S, Window

STILL_MODE, MOVING_MODE = 0, 1

SPEED_SHARE = 0.4  # the standard deviation of each component of velocity, as a share of the tag's top speed
COURSE_M = 2.5  # how far a tag goes before it has changed its course
REST_S, TRAVEL_S = 30.0, 300.0  # the mean time before a still tag starts, and before a moving one stops
DRIFT_M2_S = 1e-4  # lets the still filter forget, so that a small shift is followed in the end
VELOCITY_S = 0.7  # the time over which the published velocity is averaged
FIX_FREEDOM = 4.0  # degrees of freedom of the Student-t that stands for a fix's errors
RADIUS_95 = 1.8  # times the root of a covariance's trace: 1.73 for a round Gaussian, 1.96 for a flat one
ODDS_PER_S = 0.6  # how many independent looks a second a method's own odds of movement are worth
LAG_DOUBT = 4.0  # receivers smooth by unknown amounts, so the true lag may be this many times a fix's


class Tracks(NamedTuple):
    """A row for each tag of a window."""

    place_m: np.ndarray  # (tags, 2)
    velocity_m_s: np.ndarray  # (tags, 2)
    accuracy_m: np.ndarray


class Tracker:
    def __init__(self, tags: TagSlots) -> None:
        self._max_speed_m_s = tags.max_speed_m_s
        self._x = np.zeros((tags.capacity, 2, 4))
        self._p = np.zeros((tags.capacity, 2, 4, 4))
        self._moving = np.zeros(tags.capacity)  # the probability of the moving mode
        self._course = np.zeros((tags.capacity, 2, 2))  # the last place, and the velocity

    def update(self, window: Window, fixes: np.ndarray) -> Tracks:
        return Tracks(
            *_track(
                window.slots, window.elapsed_s, fixes, self._max_speed_m_s, self._x, self._p, self._moving, self._course
            )
        )


@kernel
def _start(x: np.ndarray, p: np.ndarray, fix: np.ndarray, speed_m2_s2: float) -> None:
    """Put both modes at the fix."""
    for mode in range(2):
        x[mode, 0], x[mode, 1], x[mode, 2], x[mode, 3] = fix[X], fix[Y], 0.0, 0.0
        for i in range(4):
            for j in range(4):
                p[mode, i, j] = mode * speed_m2_s2 if i == j else 0.0
        scale = max(4 * fix[JITTER_S], 1.0)
        p[mode, 0, 0], p[mode, 1, 1] = scale * fix[VAR_X], scale * fix[VAR_Y]
        p[mode, 0, 1] = p[mode, 1, 0] = scale * fix[COV_XY]


@kernel
def _mix(
    x: np.ndarray, p: np.ndarray, into_still: float, into_moving: float, speed_m2_s2: float, gap: np.ndarray
) -> None:
    """Give each mode its share of the other's estimate. A tag that has just started may have any velocity."""
    for i in range(4):
        gap[i] = x[MOVING_MODE, i] - x[STILL_MODE, i]
        x[STILL_MODE, i] += into_still * gap[i]
        x[MOVING_MODE, i] -= into_moving * gap[i]
    for i in range(4):
        for j in range(4):
            still, moving, apart = p[STILL_MODE, i, j], p[MOVING_MODE, i, j], gap[i] * gap[j]
            p[STILL_MODE, i, j] = (1 - into_still) * (still + into_still * apart) + into_still * moving
            p[MOVING_MODE, i, j] = (1 - into_moving) * (moving + into_moving * apart) + into_moving * still
    p[MOVING_MODE, 2, 2] += into_moving * speed_m2_s2
    p[MOVING_MODE, 3, 3] += into_moving * speed_m2_s2


@kernel
def predict(x: np.ndarray, p: np.ndarray, dt: float, kept: float, q_velocity: float, q_place: float) -> None:
    """One filter's step with F = [[1, dt], [0, kept]] on each axis, and white acceleration that adds q_velocity."""
    for axis in range(2):
        x[axis], x[axis + 2] = x[axis] + dt * x[axis + 2], kept * x[axis + 2]
        for k in range(4):
            p[axis, k], p[axis + 2, k] = p[axis, k] + dt * p[axis + 2, k], kept * p[axis + 2, k]
    for axis in range(2):
        for k in range(4):
            p[k, axis], p[k, axis + 2] = p[k, axis] + dt * p[k, axis + 2], kept * p[k, axis + 2]
        p[axis, axis] += q_velocity * dt * dt / 3 + q_place
        p[axis, axis + 2] += q_velocity * dt / 2
        p[axis + 2, axis] += q_velocity * dt / 2
        p[axis + 2, axis + 2] += q_velocity


@kernel
def _inverse(p: np.ndarray, fix: np.ndarray, scale: float) -> Tuple[float, float, float, float]:
    """The inverse (xx, xy, yy) and the determinant of S = H P H' + scale * the fix's covariance."""
    xx, xy, yy = p[0, 0] + scale * fix[VAR_X], p[0, 1] + scale * fix[COV_XY], p[1, 1] + scale * fix[VAR_Y]
    determinant = xx * yy - xy * xy
    return yy / determinant, -xy / determinant, xx / determinant, determinant


@kernel
def correct(x: np.ndarray, p: np.ndarray, fix: np.ndarray, scale: float, hp: np.ndarray) -> None:
    """One filter's update with a fix whose covariance is multiplied by `scale`. `hp` is (2, 4) scratch."""
    xx, xy, yy, _ = _inverse(p, fix, scale)
    ex, ey = fix[X] - x[0], fix[Y] - x[1]
    for i in range(4):
        hp[0, i], hp[1, i] = p[0, i], p[1, i]
    for i in range(4):
        kx, ky = hp[0, i] * xx + hp[1, i] * xy, hp[0, i] * xy + hp[1, i] * yy
        x[i] += kx * ex + ky * ey
        for j in range(i + 1):
            p[i, j] -= kx * hp[0, j] + ky * hp[1, j]
            p[j, i] = p[i, j]


@kernel
def _advance(
    x: np.ndarray, p: np.ndarray, moving: float, fix: np.ndarray, dt: float, speed_m_s: float, scratch: np.ndarray
) -> float:
    """Bring both modes of one tag up to a fix, and return the new probability that it is moving."""
    starts, stops = (1 - moving) * -math.expm1(-dt / REST_S), moving * -math.expm1(-dt / TRAVEL_S)
    moving += starts - stops
    _mix(x, p, stops / (1 - moving), starts / moving, speed_m_s**2, scratch[0])
    kept = math.exp(-dt * speed_m_s / COURSE_M)
    predict(x[STILL_MODE], p[STILL_MODE], 0.0, 0.0, 0.0, DRIFT_M2_S * dt)
    predict(x[MOVING_MODE], p[MOVING_MODE], dt, kept, speed_m_s**2 * (1 - kept**2), 0.0)

    scale = fix[JITTER_S] / min(dt, 1.0)  # errors persist, so fixes that come faster each say less
    log_odds = math.log(moving / (1 - moving)) + ODDS_PER_S * fix[MOVING] * min(dt, 1.0)
    for mode in range(2):
        xx, xy, yy, determinant = _inverse(p[mode], fix, scale)
        ex, ey = fix[X] - x[mode, 0], fix[Y] - x[mode, 1]
        surprise = ex * ex * xx + 2 * ex * ey * xy + ey * ey * yy
        log_likelihood = -(FIX_FREEDOM / 2 + 1) * math.log1p(surprise / FIX_FREEDOM) - math.log(determinant) / 2
        log_odds += log_likelihood if mode == MOVING_MODE else -log_likelihood
        correct(x[mode], p[mode], fix, scale * max((FIX_FREEDOM + surprise) / (FIX_FREEDOM + 2), 1.0), scratch)
    return 1 / (1 + math.exp(-min(max(log_odds, -20.0), 20.0)))


@kernel
def _track(
    slots: np.ndarray,
    elapsed_s: np.ndarray,
    fixes: np.ndarray,
    max_speed_m_s: np.ndarray,
    x: np.ndarray,
    p: np.ndarray,
    moving: np.ndarray,
    course: np.ndarray,
) -> Tuple[np.ndarray, np.ndarray, np.ndarray]:
    count, scratch = len(slots), np.empty((2, 4))
    place_m, velocity_m_s, accuracy_m = np.empty((count, 2)), np.empty((count, 2)), np.empty(count)
    for row in range(count):
        slot, fix = slots[row], fixes[row]
        speed_m_s = SPEED_SHARE * max_speed_m_s[slot]
        if elapsed_s[row] > LOST_S:
            _start(x[slot], p[slot], fix, speed_m_s**2)
            moving[slot] = 0.5
        else:
            moving[slot] = _advance(x[slot], p[slot], moving[slot], fix, max(elapsed_s[row], 1e-3), speed_m_s, scratch)
        for axis in range(2):
            blend_m = x[slot, STILL_MODE, axis] + moving[slot] * (
                x[slot, MOVING_MODE, axis] - x[slot, STILL_MODE, axis]
            )
            place_m[row, axis] = blend_m + fix[LAG_S] * moving[slot] * x[slot, MOVING_MODE, axis + 2]
            # The filter's own velocity is drawn towards zero by design, so the one to publish is the track's slope.
            dt, slope_m_s = max(elapsed_s[row], 1e-3), course[slot, 1, axis]
            slope_m_s -= math.expm1(-dt / VELOCITY_S) * ((blend_m - course[slot, 0, axis]) / dt - slope_m_s)
            velocity_m_s[row, axis] = 0.0 if dt > LOST_S else slope_m_s
            course[slot, 0, axis], course[slot, 1, axis] = blend_m, velocity_m_s[row, axis]
        # The filters' own covariance shrinks as if errors were independent, so the radius comes from the fix.
        behind_m = LAG_DOUBT * fix[LAG_S] * moving[slot] * speed_m_s
        accuracy_m[row] = RADIUS_95 * math.sqrt(fix[VAR_X] + fix[VAR_Y] + behind_m**2)
    return place_m, velocity_m_s, accuracy_m
