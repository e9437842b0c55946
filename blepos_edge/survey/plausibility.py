"""Telling that a recording which reads well cannot mean what it says: wrong units, or two runs in one file.

What no real recording could show is refused. What a rare sound one could show too gets a warning that names both.
"""

import logging
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Set, Tuple

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.data.recording import Recording
from blepos_edge.data.recording_reader import SAMPLE_ROWS
from blepos_edge.data.reports import AZIMUTH, ELEVATION, LATEST_S, RSSI, Reports
from blepos_edge.site import Anchor, Site

log = logging.getLogger(__name__)

ENOUGH = 20  # rows or steps, to say anything of them
ADVERTISING_INTERVAL_S = 0.02  # Bluetooth's shortest
SHORTEST_INTERVAL_S = 0.005  # an anchor may hear that on all three channels
SPREADSHEET_DAYS = (36526, 73051)  # the years 2000 to 2099
SUSPECT_INTERVAL_S = 15.0  # 20 ms, read as seconds, and a margin
CREEPING_M_S = 0.005  # 5 m/s, if milliseconds are read as seconds
STRAIGHTNESS = 0.4  # the distance made good over the length of the path; jitter has a tenth
DEAD_AHEAD_DEG = 15.0  # the spread of a tag's true bearings, beyond which its azimuths cannot all be small
BRISK_M_S, TRUTH_SLACK_M = 3.0, 0.5  # a true place that changes by more than these allow has leapt
REVERSING_SHARE = 0.8  # of leaps, when two runs take turns
LOPSIDED = 4.0  # one of two places that has this many times the other's rows is the true one, beside outliers
FEW_RESTARTS = 20  # with more restarts of time, a file may be sorted by something else
SORT_KEY_CHANGES = 0.2  # a column that a file is sorted by changes in less than this share of its rows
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
    _check_angles(site, path, earliest)
    _check_for_leaps(path, earliest)


