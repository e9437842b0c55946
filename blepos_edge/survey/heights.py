"""Bringing a survey's tags to one height, at which a network can learn."""

import collections
from typing import Dict, Sequence

import numpy as np

from blepos_edge.data.recording import Recording
from blepos_edge.radio.calibration import Calibration
from blepos_edge.site import Site, TagList


def usual_height_m(site: Site, surveys: Sequence[Recording]) -> float:
    """The height at which the most reports with truth were made."""
    counts: Dict[float, int] = collections.Counter()
    for survey in surveys:
        for tag_id, count in zip(*np.unique(survey.reports.tag[survey.has_truth], return_counts=True)):
            counts[site.height_of_m(tag_id)] += count
    return max(counts, key=counts.__getitem__, default=site.tag_height_m)


def all_at_height(site: Site, height_m: float) -> Site:
    """The site as if every tag were carried at this height."""
    return site._replace(tag_height_m=height_m, tags=TagList([tag._replace(height_m=None) for tag in site.tags]))


def carried_at(site: Site, stretch: Recording, height_m: float) -> Recording:
    """A stretch as it would be at another height. A row without the truth counts as between its neighbours."""
    reports, known = stretch.reports, stretch.has_place
    own_m = site.height_of_m(reports.tag[0])
    if own_m == height_m:
        return stretch
    places_m = np.column_stack([np.interp(reports.time_s, reports.time_s[known], x) for x in stretch.truth_m[known].T])
    floor = stretch.true_floor[known][reports.time_s[known].searchsorted(reports.time_s).clip(max=known.sum() - 1)]
    from_m = np.full(reports.size, own_m)
    correction = Calibration(site).height_correction(reports.anchor, places_m, floor, from_m, height_m)
    return stretch._replace(reports=reports._replace(measured=reports.measured + correction))
