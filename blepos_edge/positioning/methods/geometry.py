"""Method `geometry`: a fix is the mean and covariance of the posterior over the floor. It needs no survey.

The posterior is summed over a small lattice of cells that follows each tag, and is a few of its standard deviations
wide. So the cost of a fix does not grow with the floor. Every few seconds the lattice starts again from the whole
floor, in case it followed a wrong peak.
"""

import math
from typing import Any, NamedTuple, Tuple

import numpy as np

from blepos_edge.base.jit import entry_kernel, kernel
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI
from blepos_edge.positioning.filters.means import Faded, FadingMeans
from blepos_edge.positioning.fixes import CORRELATION_S, COV_XY, FIX_COLUMNS, LAG_S, LONGEST_FIX_S, VAR_X, VAR_Y, X, Y
from blepos_edge.positioning.methods.posterior import (
    AZIMUTH_SHARPNESS,
    Evidence,
    Floor,
    Moments,
    posterior,
    span_around,
)
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.window import (
    LOST_S,
    MEAN_COSINE,
    MEAN_ELEVATION,
    MEAN_POWER,
    MEAN_SINE,
    RECENT_S,
    Window,
    power_to_dbm,
)
from blepos_edge.radio.calibration import Calibration
from blepos_edge.radio.likelihood import residual_weight
from blepos_edge.site import Site
from blepos_edge.site.grid import Grid
from blepos_edge.site.outline import depths_m

NAME = "geometry"

# A limit on memory: cells x anchors x tag heights, at 16 bytes each. Larger sites get larger cells.
MAX_TABLE_ROWS = 4e6

# Every constant from here on is tuned with benchmarks/accuracy.py.

# The floor.
CELL_M = 0.15
MARGIN_M = 4.0  # The grid reaches this far past the outline, so that a tag outside shows as one.
OUTSIDE_PRIOR = 0.003  # The prior density there, against 1 inside.

# The lattice. benchmarks/interfaces.py shows what a larger one costs.
TRACKING_SIDE = 11  # Cells along a lattice that follows a tag.
SEARCH_SIDE = 25  # Cells along a lattice over the whole floor.
SEARCH_EVERY_S = 3.0
REACH_SD = 3.5  # The standard deviations that a lattice spans, each way.
REFIT_SD = 1.5  # A lattice is laid again if the mean lies this far off its centre, or if its stride is this long.
MAX_PASSES = 6

# The measurements.
ANGLE_MEMORY_S = 0.1
RSSI_MEMORY_S = 0.7  # RSSI fades from packet to packet, so it needs the longer mean.
PACKET_VARIANCE_SHARE = 0.7  # The variance from packet to packet, against the part that stays while the tag does.
LEAST_RSSI_COUNT = 1e-3  # Keeps a division finite.
STALE_ANGLE_S = 0.7  # The age at which an angle has twice its variance, as the tag may have moved.

# The tag's transmit power, which is a running mean of the RSSI's residuals.
POWER_START_SD_DB = 12.0  # For a new tag.
POWER_SETTLE_S = 0.02  # After it has been heard for t, that variance is divided by 1 + t / POWER_SETTLE_S.
POWER_LEAST_SD_DB = 0.5
POWER_MEMORY_S = 600.0
POWER_FIRST_WINDOW_S = 0.01  # What the first window after a silence counts for.
POWER_EXTRA_S = 1e-3  # Each later one counts for this more than its time, so that none counts for nothing.

# The fix. A tracked position's error is a share of the posterior's standard deviation: tracking removes much of the
# noise of angles, but little of the shadowing in RSSI.
ANGLE_ERROR_SHARE = 0.6
RSSI_ERROR_SHARE = 0.82
POSTERIOR_CORRELATION_S = 0.12
LAG_SHARE = 0.5  # Of the time between a tag's windows, since receivers smooth their angles over packets.

_ANGLE_SCALE, _RSSI_SCALE = range(2)  # the time constants of the fading means
_TAG_STATE = np.dtype(
    [
        ("centre_i", float),  # of the last posterior, in cells
        ("centre_j", float),
        ("sd_i", float),
        ("sd_j", float),
        ("search_in_s", float),
        ("power_db", float),  # the transmit power, less the radio model's
        ("power_seen_s", float),  # the time behind that estimate
    ]
)


