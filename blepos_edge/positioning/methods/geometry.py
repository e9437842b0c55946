"""Method `geometry`: a fix is the mean and covariance of the posterior over the tag's floor. It needs no survey.

The posterior is summed over a small lattice of points that follows each tag, and is a few of its standard deviations
wide. So the cost of a fix does not grow with the floor. Every few seconds the lattice starts again from where the
building's belief has the tag, in case it followed a wrong peak.
"""

import math
from typing import Any, NamedTuple, Tuple

import numpy as np

from blepos_edge.base.jit import entry_kernel, inner_kernel
from blepos_edge.base.simd import log2, single
from blepos_edge.data.reports import RSSI
from blepos_edge.positioning.building.belief import Beliefs, Whereabouts
from blepos_edge.positioning.fixes import CORRELATION_S, COV_XY, FIX_COLUMNS, LAG_S, LONGEST_FIX_S, VAR_X, VAR_Y, X, Y
from blepos_edge.positioning.handover import Handover
from blepos_edge.positioning.links import SHARP_AZIMUTHS, Evidence, azimuth_count
from blepos_edge.positioning.methods.posterior import MOST_ANCHORS, Heard, Lattice, Moments, posterior
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.window import LOST_S, Window
from blepos_edge.radio import obstacles as axes
from blepos_edge.radio.calibration import Calibration
from blepos_edge.radio.model import NOISE
from blepos_edge.radio.obstacles import Obstacles
from blepos_edge.site import NOWHERE, Site
from blepos_edge.site.cells import OUTSIDE_REACH_M, Cells

NAME = "geometry"

# Every constant here is tuned with benchmarks/accuracy.py.

# The prior.
MARGIN_M = 4.0  # A lattice reaches this far past the floor's box, unless the tag is believed to be outside.
ELSEWHERE_BITS = -8.4  # The prior on the other side of the outline from where the tag is believed to be: 0.003.
PULL_EXPONENT = 1.5  # Of the Student-t about the belief's place, which is how the anchors' silence enters a fix.
PULL_SD = 1.5  # Its scale, in the belief's standard deviations, for a tag that nearly all anchors miss.

# The lattice. benchmarks/scaling.py shows what a larger one costs.
TRACKING_SIDE, TRACKING_POINTS = 11, 128  # Points along a lattice that follows a tag; and in all, with the padding.
SEARCH_SIDE, SEARCH_POINTS = 16, 256
SEARCH_EVERY_S = 3.0
SEARCH_SD_CELLS = 3.0  # A search takes the belief for at least this wide.
REACH_SD = 3.5  # The standard deviations that a lattice spans, each way.
REFIT_SD = 1.5  # A lattice is laid again if the mean lies this far off its centre, or if its stride is this long.
LEAST_STRIDE_M = 0.15
MAX_PASSES = 6

# The measurements.
PACKET_VARIANCE_SHARE = 0.7  # The variance from packet to packet, against the part that stays while the tag does.
# An anchor's noise includes what unknown obstacles do. Where walls are entered, this share of its variance is left for
# a ray in plain sight. That weighs the rays against each other; the fix as a whole is trusted no more than before.
PLAIN_SIGHT_SHARE = 0.5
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
INDEPENDENT_ANCHORS = 12.0  # Neighbouring anchors share their shadows, so more than this many do not lessen that error.
POSTERIOR_CORRELATION_S = 0.12
# Where most anchors miss a tag, single packets' angles scatter widely. The tracker's R grows by up to this share.
PATCHY_SCATTER = 4.0
LAG_SHARE = 0.5  # Of the time between a tag's windows, since receivers smooth their angles over packets.

_TAG_STATE = np.dtype(
    [
        ("x_m", float),  # of the last posterior
        ("y_m", float),
        ("sd_x_m", float),
        ("sd_y_m", float),
        ("search_in_s", float),
        ("floor", np.int64),  # where it was looked for
        ("power_db", float),  # the transmit power, less the radio model's
        ("power_seen_s", float),  # the time behind that estimate
    ]
)


class _Map(NamedTuple):
    """What the kernels know of the site. Places are from the calibration's origin."""

    cell_of_pixel: np.ndarray  # (floors, rows, columns)
    corner_m: np.ndarray  # of the first pixel
    pixel_m: float
    cell_m: float
    losses_db: np.ndarray  # see `Calibration.losses_db`
    shadows_db: np.ndarray
    boxes_m: np.ndarray  # (floors, 2, 2)
    origin_m: np.ndarray
    variance_share: float


