"""Cross-validation: whether something that was learnt from a survey helps where the survey has not been.

Neighbouring reports share their errors, so whole places are held out, and a place counts as one observation.
"""

from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np
from scipy.special import stdtrit

from blepos_edge.base.errors import UserError
from blepos_edge.data.recording import UNKNOWN, Recording
from blepos_edge.inference.model import Model
from blepos_edge.site import Site
from blepos_edge.survey.evaluate import NAMED, TRUE, Scores, join_scores, score
from blepos_edge.survey.orientation import MIN_SPOTS, SPOT_M
from blepos_edge.survey.stretches import side_by_side, stretches

FOLD_COUNT = 4
NO_FOLD = -1
# Stretches are cut to these lengths and played side by side, which is much quicker. A zone takes longer to settle.
PLACE_PIECE_S, ZONE_PIECE_S = 40.0, 120.0
MAX_REPORTS = 300_000  # that are played for one fold; a limit on time
MIN_ZONES = 3

# These are tuned with benchmarks/calibration.py.
BLOCK_M = 2.0  # The side of a place that is held out.
WIDE_SPOTS = 15
LEAST_GAIN = 0.02  # As a share of the error.
WRONG_ZONE_COST = 2.0  # So that naming the wrong zone 1 % more often is as bad as 2 % more error.
ZONE_CONFIDENCE = 0.85  # At most. Gains differ from zone to zone for good reason, and not by chance alone.
LEAST_HELD = 0.92  # The radius must hold the truth so often, or as often as before.


class Split(NamedTuple):
    """One way to cut a survey into folds."""

    fold: np.ndarray  # of each report; NO_FOLD for one that is never held out
    by_place: bool  # whether it is judged by the error; else by the zone
    weight: float


class Trial(NamedTuple):
    """What came of the held-out parts."""

    scores: List[List[Scores]]  # for each split, and each of its folds

    def summary(self) -> Dict[str, Any]:
        """Each figure is that of the first split that has it."""
        return {key: value for folds in self.scores[::-1] for key, value in join_scores(folds).summary().items()}

    def place_error_m(self) -> float:
        """The mean over the first split's places, of which a long stay counts no more than a usual one."""
        errors_m, counts = _losses(self.scores[0], by_place=True)
        return float(np.average(errors_m, weights=_place_weights(counts)))