class _Tables(NamedTuple):
    """What the kernels know of the site."""

    prior: np.ndarray  # (rows, columns)
    expected: np.ndarray  # (tag heights, cells, anchors, 4); see Floor
    noise: np.ndarray  # (anchors, 3)
    origin_m: np.ndarray
    cell_m: float


class _Heard(NamedTuple):
    """A row for each tag of a window."""

    slots: np.ndarray
    elapsed_s: np.ndarray
    age_s: np.ndarray
    height_number: np.ndarray  # the first index into `_Tables.expected`


class Geometry:
    def __init__(self, site: Site, calibration: Calibration, tags: TagSlots) -> None:
        self._tags = tags
        self._heights_m = np.array(site.tag_heights_m)
        self._tables = _tabulate(site.outline_m, calibration, self._heights_m)
        self._means = FadingMeans(tags.capacity, len(site.anchors), (ANGLE_MEMORY_S, RSSI_MEMORY_S))
        self._states = np.zeros(tags.capacity, _TAG_STATE)

    def locate(self, window: Window) -> np.ndarray:
        """A fix for each tag of the window."""
        height_number = self._heights_m.searchsorted(self._tags.height_m[window.slots])
        heard = _Heard(window.slots, window.elapsed_s, window.age_s, height_number)
        return _locate(heard, self._means.update(window), self._tables, self._states)


def _tabulate(outline_m: np.ndarray, calibration: Calibration, heights_m: np.ndarray) -> _Tables:
    anchor_count = len(calibration.anchors)
    grid = Grid.over(outline_m, CELL_M, MARGIN_M, max_cells=MAX_TABLE_ROWS / (anchor_count * len(heights_m)))
    centres_m = grid.centres_m()
    inside = depths_m(outline_m, centres_m) > -grid.cell_m / 2
    prior = np.where(inside, 1.0, OUTSIDE_PRIOR).reshape(grid.shape)
    expected = np.empty((len(heights_m), len(centres_m), anchor_count, 4), np.float32)
    for table, height_m in zip(expected, heights_m):
        table[..., :AZIMUTH_SHARPNESS] = calibration.expected(centres_m, height_m)
        table[..., AZIMUTH_SHARPNESS] = calibration.sharpness(table[..., :AZIMUTH_SHARPNESS])[..., AZIMUTH]
    return _Tables(prior, expected, calibration.noise, grid.origin_m, grid.cell_m)


@entry_kernel
def _locate(heard: _Heard, faded: Faded, tables: _Tables, states: np.ndarray) -> np.ndarray:
    """The fixes of a window. Updates the states of its tags."""
    measured, weight = _current_measurements(heard, faded, tables.noise)
    fixes = np.zeros((len(heard.slots), FIX_COLUMNS))
    for row in range(len(heard.slots)):
        state = states[heard.slots[row]]
        elapsed_s = heard.elapsed_s[row]
        if math.isinf(elapsed_s):  # another tag had this slot
            state.power_db = 0.0
            state.power_seen_s = 0.0
        evidence = Evidence(measured[row], weight[row], state.power_db, _power_variance_db2(state.power_seen_s))
        floor = Floor(tables.prior, tables.expected[heard.height_number[row]])
        moments = _follow_peak(state, evidence, floor, elapsed_s)
        _learn_power(state, moments.power_residual_db, elapsed_s)

        error_share = _error_share(weight[row])
        scale_m2 = (error_share * tables.cell_m) ** 2
        fixes[row, X] = tables.origin_m[0] + moments.i * tables.cell_m
        fixes[row, Y] = tables.origin_m[1] + moments.j * tables.cell_m
        fixes[row, VAR_X] = moments.var_i * scale_m2
        fixes[row, COV_XY] = moments.cov_ij * scale_m2
        fixes[row, VAR_Y] = moments.var_j * scale_m2
        fixes[row, CORRELATION_S] = POSTERIOR_CORRELATION_S / error_share**2  # so R does not depend on the share
        fixes[row, LAG_S] = LAG_SHARE * min(elapsed_s, LONGEST_FIX_S)
    return fixes


