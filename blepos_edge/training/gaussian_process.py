"""A Gaussian process over the floor, for what the radio model leaves unexplained.

Its covariance between places that are d apart is

    k(d) = long exp(-d^2 / 2 length^2) + short exp(-d^2 / 2 SHORT_LENGTH_M^2), plus the nugget where d is 0
"""

from typing import NamedTuple, Tuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

SHORT_LENGTH_M = 0.6  # Tuned (benchmarks/accuracy.py). The other length is fitted.


class GaussianProcess(NamedTuple):
    """The variances of its three parts, and the distance over which the first changes."""

    long: float
    short: float
    nugget: float
    length_m: float

    def covariance(self, distances_m2: np.ndarray) -> np.ndarray:
        return self.long * np.exp(-distances_m2 / (2 * self.length_m**2)) + self.short * np.exp(
            -distances_m2 / (2 * SHORT_LENGTH_M**2)
        )

    def _factor(self, among_m2: np.ndarray) -> tuple:
        return cho_factor(self.covariance(among_m2) + self.nugget * np.eye(len(among_m2)))

    @classmethod
    def likeliest(cls, among_m2: np.ndarray, values: np.ndarray) -> "GaussianProcess":
        """By the marginal likelihood of standardised (spots, anchors) values, which all anchors share."""
        values = values[:, ~np.isnan(values).all(axis=0)]
        known, share = np.nan_to_num(values), np.mean(~np.isnan(values))

        def cost(logs: np.ndarray) -> float:
            factor = cls(*np.exp(logs))._factor(among_m2)
            return (
                np.sum(known * cho_solve(factor, known)) / share + 2 * known.shape[1] * np.log(np.diag(factor[0])).sum()
            )

        bounds = np.log([(0.1, 3), (0.1, 2), (0.1, 2), (1.2, 10)])
        return cls(*np.exp(minimize(cost, np.log([0.4, 0.3, 0.3, 3]), bounds=bounds, tol=1e-4).x))

    def posterior(self, among_m2: np.ndarray, to_grid: np.ndarray, values: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation at each cell, given one anchor's values and the cells' covariances."""
        known = np.flatnonzero(~np.isnan(values))
        inverse = cho_solve(self._factor(among_m2[np.ix_(known, known)]), np.eye(len(known))).astype(np.float32)
        to_known = to_grid[:, known]
        gains = to_known @ inverse
        return gains @ values[known], np.sqrt(
            np.maximum(self.long + self.short - np.einsum("ij,ij->i", gains, to_known), 0)
        )
