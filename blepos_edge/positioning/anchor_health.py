"""Anchor health: finding an anchor that has long disagreed with the others, and doing without it while it does.

Reflections change as tags move, so they average out; a knock, or a change of gain, stays. `raim.py` has the
mathematics. This samples the tags for it, and decides. Measurements are numbered 3 * anchor + kind.
"""

import logging
import math
from typing import Dict, List, NamedTuple, Optional, Set, Tuple

import numpy as np

from blepos_edge.base.jit import entry_kernel
from blepos_edge.data.health import AnchorStatus
from blepos_edge.data.reports import RSSI
from blepos_edge.positioning.raim import FadingParity, Parity, parity
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.window import SlottedReports, Window
from blepos_edge.radio.calibration import Calibration
from blepos_edge.radio.model import residuals

log = logging.getLogger(__name__)

KINDS = 3  # of measurement
# Physical: of two anchors that disagree, either could be the wrong one. So two others must outvote each suspect.
ANCHORS_PER_SUSPECT = 3

# These are tuned. benchmarks/knocks.py shows what they find, and their false alarms.
LIMITS = np.array([13.0, 18.0, 25.0])  # The bias at which RSSI, azimuth or elevation is set aside, in dB and degrees.
RECOVERY_SHARE = 0.6  # Of the limit, below which it is taken back.
STANDS_OUT = 2.5  # Times the next largest statistic. Around one standing tag, every anchor has an error that persists.
# A bias must show in a slow mean and in a quick one, so that an anchor is taken back soon after the cause has gone.
SLOW_MEMORY_SHARE = 0.6  # Of askew_after_s.
QUICK_MEMORY_SHARE = 0.08

# These keep the cost the same for any number of tags.
SAMPLE_EVERY_S = 0.45
TAGS_PER_SAMPLE = 4
SAMPLES_PER_REVIEW = 8
LONGEST_SAMPLE_S = 2.0  # A sample after a pause counts for this long.

STEP_M = 0.1  # of the finite differences that give the Jacobian
_NAMES_AND_UNITS = (("RSSI", "dB"), ("azimuth", "degrees"), ("elevation", "degrees"))


class _Sightings(NamedTuple):
    """A row for each time that a tag was sampled."""

    place_m: np.ndarray  # (sightings, 2), as published
    height_m: np.ndarray
    measured: np.ndarray  # (sightings, anchors, 3), with the measurements that are set aside


