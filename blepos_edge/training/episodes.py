"""Training walks: tags that are simulated through a radio map, with the survey's own noise.

A network that sees only the survey learns its path by heart. These walks go everywhere, and each has its own errors
of the map, its own offsets and silent anchors, and its own tag. Some replay the survey itself with those on top.
"""

from typing import Iterator, NamedTuple, Tuple

import numpy as np
from tqdm import trange

from blepos_edge.data.reports import AZIMUTH, RSSI
from blepos_edge.positioning.filters.dense import DenseHistory
from blepos_edge.positioning.methods.method import LearnedMethod
from blepos_edge.positioning.window import SlottedReports
from blepos_edge.site import Site
from blepos_edge.site.outline import area_m2, confine, random_places
from blepos_edge.survey.examples import Examples
from blepos_edge.survey.spots import even_chances, unfolded
from blepos_edge.training.radio_map import RadioMap
from blepos_edge.training.variation import OVER_MONTHS
from blepos_edge.training.walkers import WAYPOINTS, Walkers

# Besides the limit on memory, these are tuned with benchmarks/accuracy.py.
EPISODE_S, EPISODE_WINDOWS = 25.0, (40, 150)  # long enough to fill the slowest mean, within these counts
SIDE_BY_SIDE, EXAMPLES_PER_EPISODE = 2000, 10
MAX_INPUT_VALUES = 1.5e8  # 600 MB of examples; a site with many anchors gets fewer episodes
REPLAY_SHARE = 0.15  # of episodes, for a survey that walks; one that stands would teach "still, and on a spot"
ON_SURVEY_SHARE = 0.5  # of routes go from one surveyed spot to another nearby
MOVING_M_S = 0.1

MAP_ERROR = 1.2  # times the map's own standard deviation
SILENT_SHARE = 0.05  # of anchors
OTHER_RATE_SHARE, OTHER_RATE_FACTOR = 0.1, 8.0
MAX_LAG_WINDOWS = 5.0
# The map's errors change as the tag moves, and with time: the distance and the time for its field, and for its nugget.
FADE_M, FADE_S = np.array([[1.0], [0.25]]), np.array([[60.0], [30.0]])


class Step(NamedTuple):
    """One window of every episode."""

    reports: SlottedReports
    truth_m: np.ndarray  # (episodes, 2)
    moving: np.ndarray  # (episodes,)


def _speeds_m_s(survey: Examples) -> np.ndarray:
    """The speed of the survey's tag in each window, from its truth over about two seconds."""
    clock_s = survey.time_s + 1e6 * survey.stretch  # one rising time, with the stretches far apart
    before = clock_s.searchsorted(clock_s - 1.1)
    after = clock_s.searchsorted(clock_s + 1.1) - 1
    moved_m = np.linalg.norm(survey.truth_m[after] - survey.truth_m[before], axis=1)
    return moved_m / (clock_s[after] - clock_s[before] + 1e-9)


def _lag_windows(radio_map: RadioMap) -> float:
    """Anchors that smooth their angles lag behind the tag, and show it by the correlation of their noise.

    A first-order low-pass filter whose output has the correlation r from one window to the next lags by r / (1 - r).
    """
    angles = radio_map.noise[..., AZIMUTH:].clip(-25, 25)
    products = angles[1:] * angles[:-1]
    squares = angles[1:][~np.isnan(products)] ** 2
    correlation = np.clip(np.nansum(products) / (np.sum(squares) + 1e-9), 0, 0.99)
    return min(correlation / (1 - correlation), MAX_LAG_WINDOWS)


