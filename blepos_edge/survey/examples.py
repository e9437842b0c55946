"""Examples to learn from: what the first half of a method makes of a survey's windows."""

from typing import Any, Callable, NamedTuple, Sequence, Tuple

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.data.recording import Recording
from blepos_edge.positioning.filters.dense import (
    MEAN_COSINE,
    MEAN_ELEVATION,
    MEAN_POWER,
    MEAN_SINE,
    DenseHistory,
    DenseWindow,
)
from blepos_edge.positioning.replay import window_bounds
from blepos_edge.positioning.window import SlottedReports, power_to_dbm
from blepos_edge.site import Site

MAX_OUTSIDE_M = 4.0


class Examples(NamedTuple):
    inputs: np.ndarray  # (examples, inputs)
    truth_m: np.ndarray  # (examples, 2)
    stretch: np.ndarray  # the index of the stretch that each came from
    time_s: np.ndarray  # since the start of that stretch
    height_m: np.ndarray  # of its tag
    floor: np.ndarray

    def take(self, rows: Any) -> "Examples":
        return Examples(*(column[rows] for column in self))


def examples(site: Site, parts: Sequence[Recording], first_half: Callable[[DenseWindow], np.ndarray]) -> Examples:
    """What `first_half` makes of each window that has the true place. It must have a slot for each stretch.

    The stretches play side by side, each as a tag of its own from a cold start.
    """
    if not parts:
        raise UserError("the survey has no reports with the true place from the anchors that are left.")
    reports, truth_m, floors = _side_by_side(parts)
    _refuse_strays(site, truth_m[~np.isnan(truth_m[:, 0])])
    heights_m = np.array([site.height_of_m(part.reports.tag[0]) if part.reports.size else 0.0 for part in parts])
    history = DenseHistory(len(parts), len(site.anchors))
    bounds, _ = window_bounds(reports.time_s, 0.0, site.positioning.window_s)
    found = []
    for begin, end in zip(bounds, bounds[1:]):
        window = history.add(reports.take(slice(begin, end)))
        newest_truth_m = np.empty((len(window.slots), 2))
        newest_truth_m[window.rows] = truth_m[begin:end]
        floor = np.empty(len(window.slots), int)
        floor[window.rows] = floors[begin:end]
        inputs = first_half(window)
        found.append(Examples(inputs, newest_truth_m, window.slots, window.time_s, heights_m[window.slots], floor))
    every = Examples(*map(np.concatenate, zip(*found)))
    return every.take(~np.isnan(every.truth_m[:, 0]))


def _side_by_side(parts: Sequence[Recording]) -> Tuple[SlottedReports, np.ndarray, np.ndarray]:
    """The reports, places and floors of all stretches in order of time, each from 0 in the slot of its number."""
    reports = SlottedReports(
        slot=np.repeat(np.arange(len(parts)), [part.reports.size for part in parts]),
        time_s=np.concatenate([part.reports.time_s - part.reports.time_s[:1] for part in parts]),
        anchor=np.concatenate([part.reports.anchor for part in parts]),
        measured=np.concatenate([part.reports.measured for part in parts]),
        averaged=np.concatenate([part.reports.averaged for part in parts]),
    )
    order = np.argsort(reports.time_s, kind="stable")
    truth_m = np.concatenate([part.truth_m for part in parts])
    floors = np.concatenate([part.true_floor for part in parts])
    return reports.take(order), truth_m[order], floors[order]


def _refuse_strays(site: Site, truth_m: np.ndarray) -> None:
    outside = site.outside_m(truth_m) > MAX_OUTSIDE_M
    if outside.any():
        x_m, y_m = truth_m[outside.argmax()]
        raise UserError(
            f"the survey has places far outside the outline in {site.path}, such as ({x_m:g}, {y_m:g}). "
            "Give x_m and y_m in metres, from the same origin as the site file's."
        )


def window_means(site: Site, parts: Sequence[Recording]) -> Examples:
    """Each window's mean measurements, (windows, anchors, 3), a stretch after another and in order of time."""

    def in_reports_units(window: DenseWindow) -> np.ndarray:
        rssi_dbm = power_to_dbm(window.means[..., MEAN_POWER])
        azimuth_deg = np.degrees(np.arctan2(window.means[..., MEAN_SINE], window.means[..., MEAN_COSINE]))
        return np.stack([rssi_dbm, azimuth_deg, window.means[..., MEAN_ELEVATION]], axis=-1).astype(np.float32)

    found = examples(site, parts, in_reports_units)
    return found.take(np.argsort(found.stretch, kind="stable"))
