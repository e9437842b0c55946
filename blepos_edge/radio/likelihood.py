"""The likelihood of what an anchor measured, and of its silence. Logarithms are to base 2, and so in bits.

A residual e, with the scale s, has Student's t distribution with v degrees of freedom. Its heavy tails keep one
reflection from deciding:

    p(e) is proportional to (1 + e^2 / (v s^2)) ^ (-(v + 1) / 2) / s

The base of that power is the residual's misfit. s grows with the loss of what stands in the way. An anchor is silent if
the signal is under its sensitivity, or if it missed every packet. So for the margin r by which it should have been
over:

    p(silence) = MISS_SHARE + (1 - MISS_SHARE) / (1 + 2 ^ (r / SENSITIVITY_SCALE_DB))

The kernels here are for vectorised loops; `base/simd.py` has their rules.
"""

import math
from typing import Any, Tuple

import numpy as np
from scipy.special import expit

from blepos_edge.base.jit import formula, inner_kernel
from blepos_edge.base.simd import exp2, log2, single
from blepos_edge.data.reports import AZIMUTH, ELEVATION
from blepos_edge.radio.model import AZIMUTH_SHARPNESS, elevation_is_vertical

# These are tuned with benchmarks/accuracy.py.
DEGREES_OF_FREEDOM = 2.0
LOSS_ERROR_SHARE = 0.2  # The standard deviation of an obstacle's loss, as a share of it.
WORST_ELEVATION_MISFIT = 2.5  # Floors and ceilings mirror a ray, and a vertical angle may then be anything.
BLOCKING_DB = 10.0  # Behind this loss, the direct ray is lost among the reflections.
REFLECTED_SPREAD = 3.0  # The variance of such an angle, against that of one in plain sight.
SCALE_POWER = 0.5  # Of an angle's 1 / s. In full it would draw tags into plain sight, as walls are only roughly known.
SENSITIVITY_SCALE_DB = 2.5
MISS_SHARE = 0.2  # It is high, as it also stands for receivers and beacons that have died unnoticed.


@formula
def misfit(residual: Any, weight: Any) -> Any:
    """weight: 1 / (v s^2)."""
    return single(1) + residual * residual * weight


def deviance(residuals: np.ndarray, scale: Any) -> np.ndarray:
    """-2 ln p of each residual, less that of a residual of 0. It stands where least squares has (e / s)^2."""
    return (DEGREES_OF_FREEDOM + 1) * np.log(misfit(residuals, 1 / (DEGREES_OF_FREEDOM * scale**2)))


@inner_kernel
def silence_bits(margin_db: Any) -> Any:
    """log2 p(silence)."""
    odds = exp2(min(margin_db * single(1 / SENSITIVITY_SCALE_DB), single(60)))
    return log2(single(MISS_SHARE) + single(1 - MISS_SHARE) / (single(1) + odds))


def _too_faint(margin_db: np.ndarray) -> np.ndarray:
    return expit(-margin_db * (math.log(2) / SENSITIVITY_SCALE_DB))


def silence_log(margin_db: np.ndarray) -> np.ndarray:
    """ln p(silence), of whole arrays."""
    return np.log(MISS_SHARE + (1 - MISS_SHARE) * _too_faint(margin_db))


def silence_slopes(margin_db: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
    """For fitting a level to a silence: the slope of that, and a stand-in for its curvature that is never negative."""
    per_db = math.log(2) / SENSITIVITY_SCALE_DB
    too_faint = _too_faint(margin_db)
    not_missed = (1 - MISS_SHARE) * too_faint / (MISS_SHARE + (1 - MISS_SHARE) * too_faint)
    slope = -not_missed * (1 - too_faint) * per_db
    return slope, -slope * np.maximum(too_faint, 0.5) * per_db


@formula
def obstructed_rssi_db2(variance_db2: Any, loss_db: Any) -> Any:
    """The squared scale of an RSSI that came through this loss."""
    error_db = single(LOSS_ERROR_SHARE) * loss_db
    return variance_db2 + error_db * error_db


@formula
def angle_spread(loss_db: Any) -> Any:
    """What the squared scale of an angle that came through this loss is multiplied by."""
    return single(1) + single(REFLECTED_SPREAD - 1) * np.minimum(loss_db * single(1 / BLOCKING_DB), single(1))


@inner_kernel
def add_angle_bits(
    anchor: np.ndarray,
    measured: np.ndarray,
    azimuth_deg2: Any,
    elevation_deg2: Any,
    triangulated: bool,
    predicted: np.ndarray,
    spread: np.ndarray,
    count: int,
    bits: np.ndarray,
) -> None:
    """Add the log-likelihood of one anchor's angles to `bits`, for each of the first `count` places.

    `spread` is what the angles' squared scales are multiplied by at each place. An angle that is NaN counts for
    nothing. Unless azimuths give the range, the elevation must, and so it then counts in full.
    """
    azimuth_deg, elevation_deg = measured[AZIMUTH], measured[ELEVATION]
    worst_misfit = single(WORST_ELEVATION_MISFIT if triangulated and elevation_is_vertical(anchor) else 1e9)
    azimuth_weight = single(0 if math.isnan(azimuth_deg) else 1 / (DEGREES_OF_FREEDOM * azimuth_deg2))
    elevation_weight = single(0 if math.isnan(elevation_deg) else 1 / (DEGREES_OF_FREEDOM * elevation_deg2))
    azimuth_deg = single(azimuth_deg if azimuth_weight else 0)
    elevation_deg = single(elevation_deg if elevation_weight else 0)
    scale_power = single(SCALE_POWER * (0.5 * (azimuth_weight > 0) + 0.5 * (elevation_weight > 0)))
    for place in range(count):
        turn_deg = abs(azimuth_deg - predicted[AZIMUTH, place])
        turn_deg = min(turn_deg, single(360) - turn_deg) * predicted[AZIMUTH_SHARPNESS, place]
        narrowness = single(1) / spread[place]
        joint_misfit = misfit(turn_deg, azimuth_weight * narrowness)
        elevation_misfit = misfit(elevation_deg - predicted[ELEVATION, place], elevation_weight * narrowness)
        joint_misfit *= min(elevation_misfit, worst_misfit)
        bits[place] += scale_power * log2(narrowness) - single((DEGREES_OF_FREEDOM + 1) / 2) * log2(joint_misfit)
