"""One step of the Bayes filter over cells and transmit powers, on the beam: the few cells that hold the belief.

Work is done in a scratch `Beam`, which starts empty and is left empty.
"""

import math
from typing import NamedTuple

import numpy as np

from blepos_edge.base.jit import inner_kernel
from blepos_edge.base.simd import LANES, exp2, log2, single
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI
from blepos_edge.positioning.building.motion import Motion
from blepos_edge.positioning.building.silence import POWER_COUNT, POWERS_DB, SilenceTable
from blepos_edge.positioning.links import SHARP_AZIMUTHS, Evidence, azimuth_count
from blepos_edge.radio.likelihood import (
    SCALE_POWER,
    add_angle_bits,
    angle_spread,
    misfit,
    obstructed_rssi_db2,
    silence_bits,
)
from blepos_edge.radio.model import NOISE, predict_angles, predict_rssi
from blepos_edge.radio.obstacles import X, Y, Z, look_up_loss, shade

# Limits on time and memory.
KEPT_CELLS = 128  # from one update to the next
MOST_CELLS = 384  # within an update
LEAST_SHARE = 1e-7  # of the belief, for a cell or a power to be kept
LEAST_MOVING = 1e-5  # for the moves from a cell to be followed
LEAST_FLOW = 1e-7  # for one move

# These are tuned with benchmarks/accuracy.py. Many seconds are added up here, so the tails need not be as heavy as
# those of a single fix.
RSSI_DEGREES_OF_FREEDOM = 6.0
RSSI_NOISE_FACTOR = 1.2
BLUR_SHARE = 0.35  # The standard deviation of a tag's place within its cell, over the cell's width.


class CellTables(NamedTuple):
    """A row or a column for each cell."""

    places: np.ndarray  # float32 (4, cells), as the radio model takes them, for a tag at `height_m`
    height_m: float
    losses_db: np.ndarray  # see `Calibration.losses_db`; it serves for every height
    shadows_db: np.ndarray  # see `Calibration.shadows_db`
    blur_m: np.ndarray  # float32
    zone: np.ndarray
    inside_count: int
    searched: np.ndarray  # int32 (anchors, some): the cells where a tag could be that this anchor hears best


class Beam(NamedTuple):
    """Column k of the arrays belongs to cells[k]."""

    cells: np.ndarray  # (MOST_CELLS,)
    column_of: np.ndarray  # (all cells,) the inverse of that; -1 for the others
    belief: np.ndarray  # float32 (powers, MOST_CELLS)
    bits: np.ndarray  # the same shape: the log-likelihood, or the belief before a move
    mass: np.ndarray  # float32 (MOST_CELLS,): the belief, summed over the powers
    alive: np.ndarray  # (powers,) mask: those that hold any belief. The rows of the others are not to be read.
    places: np.ndarray  # float32 (4, MOST_CELLS)
    predicted: np.ndarray  # float32 (4, MOST_CELLS)
    scratch: np.ndarray  # the same shape

    @classmethod
    def empty(cls, cell_count: int) -> "Beam":
        return cls(
            cells=np.zeros(MOST_CELLS, np.int64),
            column_of=np.full(cell_count, -1),
            belief=np.zeros((POWER_COUNT, MOST_CELLS), single),
            bits=np.zeros((POWER_COUNT, MOST_CELLS), single),
            mass=np.zeros(MOST_CELLS, single),
            alive=np.zeros(POWER_COUNT, bool),
            places=np.zeros((4, MOST_CELLS), single),
            predicted=np.zeros((4, MOST_CELLS), single),
            scratch=np.zeros((4, MOST_CELLS), single),
        )


@inner_kernel
def padded(count: int) -> int:
    """The columns that vectorised loops go over. Those past `count` hold no belief."""
    return (count + LANES - 1) // LANES * LANES


@inner_kernel
def load(beam: Beam, cells: np.ndarray, belief: np.ndarray, count: int) -> None:
    """Fill an empty beam from what `store` kept."""
    beam.mass.fill(0)
    for column in range(count):
        beam.cells[column] = cells[column]
        beam.column_of[cells[column]] = column
    for power in range(POWER_COUNT):
        beam.alive[power] = count > 0 and belief[power, 0] >= 0
        if beam.alive[power]:
            beam.belief[power].fill(0)
            for column in range(count):
                beam.belief[power, column] = belief[power, column]
                beam.mass[column] += belief[power, column]


@inner_kernel
def store(beam: Beam, count: int, cells: np.ndarray, belief: np.ndarray) -> int:
    """Keep the likeliest cells, and empty the beam. Returns how many were kept. A power that is not begins with -1."""
    least = LEAST_SHARE
    while _count_above(beam.mass, count, least) > KEPT_CELLS:
        least *= 2
    kept = 0
    for column in range(count):
        beam.column_of[beam.cells[column]] = -1
        if beam.mass[column] > single(least):
            cells[kept] = beam.cells[column]
            beam.cells[kept] = column
            kept += 1
    for power in range(POWER_COUNT):
        most = single(0)
        for rank in range(kept if beam.alive[power] else 0):
            belief[power, rank] = beam.belief[power, beam.cells[rank]]
            most = max(most, belief[power, rank])
        if most < LEAST_SHARE:
            belief[power, 0] = -1
    return kept


