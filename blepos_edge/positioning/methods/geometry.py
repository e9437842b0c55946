"""Method `geometry`: the posterior over the floor under the radio model. It needs no survey.

Each reading has a Student-t likelihood, so one reflection cannot drag the fix far. The posterior is summed
over a small lattice of cells that follows each tag and is as wide as its doubt, so the cost of a fix does not grow
with the floor. Every few seconds the lattice starts again from the whole floor, in case it followed a wrong peak.
"""

import math
from typing import Tuple

import numpy as np

from blepos_edge.base.jit import kernel
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI
from blepos_edge.positioning.filters.means import FadingMeans
from blepos_edge.positioning.fixes import COV_XY, FIX_COLUMNS, JITTER_S, LAG_S, VAR_X, VAR_Y, X, Y
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.window import COSINE, LOST_S, POWER, RECENT_S, SINE, SOFT_DB, TILT, Window
from blepos_edge.radio import model as radio
from blepos_edge.site import Site
from blepos_edge.site.grid import Grid
from blepos_edge.site.outline import depths_m

NAME = "geometry"

CELL_M = 0.15
MARGIN_M = 4.0  # the grid reaches this far past the outline, so that a tag outside shows as one
OUTSIDE_PRIOR = 0.003  # the prior density there, against 1 inside
MAX_TABLE_ROWS = 4e6  # cells x anchors x tag heights, at 16 bytes each; larger sites get larger cells

TRACKING_SIDE, SEARCH_SIDE = 11, 25  # cells along a lattice that follows a tag, and along one over the whole floor
REACH = 3.5  # standard deviations that a lattice spans, each way
SEARCH_EVERY_S = 3.0
MAX_PASSES = 6

ANGLE_MEMORY_S, RSSI_MEMORY_S = 0.1, 0.7  # RSSI fades from packet to packet, so it needs the longer mean
FREEDOM = 2.0  # of the likelihood; with two, a weight needs a square root and no exponential
PACKET_SHARE = 0.7  # a reading's variance from packet to packet, against the part that stays while the tag does
STALE_ANGLE_S = 0.7  # the age at which an angle has twice its variance, as the tag may have moved

# The tag's transmit power: the doubt about a new tag's, which halves in POWER_SETTLE_S, and the least that it falls to.
POWER_PRIOR_DB, POWER_SETTLE_S, POWER_FLOOR_DB = 12.0, 0.02, 0.5
POWER_MEMORY_S = 600.0

# A tracked position's error as a share of the posterior's spread. Tracking removes much of the noise of angles,
# but little of the shadowing in RSSI.
ANGLE_ERROR_SHARE, RSSI_ERROR_SHARE = 0.6, 0.82
POSTERIOR_JITTER_S = 0.12
LAG_SHARE = 0.5  # of the time between a tag's windows: receivers smooth their angles over packets

# What is kept of each tag: its last lattice in cells, and its transmit power relative to the radio model.
CENTRE_I, CENTRE_J, SPREAD_I, SPREAD_J, SEARCH_IN_S, POWER_DB, POWER_SEEN_S = range(7)
SHARPNESS = 3  # follows the three expected measurements in the table


class Geometry:
    def __init__(self, site: Site, tags: TagSlots) -> None:
        self._tags = tags
        self._heights_m = np.unique(
            [site.tag_height_m] + [tag.height_m for tag in site.tags if tag.height_m is not None]
        )
        max_cells = MAX_TABLE_ROWS / (len(site.anchors) * len(self._heights_m))
        self._grid = Grid.over(site.outline_m, CELL_M, MARGIN_M, max_cells)
        centres_m = self._grid.centres_m()
        self._prior = np.where(depths_m(site.outline_m, centres_m) > -self._grid.cell_m / 2, 1.0, OUTSIDE_PRIOR)
        self._prior = self._prior.reshape(self._grid.shape)
        self._table = np.empty((len(self._heights_m), len(centres_m), len(site.anchors), 4), np.float32)
        for table, height_m in zip(self._table, self._heights_m):
            table[..., :SHARPNESS] = radio.expected(site.anchors, centres_m, height_m)
            table[..., SHARPNESS] = radio.sharpness(site.anchors, table[..., :SHARPNESS])[..., AZIMUTH]
        self._noise = radio.noise(site.anchors)
        self._means = FadingMeans(tags.capacity, len(site.anchors), (ANGLE_MEMORY_S, RSSI_MEMORY_S))
        self._state = np.zeros((tags.capacity, POWER_SEEN_S + 1))

    def locate(self, window: Window) -> np.ndarray:
        """A fix for each tag of the window."""
        seen, precision = _readings(window.slots, window.age_s, self._noise, *self._means.update(window))
        layers = self._heights_m.searchsorted(self._tags.height_m[window.slots])
        grid = self._grid
        return _locate(
            window.slots,
            window.elapsed_s,
            layers,
            seen,
            precision,
            self._state,
            self._table,
            self._prior,
            grid.origin_m,
            grid.cell_m,
        )


