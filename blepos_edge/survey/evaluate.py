"""The error of the pipeline's positions against a survey's truth."""

import contextlib
from typing import Any, Dict, Iterable, Iterator, List, NamedTuple, Optional

import numpy as np

from blepos_edge.data.positions import NO_POSITIONS, Positions
from blepos_edge.data.recording import Recording
from blepos_edge.inference.model import Model
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.positioning.replay import replay_positions
from blepos_edge.site import Site
from blepos_edge.sources.gate import Gate

MIN_COVERAGE = 0.95  # below this, a result does not count: silence earns no accuracy
WITHIN_M = (0.3, 0.5, 1.0)


class Scores(NamedTuple):
    """The positions whose truth is known, a row each; a tag's rows are together and in order of time."""

    time_s: np.ndarray
    place_m: np.ndarray
    truth_m: np.ndarray
    accuracy_m: np.ndarray
    covered: np.ndarray  # for each report with truth: whether a position followed it within 1.5 windows

    @property
    def error_m(self) -> np.ndarray:
        return np.hypot(*(self.place_m - self.truth_m).T)

    def summary(self) -> Dict[str, float]:
        error_m = self.error_m
        return {
            "positions": len(error_m),
            "mean_m": float(error_m.mean()),
            "median_m": float(np.median(error_m)),
            "p95_m": float(np.percentile(error_m, 95)),
            **{f"within_{limit_m:g}_m".replace(".", "_"): float(np.mean(error_m <= limit_m)) for limit_m in WITHIN_M},
            "accuracy_held": float(np.mean(error_m <= self.accuracy_m)),
            "median_accuracy_m": float(np.median(self.accuracy_m)),
            "coverage": float(self.covered.mean()),
        }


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
    position_rows = dict(_group([name for part in parts for name in part.tag]))
    known = survey.take(~np.isnan(survey.truth_m[:, 0]))
    scores: List[Scores] = []
    for tag_id, rows in _group(known.reports.tag):
        tag = site.tags.find(tag_id)
        own = position_rows.get(tag.name if tag and tag.name else tag_id.decode(), rows[:0])
        report_s, position_s = known.reports.time_s[rows], time_s[own]
        covered = (
            np.append(position_s, np.inf)[position_s.searchsorted(report_s)] - report_s
            <= 1.5 * site.positioning.window_s
        )
        newest = (report_s.searchsorted(position_s, "right") - 1).clip(0)
        has_truth = report_s[newest] == position_s
        own = own[has_truth]
        scores.append(
            Scores(time_s[own], place_m[own], known.truth_m[rows[newest[has_truth]]], accuracy_m[own], covered)
        )
    return join_scores(scores)


def _group(keys: Any) -> Iterator[tuple]:
    """Each distinct key, with the indices at which it stands."""
    distinct, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return zip(distinct.tolist(), np.split(np.argsort(inverse, kind="stable"), counts.cumsum()[:-1]))