@inner_kernel
def _count_above(mass: np.ndarray, count: int, least: float) -> int:
    above = 0
    for column in range(padded(count)):
        above += mass[column] > single(least)
    return above


@inner_kernel
def add_up(beam: Beam, count: int) -> None:
    """Scale the belief to a total of 1, and fill in `mass`."""
    beam.mass.fill(0)
    for power in range(POWER_COUNT):
        for column in range(padded(count) if beam.alive[power] else 0):
            beam.mass[column] += beam.belief[power, column]
    total = 0.0
    for column in range(count):
        total += beam.mass[column]
    scale = single(1 / total)
    for column in range(padded(count)):
        beam.mass[column] *= scale
    for power in range(POWER_COUNT):
        for column in range(padded(count) if beam.alive[power] else 0):
            beam.belief[power, column] *= scale


@inner_kernel
def move(beam: Beam, count: int, motion: Motion, share: float) -> int:
    """Let this share of the belief take one step. Returns the new count of cells. `mass` is kept current."""
    before, mass_before = beam.bits, beam.scratch[0]
    for column in range(count):
        mass_before[column] = beam.mass[column]
    for power in range(POWER_COUNT):
        for column in range(padded(count) if beam.alive[power] else 0):
            before[power, column] = beam.belief[power, column]
    new_count = count
    for source in range(count):
        if mass_before[source] < LEAST_MOVING:
            continue
        cell = beam.cells[source]
        for entry in range(motion.starts[cell], motion.starts[cell + 1]):
            chance = single(share) * motion.chance[entry]
            if chance * mass_before[source] < LEAST_FLOW:
                break  # and the rest are less likely still
            column = beam.column_of[motion.target[entry]]
            if column < 0:
                if new_count == MOST_CELLS:
                    continue
                column = new_count
                beam.cells[column] = motion.target[entry]
                beam.column_of[motion.target[entry]] = column
                new_count += 1
            beam.mass[source] -= chance * mass_before[source]
            beam.mass[column] += chance * mass_before[source]
            for power in range(POWER_COUNT):
                if beam.alive[power]:
                    beam.belief[power, source] -= chance * before[power, source]
                    beam.belief[power, column] += chance * before[power, source]
    return new_count


@inner_kernel
def change_power(beam: Beam, count: int, powers: np.ndarray, share: float) -> None:
    """Add a share of belief that has the same cells, and these powers. That brings every power to life."""
    for power in range(POWER_COUNT):
        if not beam.alive[power]:
            beam.alive[power] = True
            beam.belief[power].fill(0)
        gained = single(share) * powers[power]
        for column in range(padded(count)):
            beam.belief[power, column] += gained * beam.mass[column]


@inner_kernel
def scatter(beam: Beam, count: int, cells: np.ndarray, prior: np.ndarray, powers: np.ndarray, share: float) -> int:
    """Add a share of belief, spread over these cells by their prior and over these powers, which must be alive.

    Returns the new count.
    """
    total = 0.0
    for cell in cells:
        total += prior[cell]
    for cell in cells:
        column = beam.column_of[cell]
        if column < 0:
            if count == MOST_CELLS:
                continue
            column = count
            beam.cells[column] = cell
            beam.column_of[cell] = column
            count += 1
        mass = single(share * prior[cell] / total)
        for power in range(POWER_COUNT):
            beam.belief[power, column] += mass * powers[power]
    return count