@kernel
def _readings(
    slots: np.ndarray, age_s: np.ndarray, noise: np.ndarray, means: np.ndarray, weights: np.ndarray
) -> Tuple[np.ndarray, np.ndarray]:
    """Each tag's current measurements, and the weight of their squared residuals; both (tags, anchors, 3)."""
    seen, precision = np.zeros(age_s.shape), np.zeros(age_s.shape)
    for row in range(len(slots)):
        slot = slots[row]
        for a in range(len(noise)):
            for kind in range(3):
                if age_s[row, a, kind] >= RECENT_S:
                    continue
                if kind == RSSI:
                    seen[row, a, kind] = SOFT_DB * math.log(means[slot, 1, a, POWER])
                    extra = PACKET_SHARE / max(weights[slot, 1, a, kind], 1e-3)
                else:
                    if kind == AZIMUTH:
                        seen[row, a, kind] = math.degrees(
                            math.atan2(means[slot, 0, a, SINE], means[slot, 0, a, COSINE])
                        )
                    else:
                        seen[row, a, kind] = means[slot, 0, a, TILT]
                    extra = PACKET_SHARE / max(weights[slot, 0, a, kind], 1.0)
                    extra += (age_s[row, a, kind] / STALE_ANGLE_S) ** 2
                precision[row, a, kind] = 1 / (noise[a, kind] ** 2 * FREEDOM * (1 + extra))
    return seen, precision


@kernel
def _span(centre: float, spread: float, side: int, size: int) -> Tuple[int, int, int]:
    """Start, stop and stride of at most `side` cells that reach REACH spreads each way, within 0..size."""
    low, high = max(centre - REACH * spread, 0.0), min(centre + REACH * spread, size - 1.0)
    stride = max(int(math.ceil((high - low) / side)), 1)
    start = int(round((low + high - stride * (side - 1)) / 2))
    return start if start >= 0 else start % stride, min(start + stride * side, size), stride


@kernel
def _posterior(
    seen: np.ndarray,
    precision: np.ndarray,
    table: np.ndarray,
    prior: np.ndarray,
    span_i: Tuple[int, int, int],
    span_j: Tuple[int, int, int],
    power_db: float,
    power_doubt_db2: float,
) -> Tuple[float, float, float, float, float, float]:
    """Over one lattice: the mean cell (i, j), its covariance (ii, ij, jj), and the mean excess of RSSI in dB."""
    rssi_precision = 1e-12
    for a in range(len(seen)):
        rssi_precision += precision[a, RSSI]
    power_precision = 1 / ((FREEDOM + 1) * power_doubt_db2)
    total, sum_i, sum_j, sum_ii, sum_ij, sum_jj, sum_excess = 1e-300, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for i in range(span_i[0], span_i[1], span_i[2]):
        for j in range(span_j[0], span_j[1], span_j[2]):
            cell, excess_db = i * prior.shape[1] + j, 0.0
            for a in range(len(seen)):
                excess_db += precision[a, RSSI] * (seen[a, RSSI] - table[cell, a, RSSI] - power_db)
            shift_db = excess_db / (rssi_precision + power_precision)  # the likeliest error of power_db, at this cell
            misfit = 1 + shift_db * shift_db * power_precision
            for a in range(len(seen)):
                error = seen[a, RSSI] - table[cell, a, RSSI] - power_db - shift_db
                factor = 1 + error * error * precision[a, RSSI]
                if precision[a, AZIMUTH] > 0:
                    error = abs(seen[a, AZIMUTH] - table[cell, a, AZIMUTH])
                    error = min(error, 360 - error) * table[cell, a, SHARPNESS]
                    factor *= 1 + error * error * precision[a, AZIMUTH]
                if precision[a, ELEVATION] > 0:
                    error = seen[a, ELEVATION] - table[cell, a, ELEVATION]
                    factor *= 1 + error * error * precision[a, ELEVATION]
                misfit *= factor
            weight = prior[i, j] / (misfit * math.sqrt(misfit))  # the power -(FREEDOM + 1) / 2
            total += weight
            sum_i, sum_j, sum_excess = sum_i + weight * i, sum_j + weight * j, sum_excess + weight * excess_db
            sum_ii, sum_ij, sum_jj = sum_ii + weight * i * i, sum_ij + weight * i * j, sum_jj + weight * j * j
    mean_i, mean_j = sum_i / total, sum_j / total
    return (
        mean_i,
        mean_j,
        sum_ii / total - mean_i**2 + span_i[2] ** 2 / 12,
        sum_ij / total - mean_i * mean_j,
        sum_jj / total - mean_j**2 + span_j[2] ** 2 / 12,
        sum_excess / total / rssi_precision,
    )


