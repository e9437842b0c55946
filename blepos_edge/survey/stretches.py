"""Cutting surveys into stretches: one tag's reports, with no silence long enough to restart its filters."""

import itertools
from typing import List, Sequence, Tuple

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.data.recording import Recording, join_recordings
from blepos_edge.data.reports import TAG_ID
from blepos_edge.positioning.links import LONGEST_INTERVAL_S, ONE_PACKET_S, REGULAR_RATIO
from blepos_edge.positioning.window import LOST_S
from blepos_edge.site import Site, Tag, TagList

STRETCH_COUNT = 25  # a survey is cut into at least this many stretches
HELD_OUT_EVERY = 5
MIN_SURVEY_WINDOWS = 100


def stretches(survey: Recording, longest_s: float = np.inf) -> List[Recording]:
    """Each tag's reports, cut at every silence that restarts its filters, and into pieces of about `longest_s`.

    Both are by the tag's own clock. Pieces without any truth are left out.
    """
    pieces = []
    has_truth = survey.has_truth
    for tag_id in np.unique(survey.reports.tag[has_truth]):
        rows = np.flatnonzero(survey.reports.tag == tag_id)
        own_s = survey.reports.time_s[rows] / _pace(survey.take(rows))
        for run in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(own_s) > LOST_S) + 1):
            time_s = own_s[run] - own_s[run[0]]
            count = max(int(np.ceil(time_s[-1] / longest_s - 0.5)), 1)
            pieces += np.split(rows[run], time_s.searchsorted(np.arange(1, count) * time_s[-1] / count))
    return [survey.take(rows) for rows in pieces if has_truth[rows].any()]


def _pace(own: Recording) -> float:
    """The real seconds in one of a tag's own, by the anchor that heard it most often."""
    gaps_s = np.diff(own.reports.time_s[own.reports.anchor == np.bincount(own.reports.anchor).argmax()])
    gaps_s = gaps_s[(gaps_s > ONE_PACKET_S) & (gaps_s < LONGEST_INTERVAL_S)]
    interval_s = float(np.median(gaps_s)) if len(gaps_s) else 1.0
    return interval_s if interval_s > REGULAR_RATIO else 1.0


def stretches_of(surveys: Sequence[Recording]) -> List[Recording]:
    return [stretch for survey in surveys for stretch in stretches(survey)]


def side_by_side(site: Site, parts: Sequence[Recording]) -> Tuple[Site, Recording]:
    """Stretches as one recording in which each is a tag of its own from time 0, and the site that lists those tags.

    A window costs little more for many tags than for one.
    """
    tags, renamed = [], []
    for number, part in enumerate(parts):
        reports = part.reports
        tags.append((site.tags.find(reports.tag[0]) or Tag(""))._replace(id=str(number), name=None))
        ids = np.full(reports.size, number, TAG_ID)
        renamed.append(part._replace(reports=reports._replace(time_s=reports.time_s - reports.time_s[0], tag=ids)))
    return site._replace(tags=TagList(tags)), join_recordings(renamed)


def duration_s(stretch: Recording) -> float:
    return float(np.ptp(stretch.reports.time_s))


def hold_out(site: Site, surveys: Sequence[Recording]) -> Tuple[List[Recording], List[Recording], List[Recording]]:
    """The stretches to train on, those to validate with, and the uncut ones that the final training takes.

    Neighbouring windows share reports, so whole stretches are held out. A spot of a standing survey is one stretch.
    """
    whole = stretches_of(surveys)
    known_s = [stretch.reports.time_s[stretch.has_place] for stretch in whole]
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


def without_anchors(
    site: Site, surveys: Sequence[Recording], anchor_ids: Sequence[str]
) -> Tuple[Site, List[Recording]]:
    """The site and its surveys as if these anchors had never been there."""
    kept = np.array([anchor.id not in anchor_ids for anchor in site.anchors])
    new_index = (kept.cumsum() - 1).astype(np.int32)
    parts = [survey.take(kept[survey.reports.anchor]) for survey in surveys]
    parts = [part._replace(reports=part.reports._replace(anchor=new_index[part.reports.anchor])) for part in parts]
    return site._replace(anchors=tuple(itertools.compress(site.anchors, kept))), parts
