"""Surveys as material to learn from: their stretches, varied copies, and what the pipeline makes of their windows."""

import collections
import itertools
from typing import Callable, Dict, List, NamedTuple, Sequence, Tuple

import numpy as np
from scipy.spatial import cKDTree

from blepos_edge import radio
from blepos_edge.errors import UserError
from blepos_edge.history import LOST_S, SOFT_DB, History, Window
from blepos_edge.pipeline import window_bounds
from blepos_edge.recording import Recording, join_recordings
from blepos_edge.reports import RSSI, TAG_ID, Reports
from blepos_edge.site import Site, Tag, TagList
from blepos_edge.site.grid import Grid
from blepos_edge.site.outline import depths_m

STRETCH_COUNT = 25  # a survey is cut into at least this many stretches
HELD_OUT_EVERY = 5
MIN_SURVEY_WINDOWS = 100
MAX_OUTSIDE_M = 4.0
THIN_M = 2.0
DRIFT = (1.5, 1.5, 2.0)  # of an anchor from one day to another; dB, and degrees
SPELL_S = 10.0  # how often a varied copy changes its variations
MAX_EXAMPLES = 250_000


def stretches(survey: Recording, longest_s: float = np.inf) -> List[Recording]:
    """Each tag's reports, cut at every silence that restarts its filters, and into pieces of about `longest_s`."""
    pieces = []
    for tag_id in np.unique(survey.reports.tag[~np.isnan(survey.truth_m[:, 0])]):
        rows = np.flatnonzero(survey.reports.tag == tag_id)
        for run in np.split(rows, np.flatnonzero(np.diff(survey.reports.time_s[rows]) > LOST_S) + 1):
            time_s = survey.reports.time_s[run] - survey.reports.time_s[run[0]]
            count = max(int(np.ceil(time_s[-1] / longest_s - 0.5)), 1)
            pieces += np.split(run, time_s.searchsorted(np.arange(1, count) * time_s[-1] / count))
    return [survey.take(rows) for rows in pieces if not np.isnan(survey.truth_m[rows, 0]).all()]


def side_by_side(site: Site, parts: Sequence[Recording]) -> Tuple[Site, Recording]:
    """Stretches as one recording in which each is a tag of its own from time 0, and the site that lists those tags.

    A window costs little more for many tags than for one.
    """
    tags, renamed = [], []
    for number, (reports, truth_m) in enumerate(parts):
        tags.append((site.tags.find(reports.tag[0]) or Tag(""))._replace(id=str(number), name=None))
        ids = np.full(reports.size, number, TAG_ID)
        renamed.append(Recording(reports._replace(time_s=reports.time_s - reports.time_s[0], tag=ids), truth_m))
    return site._replace(tags=TagList(tags)), join_recordings(renamed)


def usual_height_m(site: Site, surveys: Sequence[Recording]) -> float:
    """The height at which the most reports with the true place were made."""
    counts: Dict[float, int] = collections.Counter()
    for survey in surveys:
        for tag_id, count in zip(*np.unique(survey.reports.tag[~np.isnan(survey.truth_m[:, 0])], return_counts=True)):
            counts[site.height_of_m(tag_id)] += count
    return max(counts, key=counts.__getitem__, default=site.tag_height_m)


def all_at_height(site: Site, height_m: float) -> Site:
    """The site as if every tag were carried at this height."""
    return site._replace(tag_height_m=height_m, tags=TagList([tag._replace(height_m=None) for tag in site.tags]))


def carried_at(site: Site, stretch: Recording, height_m: float) -> Recording:
    """A stretch as it would be at another height. A row without the truth counts as between its neighbours."""
    reports, known = stretch.reports, ~np.isnan(stretch.truth_m[:, 0])
    own_m = site.height_of_m(reports.tag[0])
    if own_m == height_m:
        return stretch
    places_m = np.column_stack([np.interp(reports.time_s, reports.time_s[known], x) for x in stretch.truth_m[known].T])
    moved = radio.at_height(site.anchors, reports, places_m, np.full(reports.size, own_m), height_m)
    return stretch._replace(reports=moved)


def duration_s(stretch: Recording) -> float:
    return float(np.ptp(stretch.reports.time_s))