@kernel
def _error_share(precision: np.ndarray) -> float:
    """From RSSI's share to that of angles, as the number of anchors that gave an angle goes from one to three."""
    aimed = 0
    for a in range(len(precision)):
        aimed += precision[a, AZIMUTH] > 0
    return RSSI_ERROR_SHARE + (ANGLE_ERROR_SHARE - RSSI_ERROR_SHARE) * min(max(aimed - 1, 0), 2) / 2


@kernel
def _locate(
    slots: np.ndarray,
    elapsed_s: np.ndarray,
    layers: np.ndarray,
    seen: np.ndarray,
    precision: np.ndarray,
    state: np.ndarray,
    table: np.ndarray,
    prior: np.ndarray,
    origin_m: np.ndarray,
    cell_m: float,
) -> np.ndarray:
    fixes = np.zeros((len(slots), FIX_COLUMNS))
    for row in range(len(slots)):
        s, side = state[slots[row]], TRACKING_SIDE
        if math.isinf(elapsed_s[row]):
            s[POWER_DB], s[POWER_SEEN_S] = 0.0, 0.0
        s[SEARCH_IN_S] -= elapsed_s[row]
        if s[SEARCH_IN_S] <= 0 or elapsed_s[row] > LOST_S:
            s[SPREAD_I], s[SPREAD_J], s[SEARCH_IN_S], side = prior.shape[0], prior.shape[1], SEARCH_EVERY_S, SEARCH_SIDE
        doubt_db2 = POWER_FLOOR_DB**2 + POWER_PRIOR_DB**2 / (1 + s[POWER_SEEN_S] / POWER_SETTLE_S)
        for _ in range(MAX_PASSES):
            span_i = _span(s[CENTRE_I], s[SPREAD_I], side, prior.shape[0])
            span_j = _span(s[CENTRE_J], s[SPREAD_J], side, prior.shape[1])
            i, j, ii, ij, jj, excess_db = _posterior(
                seen[row], precision[row], table[layers[row]], prior, span_i, span_j, s[POWER_DB], doubt_db2
            )
            spread_i, spread_j = math.sqrt(ii), math.sqrt(jj)
            off_centre = max(abs(i - s[CENTRE_I]) / s[SPREAD_I], abs(j - s[CENTRE_J]) / s[SPREAD_J]) > 1.5
            too_coarse = span_i[2] > max(1.5 * spread_i, 1.0) or span_j[2] > max(1.5 * spread_j, 1.0)
            s[CENTRE_I], s[CENTRE_J], s[SPREAD_I], s[SPREAD_J] = i, j, max(spread_i, 1.0), max(spread_j, 1.0)
            side = TRACKING_SIDE
            if not (off_centre or too_coarse):
                break
        step_s = min(elapsed_s[row], 1.0) + 1e-3 if elapsed_s[row] <= LOST_S else 0.01
        s[POWER_SEEN_S] = min(s[POWER_SEEN_S] + step_s, POWER_MEMORY_S)
        s[POWER_DB] += excess_db * step_s / s[POWER_SEEN_S]
        share = _error_share(precision[row])
        fix, scale_m2 = fixes[row], (share * cell_m) ** 2
        fix[X], fix[Y] = origin_m[0] + i * cell_m, origin_m[1] + j * cell_m
        fix[VAR_X], fix[COV_XY], fix[VAR_Y] = ii * scale_m2, ij * scale_m2, jj * scale_m2
        fix[JITTER_S], fix[LAG_S] = POSTERIOR_JITTER_S / share**2, LAG_SHARE * min(elapsed_s[row], 1.0)
    return fixes
