"""Telling that a recording which reads well cannot mean what it says: wrong units, or two runs in one file.

What no real recording could show is refused. What a rare sound one could show too gets a warning that names both.
"""

import logging
from pathlib import Path
from typing import Dict, NamedTuple, Optional, Set, Tuple

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.data.recording import Recording
from blepos_edge.data.recording_reader import SAMPLE_ROWS
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI, Reports
from blepos_edge.site import Site
from blepos_edge.site.outline import depths_m

log = logging.getLogger(__name__)

ENOUGH = 20  # rows or steps, to say anything of them
LATEST_S = 1e11  # Unix time reaches this in the year 5138, and passed it in milliseconds in 1973
SHORTEST_INTERVAL_S = 0.002  # Bluetooth advertises every 20 ms at the most, on three channels
SUSPECT_INTERVAL_S = 15.0  # 20 ms, read as seconds, and a margin
CREEPING_M_S = 0.005  # 5 m/s, if milliseconds are read as seconds
BRISK_M_S, TRUTH_SLACK_M = 3.0, 0.5  # a true place that changes by more than these allow has leapt
REVERSING_SHARE = 0.8  # of leaps, when two runs take turns
MAX_RUNS = 20  # with more restarts of time, a file is sorted by something else
REPEATED_BINS = 5  # pieces of one run, in any order, share a bin of time or two at their ends
OUTSIDE_M, BEYOND_RADIO_M = 1.0, 50.0
SOME_OUTSIDE, MOSTLY_OUTSIDE = 0.1, 0.5  # shares of the truth

_TWO_RUNS = "It looks like several runs in one file. Save each run as a file of its own."


class _Steps(NamedTuple):
    """From each row to the next one of its group."""

    elapsed_s: np.ndarray
    shift_m: np.ndarray  # (steps, 2); NaN without the truth

    @property
    def moved_m(self) -> np.ndarray:
        return np.hypot(*self.shift_m.T)


def _steps(recording: Recording, groups: np.ndarray) -> _Steps:
    order = np.lexsort((recording.reports.time_s, groups))
    same_group = np.diff(groups[order]) == 0
    elapsed_s = np.diff(recording.reports.time_s[order])
    shift_m = np.diff(recording.truth_m[order], axis=0)
    return _Steps(elapsed_s[same_group], shift_m[same_group])


def _tag_numbers(reports: Reports) -> np.ndarray:
    return np.unique(reports.tag, return_inverse=True)[1]


def _link_numbers(reports: Reports) -> np.ndarray:
    """A number for each row's pair of tag and anchor."""
    return _tag_numbers(reports) * (int(reports.anchor.max()) + 1) + reports.anchor


def check_recording(site: Site, path: Path, recording: Recording) -> None:
    """Raises UserError. The rows must be in the file's order."""
    _check_for_restarts(path, recording)
    earliest = recording.take(np.argsort(recording.reports.time_s, kind="stable")[:SAMPLE_ROWS])
    _check_times(path, earliest)
    _check_angles(site, path, earliest.reports)
    _check_for_leaps(path, earliest)


def _check_times(path: Path, recording: Recording) -> None:
    time_s = recording.reports.time_s
    if time_s.max() > LATEST_S:
        raise UserError(
            f"{path}: time_s reaches {time_s.max():.0f}, which is no time in seconds. "
            "It looks like milliseconds, or a finer unit. Convert it to seconds."
        )
    steps = _steps(recording, _link_numbers(recording.reports))
    elapsed_s, moved_m = steps.elapsed_s, steps.moved_m
    if len(elapsed_s) < ENOUGH:
        return
    mean_interval_s = elapsed_s[elapsed_s <= np.percentile(elapsed_s, 99)].mean()  # without the pauses
    if mean_interval_s < SHORTEST_INTERVAL_S:
        raise UserError(
            f"{path}: by time_s, an anchor hears a tag every {mean_interval_s:.2g} s, which is faster than Bluetooth "
            "sends. It looks like a spreadsheet's days. Multiply them by 86400, or give ISO 8601 times."
        )
    interval_s = float(np.median(elapsed_s))
    moving = (np.nan_to_num(moved_m) > 0) & (elapsed_s > 0)
    if interval_s >= SUSPECT_INTERVAL_S and moving.sum() >= max(ENOUGH, len(moving) / 10):
        speed_m_s = np.median(moved_m[moving] / elapsed_s[moving])
        if speed_m_s < CREEPING_M_S and moved_m[moving].sum() > 2 * TRUTH_SLACK_M:
            raise UserError(
                f"{path}: by time_s, a tag is heard every {interval_s:.0f} s and creeps along at "
                f"{1000 * speed_m_s:.1f} mm/s. It looks like milliseconds. Divide time_s by 1000."
            )
    whole_numbers = np.allclose(time_s, time_s.round(), rtol=0, atol=1e-4)
    if interval_s >= SUSPECT_INTERVAL_S * (1 if whole_numbers else 6):
        log.warning(
            "%s: by time_s, a tag is heard every %.0f s. Unless the tags are that slow, it is in milliseconds: "
            "divide it by 1000",
            path,
            interval_s,
        )
    elif whole_numbers and interval_s == 0:
        log.warning(
            "%s: time_s has whole seconds only, though tags report faster, so moving ones are placed late. "
            "In a spreadsheet, show this column with three decimals before saving",
            path,
        )


