"""Anchor health: finding an anchor that has long disagreed with the others, and doing without it while it does.

An anchor that is off pulls the positions its way, which hides much of its error and spreads the rest over the others.
So errors are judged as satellite receivers judge theirs: whatever a shift of the tag or of its power could explain is
projected out, and then the one measurement is sought whose bias explains the remainder. Reflections change as tags
move, so they average out; a knock, or a change of gain, stays.
"""

import logging
import math
from typing import Any, Dict, List, Optional, Tuple

import numpy as np

from blepos_edge.data.reports import RSSI, Reports
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.window import Window
from blepos_edge.radio import model as radio
from blepos_edge.site import Site

log = logging.getLogger(__name__)

LIMITS = np.array([13.0, 18.0, 25.0])  # the bias at which a measurement is set aside; dB, and degrees
RECOVERY_SHARE = 0.6  # of the limit, below which it is taken back
STANDS_OUT = 2.5  # times the next strongest evidence; around one standing tag, every anchor has an error that persists
LEAST_ANCHORS = 3
# A bias must show in a slow mean and in a quick one, so that an anchor is taken back soon after the cause has gone.
MEMORY_SHARES = np.array([0.6, 0.08])  # of askew_after_s

SAMPLE_EVERY_S, SAMPLES_PER_REVIEW, TAGS_PER_SAMPLE = 0.45, 8, 4
STEP_M = 0.1  # for the radio model's slopes
SHIFT_PRIORS = np.array([3.0, 3.0, 50.0])  # how far the tag (m, m) and its power (dB) may be from what is assumed
_WHAT = (("RSSI", "dB"), ("azimuth", "degrees"), ("elevation", "degrees"))