class _Search(NamedTuple):
    """Where one tag is looked for."""

    floor: int
    inside: bool
    z_m: float
    x_m: float  # the belief's place
    y_m: float
    pull_per_m2: float  # the weight of a squared distance from there


class Geometry:
    def __init__(self, site: Site, cells: Cells, calibration: Calibration, beliefs: Beliefs, tags: TagSlots) -> None:
        self._calibration = calibration
        self._tags = tags
        origin_m = calibration.origin_m
        boxes_m = np.array([[floor.outline_m.min(axis=0), floor.outline_m.max(axis=0)] for floor in site.floors])
        pixels = cells.pixels
        corner_m = pixels.origin_m - pixels.cell_m / 2 - origin_m
        self._map = _Map(
            cells.of_pixel,
            corner_m,
            pixels.cell_m,
            cells.size_m,
            beliefs.losses_db,
            beliefs.shadows_db,
            boxes_m - origin_m,
            origin_m,
            PLAIN_SIGHT_SHARE if site.all_walls else 1.0,
        )
        self._lattice = Lattice.empty()
        self._states = np.zeros(tags.capacity, _TAG_STATE)

    def take_over(self, earlier: "Geometry", handover: Handover) -> None:
        states, slots = self._states, handover.new_slots
        handover.copy([states], [earlier._states])
        states["x_m"][slots] += handover.of.shift_m[0]
        states["y_m"][slots] += handover.of.shift_m[1]
        states["floor"][slots] = handover.of.floor[states["floor"][slots]]

    def locate(self, window: Window, evidence: Evidence, believed: Whereabouts) -> Tuple[np.ndarray, np.ndarray]:
        """A fix for each tag of the window, and whether it is sharp: made from enough angles to tell rooms apart."""
        tags = _Tags(window.slots, window.elapsed_s, window.pace, self._tags.height_m, self._states)
        radio = (self._calibration.rows, self._calibration.obstacles)
        variance = variances(evidence, self._calibration.rows)
        return _locate(tags, evidence, variance, believed, self._map, *radio, self._lattice)


class _Tags(NamedTuple):
    slots: np.ndarray  # these three are by row, and the others by slot
    elapsed_s: np.ndarray
    pace: np.ndarray
    height_m: np.ndarray
    states: np.ndarray


