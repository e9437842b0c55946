"""Learning how loud each anchor hears each place, from true places, true zones or both.

For the anchor a, a tag of the power b and the spot p, which is d away behind walls and floors:

    rssi = level - 10 n log10(d) - walls(p) wall_loss - floors(p) floor_loss + b     the same for all anchors
           + gain_a - 10 n_a log10(d) + room_a(p) + field_a(p)                       a Gaussian process for each

It is fitted by expectation-maximisation. A look that has only a zone is spread over that zone's cells, by how well they
fit it. The looks at each spot are then summed up as one Gaussian observation for each anchor, whether it heard or was
silent, and generalised least squares gives the rest.
"""

from typing import Iterator, List, NamedTuple, Tuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist
from scipy.special import softmax

from blepos_edge.data.reports import RSSI
from blepos_edge.radio import model as radio
from blepos_edge.radio.calibration import Calibration
from blepos_edge.radio.likelihood import misfit, silence_log, silence_slopes
from blepos_edge.radio.obstacles import FLOOR
from blepos_edge.site import NOWHERE, Site
from blepos_edge.site.cells import cut_into_cells
from blepos_edge.site.outline import depths_m
from blepos_edge.site.shadowing import Shadowing
from blepos_edge.survey.looks import Looks
from blepos_edge.survey.shadow_prior import ShadowPrior

ROUNDS = 5
MOST_SPOTS = 300  # of one anchor; a limit on time. Those that say the most are kept.
SPOT_CELLS = 0.5  # the side of a spot of true places, in cells

# These are tuned with benchmarks/calibration.py. First, the standard deviations of the priors.
SHARED_SD = np.array([15.0, 0.5, 3.0, 4.0])  # of the level, the exponent, and a wall's and a floor's loss
GAIN_SD_DB = 3.0
EXPONENT_SD = 0.15
SPOT_SD_DB = 2.5  # What no number of looks at one spot averages out.
LOOK_SD_DB = 5.0
INDEPENDENT_SHARE = 0.3  # Of the looks at a spot.
DEGREES_OF_FREEDOM = 6.0
TEMPER = 0.7  # The power of a look's likelihood, with which it is spread over the cells.
FAINTEST_PERCENTILE = 3.0  # Receivers that hear so much under their sensitivity have a better one.
LEAST_NOISE_DB = 3.0  # A fit flatters itself, and rooms change.
LARGEST_ERROR_DB = 20.0
LOSS_LIMITS_DB = (0.5, 30.0)
EXPONENT_LIMITS = (1.0, 6.0)


class PathLoss(NamedTuple):
    """The arrays have a row for each anchor."""

    rssi_1m_dbm: np.ndarray
    exponent: np.ndarray
    wall_loss_db: float
    floor_loss_db: float
    sensitivity_dbm: float
    noise_db: np.ndarray  # NaN for one that never heard
    shadowing: Shadowing  # with what the site's own had
    places_m: np.ndarray  # (looks, 2): where each was likeliest made


class _Points(NamedTuple):
    """Places, as the radio model sees them. The first three are (anchors, points)."""

    entered_dbm: np.ndarray
    slopes: np.ndarray  # (anchors, points, 4): of the level, by each of the shared parameters
    place_m: np.ndarray
    floor: np.ndarray
    room: np.ndarray