class Validation:
    """A survey that is too small to judge anything by has no splits."""

    def __init__(self, site: Site, surveys: Sequence[Recording]) -> None:
        self.pieces = [piece for survey in surveys for piece in stretches(survey, _piece_s(survey))]
        if not self.pieces:
            raise UserError("the survey has no reports with the true place or zone from the anchors that are left.")
        self._own_site, self.joined = side_by_side(site, self.pieces)
        self.splits = [*_by_places(self.joined), *_by_zones(site, self.joined)]

    def need_splits(self) -> None:
        """Raises UserError for a survey that is too small."""
        zone_count = len(self._own_site.zones)
        zones = f", or in {min(MIN_ZONES, zone_count)} or more zones" if zone_count > 1 else ""
        if not self.splits:
            raise UserError(
                f"the survey covers too few places. Record at {MIN_SPOTS} or more that are a metre apart{zones}."
            )

    @property
    def is_wide(self) -> bool:
        """Whether it can vouch for slight changes. A few places may all share one reflection."""
        placed = self.joined.has_place
        blocks = np.unique(_blocks(self.joined.truth_m[placed], self.joined.true_floor[placed], SPOT_M))
        return any(len(blocks) >= WIDE_SPOTS or not split.by_place for split in self.splits)

    @property
    def folds(self) -> List[np.ndarray]:
        """For each fold of each split, the mask of the reports that are held out."""
        return [held for split in self.splits for held in _masks(split)]

    def stretches_of(self, part: Recording) -> List[Recording]:
        """A part of `joined` as stretches again, with their tags' own ids."""
        found = stretches(part)
        for stretch in found:
            stretch.reports.tag[:] = self.pieces[int(stretch.reports.tag[0])].reports.tag[0]
        return found

    def try_out(self, taught: Callable[[int], Tuple[Site, Optional[Model]]]) -> Trial:
        """taught: gives the site and the model that were made without the fold of this number."""
        numbers = iter(range(len(self.folds)))
        return Trial([[self.score(*taught(next(numbers)), held) for held in _masks(split)] for split in self.splits])

    def score(self, site: Site, model: Optional[Model], held: np.ndarray) -> Scores:
        """Play the pieces that have some of these reports, and keep the truth of those alone."""
        joined = self.joined
        tags = np.random.default_rng(0).permutation(np.unique(joined.reports.tag[held]))
        played = np.isin(joined.reports.tag, tags)
        if played.sum() > MAX_REPORTS:
            played = np.isin(joined.reports.tag, tags[: len(tags) * MAX_REPORTS // played.sum() + 1])
        part, held = joined.take(played), held[played]
        part.truth_m[~held] = np.nan
        part.true_zone[~held] = UNKNOWN
        return score(site._replace(tags=self._own_site.tags), model, part)

    def sure_gain(self, before: Trial, after: Trial, confidence: float) -> float:
        """The share of the loss that is saved at least, with this confidence. 0 if that is too little to matter."""
        gain = variance = 0.0
        total = sum(split.weight for split in self.splits)
        for split, old, new in zip(self.splits, before.scores, after.scores):
            gains, weights = _gains(old, new, split.by_place)
            mean = np.average(gains, weights=weights)
            freedom = max(weights.sum() ** 2 / (weights**2).sum() - 1, 1.0)
            error = np.sqrt(np.average((gains - mean) ** 2, weights=weights) / freedom)
            gain += split.weight / total * mean
            quantile = stdtrit(freedom, confidence if split.by_place else min(confidence, ZONE_CONFIDENCE))
            variance += (split.weight / total * quantile * error) ** 2
        held_before, held_after = (trial.summary().get("accuracy_held", 1.0) for trial in (before, after))
        if gain < LEAST_GAIN or held_after < min(LEAST_HELD, held_before):
            return 0.0
        return max(gain - float(np.sqrt(variance)), 0.0)


def _piece_s(survey: Recording) -> float:
    return ZONE_PIECE_S if (survey.has_truth & ~survey.has_place).any() else PLACE_PIECE_S


def _masks(split: Split) -> List[np.ndarray]:
    return [split.fold == fold for fold in np.unique(split.fold) if fold != NO_FOLD]


def _blocks(truth_m: np.ndarray, floor: np.ndarray, side_m: float = BLOCK_M) -> np.ndarray:
    """The number of each place's block. Their borders lie off the round numbers at which people stand."""
    i, j = np.floor(truth_m / side_m + 0.37).astype(np.int64).T
    return np.unique(((floor.astype(np.int64) << 24) + i << 24) + j, return_inverse=True)[1]


def _dealt(numbers: np.ndarray) -> np.ndarray:
    """The fold of each of these, which run from 0 up."""
    return (np.random.default_rng(0).permutation(numbers.max() + 1) % FOLD_COUNT)[numbers]


def _by_places(survey: Recording) -> Iterator[Split]:
    placed = survey.has_place
    for side_m in (BLOCK_M, SPOT_M):
        blocks = _blocks(survey.truth_m[placed], survey.true_floor[placed], side_m)
        if blocks.max(initial=0) + 1 >= MIN_SPOTS:
            fold = np.full(len(placed), NO_FOLD)
            fold[placed] = _dealt(blocks)
            yield Split(fold, True, placed.sum() / survey.has_truth.sum())
            return


def _by_zones(site: Site, survey: Recording) -> Iterator[Split]:
    """Other times stand for the zones that the survey has been in, and whole zones for those where it has not."""
    rows = np.flatnonzero(survey.has_truth & ~survey.has_place)
    rows = rows[np.argsort(survey.reports.tag[rows].astype(int), kind="stable")]  # in the order of the recordings
    zones, number, counts = np.unique(survey.true_zone[rows], return_inverse=True, return_counts=True)
    if len(zones) < np.clip(len(site.zones), 2, MIN_ZONES):
        return
    weight = len(rows) / survey.has_truth.sum()
    visited_share = len(zones) / len(site.zones)
    by_time = np.full(len(survey.true_zone), NO_FOLD)
    for index, count in enumerate(counts):
        by_time[rows[number == index]] = np.arange(count) * FOLD_COUNT // count
    yield Split(by_time, False, weight * visited_share)
    if visited_share < 1:
        by_zone = np.full(len(by_time), NO_FOLD)
        by_zone[rows] = _dealt(number)
        yield Split(by_zone, False, weight * (1 - visited_share))


def _losses(folds: List[Scores], by_place: bool) -> Tuple[np.ndarray, np.ndarray]:
    """The mean loss at each place, or in each zone, of each fold; and how many it is the mean of."""
    sums, counts = [], []
    for scores in folds:
        if by_place:
            unit = _blocks(scores.truth_m, scores.true_floor, SPOT_M)
            loss = scores.error_m
        else:
            unit = np.unique(scores.zones[:, TRUE], return_inverse=True)[1]
            loss = WRONG_ZONE_COST * (scores.zones[:, TRUE] != scores.zones[:, NAMED])
        sums.append(np.bincount(unit, loss))
        counts.append(np.bincount(unit))
    return np.concatenate(sums) / np.concatenate(counts), np.concatenate(counts)


def _place_weights(counts: np.ndarray) -> np.ndarray:
    return np.minimum(counts, np.median(counts))


def _gains(before: List[Scores], after: List[Scores], by_place: bool) -> Tuple[np.ndarray, np.ndarray]:
    """The gain at each of those, and its weight: less where the tag spent less time."""
    old, counts = _losses(before, by_place)
    new, _ = _losses(after, by_place)
    weights = _place_weights(counts) if by_place else np.sqrt(counts)
    scale = np.average(old, weights=weights) + 1e-3 if by_place else 1.0
    return (old - new) / scale, weights
