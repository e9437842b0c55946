"""The posterior of one tag's place on one floor, summed over a lattice of points.

For a point c, measurements z, and what the radio model expects there, h(c):

    p(c | z) is proportional to prior(c) p(b) product over measurements of t(z - h(c) - b)

The likelihoods are those of `radio/likelihood.py`. b is the tag's transmit power less the radio model's, and enters
only the RSSI. It is a nuisance parameter with a roughly Gaussian prior p(b). At each point it is set to its
least-squares value, and not integrated out.
"""

import math
from typing import NamedTuple

import numpy as np

from blepos_edge.base.jit import inner_kernel
from blepos_edge.base.simd import exp2, log2, single
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI
from blepos_edge.radio.likelihood import (
    DEGREES_OF_FREEDOM,
    add_angle_bits,
    angle_spread,
    misfit,
    obstructed_rssi_db2,
)
from blepos_edge.radio.model import predict_angles, predict_rssi
from blepos_edge.radio.obstacles import Obstacles, X, Y, look_up_loss, obstruct, shade

MOST_POINTS = 256
MOST_ANCHORS = 48  # a limit on time; the loudest take part


class Heard(NamedTuple):
    """What is known of one tag. The arrays have a row for each anchor that heard it."""

    anchor: np.ndarray
    measured: np.ndarray  # float32 (links, 3); NaN where there is no current measurement
    variance: np.ndarray  # float32 (links, 3), the squared scale of each one's error in the open
    sharp: bool  # whether its azimuths alone give a place
    power_db: float  # the prior mean of b
    power_variance_db2: float
    # Of `Calibration.losses_db`, to take a point's loss for its cell's, which is much quicker. Or no rows of it.
    losses_db: np.ndarray
    shadows_db: np.ndarray  # the same, of `Calibration.shadows_db`


class Lattice(NamedTuple):
    """Points, and room to work on them. Each array has a column for each point, and all but `cells` are float32."""

    places: np.ndarray  # (4, points), as the radio model takes them
    cells: np.ndarray  # the cell of the building that each is in, or is beside
    bits: np.ndarray  # the logarithm of the prior, and then of the posterior
    residual_db: np.ndarray  # (links, points)
    weight: np.ndarray  # (links, points), 1 / (v s^2) of each RSSI
    predicted: np.ndarray  # (4, points)
    scratch: np.ndarray  # (4, points)

    @classmethod
    def empty(cls) -> "Lattice":
        return cls(
            places=np.zeros((4, MOST_POINTS), single),
            cells=np.zeros(MOST_POINTS, np.int64),
            bits=np.zeros(MOST_POINTS, single),
            residual_db=np.zeros((MOST_ANCHORS, MOST_POINTS), single),
            weight=np.zeros((MOST_ANCHORS, MOST_POINTS), single),
            predicted=np.zeros((4, MOST_POINTS), single),
            scratch=np.zeros((4, MOST_POINTS), single),
        )


class Moments(NamedTuple):
    """The posterior's mean and covariance."""

    x_m: float
    y_m: float
    var_x: float
    cov_xy: float
    var_y: float
    power_residual_db: float  # the mean of the RSSI's residuals, after `Heard.power_db`
    total_bits: float  # the logarithm of the sum over the points, up to a constant


