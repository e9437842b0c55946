"""The papers' baselines, which nobody would deploy. Each gets its best ordinary form: least squares over the floor."""

from typing import Callable

import numpy as np

from blepos_edge.data.reports import AZIMUTH
from blepos_edge.radio import model as radio
from blepos_edge.site import Site
from blepos_edge.site.grid import Grid

MAX_CELLS = 8000


def floor_m(site: Site) -> np.ndarray:
    centres_m = Grid.over(site.box_m, 0.05, max_cells=MAX_CELLS).centres_m()
    return centres_m[site.outside_m(centres_m) < 0]


def _least_squares(places_m: np.ndarray, seen: np.ndarray, errors_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """For each row of `seen`, the place whose errors, (values, places), have the least sum of squares."""
    return places_m[[np.nansum(errors_of(row) ** 2, axis=0).argmin() for row in seen.astype(np.float32)]]


def trilaterate(site: Site, distances_m: np.ndarray) -> np.ndarray:
    """From (examples, anchors) distances. Errors are relative, as those of RSSI ranging are."""
    places_m = floor_m(site)
    tags_m = np.column_stack([places_m, np.full(len(places_m), site.tag_height_m)])
    ranges_m = np.array([np.linalg.norm(tags_m - anchor.position_m, axis=1) for anchor in site.anchors], np.float32)
    log_ranges = np.log(np.maximum(ranges_m, radio.NEAR_FIELD_M))
    return _least_squares(
        places_m, np.log(np.maximum(distances_m, radio.NEAR_FIELD_M)), lambda row: row[:, None] - log_ranges
    )


def triangulate(site: Site, angles_deg: np.ndarray) -> np.ndarray:
    """From (examples, anchors, 2) azimuths and elevations."""
    places_m = floor_m(site)
    should = radio.expected(site.anchors, places_m, site.tag_height_m)
    should_deg, weights = (
        a[..., AZIMUTH:].reshape(len(places_m), -1).T.copy() for a in (should, radio.sharpness(site.anchors, should))
    )

    def errors_deg(row: np.ndarray) -> np.ndarray:
        apart_deg = abs(row[:, None] - should_deg)
        return np.minimum(apart_deg, 360 - apart_deg) * weights

    return _least_squares(places_m, angles_deg.reshape(len(angles_deg), -1), errors_deg)


def path_loss(site: Site) -> np.ndarray:
    """Each anchor's RSSI at 1 m, and its loss in dB for ten times the distance; (2, anchors)."""
    return np.array([[anchor.rssi_1m_dbm, 10 * anchor.path_loss_exponent] for anchor in site.anchors]).T


def distances_m(site: Site, rssi_dbm: np.ndarray) -> np.ndarray:
    at_1m_dbm, loss_db = path_loss(site)
    return radio.distance_at_m(rssi_dbm, at_1m_dbm, loss_db / 10)


def unscented_filter(site: Site, samples_dbm: np.ndarray, sample_s: float) -> np.ndarray:
    """Smooth (examples, anchors, samples) RSSI with an unscented Kalman filter of each anchor's distance.

    The distance wanders at a walking pace, and is seen through the path-loss law. There are three sigma points.
    """
    at_1m_dbm, loss_db = path_loss(site)
    offsets, weights = np.array([0, 3**0.5, -(3**0.5)])[:, None, None], np.array([2 / 3, 1 / 6, 1 / 6])[:, None, None]

    def rssi_at(distance_m: np.ndarray) -> np.ndarray:
        return at_1m_dbm - loss_db * np.log10(np.maximum(distance_m, 0.05))

    x = distances_m(site, samples_dbm[..., 0])
    p = (x * np.log(10) * radio.RSSI_NOISE_DB / loss_db).clip(max=x / 2) ** 2
    smoothed_dbm = samples_dbm.copy()
    for index in range(1, samples_dbm.shape[-1]):
        p = p + (1.0 * sample_s) ** 2
        points_m = x + offsets * np.sqrt(p)
        predicted_dbm = (weights * rssi_at(points_m)).sum(axis=0)
        spread_db = rssi_at(points_m) - predicted_dbm
        s = (weights * spread_db**2).sum(axis=0) + radio.RSSI_NOISE_DB**2
        gain = (weights * (points_m - x) * spread_db).sum(axis=0) / s
        x, p = np.maximum(x + gain * (samples_dbm[..., index] - predicted_dbm), 0.05), p - gain**2 * s
        smoothed_dbm[..., index] = rssi_at(x)
    return smoothed_dbm


UNSCENTED_STEP_OPERATIONS = 45  # counted from the loop above, with a logarithm or a root as one