class AnchorHealth:
    """A channel is one kind of measurement of one anchor, numbered 3 * anchor + kind."""

    def __init__(self, site: Site, tags: TagSlots) -> None:
        self._site, self._tags = site, tags
        self._noise, self._limits = radio.noise(site.anchors).ravel(), np.tile(LIMITS, len(site.anchors))
        count = len(self._noise)
        # Slow and quick means of the projection, and of the errors that it leaves; in units of each channel's noise.
        self._projection, self._left = np.zeros((2, count, count)), np.zeros((2, count))
        self._filled = np.zeros(2)  # how much of each mean's memory has been filled
        self._aside: Dict[int, float] = {}  # biases by channel
        self._samples: List[Tuple[np.ndarray, ...]] = []
        self._sampled_s, self._span_s, self._turn = -math.inf, 0.0, 0

    def screen(self, reports: Reports) -> Reports:
        """The reports without the measurements that are set aside."""
        if not self._aside:
            return reports
        kept = np.ones((len(self._site.anchors), 3), np.float32)
        kept.flat[list(self._aside)] = np.nan
        return reports._replace(measured=reports.measured * kept[reports.anchor])

    def observe(self, unscreened: Reports, window: Window, places_m: np.ndarray) -> None:
        now_s = window.time_s[0]
        if now_s - self._sampled_s < SAMPLE_EVERY_S or len(self._site.anchors) < LEAST_ANCHORS:
            return
        self._span_s, self._sampled_s = self._span_s + min(now_s - self._sampled_s, 2.0), now_s
        self._turn = first = (self._turn + TAGS_PER_SAMPLE) % max(len(places_m) - TAGS_PER_SAMPLE + 1, 1)
        rows = slice(first, first + TAGS_PER_SAMPLE)
        own = (window.rows >= rows.start) & (window.rows < rows.stop)
        measured = np.full((len(places_m[rows]), len(self._site.anchors), 3), np.nan)
        measured[window.rows[own] - first, unscreened.anchor[own]] = unscreened.measured[own]
        self._samples.append((places_m[rows], self._tags.height_m[window.slots[rows]], measured))
        if len(self._samples) == SAMPLES_PER_REVIEW:
            self._learn(*map(np.concatenate, zip(*self._samples)))
            self._samples, self._span_s = [], 0.0
            self._review()

    def health(self) -> List[Dict[str, Any]]:
        """Each anchor's entry in `health`."""
        return [{"id": anchor.id, "problem": self._problem(index)} for index, anchor in enumerate(self._site.anchors)]

    def _learn(self, places_m: np.ndarray, heights_m: np.ndarray, measured: np.ndarray) -> None:
        anchors, count = self._site.anchors, len(places_m)
        nearby_m = np.concatenate([places_m, places_m + [STEP_M, 0], places_m + [0, STEP_M]])
        should, *stepped = radio.expected(anchors, nearby_m, np.tile(heights_m, 3)).reshape((3,) + measured.shape)
        errors, by_power = radio.residuals(measured, should), np.zeros(should.shape)
        heard = ~np.isnan(errors)
        errors[..., RSSI] -= np.nansum(errors[..., RSSI], 1, keepdims=True) / heard[..., RSSI].sum(
            1, keepdims=True
        ).clip(1)
        by_power[..., RSSI] = 1
        columns = [
            errors.clip(-2 * LIMITS, 2 * LIMITS),
            *(radio.residuals(each, should) / STEP_M for each in stepped),
            by_power,
        ]
        weighted = np.where(heard, columns * radio.sharpness(anchors, should), 0).reshape(4, count, -1) / self._noise
        e, j = weighted[0], np.moveaxis(weighted[1:], 0, 1)  # (samples, channels), and (samples, 3, channels)
        shift_by_error = np.linalg.solve(j @ j.swapaxes(1, 2) + np.diag(SHIFT_PRIORS**-2), j)
        projection = np.diag(heard.sum(axis=0).ravel()) - j.reshape(3 * count, -1).T @ shift_by_error.reshape(
            3 * count, -1
        )
        left = (e - (j * (shift_by_error @ e[..., None])).sum(axis=1)).sum(axis=0)
        shares = -np.expm1(-self._span_s / (self._site.positioning.askew_after_s * MEMORY_SHARES))
        self._projection += shares[:, None, None] * (projection / count - self._projection)
        self._left += shares[:, None] * (left / count - self._left)
        self._filled += shares * (1 - self._filled)

    def _fit(self, channels: List[int]) -> Tuple[np.ndarray, np.ndarray]:
        """The biases of these channels that explain the most, and the evidence that then remains against each channel.

        Each bias is the slow or the quick one, whichever is nearer to 0.
        """
        projection = self._projection / self._filled[:, None, None] + 0.003 * np.eye(len(self._noise))
        crossed = projection[:, channels]
        fitted = np.linalg.solve(crossed[..., channels], self._left[:, channels, None])[..., 0]
        evidence = abs(self._left[0] - fitted[0] @ crossed[0]) / np.sqrt(projection[0].diagonal())
        return np.clip(0, fitted.min(axis=0), fitted.max(axis=0)) * self._noise[channels], evidence

    def _review(self) -> None:
        before, channels = {channel // 3 for channel in self._aside}, list(self._aside)
        biases, evidence = self._fit(channels)
        self._aside = {c: bias for c, bias in zip(channels, biases) if abs(bias) > RECOVERY_SHARE * self._limits[c]}
        suspect = int(evidence.argmax())
        if suspect not in channels and 3 * len(before | {suspect // 3}) <= len(self._site.anchors):
            biases, remaining = self._fit([*channels, suspect])
            if abs(biases[-1]) > self._limits[suspect] and evidence[suspect] > STANDS_OUT * remaining.max():
                self._aside[suspect] = biases[-1]
        for index in sorted(before ^ {channel // 3 for channel in self._aside}):
            problem = self._problem(index)
            level = logging.WARNING if problem else logging.INFO
            log.log(level, "anchor %s: %s", self._site.anchors[index].id, problem or "agrees with the others again")

    def _problem(self, index: int) -> Optional[str]:
        biases = [(self._aside.get(3 * index + kind), name, unit) for kind, (name, unit) in enumerate(_WHAT)]
        found = " and ".join(f"its {name} is {bias:+.0f} {unit}" for bias, name, unit in biases if bias)
        remedy = "Check how it hangs and what is in front of it, or run `blepos calibrate`"
        return f"{found} from what the others imply, so that is set aside. {remedy}" if found else None