def hold_out(site: Site, surveys: Sequence[Recording]) -> Tuple[List[Recording], List[Recording], List[Recording]]:
    """The stretches to train on, those to validate with, and the uncut ones that the final training takes.

    Neighbouring windows share reports, so whole stretches are held out. A spot of a standing survey is one stretch.
    """
    whole = [stretch for survey in surveys for stretch in stretches(survey)]
    known_s = [stretch.reports.time_s[~np.isnan(stretch.truth_m[:, 0])] for stretch in whole]
    window_count = sum(len(np.unique(time_s // site.positioning.window_s)) for time_s in known_s)
    longest_s = sum(map(duration_s, whole)) / STRETCH_COUNT + 1e-9
    pieces = [piece for stretch in whole for piece in stretches(stretch, longest_s)]
    if window_count < MIN_SURVEY_WINDOWS or len(pieces) < HELD_OUT_EVERY:
        raise UserError(
            f"the survey has {window_count} windows with the true place, and training needs {MIN_SURVEY_WINDOWS} "
            "or more. Record for longer, at more places."
        )
    held = [index % HELD_OUT_EVERY == HELD_OUT_EVERY // 2 for index in range(len(pieces))]
    return [p for p, out in zip(pieces, held) if not out], [p for p, out in zip(pieces, held) if out], whole


def report_interval_s(parts: Sequence[Recording]) -> float:
    """The usual time from one report to the next of the same anchor."""
    intervals_s = [
        np.diff(part.reports.time_s[part.reports.anchor == a]) for part in parts for a in np.unique(part.reports.anchor)
    ]
    return max(float(np.median(np.concatenate([*intervals_s, [1.0]]))), 1e-3)


def vary(stretch: Recording, anchor_count: int, rng: np.random.Generator) -> Recording:
    """The stretch as it might have been on another day: another tag, drifted anchors, and some of them down."""
    reports = stretch.reports
    spell = ((reports.time_s - reports.time_s[0] + rng.uniform(0, SPELL_S)) // SPELL_S).astype(int)
    spells = spell[-1] + 1
    offsets = rng.standard_normal((spells, anchor_count, 3)) * DRIFT
    offsets[..., RSSI] += rng.uniform(-10, 10, (spells, 1)) * (rng.random((spells, 1)) < 0.3)
    working = rng.random((spells, anchor_count)) > 0.08
    measured = (reports.measured + offsets[spell, reports.anchor]).astype(np.float32)
    return Recording(reports._replace(measured=measured), stretch.truth_m).take(working[spell, reports.anchor])


class Examples(NamedTuple):
    inputs: np.ndarray  # (examples, inputs)
    truth_m: np.ndarray  # (examples, 2)
    stretch: np.ndarray  # the index of the stretch that each came from
    time_s: np.ndarray  # since the start of that stretch
    height_m: np.ndarray  # of its tag


def examples(site: Site, parts: Sequence[Recording], first_half: Callable[[Window], np.ndarray]) -> Examples:
    """What `first_half` makes of each window that has the true place. It must have a slot for each stretch.

    The stretches play side by side, each as a tag of its own from a cold start.
    """
    if not parts:
        raise UserError("the survey has no reports with the true place from the anchors that are left.")
    starts_s = [part.reports.time_s[:1] for part in parts]
    slots = np.repeat(np.arange(len(parts)), [part.reports.size for part in parts])
    time_s = np.concatenate([part.reports.time_s - start_s for part, start_s in zip(parts, starts_s)])
    anchor, measured, truth_m = (
        np.concatenate(column) for column in zip(*((p.reports.anchor, p.reports.measured, p.truth_m) for p in parts))
    )
    order = np.argsort(time_s, kind="stable")
    reports = Reports(time_s, slots, anchor, measured).take(order)
    slots, truth_m = slots[order], truth_m[order]
    _refuse_strays(site, truth_m[~np.isnan(truth_m[:, 0])])
    heights_m = np.array([site.height_of_m(part.reports.tag[0]) if part.reports.size else 0.0 for part in parts])
    history, found = History(len(parts), len(site.anchors)), []
    bounds = window_bounds(reports.time_s, 0.0, site.positioning.window_s)[0]
    for begin, end in zip(bounds, bounds[1:]):
        window = history.add(slots[begin:end], reports.take(slice(begin, end)))
        newest_truth_m = np.empty((len(window.slots), 2))
        newest_truth_m[window.rows] = truth_m[begin:end]
        found.append((first_half(window), newest_truth_m, window.slots, window.time_s, heights_m[window.slots]))
    every = Examples(*map(np.concatenate, zip(*found)))
    return Examples(*(column[~np.isnan(every.truth_m[:, 0])] for column in every))


def _refuse_strays(site: Site, truth_m: np.ndarray) -> None:
    outside = depths_m(site.outline_m, truth_m) < -MAX_OUTSIDE_M
    if outside.any():
        x_m, y_m = truth_m[outside.argmax()]
        raise UserError(
            f"the survey has places far outside the outline in {site.path}, such as ({x_m:g}, {y_m:g}). "
            "Give x_m and y_m in metres, from the same origin as the site file's."
        )


def readings(site: Site, parts: Sequence[Recording]) -> Examples:
    """Each window's mean measurements, (windows, anchors, 3), a stretch after another and in order of time."""

    def in_reports_units(window: Window) -> np.ndarray:
        power, sine, cosine, tilt = np.moveaxis(window.readings, -1, 0)
        return np.stack([SOFT_DB * np.log(power), np.degrees(np.arctan2(sine, cosine)), tilt], -1).astype(np.float32)

    found = examples(site, parts, in_reports_units)
    order = np.argsort(found.stretch, kind="stable")
    return Examples(*(column[order] for column in found))


def copies_wanted(site: Site, parts: Sequence[Recording], most: int) -> int:
    """How many varied copies of the stretches to make, so that a long survey does not exhaust the memory."""
    windows = sum(len(np.unique(part.reports.time_s // site.positioning.window_s)) for part in parts)
    return int(np.clip(MAX_EXAMPLES // windows - 1, 1, most))


def spot_numbers(truth_m: np.ndarray, cell_m: float) -> np.ndarray:
    """For each place, the number of its spot: a cell of this size that the survey has been in."""
    i, j = np.rint((truth_m - truth_m.min(axis=0)) / cell_m).astype(np.int64).T
    return np.unique(i * (j.max() + 1) + j, return_inverse=True)[1]


def spot_means(truth_m: np.ndarray, cell_m: float) -> np.ndarray:
    """The mean place of each spot, (spots, 2), in the order of their numbers."""
    spot = spot_numbers(truth_m, cell_m)
    return np.column_stack([np.bincount(spot, axis_m) for axis_m in truth_m.T]) / np.bincount(spot)[:, None]


def even_chances(truth_m: np.ndarray) -> np.ndarray:
    """Chances of drawing each example that weigh every surveyed place alike, however long the tag stood there."""
    spot = spot_numbers(truth_m, 0.5)
    counts = np.bincount(spot)
    return 1 / counts[spot] / len(counts)


def without_anchors(
    site: Site, surveys: Sequence[Recording], anchor_ids: Sequence[str]
) -> Tuple[Site, List[Recording]]:
    """The site and its surveys as if these anchors had never been there."""
    kept = np.array([anchor.id not in anchor_ids for anchor in site.anchors])
    new_index = (kept.cumsum() - 1).astype(np.int32)
    parts = [survey.take(kept[survey.reports.anchor]) for survey in surveys]
    parts = [Recording(part.reports._replace(anchor=new_index[part.reports.anchor]), part.truth_m) for part in parts]
    return site._replace(anchors=tuple(itertools.compress(site.anchors, kept))), parts


def thin_places(site: Site, surveys: Sequence[Recording], most: int = 5) -> Tuple[float, List[np.ndarray]]:
    """The share of the floor that is over THIN_M from any surveyed place, and the places that would help the most."""
    floor_m = Grid.over(site.outline_m, 0.25, max_cells=40_000).centres_m()
    floor_m = floor_m[depths_m(site.outline_m, floor_m) > 0]
    truth_m = np.concatenate([survey.truth_m for survey in surveys])
    truth_m = truth_m[~np.isnan(truth_m[:, 0])]
    spots_m = spot_means(truth_m, 0.1)
    thin_m = floor_m[cKDTree(spots_m).query(floor_m)[0] > THIN_M]
    share, places_m = len(thin_m) / max(len(floor_m), 1), []  # type: float, List[np.ndarray]
    while len(thin_m) and len(places_m) < most:
        reached = cKDTree(thin_m).query_ball_point(thin_m, THIN_M, return_length=True)
        places_m.append(thin_m[reached.argmax()])
        thin_m = thin_m[np.linalg.norm(thin_m - places_m[-1], axis=1) > THIN_M]
    return share, places_m