class PathLossLearner:
    """Holds what is the same for any choice of the looks, since validation fits several."""

    def __init__(self, site: Site, looks: Looks) -> None:
        self._site = site
        self._looks = looks
        self._cells = cells = cut_into_cells(site)
        rssi_dbm = looks.measured[..., RSSI]
        faintest_dbm = np.percentile(rssi_dbm[~np.isnan(rssi_dbm)], FAINTEST_PERCENTILE)
        self._sensitivity_dbm = float(min(site.sensitivity_dbm, faintest_dbm.round()))
        inside = slice(cells.inside_count)

        # The points are the cells inside, and then the spots of the true places.
        placed = looks.take(looks.has_place)
        keys = np.column_stack([placed.truth_m // (SPOT_CELLS * cells.size_m), placed.floor, placed.height_m])
        first, spot = _distinct(keys)
        spots_m = np.column_stack([np.bincount(spot, axis_m) / np.bincount(spot) for axis_m in placed.truth_m.T])
        self._spot_of_look = np.full(len(looks.zone), NOWHERE)
        self._spot_of_look[looks.has_place] = cells.inside_count + spot
        self._points = _points(
            site,
            np.concatenate([cells.place_m[inside], spots_m]),
            np.concatenate([np.full(cells.inside_count, site.tag_height_m), placed.height_m[first]]),
            np.concatenate([cells.floor[inside], placed.floor[first]]),
        )
        self._shadows = ShadowPrior(self._points.place_m, self._points.floor, self._points.room, cells.size_m)

    def fit(self, chosen: np.ndarray) -> PathLoss:
        """chosen: a mask of the looks."""
        rssi_dbm = self._looks.measured[chosen, :, RSSI]
        anchors = np.flatnonzero(~np.isnan(rssi_dbm).all(axis=0))  # the others may have been down
        rssi_dbm = rssi_dbm[:, anchors]
        tag = self._looks.tag[chosen]
        power_db = np.zeros(len(tag))
        entered_dbm = self._points.entered_dbm[anchors]
        level_dbm = entered_dbm + self._usual_excess_db(chosen, rssi_dbm, entered_dbm)
        for _ in range(ROUNDS):
            sums = self._sum_up(chosen, rssi_dbm, power_db, level_dbm)
            shared, own, field_db = self._solve(anchors, level_dbm - entered_dbm, sums)
            slopes = self._points.slopes[anchors]
            level_dbm = entered_dbm + slopes @ shared + (slopes[..., :2] * own[:, None]).sum(axis=2) + field_db
            tag_db = np.bincount(tag, sums.look_pull) / (np.bincount(tag, sums.look_weight) + 1e-9)
            power_db += tag_db[tag]
            power_db -= power_db.mean()
        return self._result(anchors, shared, own, field_db, sums)

    def _usual_excess_db(self, chosen: np.ndarray, rssi_dbm: np.ndarray, entered_dbm: np.ndarray) -> float:
        """How much louder than entered the loudest anchor mostly is. The fit starts from there."""
        excesses_db = [
            np.fmax.reduce(rssi_dbm[rows], axis=1) - entered_dbm[:, points].max(axis=0).mean(axis=-1)
            for rows, points in self._groups(chosen)
        ]
        return float(np.nanmedian(np.concatenate(excesses_db)))

    def _groups(self, chosen: np.ndarray) -> Iterator[Tuple[np.ndarray, np.ndarray]]:
        """Rows of the chosen looks, and the points at which they may have been: (rows, points), or (1, points)."""
        spot = self._spot_of_look[chosen]
        zone = np.where(spot == NOWHERE, self._looks.zone[chosen], NOWHERE)
        if (spot != NOWHERE).any():
            yield np.flatnonzero(spot != NOWHERE), spot[spot != NOWHERE, None]
        for index in np.unique(zone[zone != NOWHERE]):
            points = self._cells_of(index)
            rows = np.flatnonzero(zone == index)
            for part in np.array_split(rows, len(rows) * len(points) * len(self._site.anchors) // 1_000_000 + 1):
                yield part, points[None]

    def _cells_of(self, zone: int) -> np.ndarray:
        cells = self._cells
        outline_m = self._site.zones[zone].outline_m
        on_floor = np.flatnonzero(cells.floor[: cells.inside_count] == self._site.floor_of(self._site.zones[zone]))
        depth_m = depths_m(outline_m, cells.place_m[on_floor])
        return on_floor[depth_m >= min(depth_m.max(), 0)]

    def _sum_up(self, chosen: np.ndarray, rssi_dbm: np.ndarray, power_db: np.ndarray, level_dbm: np.ndarray) -> "_Sums":
        anchor_count, point_count = level_dbm.shape
        by_point = np.zeros((4, anchor_count, point_count))
        by_look = np.zeros((2, len(rssi_dbm)))
        likeliest = np.zeros(len(rssi_dbm), int)
        for rows, points in self._groups(chosen):
            should_dbm = level_dbm[:, points] + power_db[rows, None]  # (anchors, rows, points), as are these
            margin_db = should_dbm - self._sensitivity_dbm
            heard = ~np.isnan(rssi_dbm[rows].T[..., None])
            error_db = np.nan_to_num(rssi_dbm[rows].T[..., None] - should_dbm)
            misfits = misfit(error_db, 1 / (DEGREES_OF_FREEDOM * LOOK_SD_DB**2))
            logs = np.where(heard, -(DEGREES_OF_FREEDOM + 1) / 2 * np.log(misfits), silence_log(margin_db))
            area_m2 = self._cells.area_m2[points] if points.shape[1] > 1 else 1.0
            shares = softmax(TEMPER * logs.sum(axis=0) + np.log(area_m2), axis=1)

            heard_weight = (DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM * LOOK_SD_DB**2 * misfits)
            silent_pull, silent_weight = silence_slopes(margin_db)
            pull = shares * np.where(heard, heard_weight * error_db, silent_pull)
            weight = shares * np.where(heard, heard_weight, silent_weight)
            squares_db2 = shares * np.minimum(error_db**2, LARGEST_ERROR_DB**2)
            points = np.broadcast_to(points, shares.shape)
            index = (np.arange(anchor_count)[:, None, None] * point_count + points).ravel()
            for total, terms in zip(by_point, (pull, weight, squares_db2, shares * heard)):
                total += np.bincount(index, terms.ravel(), total.size).reshape(total.shape)
            by_look[:, rows] = pull.sum(axis=(0, 2)), weight.sum(axis=(0, 2))
            likeliest[rows] = points[np.arange(len(rows)), shares.argmax(axis=1)]
        return _Sums._make([*by_point, *by_look, likeliest])

    def _solve(self, anchors: np.ndarray, excess_db: np.ndarray, sums: "_Sums") -> Tuple[np.ndarray, ...]:
        """What to add to the shared parameters and to each anchor's own two; and its rooms and field at each point."""
        own_variances = np.array([GAIN_SD_DB, EXPONENT_SD]) ** 2
        normal, right = np.diag(SHARED_SD**-2.0), np.zeros(4)
        solved: List[Tuple[np.ndarray, ...]] = []
        for row, anchor in enumerate(anchors):
            spots = np.argsort(-sums.weight[row])[:MOST_SPOTS]
            spots = spots[sums.weight[row, spots] > 1e-3 * sums.weight[row].max() / MOST_SPOTS]
            weight = sums.weight[row, spots]
            seen_db = excess_db[row, spots] + sums.pull[row, spots] / weight
            slopes = self._points.slopes[anchor, spots]
            covariance = self._shadows.covariance(spots) + slopes[:, :2] * own_variances @ slopes[:, :2].T
            covariance += np.diag(SPOT_SD_DB**2 + 1 / (INDEPENDENT_SHARE * weight))
            whitened = cho_solve(cho_factor(covariance), np.column_stack([slopes, seen_db]))
            normal += slopes.T @ whitened[:, :4]
            right += slopes.T @ whitened[:, 4]
            solved.append((spots, slopes, whitened))

        entered = np.array([self._site.wall_loss_db, self._site.floor_loss_db])
        shared = np.linalg.solve(normal, right)
        shared[2:] = np.clip(entered + shared[2:], *LOSS_LIMITS_DB) - entered
        own = np.empty((len(anchors), 2))
        field_db = np.empty(excess_db.shape)
        for row, (spots, slopes, whitened) in enumerate(solved):
            weights = whitened[:, 4] - whitened[:, :4] @ shared
            own[row] = own_variances * (weights @ slopes[:, :2])
            field_db[row] = self._shadows.everywhere_db(spots, weights)
        return shared, own, field_db

    def _result(
        self, anchors: np.ndarray, shared: np.ndarray, own: np.ndarray, field_db: np.ndarray, sums: "_Sums"
    ) -> PathLoss:
        site, cells = self._site, self._cells
        fitted = np.array([[anchor.rssi_1m_dbm, anchor.path_loss_exponent] for anchor in site.anchors]) + shared[:2]
        fitted[anchors] += own
        noise_db = np.full(len(site.anchors), np.nan)
        noise_db[anchors] = np.sqrt(sums.squares_db2.sum(axis=1) / sums.heard_count.sum(axis=1))
        inside = slice(cells.inside_count)
        levels_m = np.array([floor.level_m for floor in site.floors])
        entered = Calibration(site)
        shadows_db = np.zeros((len(site.anchors), cells.inside_count))
        shadows_db[anchors] = -field_db[:, inside]
        if site.shadowing:
            shadows_db += entered.shadows_db(entered.places(cells.place_m[inside], 0.0, cells.floor[inside]))
        shadowing = Shadowing(
            anchor_ids=np.array(site.anchor_ids),
            anchors_m=np.array([site.place_of_m(anchor) for anchor in site.anchors]),
            places_m=np.column_stack([cells.place_m[inside], levels_m[cells.floor[inside]]]),
            reach_m=cells.size_m,
            shadows_db=shadows_db.round().clip(-60, 60).astype(np.int8),
        )
        return PathLoss(
            fitted[:, 0].clip(-120, 0),
            fitted[:, 1].clip(*EXPONENT_LIMITS),
            site.wall_loss_db + shared[2],
            site.floor_loss_db + shared[3],
            self._sensitivity_dbm,
            np.maximum(noise_db, LEAST_NOISE_DB),
            shadowing,
            self._points.place_m[sums.likeliest],
        )


class _Sums(NamedTuple):
    """Of the log-likelihood's slope by the level, which is its pull, and of its curvature, which is its weight."""

    pull: np.ndarray  # these four are (anchors, points)
    weight: np.ndarray
    squares_db2: np.ndarray
    heard_count: np.ndarray
    look_pull: np.ndarray  # and these (looks,)
    look_weight: np.ndarray
    likeliest: np.ndarray


def _distinct(keys: np.ndarray) -> Tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct kind, and each row's kind."""
    if not len(keys):
        return np.empty(0, int), np.empty(0, int)
    _, first, kind = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return first, kind.ravel()


def _points(site: Site, places_m: np.ndarray, height_m: np.ndarray, floor: np.ndarray) -> _Points:
    entered = Calibration(site)
    places = entered.places(places_m, height_m, floor)
    anchors = range(len(site.anchors))
    entered_dbm = np.array([entered.expected_by(anchor, places)[:, RSSI] for anchor in anchors])
    slopes = np.ones((*entered_dbm.shape, 4), np.float32)
    slopes[..., 1] = -10 * np.log10(cdist(entered.rows[:, :FLOOR], places[:FLOOR].T).clip(radio.NEAR_FIELD_M))
    for column, key in enumerate(("wall_loss_db", "floor_loss_db"), 2):
        lossier = Calibration(site._replace(**{key: getattr(site, key) + 1}))
        slopes[..., column] = [lossier.expected_by(anchor, places)[:, RSSI] for anchor in anchors] - entered_dbm
    return _Points(entered_dbm, slopes, places_m, floor, site.zones_at(places_m, floor))
