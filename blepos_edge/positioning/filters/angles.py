"""The CNN-attention paper's Kalman filter of azimuth, elevation and their rates.

Its four states split into two independent pairs, because F, G, Q and R never mix the two angles. So each angle has a
2 x 2 filter over (angle, rate), which gives the same numbers as the 4 x 4 one:

    F = [[1, dt], [0, 1]]    G = [dt^2 / 2, dt]    Q = G G' var(a)    H = [1, 0]

The acceleration a is the second difference of the measured angles.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from blepos_edge.base.jit import entry_kernel, kernel
from blepos_edge.data.reports import AZIMUTH
from blepos_edge.positioning.filters.dense import DenseWindow
from blepos_edge.positioning.window import LOST_S, SlottedReports
from blepos_edge.radio.model import wrap_deg

# Specified: the model files were trained with these three, so they must not change.
MIN_INTERVAL_S = 0.005  # Reports that were read together share a time stamp, but were not made together.
START_RATE_DEG_S = 30.0  # The standard deviation of a new tag's rate: a walker who passes at three metres.
ACCELERATION_MEMORY = 50  # The measurements behind the running variance of acceleration.

_ANGLE_STATE = np.dtype(
    [
        ("angle_deg", float),
        ("rate_deg_s", float),
        ("p_angle", float),  # the covariance P, whose other corner equals p_cross
        ("p_cross", float),
        ("p_rate", float),
        ("count", float),  # of measurements since the filter started
        ("last_s", float),  # the rest is what the second difference needs
        ("last_deg", float),
        ("last_interval_s", float),
        ("last_slope_deg_s", float),
        ("acceleration_mean", float),
        ("acceleration_variance", float),
    ]
)


class _Settings(NamedTuple):
    noise_deg2: np.ndarray
    process_scale: float
    control_input: bool


class AngleFilter:
    """Smooths each anchor's angles for each tag.

    noise_deg2: (anchors, 2), the variance of a still tag's azimuth and elevation; the paper's R.
    process_scale: the share of the acceleration's variance that Q is made from; 1 in the paper.
    control_input: whether the acceleration also drives the prediction, as in the paper. It is used one step
        late, because the paper's central difference needs the next measurement.
    """

    def __init__(self, slot_count: int, noise_deg2: np.ndarray, process_scale: float, control_input: bool) -> None:
        self._settings = _Settings(np.array(noise_deg2, float), float(process_scale), bool(control_input))
        self._states = np.zeros((slot_count, len(noise_deg2), 2), _ANGLE_STATE)
        self.by_slot = [self._states]
        self._counts = self._states["count"]
        self._angles_deg = self._states["angle_deg"]

    def update(self, window: DenseWindow) -> np.ndarray:
        """Fold in a window, and return degrees, (tags, anchors, 2); NaN before an anchor's first measurement."""
        self._counts[window.slots[window.elapsed_s > LOST_S]] = 0
        _follow(window.reports, self._states, self._settings)
        return np.where(self._counts[window.slots] > 0, self._angles_deg[window.slots], np.nan)


@entry_kernel
def _follow(reports: SlottedReports, states: np.ndarray, settings: _Settings) -> None:
    for report in range(len(reports.slot)):
        anchor = reports.anchor[report]
        for axis in range(2):
            measured_deg = np.float64(reports.measured[report, AZIMUTH + axis])
            if math.isnan(measured_deg):
                continue
            state = states[reports.slot[report], anchor, axis]
            noise_deg2 = settings.noise_deg2[anchor, axis]
            dt = max(reports.time_s[report] - state.last_s, MIN_INTERVAL_S)
            if state.count == 0 or dt > LOST_S:
                _start(state, measured_deg, noise_deg2)
            else:
                acceleration = _note_acceleration(state, measured_deg, dt)
                control = acceleration if settings.control_input else 0.0
                _predict(state, dt, control, control_variance=settings.process_scale * state.acceleration_variance)
                _correct(state, measured_deg, noise_deg2)
            state.count += 1
            state.last_s = reports.time_s[report]
            state.last_deg = measured_deg


@kernel
def _start(state: Any, measured_deg: float, noise_deg2: float) -> None:
    state.angle_deg = wrap_deg(measured_deg)
    state.rate_deg_s = 0.0
    state.p_angle = noise_deg2
    state.p_cross = 0.0
    state.p_rate = START_RATE_DEG_S**2
    state.count = 0
    state.acceleration_mean = 0.0
    state.acceleration_variance = 0.0


@kernel
def _note_acceleration(state: Any, measured_deg: float, dt: float) -> float:
    """The second difference around the previous measurement, for uneven intervals. Updates its running variance."""
    slope_deg_s = wrap_deg(measured_deg - state.last_deg) / dt
    acceleration = 0.0
    if state.count >= 2:
        acceleration = 2 * (slope_deg_s - state.last_slope_deg_s) / (dt + state.last_interval_s)
        gain = 1 / min(state.count - 1, ACCELERATION_MEMORY)
        deviation = acceleration - state.acceleration_mean
        state.acceleration_mean += gain * deviation
        state.acceleration_variance = (1 - gain) * (state.acceleration_variance + gain * deviation**2)
    state.last_slope_deg_s = slope_deg_s
    state.last_interval_s = dt
    return acceleration


@kernel
def _predict(state: Any, dt: float, control: float, control_variance: float) -> None:
    """x <- F x + G u, and P <- F P F' + Q."""
    g = dt * dt / 2
    state.angle_deg = state.angle_deg + dt * state.rate_deg_s + g * control
    state.rate_deg_s += dt * control
    state.p_angle = state.p_angle + 2 * dt * state.p_cross + dt * dt * state.p_rate + g * g * control_variance
    state.p_cross = state.p_cross + dt * state.p_rate + g * dt * control_variance
    state.p_rate += dt * dt * control_variance


@kernel
def _correct(state: Any, measured_deg: float, noise_deg2: float) -> None:
    """x <- x + K y, and P <- (I - K H) P. The innovation y is taken the short way round."""
    innovation_deg = wrap_deg(measured_deg - state.angle_deg)
    angle_gain = state.p_angle / (state.p_angle + noise_deg2)
    rate_gain = state.p_cross / (state.p_angle + noise_deg2)
    state.angle_deg = wrap_deg(state.angle_deg + angle_gain * innovation_deg)
    state.rate_deg_s += rate_gain * innovation_deg
    state.p_rate -= rate_gain * state.p_cross
    state.p_cross *= 1 - angle_gain
    state.p_angle *= 1 - angle_gain
