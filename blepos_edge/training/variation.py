"""How measurements differ from one day to another, so that a network learns to expect it."""

from typing import NamedTuple, Sequence, Tuple

import numpy as np

from blepos_edge.data.recording import Recording
from blepos_edge.data.reports import RSSI
from blepos_edge.site import Site

MAX_EXAMPLES = 250_000  # a limit on memory


class Variation(NamedTuple):
    drift: Tuple[float, float, float]  # the standard deviation of an anchor's offset in dB, and in degrees
    other_tag_share: float  # of the time that the tag is another, with another transmit power
    other_tag_db: float  # how far that may be from the survey's

    def offsets(self, count: int, anchor_count: int, rng: np.random.Generator) -> np.ndarray:
        """`count` draws of what is added to all of a tag's measurements, (count, anchors, 3)."""
        offsets = rng.standard_normal((count, anchor_count, 3)) * self.drift
        other_tag = rng.random((count, 1)) < self.other_tag_share
        offsets[..., RSSI] += other_tag * rng.uniform(-self.other_tag_db, self.other_tag_db, (count, 1))
        return offsets


# These are tuned: the first with benchmarks/accuracy.py, and the rest with benchmarks/papers/cnn_attention.py.
OVER_MONTHS = Variation(drift=(2.5, 3.0, 3.0), other_tag_share=0.3, other_tag_db=14.0)
OVER_DAYS = Variation(drift=(1.5, 1.5, 2.0), other_tag_share=0.3, other_tag_db=10.0)
SPELL_S = 10.0  # How often a varied copy changes its variations.
DOWN_SHARE = 0.08  # Of the anchors in a spell.


def vary(stretch: Recording, anchor_count: int, rng: np.random.Generator) -> Recording:
    """The stretch as it might have been on another day: another tag, drifted anchors, and some of them down."""
    reports = stretch.reports
    spell = ((reports.time_s - reports.time_s[0] + rng.uniform(0, SPELL_S)) // SPELL_S).astype(int)
    spells = spell[-1] + 1
    offsets = OVER_DAYS.offsets(spells, anchor_count, rng)
    working = rng.random((spells, anchor_count)) > DOWN_SHARE
    measured = (reports.measured + offsets[spell, reports.anchor]).astype(np.float32)
    return stretch._replace(reports=reports._replace(measured=measured)).take(working[spell, reports.anchor])


def copies_wanted(site: Site, parts: Sequence[Recording], most: int) -> int:
    """How many varied copies of the stretches to make, so that a long survey does not exhaust the memory."""
    windows = sum(len(np.unique(part.reports.time_s // site.positioning.window_s)) for part in parts)
    return int(np.clip(MAX_EXAMPLES // windows - 1, 1, most))
