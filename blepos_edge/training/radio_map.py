"""The radio map: what each anchor measures at each place of a surveyed site, and how sure that is.

It is the calibrated radio model, plus a Gaussian-process field of each anchor's residuals at the surveyed spots.
"""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from blepos_edge.radio import model as radio
from blepos_edge.radio.calibration import Calibration
from blepos_edge.site import Site
from blepos_edge.site.grid import Grid
from blepos_edge.survey.examples import Examples
from blepos_edge.survey.spots import spot_means, spot_numbers, unfolded
from blepos_edge.training.gaussian_process import GaussianProcess

# Besides the limits on size, these are tuned with benchmarks/accuracy.py.
CELL_M, MAX_TABLE_ROWS = 0.1, 600_000  # cells x anchors
SPOT_M, MAX_SPOTS = 0.25, 500  # a larger survey gets larger spots
TYPICAL_REACH = (12.0, 25.0, 25.0)  # means further than this from their spot's median are reflections; dB, degrees


class RadioMap(NamedTuple):
    grid: Grid  # of each floor
    mean: np.ndarray  # (cells, anchors, 3), a floor after another; NaN for what the survey never had
    sd: np.ndarray  # (cells, anchors, 3), the standard deviation of `mean`
    nugget: np.ndarray  # (anchors, 3), the standard deviation of what changes within a spot's width
    spots_m: np.ndarray  # (spots, 2)
    spot_floor: np.ndarray
    noise: np.ndarray  # (windows, anchors, 3): the survey's means, less what is usual at their spot

    def cells(self, places_m: np.ndarray, floor: np.ndarray) -> np.ndarray:
        return self.grid.cells(places_m) + floor * (self.grid.shape[0] * self.grid.shape[1])


def fit_radio_map(site: Site, calibration: Calibration, means: Examples) -> RadioMap:
    residuals = radio.residuals(means.inputs, calibration.expected(means.truth_m, means.height_m, means.floor))
    apart_m = unfolded(means.truth_m, means.floor)
    spot, spot_m = spot_numbers(apart_m, SPOT_M), SPOT_M
    while spot.max() >= MAX_SPOTS:
        spot_m *= 1.25
        spot = spot_numbers(apart_m, spot_m)
    members = np.split(np.argsort(spot, kind="stable"), np.bincount(spot).cumsum()[:-1])
    spots_m = spot_means(apart_m, spot_m)
    spot_floor = means.floor[[rows[0] for rows in members]]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about anchors that were silent at a spot, which stay NaN
        usual = np.array([_typical(residuals[rows]) for rows in members])
        offset = np.nanmedian(usual, axis=0)
        scale = np.fmax(1.48 * np.nanmedian(abs(usual - offset), axis=0), 1.0)  # a standard deviation, robustly

    grid = Grid.over(site.box_m, CELL_M, CELL_M, MAX_TABLE_ROWS / len(site.anchors) / len(site.floors))
    centres_m = np.tile(grid.centres_m(), (len(site.floors), 1))
    floor = np.repeat(np.arange(len(site.floors)), len(centres_m) // len(site.floors))
    mean = calibration.expected(centres_m, site.tag_height_m, floor) + offset.astype(np.float32)
    sd, nugget = np.zeros_like(mean), np.zeros_like(scale)
    among_m2 = cdist(spots_m, spots_m, "sqeuclidean")
    to_grid_m2 = cdist(unfolded(centres_m, floor), spots_m, "sqeuclidean")
    for kind in np.flatnonzero(~np.isnan(offset).all(axis=0)):
        values = ((usual - offset) / scale)[..., kind].clip(-4, 4)
        field = GaussianProcess.likeliest(among_m2, values)
        to_grid = field.covariance(to_grid_m2).astype(np.float32)
        for anchor in np.flatnonzero(~np.isnan(offset[:, kind])):
            field_mean, field_sd = field.posterior(among_m2, to_grid, values[:, anchor])
            mean[:, anchor, kind] += scale[anchor, kind] * field_mean
            sd[:, anchor, kind] = scale[anchor, kind] * field_sd
        nugget[:, kind] = scale[:, kind] * np.sqrt(field.nugget)
    return RadioMap(
        grid, mean, sd, nugget, unfolded(spots_m, -spot_floor), spot_floor, radio.residuals(residuals, usual[spot])
    )


def _typical(residuals: np.ndarray) -> np.ndarray:
    """The mean of one spot's residuals, with reflections kept from pulling it far."""
    sample = residuals[:: len(residuals) // 200 + 1]
    middle = np.ma.median(np.ma.masked_invalid(sample), axis=0).filled(np.nan)
    return middle + np.nanmean(
        radio.residuals(residuals, middle).clip(np.negative(TYPICAL_REACH), TYPICAL_REACH), axis=0
    )
