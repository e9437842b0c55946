"""Anchor health: finding an anchor that has long disagreed with the others, and doing without it while it does."""

import logging
import math
from typing import Any, Dict, List, Optional, Tuple

import numpy as np

from blepos_edge import radio
from blepos_edge.history import TagSlots, Window
from blepos_edge.reports import RSSI, Reports
from blepos_edge.site import Site

log = logging.getLogger(__name__)

# Mean errors beyond which an anchor is set aside, in dB and degrees.
LIMITS = np.array([13.0, 16.0, 25.0])
RECOVERY_SHARE = 0.6  # of the limit, below which it is taken back
STANDS_OUT = 2.4  # times the next worst error; around one standing tag, every anchor has some that persists
LEAST_OTHERS = 3  # with fewer, the others cannot agree on anything without it
# An error must show in a slow mean and in a quick one, so that an anchor is taken back soon after the cause has gone.
MEMORY_SHARES = np.array([[0.6], [0.08]])  # of askew_after_s
SAMPLE_EVERY_S, SAMPLES_PER_REVIEW, MAX_SAMPLE_REPORTS = 0.45, 8, 300
_WHAT = (("its RSSI", "dB"), ("its azimuth", "degrees"), ("its elevation", "degrees"))


class AnchorHealth:
    """Keeps each anchor's mean error against the radio model at the tracked positions.

    Reflections change as tags move, so they average out. A knock, or a change of gain, stays.
    """

    def __init__(self, site: Site, tags: TagSlots) -> None:
        self._site, self._tags = site, tags
        self._bias = np.zeros((len(site.anchors), len(MEMORY_SHARES), 3))
        self._measured = np.zeros((len(site.anchors), 3), bool)  # whether it ever was
        self._aside = np.zeros((len(site.anchors), 3), bool)
        self._any_aside = False
        self._samples: List[Tuple[np.ndarray, ...]] = []
        self._sampled_s, self._span_s = -math.inf, 0.0

    def screen(self, reports: Reports) -> Reports:
        """The reports without the measurements that are set aside."""
        if not self._any_aside:
            return reports
        return reports._replace(measured=np.where(self._aside[reports.anchor], np.float32(np.nan), reports.measured))

    def observe(self, unscreened: Reports, window: Window, places_m: np.ndarray, power_db: np.ndarray) -> None:
        """power_db: each slot's transmit power, relative to the radio model."""
        now_s = window.time_s[0]
        if now_s - self._sampled_s < SAMPLE_EVERY_S:
            return
        self._span_s, self._sampled_s = self._span_s + min(now_s - self._sampled_s, 2.0), now_s
        chosen = np.flatnonzero(window.anchor_count[window.rows] >= LEAST_OTHERS)[:MAX_SAMPLE_REPORTS]
        rows, measured = window.rows[chosen], unscreened.measured[chosen]
        measured[:, RSSI] -= power_db[window.slots[rows]]
        self._samples.append(
            (places_m[rows], self._tags.height_m[window.slots[rows]], unscreened.anchor[chosen], measured)
        )
        if len(self._samples) == SAMPLES_PER_REVIEW:
            self._learn(*map(np.concatenate, zip(*self._samples)))
            self._samples, self._span_s = [], 0.0
            self._review()

    def health(self) -> List[Dict[str, Any]]:
        """Each anchor's entry in `health`."""
        return [
            {"id": anchor_id, "problem": self._problem(index)} for index, anchor_id in enumerate(self._site.anchor_ids)
        ]

    def _learn(self, places_m: np.ndarray, heights_m: np.ndarray, anchor: np.ndarray, measured: np.ndarray) -> None:
        shares = -np.expm1(-self._span_s / (self._site.positioning.askew_after_s * MEMORY_SHARES))
        for index in np.unique(anchor).tolist():
            own, anchors = anchor == index, self._site.anchors[index : index + 1]
            should = radio.expected(anchors, places_m[own], heights_m[own])
            errors = (radio.residuals(measured[own, None], should) * radio.sharpness(anchors, should))[:, 0]
            counts = (~np.isnan(errors)).sum(axis=0)
            means = np.nansum(errors.clip(-2 * LIMITS, 2 * LIMITS), axis=0) / np.maximum(counts, 1)
            self._bias[index] += shares * (counts > 0) * (means - self._bias[index])
            self._measured[index] |= counts > 0

    def _excess(self) -> np.ndarray:
        """Each anchor's bias as a share of the limit. That of RSSI counts from the other anchors'."""
        bias, heard = self._bias.copy(), self._measured[:, RSSI]
        bias[..., RSSI] -= np.median(bias[heard, :, RSSI], axis=0) if heard.any() else 0.0
        return self._measured * np.clip(0, bias.min(axis=1), bias.max(axis=1)) / LIMITS  # the mean that is nearer to 0

    def _review(self) -> None:
        excess, before = abs(self._excess()), self._aside.any(axis=1)
        self._aside &= excess > RECOVERY_SHARE
        for kind, own in enumerate(excess.T):
            ranked = [
                index for index in np.argsort(-own) if self._measured[index, kind] and not self._aside[index, kind]
            ]
            if len(ranked) > LEAST_OTHERS and own[ranked[0]] > max(1.0, STANDS_OUT * own[ranked[1]]):
                self._aside[ranked[0], kind] = True
        self._any_aside = bool(self._aside.any())
        for index in np.flatnonzero(self._aside.any(axis=1) != before).tolist():
            problem = self._problem(index)
            log.log(
                logging.WARNING if problem else logging.INFO,
                "anchor %s: %s",
                self._site.anchors[index].id,
                problem or "agrees with the others again",
            )

    def _problem(self, index: int) -> Optional[str]:
        if not self._aside[index].any():
            return None
        excess = self._excess()[index] * self._aside[index]
        kind = int(abs(excess).argmax())
        return (
            f"{_WHAT[kind][0]} is {excess[kind] * LIMITS[kind]:+.0f} {_WHAT[kind][1]} from what the others imply, "
            "so it is set aside. Check how it hangs and what is in front of it, or run `blepos calibrate`"
        )