@entry_kernel
def _locate(
    tags: _Tags,
    evidence: Evidence,
    variance: np.ndarray,
    believed: Whereabouts,
    site: _Map,
    anchors: np.ndarray,
    obstacles: Obstacles,
    lattice: Lattice,
) -> Tuple[np.ndarray, np.ndarray]:
    """Updates the states of the window's tags."""
    variance *= single(site.variance_share)
    fixes = np.zeros((len(tags.slots), FIX_COLUMNS))
    sharp = np.empty(len(tags.slots), np.bool_)
    for row in range(len(tags.slots)):
        state = tags.states[tags.slots[row]]
        elapsed_s = tags.elapsed_s[row]
        if math.isinf(elapsed_s):  # another tag had this slot
            state.power_db = 0.0
            state.power_seen_s = 0.0
        first, end = evidence.starts[row], min(evidence.starts[row + 1], evidence.starts[row] + MOST_ANCHORS)
        azimuths = azimuth_count(evidence, row)
        sharp[row] = azimuths >= SHARP_AZIMUTHS

        # The anchors of a fix are those that fading favours. The more that it leaves out, the better the belief knows.
        left_out = 1 - (1 - believed.silent_share[row]) * (end - first) / (evidence.starts[row + 1] - first)
        if azimuths:  # a quick tag's angles outrun the belief
            left_out *= min(elapsed_s, LONGEST_FIX_S) ** 2
        power_db = state.power_db + left_out * (believed.power_db[row] - state.power_db)
        heard = Heard(
            evidence.anchor[first:end],
            evidence.measured[first:end],
            variance[first:end],
            sharp[row],
            power_db,
            _power_variance_db2(state.power_seen_s),
            site.losses_db if believed.inside[row] and not azimuths else site.losses_db[:0],
            site.shadows_db if believed.inside[row] else site.shadows_db[:0],
        )
        search = _Search(
            floor=believed.floor[row],
            inside=believed.inside[row],
            z_m=obstacles.levels_m[believed.floor[row]] + tags.height_m[tags.slots[row]],
            x_m=believed.place_m[row, 0],
            y_m=believed.place_m[row, 1],
            pull_per_m2=(left_out / (PULL_SD * believed.sd_m[row])) ** 2,
        )
        state.search_in_s -= elapsed_s * tags.pace[row]
        searching = state.search_in_s <= 0 or elapsed_s > LOST_S or state.floor != search.floor
        search_sd_m = max(believed.near_sd_m[row], SEARCH_SD_CELLS * site.cell_m)
        strayed = math.hypot(state.x_m - search.x_m, state.y_m - search.y_m) > REACH_SD * search_sd_m
        searching |= strayed and not azimuths
        if searching:
            state.search_in_s = SEARCH_EVERY_S
            state.floor = search.floor
            state.x_m, state.y_m = believed.place_m[row, 0], believed.place_m[row, 1]
            state.sd_x_m = state.sd_y_m = search_sd_m
        moments = _follow_peak(state, searching, search, heard, site, anchors, obstacles, lattice)
        if search.inside:
            _learn_power(state, power_db + moments.power_residual_db - state.power_db, elapsed_s)

        error_share = _error_share(azimuths) * math.sqrt(max((end - first) / INDEPENDENT_ANCHORS, 1.0))
        scale = error_share**2 / site.variance_share
        fixes[row, X] = site.origin_m[0] + moments.x_m
        fixes[row, Y] = site.origin_m[1] + moments.y_m
        fixes[row, VAR_X] = moments.var_x * scale
        fixes[row, COV_XY] = moments.cov_xy * scale
        fixes[row, VAR_Y] = moments.var_y * scale
        fixes[row, CORRELATION_S] = POSTERIOR_CORRELATION_S / error_share**2  # so R does not depend on the share
        fixes[row, CORRELATION_S] *= 1 + (PATCHY_SCATTER * left_out if azimuths else 0.0)
        fixes[row, LAG_S] = LAG_SHARE * min(elapsed_s, LONGEST_FIX_S)
    return fixes, sharp


@entry_kernel
def variances(evidence: Evidence, anchors: np.ndarray) -> np.ndarray:
    """`Heard.variance` for every link. A mean of n packets that is a seconds old has the squared scale

        noise^2 (1 + PACKET_VARIANCE_SHARE / n + (a / STALE_ANGLE_S)^2)

    The last term is for angles alone, so their n stays at 1 or more. An RSSI ages through its n, which fades towards 0.
    """
    variance = np.empty(evidence.measured.shape, single)
    for link in range(len(variance)):
        for kind in range(3):
            if kind == RSSI:
                inflation = PACKET_VARIANCE_SHARE / max(evidence.reports[link, kind], LEAST_RSSI_COUNT)
            else:
                inflation = PACKET_VARIANCE_SHARE / max(evidence.reports[link, kind], 1.0)
                inflation += (evidence.age_s[link, kind] / STALE_ANGLE_S) ** 2
            variance[link, kind] = anchors[evidence.anchor[link], NOISE + kind] ** 2 * (1 + inflation)
    return variance


@inner_kernel
def _follow_peak(
    state: Any,
    searching: bool,
    search: _Search,
    heard: Heard,
    site: _Map,
    anchors: np.ndarray,
    obstacles: Obstacles,
    lattice: Lattice,
) -> Moments:
    """Lay the lattice over the last posterior, and again over each new one until it fits. Updates `state`."""
    side, count = (SEARCH_SIDE, SEARCH_POINTS) if searching else (TRACKING_SIDE, TRACKING_POINTS)
    box_m = site.boxes_m[search.floor]
    margin_m = MARGIN_M if search.inside else OUTSIDE_REACH_M
    for _ in range(MAX_PASSES):
        x_m, x_stride_m = _span(state.x_m, state.sd_x_m, box_m[0, 0] - margin_m, box_m[1, 0] + margin_m, side)
        y_m, y_stride_m = _span(state.y_m, state.sd_y_m, box_m[0, 1] - margin_m, box_m[1, 1] + margin_m, side)
        _lay(lattice, side, count, x_m, x_stride_m, y_m, y_stride_m, search, site)
        found = posterior(heard, anchors, obstacles, lattice, count)

        # A lattice's point stands for a whole stride, over which a uniform density has the variance stride^2 / 12.
        var_x = found.var_x + x_stride_m**2 / 12
        var_y = found.var_y + y_stride_m**2 / 12
        moved_sd = max(abs(found.x_m - state.x_m) / state.sd_x_m, abs(found.y_m - state.y_m) / state.sd_y_m)
        state.x_m = found.x_m
        state.y_m = found.y_m
        state.sd_x_m = max(math.sqrt(var_x), LEAST_STRIDE_M)
        state.sd_y_m = max(math.sqrt(var_y), LEAST_STRIDE_M)
        too_coarse = x_stride_m > REFIT_SD * state.sd_x_m or y_stride_m > REFIT_SD * state.sd_y_m
        side, count = TRACKING_SIDE, TRACKING_POINTS
        if not (moved_sd > REFIT_SD or too_coarse):
            break
    return Moments(found.x_m, found.y_m, var_x, found.cov_xy, var_y, found.power_residual_db, found.total_bits)