@inner_kernel
def posterior(heard: Heard, anchors: np.ndarray, obstacles: Obstacles, lattice: Lattice, count: int) -> Moments:
    """The moments over the first `count` points. It leaves their densities in `bits`, and allocates nothing."""
    places, cells, bits, residual_db, weight, predicted, scratch = lattice
    loss_db, spread, total_weight, weighted_db = scratch[0], scratch[1], scratch[2], scratch[3]
    level_dbm = predicted[RSSI]
    power_db = single(heard.power_db)
    for point in range(count):
        total_weight[point] = 1e-12  # not 0, since it divides and a tag may have no RSSI
        weighted_db[point] = 0

    rssi_count = 0
    for link in range(len(heard.anchor)):
        anchor = anchors[heard.anchor[link]]
        if len(heard.losses_db):
            look_up_loss(heard.losses_db, heard.anchor[link], cells, count, loss_db)
        else:
            obstruct(obstacles, heard.anchor[link], anchor, places, count, loss_db)
        predict_rssi(anchor, places, count, level_dbm)
        shade(heard.shadows_db, heard.anchor[link], cells, count, level_dbm)
        if not math.isnan(heard.measured[link, RSSI]):
            sent_dbm = heard.measured[link, RSSI] - power_db
            variance_db2 = heard.variance[link, RSSI]
            own_residual_db, own_weight = residual_db[rssi_count], weight[rssi_count]
            for point in range(count):
                own_residual_db[point] = sent_dbm - level_dbm[point] + loss_db[point]
                own_weight[point] = single(1 / DEGREES_OF_FREEDOM) / obstructed_rssi_db2(variance_db2, loss_db[point])
            for point in range(count):
                total_weight[point] += own_weight[point]
                weighted_db[point] += own_weight[point] * own_residual_db[point]
            rssi_count += 1
        measured = heard.measured[link]
        if not (math.isnan(measured[AZIMUTH]) and math.isnan(measured[ELEVATION])):
            for point in range(count):
                spread[point] = angle_spread(loss_db[point])
            predict_angles(anchor, places, count, predicted)
            azimuth_deg2 = heard.variance[link, AZIMUTH]
            elevation_deg2 = heard.variance[link, ELEVATION]
            add_angle_bits(anchor, measured, azimuth_deg2, elevation_deg2, heard.sharp, predicted, spread, count, bits)

    # With this weight, a misfit's likelihood falls off at first as a Gaussian of the prior's variance does.
    power_weight = single(1 / ((DEGREES_OF_FREEDOM + 1) * heard.power_variance_db2))
    exponent = single((DEGREES_OF_FREEDOM + 1) / 2)
    shift_db = spread  # b - power_db
    for point in range(count):
        shift_db[point] = weighted_db[point] / (total_weight[point] + power_weight)
        bits[point] -= exponent * log2(misfit(shift_db[point], power_weight))
        weighted_db[point] /= total_weight[point]
    for link in range(rssi_count):
        own_residual_db, own_weight = residual_db[link], weight[link]
        for point in range(count):
            own_misfit = misfit(own_residual_db[point] - shift_db[point], own_weight[point])
            bits[point] += single(0.5) * log2(own_weight[point]) - exponent * log2(own_misfit)
    return _moments(places, bits, weighted_db, count)


@inner_kernel
def _moments(places: np.ndarray, bits: np.ndarray, residual_db: np.ndarray, count: int) -> Moments:
    """Turns `bits` into densities."""
    best_bits = bits[0]
    for point in range(count):
        best_bits = max(best_bits, bits[point])
    for point in range(count):
        bits[point] = exp2(max(bits[point] - best_bits, single(-60)))
    total = sum_x = sum_y = sum_xx = sum_xy = sum_yy = sum_residual = 0.0
    for point in range(count):
        density = np.float64(bits[point])
        x_m = np.float64(places[X, point])
        y_m = np.float64(places[Y, point])
        total += density
        sum_x += density * x_m
        sum_y += density * y_m
        sum_xx += density * x_m * x_m
        sum_xy += density * x_m * y_m
        sum_yy += density * y_m * y_m
        sum_residual += density * residual_db[point]
    mean_x_m = sum_x / total
    mean_y_m = sum_y / total
    return Moments(
        x_m=mean_x_m,
        y_m=mean_y_m,
        var_x=sum_xx / total - mean_x_m * mean_x_m,
        cov_xy=sum_xy / total - mean_x_m * mean_y_m,
        var_y=sum_yy / total - mean_y_m * mean_y_m,
        power_residual_db=sum_residual / total,
        total_bits=best_bits + math.log(total) / math.log(2),
    )
