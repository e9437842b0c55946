"""The posterior of one tag's place, summed over a lattice of the floor's cells.

For a cell c, measurements z, and what the radio model expects there, h(c):

    p(c | z) is proportional to prior(c) p(b) product over measurements of t(z - h(c) - b)

t is the Student-t of `radio/likelihood.py`. b is the tag's transmit power less the radio model's, and enters only the
RSSI. It is a nuisance parameter with a roughly Gaussian prior p(b). At each cell it is set to its least-squares value,
and not integrated out.
"""

import math
from typing import NamedTuple

import numpy as np

from blepos_edge.base.jit import kernel
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI
from blepos_edge.radio.likelihood import DEGREES_OF_FREEDOM, likelihood, misfit

# In `Floor.expected`, the three measurements are followed by the arc that a degree of azimuth spans at that cell. It is
# less than a degree near the pole of an array that faces down.
AZIMUTH_SHARPNESS = 3


class Floor(NamedTuple):
    """What is known of each cell (i, j) beforehand, for tags at one height. The cell's number is i * columns + j."""

    prior: np.ndarray  # (rows, columns)
    expected: np.ndarray  # float32 (cells, anchors, 4)


class Evidence(NamedTuple):
    """What is known of one tag."""

    measured: np.ndarray  # (anchors, 3)
    weight: np.ndarray  # (anchors, 3), as from `residual_weight`; 0 where there is no current measurement
    power_db: float  # the prior mean of b
    power_variance_db2: float


class Span(NamedTuple):
    """The cells of a lattice along one axis, as for `range`."""

    start: int
    stop: int
    stride: int


class Moments(NamedTuple):
    """The posterior's mean and covariance, in cells."""

    i: float
    j: float
    var_i: float
    cov_ij: float
    var_j: float
    power_residual_db: float  # the mean of the RSSI's residuals, after `Evidence.power_db`


@kernel
def span_around(centre: float, reach: float, most_cells: int, size: int) -> Span:
    """At most `most_cells` evenly spaced cells that reach this far each way, within 0..size."""
    low = max(centre - reach, 0.0)
    high = min(centre + reach, size - 1.0)
    stride = max(int(math.ceil((high - low) / most_cells)), 1)
    start = int(round((low + high - stride * (most_cells - 1)) / 2))
    stop = min(start + stride * most_cells, size)
    if start < 0:
        start %= stride
    return Span(start, stop, stride)


@kernel
def posterior(evidence: Evidence, floor: Floor, rows: Span, columns: Span) -> Moments:
    """The moments over one lattice. Allocates nothing."""
    measured, weight, power_db, power_variance_db2 = evidence
    prior, expected = floor
    anchor_count = len(measured)
    rssi_weight = 1e-12  # not 0, since it divides and a tag may have no RSSI
    for anchor in range(anchor_count):
        rssi_weight += weight[anchor, RSSI]
    # With this weight, a misfit's likelihood falls off at first as a Gaussian of the prior's variance does.
    power_weight = 1 / ((DEGREES_OF_FREEDOM + 1) * power_variance_db2)

    total = 1e-300  # not 0, since it divides and every density may underflow
    sum_i = sum_j = sum_ii = sum_ij = sum_jj = sum_residual = 0.0
    for i in range(rows.start, rows.stop, rows.stride):
        for j in range(columns.start, columns.stop, columns.stride):
            cell = i * prior.shape[1] + j

            weighted_residual_db = 0.0
            for anchor in range(anchor_count):
                residual_db = measured[anchor, RSSI] - expected[cell, anchor, RSSI] - power_db
                weighted_residual_db += weight[anchor, RSSI] * residual_db
            power_shift_db = weighted_residual_db / (rssi_weight + power_weight)  # b - power_db, at this cell

            joint_misfit = misfit(power_shift_db, power_weight)
            for anchor in range(anchor_count):
                residual_db = measured[anchor, RSSI] - expected[cell, anchor, RSSI] - power_db - power_shift_db
                anchor_misfit = misfit(residual_db, weight[anchor, RSSI])
                if weight[anchor, AZIMUTH] > 0:
                    turn_deg = abs(measured[anchor, AZIMUTH] - expected[cell, anchor, AZIMUTH])
                    residual_deg = min(turn_deg, 360 - turn_deg) * expected[cell, anchor, AZIMUTH_SHARPNESS]
                    anchor_misfit *= misfit(residual_deg, weight[anchor, AZIMUTH])
                if weight[anchor, ELEVATION] > 0:
                    residual_deg = measured[anchor, ELEVATION] - expected[cell, anchor, ELEVATION]
                    anchor_misfit *= misfit(residual_deg, weight[anchor, ELEVATION])
                joint_misfit *= anchor_misfit

            density = prior[i, j] * likelihood(joint_misfit)
            total += density
            sum_i += density * i
            sum_j += density * j
            sum_ii += density * i * i
            sum_ij += density * i * j
            sum_jj += density * j * j
            sum_residual += density * weighted_residual_db

    mean_i = sum_i / total
    mean_j = sum_j / total
    # A lattice's point stands for a whole stride, over which a uniform density has the variance stride^2 / 12.
    return Moments(
        i=mean_i,
        j=mean_j,
        var_i=sum_ii / total - mean_i**2 + rows.stride**2 / 12,
        cov_ij=sum_ij / total - mean_i * mean_j,
        var_j=sum_jj / total - mean_j**2 + columns.stride**2 / 12,
        power_residual_db=sum_residual / total / rssi_weight,
    )
