"""One Kalman filter over the state vector x with the covariance P. The measurement z is a fix's place.

x holds the two coordinates, and then the velocity along each.

The matrix products are spelt out, as numba would need SciPy for them, and most of their entries are 0 or 1.
"""

from typing import NamedTuple

import numpy as np

from blepos_edge.base.jit import inner_kernel
from blepos_edge.positioning.fixes import COV_XY, VAR_X, VAR_Y, X, Y

VELOCITY = 2  # x[VELOCITY + axis] is the velocity along x[axis]


class Motion(NamedTuple):
    """The motion model of one step, which is the same for both axes.

    F = [[1, dt], [0, velocity_kept]]
    Q = velocity_variance [[dt^2 / 3, dt / 2], [dt / 2, 1]] + [[place_variance, 0], [0, 0]]
    """

    dt: float
    velocity_kept: float
    velocity_variance: float  # what white acceleration adds to the velocity's over the step
    place_variance: float


class Innovation(NamedTuple):
    """e = z - H x, with the inverse and the determinant of its covariance S = H P H' + R."""

    dx: float
    dy: float
    inverse_xx: float
    inverse_xy: float
    inverse_yy: float
    determinant: float


@inner_kernel
def predict(x: np.ndarray, p: np.ndarray, motion: Motion) -> None:
    """x <- F x, and P <- F P F' + Q, in place."""
    dt = motion.dt
    for place in range(2):
        velocity = place + VELOCITY
        x[place] += dt * x[velocity]
        x[velocity] *= motion.velocity_kept
        for column in range(4):  # F P
            p[place, column] += dt * p[velocity, column]
            p[velocity, column] *= motion.velocity_kept
    for place in range(2):
        velocity = place + VELOCITY
        for row in range(4):  # (F P) F'
            p[row, place] += dt * p[row, velocity]
            p[row, velocity] *= motion.velocity_kept
        p[place, place] += motion.velocity_variance * dt * dt / 3 + motion.place_variance
        p[place, velocity] += motion.velocity_variance * dt / 2
        p[velocity, place] += motion.velocity_variance * dt / 2
        p[velocity, velocity] += motion.velocity_variance


@inner_kernel
def innovate(x: np.ndarray, p: np.ndarray, fix: np.ndarray, noise_scale: float) -> Innovation:
    """R is the fix's covariance times `noise_scale`."""
    s_xx = p[0, 0] + noise_scale * fix[VAR_X]
    s_xy = p[0, 1] + noise_scale * fix[COV_XY]
    s_yy = p[1, 1] + noise_scale * fix[VAR_Y]
    determinant = s_xx * s_yy - s_xy * s_xy
    return Innovation(
        dx=fix[X] - x[0],
        dy=fix[Y] - x[1],
        inverse_xx=s_yy / determinant,
        inverse_xy=-s_xy / determinant,
        inverse_yy=s_xx / determinant,
        determinant=determinant,
    )


@inner_kernel
def squared_mahalanobis(e: Innovation) -> float:
    """e' S^-1 e."""
    return e.dx * e.dx * e.inverse_xx + 2 * e.dx * e.dy * e.inverse_xy + e.dy * e.dy * e.inverse_yy


@inner_kernel
def correct(x: np.ndarray, p: np.ndarray, e: Innovation) -> None:
    """With the gain K = P H' S^-1: x <- x + K e, and P <- P - K H P, in place. P stays exactly symmetric."""
    hp_x = (p[0, 0], p[0, 1], p[0, 2], p[0, 3])  # the two rows of H P, before P changes
    hp_y = (p[1, 0], p[1, 1], p[1, 2], p[1, 3])
    for row in range(4):
        gain_x = hp_x[row] * e.inverse_xx + hp_y[row] * e.inverse_xy
        gain_y = hp_x[row] * e.inverse_xy + hp_y[row] * e.inverse_yy
        x[row] += gain_x * e.dx + gain_y * e.dy
        for column in range(row + 1):
            p[row, column] -= gain_x * hp_x[column] + gain_y * hp_y[column]
            p[column, row] = p[row, column]
