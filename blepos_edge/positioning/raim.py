"""Finding a biased measurement among many, as receiver autonomous integrity monitoring (RAIM) does for satellites.

A biased measurement pulls the position its way, which hides much of its residual and spreads the rest over the others.
So whatever a shift of the tag or of its power could explain is projected out first. For one sighting of a tag, let r be
the residuals and J their Jacobian by (x, y, power), both in units of each measurement's noise:

    M = I - J (J'J + S^-2)^-1 J'      S holds the shifts' prior standard deviations

M r is the parity residual. With a bias b on the measurements, its expected value is M b. So over many sightings, with
<> for a fading mean, the least-squares bias of a set K of measurements and the test statistic of each measurement k are

    b_K = <M>_KK^-1 <M r>_K          t_k = |<M r> - <M>_K b_K|_k / sqrt(<M>_kk)

Measurements are numbered 3 * anchor + kind.
"""

from typing import List, NamedTuple

import numpy as np

SHIFT_SD = np.array([3.0, 3.0, 50.0])  # S, in m, m and dB. It is wide, and matters only where J is nearly singular.
RIDGE = 0.003  # Tuned (benchmarks/knocks.py): keeps a measurement that is hardly ever made from showing a large bias.


class Parity(NamedTuple):
    """Means over some sightings."""

    projection: np.ndarray  # <M>, (measurements, measurements)
    residual: np.ndarray  # <M r>, (measurements,)


def parity(residuals: np.ndarray, jacobian: np.ndarray, heard: np.ndarray) -> Parity:
    """residuals and heard are (sightings, measurements), and jacobian is (sightings, measurements, 3).

    A measurement that was not heard has 0 for its residual, its row of J, and its place on the diagonal of I.
    """
    sighting_count, measurement_count = residuals.shape
    transposed = jacobian.swapaxes(1, 2)
    normal = transposed @ jacobian + np.diag(SHIFT_SD**-2)
    shift_by_residual = np.linalg.solve(normal, transposed)  # (J'J + S^-2)^-1 J'

    # Stacking the sightings' rows makes one matrix product of the sum over sightings.
    explained = transposed.reshape(-1, measurement_count).T @ shift_by_residual.reshape(-1, measurement_count)
    projection = np.diag(heard.sum(axis=0)) - explained

    shifts = shift_by_residual @ residuals[..., None]
    remaining = residuals - (jacobian @ shifts)[..., 0]
    return Parity(projection / sighting_count, remaining.mean(axis=0))


class BiasFit(NamedTuple):
    biases: np.ndarray  # b_K, in units of noise
    statistics: np.ndarray  # t_k for every measurement


class FadingParity:
    """The fading means of the parity, with one time constant."""

    def __init__(self, measurement_count: int, time_constant_s: float) -> None:
        self._time_constant_s = time_constant_s
        self._projection = np.zeros((measurement_count, measurement_count))
        self._residual = np.zeros(measurement_count)
        self._filled = 0.0  # the share of the memory that holds sightings

    def add(self, news: Parity, span_s: float) -> None:
        gain = -np.expm1(-span_s / self._time_constant_s)
        self._projection += gain * (news.projection - self._projection)
        self._residual += gain * (news.residual - self._residual)
        self._filled += gain * (1 - self._filled)

    def fit(self, suspects: List[int]) -> BiasFit:
        """<M> is corrected for a memory that is still filling, and <M r> is not. So a bias builds up from 0."""
        diagonal = self._projection.diagonal() / self._filled + RIDGE
        biases: np.ndarray = np.empty(0)
        unexplained = self._residual
        if suspects:
            rows = self._projection[suspects] / self._filled  # <M>_K
            rows[range(len(suspects)), suspects] += RIDGE
            biases = np.linalg.solve(rows[:, suspects], self._residual[suspects])
            unexplained = self._residual - biases @ rows
        return BiasFit(biases, statistics=abs(unexplained) / np.sqrt(diagonal))