@kernel
def _current_measurements(heard: _Heard, faded: Faded, noise: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
    """`Evidence.measured` and `Evidence.weight` for each tag, both (tags, anchors, 3).

    A mean of n packets that is a seconds old has the squared scale

        noise^2 (1 + PACKET_VARIANCE_SHARE / n + (a / STALE_ANGLE_S)^2)

    The last term is for angles alone, so their n stays at 1 or more. An RSSI ages through its n, which fades towards 0.
    """
    means, counts = faded
    measured = np.zeros(heard.age_s.shape)
    weight = np.zeros(heard.age_s.shape)
    for row in range(len(heard.slots)):
        slot = heard.slots[row]
        for anchor in range(len(noise)):
            for kind in range(3):
                age_s = heard.age_s[row, anchor, kind]
                if age_s >= RECENT_S:
                    continue
                if kind == RSSI:
                    value = power_to_dbm(means[slot, _RSSI_SCALE, anchor, MEAN_POWER])
                    inflation = PACKET_VARIANCE_SHARE / max(counts[slot, _RSSI_SCALE, anchor, kind], LEAST_RSSI_COUNT)
                else:
                    if kind == ELEVATION:
                        value = means[slot, _ANGLE_SCALE, anchor, MEAN_ELEVATION]
                    else:
                        sine = means[slot, _ANGLE_SCALE, anchor, MEAN_SINE]
                        cosine = means[slot, _ANGLE_SCALE, anchor, MEAN_COSINE]
                        value = math.degrees(math.atan2(sine, cosine))
                    inflation = PACKET_VARIANCE_SHARE / max(counts[slot, _ANGLE_SCALE, anchor, kind], 1.0)
                    inflation += (age_s / STALE_ANGLE_S) ** 2
                measured[row, anchor, kind] = value
                weight[row, anchor, kind] = residual_weight(noise[anchor, kind] ** 2 * (1 + inflation))
    return measured, weight


@kernel
def _follow_peak(state: Any, evidence: Evidence, floor: Floor, elapsed_s: float) -> Moments:
    """Lay the lattice over the last posterior, and again over each new one until it fits. Updates `state`."""
    row_count, column_count = floor.prior.shape
    side = TRACKING_SIDE
    state.search_in_s -= elapsed_s
    if state.search_in_s <= 0 or elapsed_s > LOST_S:
        state.search_in_s = SEARCH_EVERY_S
        state.sd_i = row_count  # so wide that the lattice covers the floor
        state.sd_j = column_count
        side = SEARCH_SIDE
    for _ in range(MAX_PASSES):
        rows = span_around(state.centre_i, REACH_SD * state.sd_i, side, row_count)
        columns = span_around(state.centre_j, REACH_SD * state.sd_j, side, column_count)
        moments = posterior(evidence, floor, rows, columns)
        sd_i = math.sqrt(moments.var_i)
        sd_j = math.sqrt(moments.var_j)
        moved_sd = max(abs(moments.i - state.centre_i) / state.sd_i, abs(moments.j - state.centre_j) / state.sd_j)
        too_coarse = rows.stride > max(REFIT_SD * sd_i, 1.0) or columns.stride > max(REFIT_SD * sd_j, 1.0)
        state.centre_i = moments.i
        state.centre_j = moments.j
        state.sd_i = max(sd_i, 1.0)
        state.sd_j = max(sd_j, 1.0)
        side = TRACKING_SIDE
        if not (moved_sd > REFIT_SD or too_coarse):
            break
    return moments


@kernel
def _power_variance_db2(seen_s: float) -> float:
    return POWER_LEAST_SD_DB**2 + POWER_START_SD_DB**2 / (1 + seen_s / POWER_SETTLE_S)


@kernel
def _learn_power(state: Any, residual_db: float, elapsed_s: float) -> None:
    """A mean over time, in which a window counts for the time since the last one: a second at the most."""
    counts_for_s = POWER_FIRST_WINDOW_S if elapsed_s > LOST_S else min(elapsed_s, LONGEST_FIX_S) + POWER_EXTRA_S
    state.power_seen_s = min(state.power_seen_s + counts_for_s, POWER_MEMORY_S)
    state.power_db += residual_db * counts_for_s / state.power_seen_s


@kernel
def _error_share(weight: np.ndarray) -> float:
    """From RSSI's share to that of angles, as the number of anchors that gave an azimuth goes from one to three."""
    azimuth_count = 0
    for anchor in range(len(weight)):
        if weight[anchor, AZIMUTH] > 0:
            azimuth_count += 1
    return RSSI_ERROR_SHARE + (ANGLE_ERROR_SHARE - RSSI_ERROR_SHARE) * min(max(azimuth_count - 1, 0), 2) / 2
