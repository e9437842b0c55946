"""How readings differ from one day to another, so that a network learns to expect it."""

from typing import Sequence

import numpy as np

from blepos_edge.data.recording import Recording
from blepos_edge.data.reports import RSSI
from blepos_edge.site import Site

DRIFT = (1.5, 1.5, 2.0)  # of an anchor from one day to another; dB, and degrees
SPELL_S = 10.0  # how often a varied copy changes its variations
MAX_EXAMPLES = 250_000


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


def copies_wanted(site: Site, parts: Sequence[Recording], most: int) -> int:
    """How many varied copies of the stretches to make, so that a long survey does not exhaust the memory."""
    windows = sum(len(np.unique(part.reports.time_s // site.positioning.window_s)) for part in parts)
    return int(np.clip(MAX_EXAMPLES // windows - 1, 1, most))
