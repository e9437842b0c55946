"""The CNN-attention paper's Kalman filter of azimuth, elevation and their rates.

Its four states split into two independent pairs, because F, G, Q and R never mix the two angles.
So each angle has a 2 x 2 filter, which gives the same numbers as the 4 x 4 one.
"""

import math

import numpy as np

from blepos_edge.base.jit import kernel
from blepos_edge.data.reports import AZIMUTH
from blepos_edge.positioning.window import LOST_S, Window

# The state of one angle: the filter's own, and then what the second difference of its readings needs.
ANGLE, RATE, P_ANGLE, P_CROSS, P_RATE, COUNT, LAST_S, LAST_DT, READING, SLOPE, MEAN_A, VAR_A = range(12)

MIN_INTERVAL_S = 0.005  # reports that were read together share a time stamp, but were not made together
START_RATE_DEG_S = 30.0  # a walker passing at three metres
ACCELERATION_MEMORY = 50  # readings behind the running variance of acceleration


class AngleFilter:
    """Smooths each anchor's angles for each tag.

    noise_deg2: (anchors, 2), the variance of a still tag's azimuth and elevation; the paper's R.
    process_scale: the share of the readings' acceleration variance that Q is made from; 1 in the paper.
    control_input: whether the acceleration also drives the prediction, as in the paper. It is used one step
        late, because the paper's central difference needs the next reading.
    """

    def __init__(self, slot_count: int, noise_deg2: np.ndarray, process_scale: float, control_input: bool) -> None:
        self._settings = (np.array(noise_deg2, float), float(process_scale), bool(control_input))
        self._state = np.zeros((slot_count, len(noise_deg2), 2, VAR_A + 1))

    def update(self, window: Window) -> np.ndarray:
        """Fold in a window, and return degrees, (tags, anchors, 2); NaN before an anchor's first reading."""
        reports = window.reports
        self._state[window.slots[window.elapsed_s > LOST_S], :, :, COUNT] = 0
        _follow(
            window.slots[window.rows], reports.time_s, reports.anchor, reports.measured, self._state, *self._settings
        )
        return np.where(self._state[window.slots, :, :, COUNT] > 0, self._state[window.slots, :, :, ANGLE], np.nan)


@kernel
def _wrap_deg(angle_deg: float) -> float:
    return angle_deg - 360.0 * math.floor(angle_deg / 360.0 + 0.5)


@kernel
def _follow(
    slots: np.ndarray,
    time_s: np.ndarray,
    anchor: np.ndarray,
    measured: np.ndarray,
    state: np.ndarray,
    noise_deg2: np.ndarray,
    process_scale: float,
    control_input: bool,
) -> None:
    for report in range(len(slots)):
        for axis in range(2):
            z = np.float64(measured[report, AZIMUTH + axis])
            if math.isnan(z):
                continue
            s, r = state[slots[report], anchor[report], axis], noise_deg2[anchor[report], axis]
            dt = max(time_s[report] - s[LAST_S], MIN_INTERVAL_S)
            if s[COUNT] == 0 or dt > LOST_S:
                for field in range(len(s)):
                    s[field] = 0.0
                s[ANGLE], s[P_ANGLE], s[P_RATE] = _wrap_deg(z), r, START_RATE_DEG_S**2
            else:
                slope, acceleration = _wrap_deg(z - s[READING]) / dt, 0.0
                if s[COUNT] >= 2:  # the second difference around the previous reading, for uneven intervals
                    acceleration = 2 * (slope - s[SLOPE]) / (dt + s[LAST_DT])
                    share, surprise = 1 / min(s[COUNT] - 1, ACCELERATION_MEMORY), acceleration - s[MEAN_A]
                    s[MEAN_A] += share * surprise
                    s[VAR_A] = (1 - share) * (s[VAR_A] + share * surprise**2)
                s[SLOPE], s[LAST_DT] = slope, dt
                _step(s, z, dt, acceleration if control_input else 0.0, process_scale * s[VAR_A], r)
            s[COUNT] += 1
            s[LAST_S], s[READING] = time_s[report], z


@kernel
def _step(s: np.ndarray, z: float, dt: float, u: float, q: float, r: float) -> None:
    """Predict over dt with acceleration u, whose variance is q; then update with the reading z, whose variance is r."""
    g = dt * dt / 2
    angle, rate = s[ANGLE] + dt * s[RATE] + g * u, s[RATE] + dt * u
    p_angle = s[P_ANGLE] + 2 * dt * s[P_CROSS] + dt * dt * s[P_RATE] + g * g * q
    p_cross = s[P_CROSS] + dt * s[P_RATE] + g * dt * q
    p_rate = s[P_RATE] + dt * dt * q
    innovation, k_angle, k_rate = _wrap_deg(z - angle), p_angle / (p_angle + r), p_cross / (p_angle + r)
    s[ANGLE], s[RATE] = _wrap_deg(angle + k_angle * innovation), rate + k_rate * innovation
    s[P_ANGLE], s[P_CROSS], s[P_RATE] = (1 - k_angle) * p_angle, (1 - k_angle) * p_cross, p_rate - k_rate * p_cross