@inner_kernel
def weigh(
    beam: Beam,
    count: int,
    cells: CellTables,
    anchors: np.ndarray,
    silence: SilenceTable,
    heed_silence: bool,
    evidence: Evidence,
    row: int,
    height_m: float,
) -> None:
    """Fill in `bits` with the log-likelihood of one tag's evidence, for each power and cell."""
    width = padded(count)
    sharp = azimuth_count(evidence, row) >= SHARP_AZIMUTHS
    loss_db, weight, cell_bits, blur_m = beam.scratch[0], beam.scratch[1], beam.scratch[2], beam.scratch[3]
    level_dbm = beam.predicted[RSSI]
    for column in range(width):
        cell = beam.cells[column] = beam.cells[min(column, count - 1)]
        for axis in range(4):
            beam.places[axis, column] = cells.places[axis, cell]
        beam.places[Z, column] += height_m - cells.height_m
        blur_m[column] = cells.blur_m[cell]
        cell_bits[column] = 0
    for power in range(POWER_COUNT):
        for column in range(width if beam.alive[power] else 0):
            beam.bits[power, column] = silence.bits[beam.cells[column], power] if heed_silence else single(0)

    for link in range(evidence.starts[row], evidence.starts[row + 1]):
        anchor = anchors[evidence.anchor[link]]
        look_up_loss(cells.losses_db, evidence.anchor[link], beam.cells, width, loss_db)
        predict_rssi(anchor, beam.places, width, level_dbm)
        shade(cells.shadows_db, evidence.anchor[link], beam.cells, width, level_dbm)
        for column in range(width):
            level_dbm[column] -= loss_db[column]
        if heed_silence and silence.counted[evidence.anchor[link]]:  # the table has it as silent
            for power in range(POWER_COUNT):
                offset_db = POWERS_DB[power] - single(silence.sensitivity_dbm)
                for column in range(width if beam.alive[power] else 0):
                    beam.bits[power, column] -= silence_bits(level_dbm[column] + offset_db)

        rssi_dbm = evidence.measured[link, RSSI]
        if not math.isnan(rssi_dbm):
            variance_db2 = single((RSSI_NOISE_FACTOR * anchor[NOISE + RSSI]) ** 2)
            for column in range(width):
                weight[column] = single(1 / RSSI_DEGREES_OF_FREEDOM) / obstructed_rssi_db2(
                    variance_db2, loss_db[column]
                )
                cell_bits[column] += single(0.5) * log2(weight[column])
            for power in range(POWER_COUNT):
                sent_dbm = rssi_dbm - POWERS_DB[power]
                for column in range(width if beam.alive[power] else 0):
                    bits = log2(misfit(sent_dbm - level_dbm[column], weight[column]))
                    beam.bits[power, column] -= single((RSSI_DEGREES_OF_FREEDOM + 1) / 2) * bits

        azimuth_deg = evidence.measured[link, AZIMUTH]
        elevation_deg = evidence.measured[link, ELEVATION]
        if not (math.isnan(azimuth_deg) and math.isnan(elevation_deg)):
            azimuth_deg2 = anchor[NOISE + AZIMUTH] ** 2
            elevation_deg2 = anchor[NOISE + ELEVATION] ** 2
            _spread_of_angles(anchor, beam.places, blur_m, loss_db, azimuth_deg2, width, weight)
            # A cell's blur is known, unlike a wall's effect. Its 1 / s counts in full, or large cells would fit best.
            rest_power = single((1 - SCALE_POWER) * (2 - math.isnan(azimuth_deg) - math.isnan(elevation_deg)) / 2)
            for column in range(width):
                cell_bits[column] -= rest_power * log2(weight[column] / angle_spread(loss_db[column]))
            predict_angles(anchor, beam.places, width, beam.predicted)
            measured = evidence.measured[link]
            add_angle_bits(
                anchor, measured, azimuth_deg2, elevation_deg2, sharp, beam.predicted, weight, width, cell_bits
            )

    for power in range(POWER_COUNT):
        for column in range(width if beam.alive[power] else 0):
            beam.bits[power, column] += cell_bits[column]


@inner_kernel
def _spread_of_angles(
    anchor: np.ndarray,
    places: np.ndarray,
    blur_m: np.ndarray,
    loss_db: np.ndarray,
    variance_deg2: float,
    count: int,
    spread: np.ndarray,
) -> None:
    """Fill in the factor on an angle's variance: that of what is in the way, and the angle that a cell subtends."""
    x_m, y_m, z_m = anchor[X], anchor[Y], anchor[Z]
    per_rad2 = single(math.degrees(1.0) ** 2 / variance_deg2)
    for column in range(count):
        dx_m = places[X, column] - x_m
        dy_m = places[Y, column] - y_m
        dz_m = places[Z, column] - z_m
        blur_m2 = blur_m[column] * blur_m[column]
        subtended_rad2 = blur_m2 / (dx_m * dx_m + dy_m * dy_m + dz_m * dz_m + blur_m2)
        spread[column] = angle_spread(loss_db[column]) + per_rad2 * subtended_rad2


@inner_kernel
def believe(beam: Beam, count: int, power_bits: np.ndarray, cell_bits: np.ndarray, looks: float) -> None:
    """Multiply the belief by the likelihood in `bits`, with these two more terms, to the power of `looks`."""
    width = padded(count)
    best_of_column = beam.mass
    best_of_column.fill(-math.inf)
    for power in range(POWER_COUNT):
        for column in range(width if beam.alive[power] else 0):
            bits = beam.bits[power, column] + power_bits[power] + cell_bits[column]
            bits = single(looks) * bits + log2(max(beam.belief[power, column], single(1e-30)))
            beam.belief[power, column] = bits
            best_of_column[column] = max(best_of_column[column], bits)
    best = best_of_column[0]
    for column in range(count):
        best = max(best, best_of_column[column])
    for power in range(POWER_COUNT):
        for column in range(width if beam.alive[power] else 0):
            bits = max(min(beam.belief[power, column] - best, single(0)), single(-60))
            beam.belief[power, column] = exp2(bits) if column < count else single(0)
    add_up(beam, count)
