"""The interacting multiple model (IMM) estimator of one tag: a Kalman filter that stands still, and one that moves.

A standing tag is averaged for many seconds, and a moving one is followed closely. Each step mixes the two modes by the
chance that the tag has switched, predicts and corrects each, and then weighs them by how well each foresaw the fix.

It departs from the textbook in three ways:
- A tag that has just started may have any velocity, so mixing adds to the moving mode's variance of velocity.
- Fixes' errors are correlated in time, so R grows as fixes come faster: R = C T / dt, as in `fixes.py`.
- Fixes' errors have heavy tails. The modes' likelihoods are Student-t, and an outlier's R is inflated.

x is (modes, 4) and p is (modes, 4, 4) throughout.
"""

import math

import numpy as np

from blepos_edge.base.jit import inner_kernel
from blepos_edge.positioning.fixes import CORRELATION_S, COV_XY, LONGEST_FIX_S, MOVING_LOG_ODDS, VAR_X, VAR_Y, X, Y
from blepos_edge.positioning.tracking.kalman import VELOCITY, Motion, correct, innovate, predict, squared_mahalanobis

STILL, MOVING = 0, 1  # the modes

# These are tuned with benchmarks/accuracy.py.
REST_S = 30.0  # The mean time before a still tag starts.
TRAVEL_S = 300.0  # The mean time before a moving tag stops.
COURSE_M = 2.5  # The distance over which a moving tag's velocity loses its correlation.
DRIFT_M2_S = 1e-4  # The still mode's process noise, so that a small shift is followed in the end.
FIX_DEGREES_OF_FREEDOM = 4.0
ODDS_PER_S = 0.6  # How many independent looks a second a method's own odds of movement are worth.
FIRST_FIX_S = 0.25  # The dt that a tag's first fix counts for.

MAX_LOG_ODDS = 20.0  # keeps both modes' probabilities away from 0


@inner_kernel
def start(x: np.ndarray, p: np.ndarray, fix: np.ndarray, speed_sd_m_s: float) -> float:
    """Put both modes at the fix, in place. Returns the probability that the tag is moving."""
    noise_scale = max(fix[CORRELATION_S] / FIRST_FIX_S, 1.0)  # one fix is never better than a track
    x.fill(0.0)
    p.fill(0.0)
    for mode in range(2):
        x[mode, 0] = fix[X]
        x[mode, 1] = fix[Y]
        p[mode, 0, 0] = noise_scale * fix[VAR_X]
        p[mode, 0, 1] = noise_scale * fix[COV_XY]
        p[mode, 1, 0] = noise_scale * fix[COV_XY]
        p[mode, 1, 1] = noise_scale * fix[VAR_Y]
    for axis in range(2):
        p[MOVING, VELOCITY + axis, VELOCITY + axis] = speed_sd_m_s**2
    return 0.5


@inner_kernel
def _mixed(own: float, other: float, gaps: float, m: float) -> float:
    """One entry of P in `mix`."""
    return (1 - m) * own + m * other + m * (1 - m) * gaps


@inner_kernel
def mix(x: np.ndarray, p: np.ndarray, just_stopped: float, just_started: float) -> None:
    """Give each mode its share of the other's estimate, in place.

    just_stopped: the probability that the tag was moving, given that it is now still. just_started: the converse.
    For a mode with the mixing probability m, and the gap d between the modes' states:

        x <- (1 - m) x + m x_other
        P <- (1 - m) P + m P_other + m (1 - m) d d'
    """
    for row in range(4):
        for column in range(4):
            gaps = (x[MOVING, row] - x[STILL, row]) * (x[MOVING, column] - x[STILL, column])
            still = p[STILL, row, column]
            moving = p[MOVING, row, column]
            p[STILL, row, column] = _mixed(still, moving, gaps, just_stopped)
            p[MOVING, row, column] = _mixed(moving, still, gaps, just_started)
    for row in range(4):
        gap = x[MOVING, row] - x[STILL, row]
        x[STILL, row] += just_stopped * gap
        x[MOVING, row] -= just_started * gap


@inner_kernel
def predict_modes(x: np.ndarray, p: np.ndarray, moving: float, dt: float, speed_sd_m_s: float) -> float:
    """Mix the modes and bring each forward by dt, in place. Returns the prior probability that the tag is moving.

    moving: that probability after the last fix. The mode is a Markov chain in continuous time.
    speed_sd_m_s: the standard deviation of each component of a moving tag's velocity.
    """
    starts = (1 - moving) * -math.expm1(-dt / REST_S)
    stops = moving * -math.expm1(-dt / TRAVEL_S)
    moving += starts - stops
    just_started = starts / moving
    mix(x, p, just_stopped=stops / (1 - moving), just_started=just_started)
    for axis in range(2):
        p[MOVING, VELOCITY + axis, VELOCITY + axis] += just_started * speed_sd_m_s**2

    # With dt = 0 in F, no velocity that mixing has brought in moves the place. Only the drift grows with time.
    standing = Motion(dt=0.0, velocity_kept=0.0, velocity_variance=0.0, place_variance=DRIFT_M2_S * dt)
    predict(x[STILL], p[STILL], standing)
    # The velocity is an Ornstein-Uhlenbeck process: it decays, and noise keeps its variance at speed_sd_m_s^2.
    kept = math.exp(-dt * speed_sd_m_s / COURSE_M)
    walking = Motion(dt=dt, velocity_kept=kept, velocity_variance=speed_sd_m_s**2 * (1 - kept**2), place_variance=0.0)
    predict(x[MOVING], p[MOVING], walking)
    return moving


@inner_kernel
def correct_modes(x: np.ndarray, p: np.ndarray, moving: float, dt: float, fix: np.ndarray) -> float:
    """Correct each mode with a fix, in place. Returns the posterior probability that the tag is moving.

    With v degrees of freedom, and the squared Mahalanobis distance D of a mode's innovation:

        log likelihood = -(v / 2 + 1) log(1 + D / v) - log(det S) / 2
        R <- R max(1, (v + D) / (v + 2))
    """
    counts_for_s = min(dt, LONGEST_FIX_S)
    noise_scale = fix[CORRELATION_S] / counts_for_s
    log_odds = math.log(moving / (1 - moving)) + ODDS_PER_S * fix[MOVING_LOG_ODDS] * counts_for_s
    for mode in range(2):
        innovation = innovate(x[mode], p[mode], fix, noise_scale)
        distance2 = squared_mahalanobis(innovation)
        log_likelihood = -(FIX_DEGREES_OF_FREEDOM / 2 + 1) * math.log1p(distance2 / FIX_DEGREES_OF_FREEDOM)
        log_likelihood -= math.log(innovation.determinant) / 2
        log_odds += log_likelihood if mode == MOVING else -log_likelihood

        inflation = max((FIX_DEGREES_OF_FREEDOM + distance2) / (FIX_DEGREES_OF_FREEDOM + 2), 1.0)
        correct(x[mode], p[mode], innovate(x[mode], p[mode], fix, noise_scale * inflation))
    return 1 / (1 + math.exp(-min(max(log_odds, -MAX_LOG_ODDS), MAX_LOG_ODDS)))
