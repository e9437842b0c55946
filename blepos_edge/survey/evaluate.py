"""The pipeline's positions against a survey's truth: their error, and whether they name the right zone and floor."""

import collections
import contextlib
from typing import Any, Dict, Iterable, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from blepos_edge.data.positions import NO_POSITIONS, Positions
from blepos_edge.data.recording import UNKNOWN, Recording
from blepos_edge.inference.model import Model
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.positioning.replay import replay_positions
from blepos_edge.site import NOWHERE, Site
from blepos_edge.sources.gate import Gate
from blepos_edge.survey.names import name_of

MIN_COVERAGE = 0.95  # below this, a result does not count: silence earns no accuracy
WITHIN_M = (0.3, 0.5, 1.0)
TRUE, NAMED = range(2)  # the columns of `Scores.zones`, `floors` and `changes`


class Scores(NamedTuple):
    # The positions whose true place is known, a row each. A tag's rows are together and in order of time.
    time_s: np.ndarray
    place_m: np.ndarray
    truth_m: np.ndarray
    true_floor: np.ndarray
    accuracy_m: np.ndarray
    covered: np.ndarray  # for each report with truth: whether a position followed it within 1.5 windows
    zones: np.ndarray  # for each report with a true zone: that, and the one that the next position names
    floors: np.ndarray  # the same for each report with truth, in a site of several floors
    changes: np.ndarray  # for each tag with a true zone: how often that changed, and how often the named one did

    @property
    def error_m(self) -> np.ndarray:
        return np.hypot(*(self.place_m - self.truth_m).T)

    def summary(self) -> Dict[str, Any]:
        """A figure for which there is no truth is left out."""
        figures: Dict[str, Any] = {"positions": len(self.time_s)}
        error_m = self.error_m
        if len(error_m):
            figures["mean_m"] = float(error_m.mean())
            figures["median_m"] = float(np.median(error_m))
            figures["p95_m"] = float(np.percentile(error_m, 95))
            for limit_m in WITHIN_M:
                figures[f"within_{limit_m:g}_m".replace(".", "_")] = float(np.mean(error_m <= limit_m))
            figures["accuracy_held"] = float(np.mean(error_m <= self.accuracy_m))
            figures["median_accuracy_m"] = float(np.median(self.accuracy_m))
        for key, pairs in (("right_zone", self.zones), ("right_floor", self.floors)):
            if len(pairs):
                figures[key] = float(np.mean(pairs[:, TRUE] == pairs[:, NAMED]))
        if len(self.zones):
            figures["true_zone_changes"], figures["zone_changes"] = self.changes.sum(axis=0).tolist()
        figures["coverage"] = float(self.covered.mean())
        return figures

    def confusions(self, site: Site) -> List[Dict[str, Any]]:
        """Each true zone with another that was named for it, and in what share of its reports; the commonest first."""
        names = [*site.names.zones, None]
        totals = np.bincount(self.zones[:, TRUE])
        wrong = self.zones[self.zones[:, TRUE] != self.zones[:, NAMED]]
        return [
            {"zone": names[true], "taken_for": names[named], "reports": count, "share": count / float(totals[true])}
            for (true, named), count in collections.Counter(map(tuple, wrong.tolist())).most_common()
        ]


def join_scores(parts: Iterable[Scores]) -> Scores:
    return Scores(*(np.concatenate(columns) for columns in zip(*parts)))


def score(site: Site, model: Optional[Model], survey: Recording) -> Scores:
    """Replay a survey from a cold start, and pair its positions with the truth."""
    with contextlib.closing(Pipeline(site, model)) as pipeline:
        return compare(site, survey, replay_positions(pipeline, Gate(site).passed([survey])))


def compare(site: Site, survey: Recording, published: Iterable[Positions]) -> Scores:
    """Pair each position with the truth of its tag's report at the position's `time_s`."""
    parts = [NO_POSITIONS, *published]
    time_s, place_m, accuracy_m = (
        np.concatenate([getattr(p, key) for p in parts]) for key in ("time_s", "place_m", "accuracy_m")
    )
    zone = _indices(site.names.zones, [name for part in parts for name in part.zone])
    floor = _indices(site.names.floors, [name for part in parts for name in part.floor])
    position_rows = dict(_group([name for part in parts for name in part.tag]))
    known = survey.take(survey.has_truth)
    true_zone = _true_zones(site, known)

    scores: List[Scores] = []
    for tag_id, rows in _group(known.reports.tag):
        own = position_rows.get(name_of(site, tag_id), rows[:0])
        report_s, position_s = known.reports.time_s[rows], time_s[own]
        following = position_s.searchsorted(report_s)
        covered = np.append(position_s, np.inf)[following] - report_s <= 1.5 * site.positioning.window_s
        zones = np.column_stack([true_zone[rows], np.append(zone[own], NOWHERE)[following]])
        floors = np.column_stack([known.true_floor[rows], np.append(floor[own], NOWHERE)[following]])
        has_zone = zones[:, TRUE] != NOWHERE
        changes = np.count_nonzero(np.diff(zones, axis=0), axis=0)

        newest = rows[(report_s.searchsorted(position_s, "right") - 1).clip(0)]
        has_place = (known.reports.time_s[newest] == position_s) & ~np.isnan(known.truth_m[newest, 0])
        own, newest = own[has_place], newest[has_place]
        scores.append(
            Scores(
                time_s=time_s[own],
                place_m=place_m[own],
                truth_m=known.truth_m[newest],
                true_floor=known.true_floor[newest],
                accuracy_m=accuracy_m[own],
                covered=covered,
                zones=zones[has_zone],
                floors=floors if len(site.floors) > 1 else floors[:0],
                changes=np.tile(changes, (int(has_zone.any()), 1)),
            )
        )
    return join_scores(scores)


def _true_zones(site: Site, known: Recording) -> np.ndarray:
    """The zone that each report's truth names, or else the one that holds its true place."""
    zones = known.true_zone.astype(int)
    unnamed = np.flatnonzero(zones == UNKNOWN)
    zones[unnamed] = site.zones_at(known.truth_m[unnamed], known.true_floor[unnamed])
    return zones


def _indices(names: Sequence[str], published: Sequence[Optional[str]]) -> np.ndarray:
    index: Dict[Optional[str], int] = {name: number for number, name in enumerate(names)}
    return np.array([index.get(name, NOWHERE) for name in published], int)


def _group(keys: Any) -> Iterator[Tuple[Any, np.ndarray]]:
    """Each distinct key, with the indices at which it stands."""
    distinct, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return zip(distinct.tolist(), np.split(np.argsort(inverse, kind="stable"), counts.cumsum()[:-1]))