class _MapErrors:
    """For each episode, the error of the map's field and of its nugget, as Gauss-Markov processes of unit variance."""

    def __init__(self, shape: Tuple[int, ...], rng: np.random.Generator) -> None:
        self._count = shape[0]
        self._rng = rng
        self._pool = rng.standard_normal((2, 3 * self._count) + shape[1:], np.float32)  # slices stand in for draws
        self._errors = self._pool[:, : self._count].copy()

    def advance(self, step_s: np.ndarray, speeds_m_s: np.ndarray) -> np.ndarray:
        """The two errors, (2, episodes, anchors, 3), after e <- k e + sqrt(1 - k^2) n."""
        kept = np.exp(-step_s * (speeds_m_s / FADE_M + 1 / FADE_S)).astype(np.float32)[..., None, None]
        first = self._rng.integers(self._count, 2 * self._count)
        self._errors *= kept
        self._errors += np.sqrt(1 - kept**2) * self._pool[:, first : first + self._count]
        return self._errors


class Episodes:
    """Each episode borrows its timing and its noise from a run of the survey's windows."""

    def __init__(self, site: Site, survey: Examples, radio_map: RadioMap, rng: np.random.Generator) -> None:
        self._site = site
        self._survey = survey
        self._map = radio_map
        self._rng = rng
        self._chances = even_chances(unfolded(survey.truth_m, survey.floor))
        self._speeds_m_s = _speeds_m_s(survey)
        self._starts = np.diff(survey.stretch, prepend=-1) != 0  # whether each window is the first of its stretch
        intervals_s = np.diff(survey.time_s, prepend=0)
        interval_s = float(np.median(intervals_s[~self._starts])) if not self._starts.all() else 1.0
        self._intervals_s = np.where(self._starts, interval_s, intervals_s.clip(1e-3, 2.0))
        self.window_count = int(np.clip(EPISODE_S / interval_s, *EPISODE_WINDOWS))
        self._lag_s = interval_s * _lag_windows(radio_map) + 1e-3
        rssi_dbm = survey.inputs[..., RSSI]
        self._faintest_dbm = np.min(rssi_dbm[~np.isnan(rssi_dbm)], initial=-90)
        areas_m2 = np.array([area_m2(floor.outline_m) for floor in site.floors])
        self._floor_shares = areas_m2 / areas_m2.sum()
        self._fastest_m_s = max([1.5] + [tag.max_speed_m_s for tag in site.tags])

    def examples(self, method: LearnedMethod, count: float) -> Tuple[np.ndarray, ...]:
        """The inputs, the true place and whether the tag moves, at random windows of about `count` episodes.

        The method must have SIDE_BY_SIDE slots.
        """
        count = min(count, MAX_INPUT_VALUES / EXAMPLES_PER_EPISODE / method.input_size)
        batch_count = int(np.ceil(count / SIDE_BY_SIDE))
        found = []
        for _ in trange(batch_count, desc="simulating walks", unit="batch", mininterval=0.5, disable=None):
            history = DenseHistory(SIDE_BY_SIDE, len(self._site.anchors))
            for step in self._play(SIDE_BY_SIDE):
                inputs = method.inputs(history.add(step.reports))
                taken = self._rng.random(SIDE_BY_SIDE) < EXAMPLES_PER_EPISODE / self.window_count
                found.append((inputs[taken], step.truth_m[taken], step.moving[taken]))
        return tuple(map(np.concatenate, zip(*found)))

    def _play(self, count: int) -> Iterator[Step]:
        """`count` episodes side by side from a cold start, each in the slot of its number."""
        rng, radio_map, survey = self._rng, self._map, self._survey
        anchor_count = len(self._site.anchors)
        walking_share = self._chances @ (self._speeds_m_s > MOVING_M_S)
        replayed = rng.random(count) < REPLAY_SHARE * walking_share
        rows = rng.choice(len(self._chances), count, p=self._chances) - rng.integers(self.window_count, size=count)
        floors = np.sort(rng.choice(len(self._floor_shares), count, p=self._floor_shares))
        routes_m = np.concatenate([self._routes(*each) for each in zip(*np.unique(floors, return_counts=True))])
        walkers = Walkers(routes_m, self._fastest_m_s, rng)
        offsets = self._offsets(count)
        # A chi-squared divisor makes the map's errors Student-t: now and then it is far off for one anchor.
        heavy_tails = np.sqrt(5 / rng.chisquare(6, (count, anchor_count)))
        error_scale = (np.where(replayed, 0.5, MAP_ERROR)[:, None] * heavy_tails)[..., None].astype(np.float32)
        other_rate = (rng.random(count) < OTHER_RATE_SHARE) & ~replayed
        pace = np.where(other_rate, OTHER_RATE_FACTOR ** rng.uniform(-1, 1, count), 1.0)
        lag_s = self._lag_s * pace * rng.uniform(0.5, 1.5, count)
        map_errors = _MapErrors((count, anchor_count, 3), rng)

        slots, anchor = np.divmod(np.arange(count * anchor_count), anchor_count)
        time_s = np.zeros(count)
        lagging_m = walkers.place_m.copy()  # where the anchors' smoothed angles point
        for _ in range(self.window_count):
            rows = (rows + 1) % len(self._chances)
            step_s = np.clip(self._intervals_s[rows] * pace, 0.01, 3.0)
            time_s += step_s + 100 * (replayed & self._starts[rows])  # a replay that runs into another stretch restarts
            speeds_m_s = np.where(replayed, self._speeds_m_s[rows], walkers.advance(step_s))
            truth_m = np.where(replayed[:, None], survey.truth_m[rows], walkers.place_m)
            lagging_m += -np.expm1(-step_s / lag_s)[:, None] * (truth_m - lagging_m)

            floor = np.where(replayed, survey.floor[rows], floors)
            cells = radio_map.cells(truth_m, floor)
            measured = radio_map.mean[radio_map.cells(lagging_m, floor)]
            measured[..., RSSI] = radio_map.mean[cells, :, RSSI]
            measured += radio_map.noise[rows]
            measured[replayed] = survey.inputs[rows[replayed]]

            field_error, nugget_error = map_errors.advance(step_s, speeds_m_s)
            measured += offsets + error_scale * (radio_map.sd[cells] * field_error + radio_map.nugget * nugget_error)
            measured[measured[..., RSSI] < self._faintest_dbm] = np.nan
            averaged = np.zeros(len(slots), bool)
            reports = SlottedReports(slots, time_s[slots], anchor.astype(np.int32), measured.reshape(-1, 3), averaged)
            yield Step(reports, truth_m, moving=speeds_m_s > MOVING_M_S)

    def _offsets(self, count: int) -> np.ndarray:
        """What is added to an episode's measurements from start to end; NaN for its silent anchors."""
        rng = self._rng
        offsets = OVER_MONTHS.offsets(count, len(self._site.anchors), rng)
        # Most episodes lose next to no anchors, and a few lose many.
        offsets[rng.random(offsets.shape[:2]) < rng.beta(0.3, 0.3 / SILENT_SHARE - 0.3, (count, 1))] = np.nan
        return offsets.astype(np.float32)

    def _routes(self, floor: int, count: int) -> np.ndarray:
        """(count, WAYPOINTS, 2). Waypoints are spread past the outline and pulled in, so walls get their share."""
        rng, outline_m, spots_m = (
            self._rng,
            self._site.floors[floor].outline_m,
            self._map.spots_m[self._map.spot_floor == floor],
        )
        routes_m = random_places(outline_m, count * WAYPOINTS, rng)
        routes_m += rng.standard_normal(routes_m.shape) * 0.05 * np.ptp(outline_m, axis=0)
        confine(outline_m, routes_m)
        routes_m = routes_m.reshape(count, WAYPOINTS, 2)
        if not len(spots_m):
            return routes_m
        on_survey = routes_m[: int(count * ON_SURVEY_SHARE)]
        on_survey[:, 0] = rng.choice(spots_m, len(on_survey))
        for index in range(1, WAYPOINTS):
            choices_m = rng.choice(spots_m, (len(on_survey), 6))
            distances_m = np.linalg.norm(choices_m - on_survey[:, index - 1, None], axis=2)
            nearest = np.where(distances_m > 1, distances_m, np.inf).argmin(axis=1)
            on_survey[:, index] = choices_m[np.arange(len(on_survey)), nearest]
        return routes_m