def _check_angles(site: Site, path: Path, reports: Reports) -> None:
    """Noise alone takes angles in degrees past what radians can reach, unless a tag lies dead ahead of an anchor."""
    verdicts: Dict[str, bool] = {}
    for index, anchor in enumerate(site.anchors):
        angles = reports.measured[reports.anchor == index][:, [AZIMUTH, ELEVATION]]
        angles = np.nan_to_num(angles[~np.isnan(angles).all(axis=1)])
        if anchor.angles and len(angles) >= ENOUGH:
            small = (abs(angles) <= [2 * np.pi + 0.05, np.pi / 2 + 0.05]).all()
            verdicts[anchor.id] = bool(small and (abs(angles - angles.round()) > 0.01).any())
    suspects = [anchor_id for anchor_id, small in verdicts.items() if small]
    if len(suspects) == len(verdicts) >= 2:
        raise UserError(
            f"{path}: no angle is beyond 6.3, so they look like radians. Give azimuth_deg and elevation_deg in degrees."
        )
    if suspects:
        log.warning(
            "%s: no angle of %s is beyond 6.3. Unless the tag lay dead ahead, these are radians: give degrees",
            path,
            ", ".join(suspects),
        )


def _is_sorted(column: np.ndarray) -> bool:
    rises = np.diff(column[~np.isnan(column)])
    return bool(rises.any() and (rises.min() >= 0 or rises.max() <= 0))


def _check_for_restarts(path: Path, recording: Recording) -> None:
    """Rows may come in any order. But where time starts again, no anchor may hear a tag over the same time twice."""
    reports = recording.reports
    restarts = np.flatnonzero(np.diff(reports.time_s) < -1.0) + 1
    if not 0 < len(restarts) < MAX_RUNS or any(map(_is_sorted, [*reports.measured.T, *recording.truth_m.T])):
        return
    # An anchor's angles may come from a second board, with a log of its own.
    links = 2 * _link_numbers(reports) + np.isnan(reports.measured[:, RSSI])
    intervals_s = _steps(recording, links).elapsed_s
    bin_s = max(1.0, float(np.percentile(intervals_s, 75))) if len(intervals_s) else 1.0
    bins = np.floor(reports.time_s / bin_s)
    covered: Set[Tuple[int, float]] = set()
    for rows in np.split(np.arange(reports.size), restarts):
        heard = set(zip(links[rows].tolist(), bins[rows].tolist()))
        if len({time_bin for _, time_bin in heard & covered}) >= REPEATED_BINS:
            before_s, after_s = reports.time_s[rows[0] - 1 : rows[0] + 1]
            raise UserError(
                f"{path}: after report {rows[0]}, time_s goes back from {before_s:.10g} to {after_s:.10g}, and the "
                f"same seconds pass again. {_TWO_RUNS} If these are logs of one run, sort the rows by time_s."
            )
        covered |= heard


def _check_for_leaps(path: Path, recording: Recording) -> None:
    """In runs that were pasted together and then sorted by time, the truth leaps back and forth.

    A fast vehicle's leaps, and those of a truth that is updated now and then, go on in one direction.
    """
    known = recording.take(~np.isnan(recording.truth_m[:, 0]))
    steps = _steps(known, _tag_numbers(known.reports))
    leaps_m = steps.shift_m[steps.moved_m > TRUTH_SLACK_M + BRISK_M_S * steps.elapsed_s]
    lengths_m = np.hypot(*leaps_m.T)
    undone = np.hypot(*(leaps_m[1:] + leaps_m[:-1]).T) < lengths_m[1:] / 2
    if len(undone) >= ENOUGH and undone.mean() > REVERSING_SHARE:
        apart_m = np.median(lengths_m)
        raise UserError(f"{path}: by x_m and y_m, a tag is in two places at once, {apart_m:.1f} m apart. {_TWO_RUNS}")


def _share_outside(site: Site, truth_m: np.ndarray) -> float:
    return float(np.mean(depths_m(site.outline_m, np.ascontiguousarray(truth_m)) < -OUTSIDE_M))


def _misreading(site: Site, truth_m: np.ndarray) -> Optional[str]:
    """The slip that would put this truth inside the outline, if there is one."""
    if _share_outside(site, truth_m[:, ::-1]) == 0 and np.ptp(truth_m, axis=0).max() > OUTSIDE_M:
        return "It looks as if x_m and y_m were swapped. "
    for unit, unit_m in (("centimetres", 0.01), ("millimetres", 0.001)):
        if _share_outside(site, truth_m * unit_m) == 0 and abs(truth_m).max() * unit_m > OUTSIDE_M / 2:
            return f"They look like {unit}. "
    return None


def check_truth(site: Site, path: Path, truth_m: np.ndarray) -> None:
    """Raises UserError for true places that cannot be in this site's frame. A tag may well step outside a little."""
    truth_m = truth_m[~np.isnan(truth_m[:, 0])]
    truth_m = np.ascontiguousarray(truth_m[:: len(truth_m) // SAMPLE_ROWS + 1])
    outside_m = -depths_m(site.outline_m, truth_m)
    share = np.mean(outside_m > OUTSIDE_M)
    if share <= SOME_OUTSIDE:
        return
    cause = _misreading(site, truth_m)
    x_m, y_m = truth_m[outside_m.argmax()]
    problem = (
        f"{path}: {share:.0%} of the true places are outside the outline in {site.path}, such as ({x_m:g}, {y_m:g}). "
        f"{cause or ''}Give x_m and y_m in metres, from the same origin as the site file's, or widen its outline."
    )
    if share > MOSTLY_OUTSIDE or outside_m.max() > BEYOND_RADIO_M:
        raise UserError(problem)
    log.warning("%s", problem)
