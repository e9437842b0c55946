"""The evidence of silence: how likely it is that no anchor would hear a tag, for each cell and transmit power.

With that in a table, a tag's likelihood needs only the anchors that heard it. Their share is taken out again.
"""

import math
from typing import NamedTuple

import numpy as np

from blepos_edge.base.jit import entry_kernel, inner_kernel
from blepos_edge.base.simd import single
from blepos_edge.data.reports import RSSI
from blepos_edge.positioning.links import MAX_LINKS, Evidence
from blepos_edge.radio.calibration import Calibration
from blepos_edge.radio.likelihood import SENSITIVITY_SCALE_DB, silence_bits
from blepos_edge.radio.model import predict_rssi
from blepos_edge.radio.obstacles import shade
from blepos_edge.site import Site

# A tag's transmit power, less the radio model's, is one of these. Steps of 6 dB would cost metres in a large hall.
POWER_COUNT = 16
LEAST_POWER_DB = -27.0
POWER_STEP_DB = 3.0
POWERS_DB = (LEAST_POWER_DB + POWER_STEP_DB * np.arange(POWER_COUNT)).astype(single)

# Under this margin, no power would make an anchor's silence say a hundredth of a bit.
NEGLIGIBLE_DB = -7 * SENSITIVITY_SCALE_DB - float(POWERS_DB[-1])
CELLS_PER_WINDOW = 100_000  # a limit on the time that following the receivers' states may take


class SilenceTable(NamedTuple):
    bits: np.ndarray  # float32 (cells, powers): log2 p(every counted anchor is silent)
    counted: np.ndarray  # (anchors,) mask
    countable: np.ndarray  # the same. Where some anchors listen, those that only advertise are not.
    sensitivity_dbm: float
    counted_count: int  # 0 while an anchor that cannot hear is still counted, which makes the table useless


class Silence:
    """places: the cells, as the radio model takes them. The two tables are the calibration's, for those."""

    def __init__(
        self, site: Site, calibration: Calibration, places: np.ndarray, losses_db: np.ndarray, shadows_db: np.ndarray
    ) -> None:
        self._calibration = calibration
        self._losses_db = losses_db
        self._shadows_db = shadows_db
        self._places = places
        anchor_count = len(calibration.rows)
        bits = np.zeros((places.shape[1], POWER_COUNT), single)
        with_receivers = {receiver.anchor for receiver in site.receivers}
        countable = np.array([not anchor.beacon or anchor.id in with_receivers for anchor in site.anchors])
        countable |= not countable.any()
        self.table = SilenceTable(
            bits, np.zeros(anchor_count, bool), countable, float(site.sensitivity_dbm), int(countable.sum())
        )
        self._toggle(np.flatnonzero(countable))

    def follow(self, listening: np.ndarray) -> None:
        """Count only the anchors that this mask has. If many have changed, that takes several calls."""
        listening = listening & self.table.countable
        changed = np.flatnonzero(listening != self.table.counted)
        self._toggle(changed[: max(CELLS_PER_WINDOW // self._places.shape[1], 1)])
        counted = self.table.counted
        self.table = self.table._replace(counted_count=0 if (counted & ~listening).any() else int(counted.sum()))

    def _toggle(self, anchors: np.ndarray) -> None:
        if len(anchors):
            _toggle(anchors, self._calibration.rows, self._losses_db, self._shadows_db, self._places, self.table)


@inner_kernel
def silent_share(table: SilenceTable, evidence: Evidence, row: int) -> float:
    """The share of the anchors that are known not to have heard a tag.

    A tag with all its links taken may have been heard by more. They can pass for silent only if they were faint. A tag
    that hears beacons carries a receiver, and may not advertise at all.
    """
    heard_count = 0
    faintest_dbm = math.inf
    for link in range(evidence.starts[row], evidence.starts[row + 1]):
        if not table.countable[evidence.anchor[link]]:
            return 0.0
        heard_count += table.counted[evidence.anchor[link]]
        if evidence.measured[link, RSSI] < faintest_dbm:
            faintest_dbm = evidence.measured[link, RSSI]
    overflowing = evidence.starts[row + 1] - evidence.starts[row] == MAX_LINKS and faintest_dbm > table.sensitivity_dbm
    if overflowing or not table.counted_count:
        return 0.0
    return 1 - heard_count / table.counted_count


@entry_kernel
def _toggle(
    anchors: np.ndarray,
    rows: np.ndarray,
    losses_db: np.ndarray,
    shadows_db: np.ndarray,
    places: np.ndarray,
    table: SilenceTable,
) -> None:
    """Take these anchors into the table, or out of it if they are in."""
    count = places.shape[1]
    level_dbm = np.empty(count, single)
    near_dbm = np.empty(count, single)
    near_bits = np.empty(count, single)
    near = np.empty(count, np.int64)
    every_cell = np.arange(count)
    for anchor in anchors:
        table.counted[anchor] = not table.counted[anchor]
        sign = single(1 if table.counted[anchor] else -1)
        predict_rssi(rows[anchor], places, count, level_dbm)
        shade(shadows_db, anchor, every_cell, count, level_dbm)
        near_count = 0
        for cell in range(count):
            near[near_count] = cell
            near_dbm[near_count] = level_dbm[cell] - (losses_db[anchor, cell] if len(losses_db) else 0)
            if near_dbm[near_count] > table.sensitivity_dbm + NEGLIGIBLE_DB:
                near_count += 1
        for power in range(POWER_COUNT):
            offset_db = POWERS_DB[power] - single(table.sensitivity_dbm)
            for rank in range(near_count):
                near_bits[rank] = sign * silence_bits(near_dbm[rank] + offset_db)
            for rank in range(near_count):
                table.bits[near[rank], power] += near_bits[rank]