def _travels(steps: _Steps, moving: np.ndarray) -> bool:
    """Whether these steps lead somewhere, as those of a parked tag with a jittery truth do not."""
    shifts_m = steps.shift_m[moving]
    legs_m = shifts_m[: len(shifts_m) // 10 * 10].reshape(-1, 10, 2)
    made_good_m = np.linalg.norm(legs_m.sum(axis=1), axis=1)
    path_m = np.linalg.norm(legs_m, axis=2).sum(axis=1)
    return bool(np.median(made_good_m / path_m) > STRAIGHTNESS)


def _check_times(path: Path, recording: Recording) -> None:
    time_s = recording.reports.time_s
    if abs(time_s).max() > LATEST_S:
        raise UserError(
            f"{path}: time_s reaches {abs(time_s).max():.0f}, which is no time in seconds. "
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
    if mean_interval_s < ADVERTISING_INTERVAL_S and SPREADSHEET_DAYS[0] < time_s.min() < SPREADSHEET_DAYS[1]:
        log.warning(
            "%s: by time_s, an anchor hears a tag every %.2g s. Unless the tags are that fast, it is in a "
            "spreadsheet's days: multiply it by 86400",
            path,
            mean_interval_s,
        )
    interval_s = float(np.median(elapsed_s))
    moving = (np.nan_to_num(moved_m) > 0) & (elapsed_s > 0)
    if interval_s >= SUSPECT_INTERVAL_S and moving.sum() >= max(ENOUGH, len(moving) / 10):
        speed_m_s = np.median(moved_m[moving] / elapsed_s[moving])
        if speed_m_s < CREEPING_M_S and moved_m[moving].sum() > 2 * TRUTH_SLACK_M and _travels(steps, moving):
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


def _could_be_radians(angles: np.ndarray, limit: float) -> bool:
    angles = angles[~np.isnan(angles)]
    return bool(
        len(angles) >= ENOUGH and abs(angles).max() < limit + 0.05 and abs(angles - angles.round()).max() > 0.01
    )


def _sweeps_past(anchor: Anchor, truth_m: np.ndarray) -> bool:
    """Whether the true places lie in clearly different directions from the anchor."""
    dx_m, dy_m = (truth_m[~np.isnan(truth_m[:, 0])] - anchor.position_m[:2]).T
    directions = np.exp(1j * np.arctan2(dy_m, dx_m))
    return bool(len(directions) and abs(directions.mean()) < np.cos(np.radians(DEAD_AHEAD_DEG)))


def _check_angles(site: Site, path: Path, recording: Recording) -> None:
    """Noise alone takes angles in degrees past what radians can reach, unless a tag lies dead ahead of an anchor."""
    judged_count = 0
    suspects: Dict[str, List[str]] = {"azimuth": [], "elevation": []}
    confirmed = False  # by the elevations, or by the truth
    for index, anchor in enumerate(site.anchors):
        if not anchor.angles:
            continue
        own = recording.reports.anchor == index
        azimuths, elevations = recording.reports.measured[own][:, [AZIMUTH, ELEVATION]].T
        if np.isfinite(azimuths).sum() < ENOUGH:
            continue
        judged_count += 1
        if _could_be_radians(azimuths, 2 * np.pi):
            suspects["azimuth"].append(anchor.id)
            confirmed |= _could_be_radians(elevations, 2 * np.pi) or _sweeps_past(anchor, recording.truth_m[own])
        elif _could_be_radians(elevations, np.pi):
            suspects["elevation"].append(anchor.id)
    if confirmed and len(suspects["azimuth"]) == judged_count >= 2:
        raise UserError(
            f"{path}: no azimuth is beyond 6.3, so they look like radians. "
            "Give azimuth_deg and elevation_deg in degrees."
        )
    for kind, anchor_ids in suspects.items():
        if anchor_ids:
            message = "%s: no %s of %s is beyond 6.3. Unless the tag lay dead ahead, these are radians: give degrees"
            log.warning(message, path, kind, ", ".join(anchor_ids))


def _is_sorted(column: np.ndarray) -> bool:
    rises = np.diff(column[~np.isnan(column)])
    return bool(rises.any() and (rises.min() >= 0 or rises.max() <= 0))


def _is_in_order_of_time(recording: Recording, restarts: np.ndarray) -> bool:
    """Whether the pieces between the restarts of time could be runs, as those of a file sorted otherwise cannot."""
    measured = [column[~np.isnan(column)] for column in recording.reports.measured.T]
    if any(map(_is_sorted, [*measured, *recording.truth_m.T])):
        return False
    if len(restarts) < FEW_RESTARTS:
        return True
    changes = [np.diff(column) != 0 for column in measured]
    sorted_within_groups = any(changed.any() and changed.mean() < SORT_KEY_CHANGES for changed in changes)
    return bool(np.median(np.diff(restarts)) >= ENOUGH and not sorted_within_groups)


def _check_for_restarts(path: Path, recording: Recording) -> None:
    """Rows may come in any order. But where time starts again, no anchor may hear a tag over the same time twice."""
    reports = recording.reports
    restarts = np.flatnonzero(np.diff(reports.time_s) < -1.0) + 1
    if not len(restarts) or not _is_in_order_of_time(recording, restarts):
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
    leaps = np.flatnonzero(steps.moved_m > TRUTH_SLACK_M + BRISK_M_S * steps.elapsed_s)
    leaps_m = steps.shift_m[leaps]
    lengths_m = np.hypot(*leaps_m.T)
    undone = np.hypot(*(leaps_m[1:] + leaps_m[:-1]).T) < lengths_m[1:] / 2
    if len(undone) < ENOUGH or undone.mean() <= REVERSING_SHARE:
        return
    problem = f"{path}: by x_m and y_m, a tag is in two places at once, {np.median(lengths_m):.1f} m apart."
    stays = np.diff(leaps)  # in rows, at the one place and the other in turn
    ratios = np.maximum(stays[1:] / stays[:-1], stays[:-1] / stays[1:])
    if np.median(ratios) <= LOPSIDED:
        raise UserError(f"{problem} {_TWO_RUNS}")
    log.warning("%s Either the truth has outliers, or these are several runs: save each in a file of its own", problem)


def _share_outside(site: Site, truth_m: np.ndarray) -> float:
    return float(np.mean(site.outside_m(truth_m) > OUTSIDE_M))


def _misreading(site: Site, truth_m: np.ndarray) -> Optional[str]:
    """The slip that would put this truth inside the outline, if there is one."""
    if _share_outside(site, truth_m[:, ::-1]) == 0 and np.ptp(truth_m, axis=0).max() > OUTSIDE_M:
        return "It looks as if x_m and y_m were swapped. "
    for unit, unit_m in (("centimetres", 0.01), ("millimetres", 0.001)):
        if _share_outside(site, truth_m * unit_m) == 0 and abs(truth_m).max() * unit_m > OUTSIDE_M / 2:
            return f"They look like {unit}. "
    return None


def check_truth(site: Site, path: Path, survey: Recording) -> None:
    """Raises UserError for true places that cannot be in this site's frame. A tag may well step outside a little."""
    truth_m = survey.truth_m[survey.has_place]
    if not len(truth_m):
        return
    outside_m = site.outside_m(truth_m)
    share = np.mean(outside_m > OUTSIDE_M)
    beyond_radio = outside_m > BEYOND_RADIO_M
    if share <= SOME_OUTSIDE and not beyond_radio.any():
        return
    cause = _misreading(site, truth_m[beyond_radio] if beyond_radio.any() else truth_m)
    x_m, y_m = truth_m[outside_m.argmax()]
    problem = (
        f"{path}: {100 * share:.3g}% of the true places are outside the outline in {site.path}, "
        f"such as ({x_m:g}, {y_m:g}). "
        f"{cause or ''}Give x_m and y_m in metres, from the same origin as the site file's, or widen its outline."
    )
    if share > MOSTLY_OUTSIDE or beyond_radio.any():
        raise UserError(problem)
    log.warning("%s", problem)