class AnchorHealth:
    def __init__(self, calibration: Calibration, tags: TagSlots, askew_after_s: float) -> None:
        self._calibration = calibration
        self._tags = tags
        self._anchor_count = len(calibration.anchors)
        self._noise = calibration.noise.ravel()
        self._limits = np.tile(LIMITS, self._anchor_count)
        self._slow = FadingParity(len(self._noise), askew_after_s * SLOW_MEMORY_SHARE)
        self._quick = FadingParity(len(self._noise), askew_after_s * QUICK_MEMORY_SHARE)
        self._aside: Dict[int, float] = {}  # biases, by measurement
        self._samples: List[_Sightings] = []
        self._sampled_s = -math.inf
        self._span_s = 0.0  # that the samples stand for
        self._sampled_count = 0  # of tags, so that they take turns

    def exclude(self, reports: SlottedReports) -> SlottedReports:
        """The reports without the measurements that are set aside."""
        if not self._aside:
            return reports
        kept = np.ones((self._anchor_count, 3), np.float32)
        kept.flat[list(self._aside)] = np.nan
        return reports._replace(measured=reports.measured * kept[reports.anchor])

    def observe(self, reports: SlottedReports, window: Window, places_m: np.ndarray) -> None:
        """reports: those of the window before `exclude`, so that an anchor can show that it agrees again."""
        now_s = window.time_s[0]
        if now_s - self._sampled_s < SAMPLE_EVERY_S or self._anchor_count < ANCHORS_PER_SUSPECT:
            return
        self._span_s += min(now_s - self._sampled_s, LONGEST_SAMPLE_S)
        self._sampled_s = now_s
        self._samples.append(self._sample(reports, window, places_m))
        if len(self._samples) == SAMPLES_PER_REVIEW:
            news = self._parity(_Sightings(*map(np.concatenate, zip(*self._samples))))
            self._slow.add(news, self._span_s)
            self._quick.add(news, self._span_s)
            self._samples = []
            self._span_s = 0.0
            self._review()

    def warm_up(self, reports: SlottedReports) -> None:
        _copy_measurements(reports, reports.slot, 0, np.empty((0, self._anchor_count, 3)))

    def statuses(self) -> List[AnchorStatus]:
        return [AnchorStatus(anchor.id, self._problem(index)) for index, anchor in enumerate(self._calibration.anchors)]

    def _sample(self, reports: SlottedReports, window: Window, places_m: np.ndarray) -> _Sightings:
        last_start = max(len(places_m) - TAGS_PER_SAMPLE, 0)
        first_row = min(self._sampled_count % len(places_m), last_start)
        self._sampled_count += TAGS_PER_SAMPLE
        rows = slice(first_row, first_row + TAGS_PER_SAMPLE)
        measured = np.full((len(places_m[rows]), self._anchor_count, 3), np.nan)
        _copy_measurements(reports, window.rows, first_row, measured)
        return _Sightings(places_m[rows], self._tags.height_m[window.slots[rows]], measured)

    def _parity(self, sightings: _Sightings) -> Parity:
        """Linearise the radio model at each sighting."""
        places_m = sightings.place_m
        stepped_m = np.concatenate([places_m, places_m + [STEP_M, 0], places_m + [0, STEP_M]])
        expected = self._calibration.expected(stepped_m, np.tile(sightings.height_m, 3))
        here, further_in_x, further_in_y = expected.reshape((3,) + sightings.measured.shape)
        by_power = np.zeros(here.shape)
        by_power[..., RSSI] = 1
        slopes = [residuals(further_in_x, here) / STEP_M, residuals(further_in_y, here) / STEP_M, by_power]

        errors = residuals(sightings.measured, here)
        heard = ~np.isnan(errors)
        # Wild errors are clipped. The tag's own power is taken out first, or a loud tag would have every RSSI clipped.
        rssi_count = heard[..., RSSI].sum(axis=1, keepdims=True).clip(1)
        errors[..., RSSI] -= np.nansum(errors[..., RSSI], axis=1, keepdims=True) / rssi_count
        errors = errors.clip(-2 * LIMITS, 2 * LIMITS)

        sharpness = self._calibration.sharpness(here)

        def in_units_of_noise(values: np.ndarray) -> np.ndarray:
            return np.where(heard, values * sharpness, 0).reshape(len(places_m), -1) / self._noise

        jacobian = np.stack([in_units_of_noise(slope) for slope in slopes], axis=-1)
        return parity(in_units_of_noise(errors), jacobian, heard.reshape(len(places_m), -1))

    def _fit(self, suspects: List[int]) -> Tuple[np.ndarray, np.ndarray]:
        """The suspects' biases in dB or degrees, and every measurement's statistic in the slow mean.

        Each bias is the slow or the quick one, whichever is nearer to 0, and is 0 if their signs differ.
        """
        slow = self._slow.fit(suspects)
        quick = self._quick.fit(suspects)
        nearer = np.where(abs(slow.biases) < abs(quick.biases), slow.biases, quick.biases)
        agreed = np.where(slow.biases * quick.biases > 0, nearer, 0.0)
        return agreed * self._noise[suspects], slow.statistics

    def _review(self) -> None:
        """Take back the measurements that agree again, and set aside one more at the most."""
        anchors_before = self._anchors_aside()
        known = list(self._aside)
        biases, statistics = self._fit(known)
        self._aside = {
            measurement: bias
            for measurement, bias in zip(known, biases)
            if abs(bias) > RECOVERY_SHARE * self._limits[measurement]
        }

        suspect = int(statistics.argmax())
        anchors_then = anchors_before | {suspect // KINDS}
        if suspect not in known and len(anchors_then) <= self._anchor_count // ANCHORS_PER_SUSPECT:
            biases, remaining = self._fit([*known, suspect])
            if abs(biases[-1]) > self._limits[suspect] and statistics[suspect] > STANDS_OUT * remaining.max():
                self._aside[suspect] = biases[-1]

        for index in sorted(anchors_before ^ self._anchors_aside()):
            anchor_id = self._calibration.anchors[index].id
            problem = self._problem(index)
            if problem:
                log.warning("anchor %s: %s", anchor_id, problem)
            else:
                log.info("anchor %s: agrees with the others again", anchor_id)

    def _anchors_aside(self) -> Set[int]:
        return {measurement // KINDS for measurement in self._aside}

    def _problem(self, index: int) -> Optional[str]:
        findings = [
            f"its {name} is {self._aside[KINDS * index + kind]:+.0f} {unit}"
            for kind, (name, unit) in enumerate(_NAMES_AND_UNITS)
            if KINDS * index + kind in self._aside
        ]
        if not findings:
            return None
        remedy = "Check how it hangs and what is in front of it, or run `blepos calibrate`"
        return f"{' and '.join(findings)} from what the others imply, so that is set aside. {remedy}"


@entry_kernel
def _copy_measurements(reports: SlottedReports, rows: np.ndarray, first_row: int, measured: np.ndarray) -> None:
    """Fill in `measured`, (tags, anchors, 3), for the window's rows from `first_row` on. The last report wins."""
    for report in range(len(rows)):
        row = rows[report] - first_row
        if 0 <= row < len(measured):
            for kind in range(3):
                measured[row, reports.anchor[report], kind] = reports.measured[report, kind]
