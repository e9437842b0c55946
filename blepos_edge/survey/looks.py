"""What the pipeline has of a surveyed tag about once a second, beside the truth. Calibration is fitted to this."""

from typing import Any, NamedTuple, Sequence

import numpy as np

from blepos_edge.data.recording import Recording
from blepos_edge.positioning.links import Links
from blepos_edge.positioning.replay import window_bounds
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.window import History
from blepos_edge.site import Site
from blepos_edge.survey.stretches import side_by_side

LOOK_EVERY_S = 1.0
MAX_VALUES = 6_000_000  # looks x anchors; a limit on memory
MAX_LOOKS = 8000  # a limit on time


class Looks(NamedTuple):
    """A row for each look."""

    measured: np.ndarray  # float32 (looks, anchors, 3), the links' means; NaN for what is not current
    truth_m: np.ndarray  # (looks, 2); NaN where only the zone is known
    floor: np.ndarray
    zone: np.ndarray
    height_m: np.ndarray
    tag: np.ndarray  # a number for each tag id
    report: np.ndarray  # its newest, as a row of the stretches side by side

    @property
    def has_place(self) -> np.ndarray:
        return ~np.isnan(self.truth_m[:, 0])

    def take(self, rows: Any) -> "Looks":
        return Looks(*(column[rows] for column in self))


def look_at(site: Site, stretches: Sequence[Recording]) -> Looks:
    """Those that have truth. Of a long survey, an even sample."""
    own_site, joined = side_by_side(site, stretches)
    tags = TagSlots(own_site)
    history = History(tags.capacity)
    links = Links(tags, len(site.anchors))
    slotted = tags.assign(joined.reports)
    has_truth = joined.has_truth
    bounds, _ = window_bounds(joined.reports.time_s, 0.0, LOOK_EVERY_S)
    look_count = sum(len(np.unique(part.reports.time_s[part.has_truth] // LOOK_EVERY_S)) for part in stretches)
    kept_share = min(MAX_LOOKS, MAX_VALUES / len(site.anchors)) / look_count
    rng = np.random.default_rng(0)

    measured, reports = [], []
    for begin, end in zip(bounds, bounds[1:]):
        links.add(slotted.take(slice(begin, end)))
        window = links.paced(history.add(slotted.take(slice(begin, end))))
        newest = np.empty(len(window.slots), int)
        newest[window.rows] = np.arange(begin, end)
        kept = has_truth[newest] & (rng.random(len(newest)) < kept_share)
        evidence = links.evidence(window.slots[kept], window.time_s[kept], np.ones(len(site.anchors), bool))
        dense = np.full((kept.sum(), len(site.anchors), 3), np.nan, np.float32)
        dense[np.repeat(np.arange(len(dense)), evidence.anchor_count), evidence.anchor] = evidence.measured
        measured.append(dense)
        reports.append(newest[kept])

    report = np.concatenate(reports)
    slots = slotted.slot[report]  # a stretch's slot is its number
    tag_numbers = np.unique([part.reports.tag[0] for part in stretches], return_inverse=True)[1]
    truth = joined.take(report)
    return Looks(
        np.concatenate(measured),
        truth.truth_m,
        truth.true_floor,
        truth.true_zone,
        tags.height_m[slots],
        tag_numbers[slots],
        report,
    )
