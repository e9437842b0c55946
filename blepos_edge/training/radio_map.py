"""The radio map: what each anchor measures at each place of a surveyed site, and how sure that is.

It is the radio model, plus a Gaussian-process field of each anchor's residuals at the surveyed spots.
"""

import warnings
from typing import NamedTuple, Tuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from blepos_edge.radio import model as radio
from blepos_edge.site import Site
from blepos_edge.site.grid import Grid
from blepos_edge.survey.calibrate import calibrate
from blepos_edge.survey.examples import Examples
from blepos_edge.survey.spots import spot_means, spot_numbers

CELL_M, MAX_TABLE_ROWS = 0.1, 600_000  # cells x anchors
SPOT_M, MAX_SPOTS = 0.25, 500  # a larger survey gets larger spots
SHORT_LENGTH_M = 0.6  # the field has a part that changes over this distance, and one whose distance is fitted
TYPICAL_REACH = (12.0, 25.0, 25.0)  # readings further than this from their spot's median are reflections; dB, degrees


class RadioMap(NamedTuple):
    grid: Grid
    mean: np.ndarray  # (cells, anchors, 3); NaN for what the survey never had
    doubt: np.ndarray  # (cells, anchors, 3), the standard deviation of `mean`
    grain: np.ndarray  # (anchors, 3), the standard deviation of what changes within a spot's width
    spots_m: np.ndarray  # (spots, 2)
    noise: np.ndarray  # (windows, anchors, 3): the survey's readings, less what is usual at their spot


def fit_radio_map(site: Site, readings: Examples) -> RadioMap:
    anchors = [fit.anchor for fit in calibrate(site, readings)]
    residuals = radio.residuals(readings.inputs, radio.expected(anchors, readings.truth_m, readings.height_m))
    spot, spot_m = spot_numbers(readings.truth_m, SPOT_M), SPOT_M
    while spot.max() >= MAX_SPOTS:
        spot_m *= 1.25
        spot = spot_numbers(readings.truth_m, spot_m)
    members = np.split(np.argsort(spot, kind="stable"), np.bincount(spot).cumsum()[:-1])
    spots_m = spot_means(readings.truth_m, spot_m)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about anchors that were silent at a spot, which stay NaN
        usual = np.array([_typical(residuals[rows]) for rows in members])
        offset = np.nanmedian(usual, axis=0)
        scale = np.fmax(1.48 * np.nanmedian(abs(usual - offset), axis=0), 1.0)  # a standard deviation, robustly

    grid = Grid.over(site.outline_m, CELL_M, CELL_M, MAX_TABLE_ROWS / len(anchors))
    mean = radio.expected(anchors, grid.centres_m(), site.tag_height_m) + offset.astype(np.float32)
    doubt, grain = np.zeros_like(mean), np.zeros_like(scale)
    among_m2, to_grid_m2 = cdist(spots_m, spots_m, "sqeuclidean"), cdist(grid.centres_m(), spots_m, "sqeuclidean")
    for kind in np.flatnonzero(~np.isnan(offset).all(axis=0)):
        values = ((usual - offset) / scale)[..., kind].clip(-4, 4)
        field = _Field.likeliest(among_m2, values)
        to_grid = field.covariance(to_grid_m2).astype(np.float32)
        for anchor in np.flatnonzero(~np.isnan(offset[:, kind])):
            field_mean, field_doubt = field.posterior(among_m2, to_grid, values[:, anchor])
            mean[:, anchor, kind] += scale[anchor, kind] * field_mean
            doubt[:, anchor, kind] = scale[anchor, kind] * field_doubt
        grain[:, kind] = scale[:, kind] * np.sqrt(field.grain)
    return RadioMap(grid, mean, doubt, grain, spots_m, radio.residuals(residuals, usual[spot]))


def _typical(residuals: np.ndarray) -> np.ndarray:
    """The mean of one spot's residuals, with reflections kept from pulling it far."""
    sample = residuals[:: len(residuals) // 200 + 1]
    middle = np.ma.median(np.ma.masked_invalid(sample), axis=0).filled(np.nan)
    return middle + np.nanmean(
        radio.residuals(residuals, middle).clip(np.negative(TYPICAL_REACH), TYPICAL_REACH), axis=0
    )


class _Field(NamedTuple):
    """A Gaussian process: the variances of its three parts, and the distance over which the first changes."""

    long: float
    short: float
    grain: float
    length_m: float

    def covariance(self, distances_m2: np.ndarray) -> np.ndarray:
        return self.long * np.exp(-distances_m2 / (2 * self.length_m**2)) + self.short * np.exp(
            -distances_m2 / (2 * SHORT_LENGTH_M**2)
        )

    def _factor(self, among_m2: np.ndarray) -> tuple:
        return cho_factor(self.covariance(among_m2) + self.grain * np.eye(len(among_m2)))

    @classmethod
    def likeliest(cls, among_m2: np.ndarray, values: np.ndarray) -> "_Field":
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