@inner_kernel
def _span(centre_m: float, sd_m: float, least_m: float, most_m: float, side: int) -> Tuple[float, float]:
    """The first point and the stride along one axis of a lattice."""
    centre_m = min(max(centre_m, least_m), most_m)
    low_m = max(centre_m - REACH_SD * sd_m, least_m)
    high_m = min(centre_m + REACH_SD * sd_m, most_m)
    stride_m = max((high_m - low_m) / side, LEAST_STRIDE_M)
    return (low_m + high_m - stride_m * (side - 1)) / 2, stride_m


@inner_kernel
def _lay(
    lattice: Lattice,
    side: int,
    count: int,
    x_m: float,
    x_stride_m: float,
    y_m: float,
    y_stride_m: float,
    search: _Search,
    site: _Map,
) -> None:
    """Fill in the lattice's places and their prior. The points past side^2 are padding, with none."""
    places, bits = lattice.places, lattice.bits
    _, row_count, column_count = site.cell_of_pixel.shape
    for point in range(count):
        places[axes.X, point] = x_m
        places[axes.Y, point] = y_m
        places[axes.Z, point] = search.z_m
        places[axes.FLOOR, point] = search.floor
        bits[point] = -math.inf
    cell = 0  # the last one inside
    for i in range(side):
        pixel_i = math.floor((x_m + i * x_stride_m - site.corner_m[0]) / site.pixel_m)
        for j in range(side):
            pixel_j = math.floor((y_m + j * y_stride_m - site.corner_m[1]) / site.pixel_m)
            point = i * side + j
            places[axes.X, point] = x_m + i * x_stride_m
            places[axes.Y, point] = y_m + j * y_stride_m
            in_box = 0 <= pixel_i < row_count and 0 <= pixel_j < column_count
            inside = in_box and site.cell_of_pixel[search.floor, pixel_i, pixel_j] != NOWHERE
            if inside:
                cell = site.cell_of_pixel[search.floor, pixel_i, pixel_j]
            lattice.cells[point] = cell
            bits[point] = 0.0 if inside == search.inside else ELSEWHERE_BITS
    if search.pull_per_m2 > 0:
        for point in range(count):
            dx_m = places[axes.X, point] - single(search.x_m)
            dy_m = places[axes.Y, point] - single(search.y_m)
            bits[point] -= single(PULL_EXPONENT) * log2(
                single(1) + single(search.pull_per_m2) * (dx_m * dx_m + dy_m * dy_m)
            )


@inner_kernel
def _power_variance_db2(seen_s: float) -> float:
    return POWER_LEAST_SD_DB**2 + POWER_START_SD_DB**2 / (1 + seen_s / POWER_SETTLE_S)


@inner_kernel
def _learn_power(state: Any, residual_db: float, elapsed_s: float) -> None:
    """A mean over time, in which a window counts for the time since the last one: a second at the most."""
    counts_for_s = POWER_FIRST_WINDOW_S if elapsed_s > LOST_S else min(elapsed_s, LONGEST_FIX_S) + POWER_EXTRA_S
    state.power_seen_s = min(state.power_seen_s + counts_for_s, POWER_MEMORY_S)
    state.power_db += residual_db * counts_for_s / state.power_seen_s


@inner_kernel
def _error_share(azimuth_count: int) -> float:
    """From RSSI's share to that of angles, as the number of anchors that gave an azimuth goes from one to three."""
    return RSSI_ERROR_SHARE + (ANGLE_ERROR_SHARE - RSSI_ERROR_SHARE) * min(max(azimuth_count - 1, 0), 2) / 2
