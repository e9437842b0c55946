"""Each tag's belief over the building's cells and its own transmit power, carried from second to second.

It is a grid Bayes filter. About once a second, for the cell c, the power b and the tag's current evidence z:

    belief(c, b) <- (p(z | c, b) p(b | usual) p(outside))^looks  sum over c' of p(c' to c) belief(c', b)

Errors persist while a tag stays, so a second's evidence counts for less than one look. They also add up without end, so
the priors that must withstand them are applied each time too: that the power is near the tag's usual one, and that
the tag is inside. Every few seconds a trace of belief is scattered round the loudest anchor, in case the tag was lost.

Receivers' own means already hold all that was heard lately. A belief that rests on them is made afresh each time.
"""

import math
from typing import Any, NamedTuple, Tuple

import numpy as np

from blepos_edge.base.jit import entry_kernel, inner_kernel, kernel
from blepos_edge.base.simd import exp2, single
from blepos_edge.data.positions import Sighting
from blepos_edge.data.reports import RSSI
from blepos_edge.positioning.building import beam as beams
from blepos_edge.positioning.building.beam import BLUR_SHARE, KEPT_CELLS, Beam, CellTables
from blepos_edge.positioning.building.motion import Motion, random_walk
from blepos_edge.positioning.building.silence import POWER_COUNT, POWERS_DB, Silence, SilenceTable, silent_share
from blepos_edge.positioning.handover import Handover
from blepos_edge.positioning.links import SHARP_AZIMUTHS, Evidence, azimuth_count
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.window import LOST_S, Window
from blepos_edge.radio.calibration import Calibration
from blepos_edge.radio.model import predict
from blepos_edge.radio.obstacles import FLOOR, X, Y, Z
from blepos_edge.site import NOWHERE, Site, Tag
from blepos_edge.site.cells import Cells

# Limits on time.
UPDATE_EVERY_S = 0.85  # short of a second, so that every packet of a 1 Hz tag is taken
SEARCH_EVERY_S = 3.5
SEARCHED_INSIDE, SEARCHED_OUTSIDE = 128, 64  # cells
LISTED_ZONES = 4
MOST_STEPS = 4  # of the random walk, in one update

# These are tuned with benchmarks/accuracy.py.
SETTLING_S = 0.15  # Receivers report one packet within this time of each other.
LOOKS_PER_S = 0.5
MAPPED_LOOKS_PER_S = 0.6  # with a shadowing map, which has taken out much of what persists
SHARP_LOOKS_PER_S = 1.0  # with angles
LONGEST_LOOK_S = 1.5
MEAN_LOOKS = 1.0  # What the receivers' own means are worth.
JUMP_SHARE = 1e-6  # The trace that a search scatters.
SLOW_JUMP_SHARE, SLOW_PACE = 0.003, 9.0  # The same for a tag with time to have been carried anywhere.
RESTART_JUMP_SHARE = 0.02  # And for one that nobody listened to.
POWER_CHANGE_SHARE = 0.005  # Of the belief, that takes a new power at each search.
OUTSIDE_BITS = 2.5  # The evidence that each look must bring, for a tag to be outside.
SHARP_OUTSIDE_BITS = 1.5  # Less with angles. It is RSSI that often fits "further off and louder" by chance.
NEW_POWER_SD_DB = 12.0  # Of a new tag's power about the radio model's.
USUAL_POWER_SD_DB = 7.0  # Of a known tag's about its usual one, as bodies and bags shadow it.
POWER_SETTLE_S = 5.0
POWER_MEMORY_S = 300.0
CHANGE_ODDS = 4.0  # By which another floor or zone must be likelier than the one that is held.
FAINT_DB = -9.0  # A tag whose usual power is lower could be an ordinary one, outside.
DOUBT_SHARE = 0.05  # Physical: the radius may leave this much out.

WALKER_M_S = Tag("").max_speed_m_s  # whose step `Motion` has


def _gaussian_powers(sd_db: float) -> np.ndarray:
    chances = np.exp(-((POWERS_DB / sd_db) ** 2) / 2)
    return chances / chances.sum()


_NEW_POWERS = _gaussian_powers(NEW_POWER_SD_DB)
_ORDINARY_POWERS = _gaussian_powers(USUAL_POWER_SD_DB)

_TAG_STATE = np.dtype(
    [
        ("waited_s", float),  # since the last update; times are by the tag's own clock
        ("pace", float),
        ("settled", np.int64),  # whether every anchor had had its turn at the last update
        ("restored", np.int64),  # whether it stems from an earlier run's last sighting
        ("age_s", float),  # since the belief began
        ("search_in_s", float),
        ("link_count", np.int64),  # at the last update
        ("cell_count", np.int64),
        ("usual_db", float),  # the transmit power, less the radio model's
        ("usual_seen_s", float),  # the time behind that estimate
        ("doubt_m", float),  # how far outside a faint tag could be instead
        ("outside", np.int64),  # the rest is as in Whereabouts
        ("floor", np.int64),
        ("silent_share", float),
        ("x_m", float),
        ("y_m", float),
        ("sd_m", float),
        ("near_sd_m", float),
        ("power_db", float),
    ]
)


class Whereabouts(NamedTuple):
    """What is believed of each tag of a window."""

    inside: np.ndarray
    floor: np.ndarray
    zones: np.ndarray  # (tags, LISTED_ZONES): the likeliest on that floor, NOWHERE too. The smallest wins a cell.
    zone_shares: np.ndarray  # of the belief on that floor
    silent_share: np.ndarray  # of the anchors, whose silence went into the belief
    place_m: np.ndarray  # (tags, 2), the mean of the belief on that floor; from the calibration's origin
    sd_m: np.ndarray  # the root-mean-square distance of the whole belief from there
    near_sd_m: np.ndarray  # the same for its part on that floor, and on that side of the outline
    doubt_m: np.ndarray  # the same for the chance that a faint tag is an ordinary one outside; 0 if that is slight
    power_db: np.ndarray


class _Tags(NamedTuple):
    """A row for each slot."""

    states: np.ndarray
    cells: np.ndarray  # (slots, KEPT_CELLS)
    belief: np.ndarray  # (slots, powers, KEPT_CELLS)
    zones: np.ndarray  # these two are as in Whereabouts
    zone_shares: np.ndarray
    height_m: np.ndarray
    max_speed_m_s: np.ndarray


class Beliefs:
    def __init__(self, site: Site, cells: Cells, calibration: Calibration, tags: TagSlots) -> None:
        self._calibration = calibration
        self._motion = random_walk(site, cells)
        carried = calibration.places(cells.place_m, site.tag_height_m, cells.floor)
        self.losses_db = calibration.losses_db(carried)
        self.shadows_db = calibration.shadows_db(carried)
        self.silence = Silence(site, calibration, carried, self.losses_db, self.shadows_db)
        self._cells = CellTables(
            places=carried,
            height_m=site.tag_height_m,
            losses_db=self.losses_db,
            shadows_db=self.shadows_db,
            blur_m=(BLUR_SHARE * np.sqrt(cells.area_m2)).astype(single),
            zone=cells.zone,
            inside_count=cells.inside_count,
            searched=np.array(
                [_near(anchor, calibration, cells, carried, self.losses_db) for anchor in range(len(site.anchors))]
            ),
        )
        self._beam = Beam.empty(len(cells.floor))
        self._shares = np.zeros(max(len(site.zones), len(site.floors), 2) + 1)
        self._tags = _Tags(
            states=np.zeros(tags.capacity, _TAG_STATE),
            cells=np.zeros((tags.capacity, KEPT_CELLS), np.int32),
            belief=np.zeros((tags.capacity, POWER_COUNT, KEPT_CELLS), single),
            zones=np.zeros((tags.capacity, LISTED_ZONES), np.int64),
            zone_shares=np.zeros((tags.capacity, LISTED_ZONES)),
            height_m=tags.height_m,
            max_speed_m_s=tags.max_speed_m_s,
        )

    def restore(self, slot: int, floor: int, zone: int, sighting: Sighting) -> None:
        """Believe that a tag is still about where an earlier run last had it, in that zone."""
        cells = self._cells
        near = np.flatnonzero(cells.places[FLOOR, : cells.inside_count] == floor)
        if (cells.zone[near] == zone).any():
            near = near[cells.zone[near] == zone]
        place_m = np.array([sighting.x_m, sighting.y_m]) - self._calibration.origin_m
        distance_m2 = ((cells.places[:Z, near].T - place_m) ** 2).sum(axis=1)
        kept = _highest(-distance_m2, KEPT_CELLS)
        mass = np.exp((distance_m2.min() - distance_m2[kept]) / (sighting.accuracy_m**2 + 1e-6))
        self._tags.cells[slot, : len(kept)] = near[kept]
        self._tags.belief[slot, :, : len(kept)] = np.outer(_NEW_POWERS, mass / mass.sum())
        self._tags.states[slot] = 0
        for name, value in (("cell_count", len(kept)), ("floor", floor), ("restored", True)):
            self._tags.states[name][slot] = value

    def take_over(self, earlier: "Beliefs", handover: Handover) -> None:
        """A tag whose floor has gone begins again."""
        new, old, slots = self._tags, earlier._tags, handover.new_slots
        handover.copy((new.states, new.belief, new.zone_shares), (old.states, old.belief, old.zone_shares))
        new.cells[slots] = handover.of.cell[old.cells[handover.old_slots]]
        zones = old.zones[handover.old_slots]
        new.zones[slots] = np.where(zones < 0, zones, handover.of.zone[zones.clip(NOWHERE)])
        new.states["x_m"][slots] += handover.of.shift_m[0]
        new.states["y_m"][slots] += handover.of.shift_m[1]
        floor = handover.of.floor[new.states["floor"][slots]]
        new.states["floor"][slots] = floor.clip(0)
        new.states["cell_count"][slots[floor == NOWHERE]] = 0

    def let_go(self, slot: int) -> None:
        """Undo `restore`. Any other belief lapses by itself."""
        self._tags.states["restored"][slot] = False

    def update(self, window: Window, evidence: Evidence) -> Whereabouts:
        due_rows = _due_rows(
            window.slots, window.elapsed_s, window.pace, evidence.starts, evidence.has_interval, self._tags.states
        )
        if len(due_rows):
            radio = (self._calibration.rows, self.silence.table)
            _update(
                due_rows,
                window.slots,
                evidence,
                self._tags,
                self._cells,
                self._motion,
                *radio,
                self._beam,
                self._shares,
            )
        return Whereabouts(*_whereabouts(window.slots, self._tags.states, self._tags.zones, self._tags.zone_shares))


def _near(anchor: int, calibration: Calibration, cells: Cells, places: np.ndarray, losses_db: np.ndarray) -> np.ndarray:
    """The cells inside that an anchor hears best, and those outside that look largest from it."""
    level_dbm = predict(calibration.rows[anchor], places)[:, RSSI] - (losses_db[anchor] if len(losses_db) else 0)
    outside = slice(cells.inside_count, None)
    distance_m2 = ((places[:FLOOR, outside].T - calibration.rows[anchor, :FLOOR]) ** 2).sum(axis=1)
    inside_cells = _highest(level_dbm[: cells.inside_count], SEARCHED_INSIDE)
    outside_cells = _highest(cells.area_m2[outside] / (distance_m2 + 1), SEARCHED_OUTSIDE) + cells.inside_count
    return np.concatenate([inside_cells, outside_cells]).astype(np.int32)


def _highest(values: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(-values, count)[:count] if len(values) > count else np.arange(len(values))


@kernel
def _due_rows(
    slots: np.ndarray,
    elapsed_s: np.ndarray,
    pace: np.ndarray,
    link_starts: np.ndarray,
    has_interval: np.ndarray,
    states: np.ndarray,
) -> np.ndarray:
    """The rows whose belief wants an update. One that must begin again is left with no cells."""
    rows = np.empty(len(slots), np.int64)
    count = 0
    for row in range(len(slots)):
        state = states[slots[row]]
        link_count = link_starts[row + 1] - link_starts[row]
        resumed = state.restored and math.isinf(elapsed_s[row])
        state.waited_s += 1.0 if resumed else elapsed_s[row]
        state.age_s += 0.0 if resumed else elapsed_s[row]
        state.pace = pace[row]
        if math.isinf(elapsed_s[row]):  # another tag had this slot
            state.usual_db = 0.0
            state.usual_seen_s = 0.0
        if elapsed_s[row] > LOST_S and not resumed:
            state.age_s = 0.0
            state.settled = state.restored = False
            state.cell_count = 0
        # Until every anchor has had its turn, the belief is only a first guess, and is made again from all that is
        # heard.
        settled = has_interval[row] and state.age_s >= (SETTLING_S if state.pace == 1 else UPDATE_EVERY_S)
        is_due = state.cell_count == 0 or state.waited_s * state.pace >= UPDATE_EVERY_S
        if not (state.settled or state.restored) and (is_due or link_count > 1.4 * state.link_count):
            state.cell_count = 0
            is_due = True
        if is_due:
            state.settled = settled
            state.link_count = link_count
            rows[count] = row
            count += 1
    return rows[:count]


@kernel
def _whereabouts(
    slots: np.ndarray, states: np.ndarray, all_zones: np.ndarray, all_shares: np.ndarray
) -> Tuple[np.ndarray, ...]:
    inside = np.empty(len(slots), np.bool_)
    floor = np.empty(len(slots), np.int64)
    zones = np.empty((len(slots), LISTED_ZONES), np.int64)
    zone_shares = np.empty((len(slots), LISTED_ZONES))
    silent = np.empty(len(slots))
    place_m = np.empty((len(slots), 2))
    sd_m = np.empty(len(slots))
    near_sd_m = np.empty(len(slots))
    doubt_m = np.empty(len(slots))
    power_db = np.empty(len(slots))
    for row in range(len(slots)):
        state = states[slots[row]]
        inside[row] = not state.outside
        floor[row] = state.floor
        for rank in range(LISTED_ZONES):
            zones[row, rank] = all_zones[slots[row], rank]
            zone_shares[row, rank] = all_shares[slots[row], rank]
        silent[row] = state.silent_share
        place_m[row, 0] = state.x_m
        place_m[row, 1] = state.y_m
        sd_m[row] = state.sd_m
        near_sd_m[row] = state.near_sd_m
        doubt_m[row] = state.doubt_m
        power_db[row] = state.power_db
    return inside, floor, zones, zone_shares, silent, place_m, sd_m, near_sd_m, doubt_m, power_db


@entry_kernel
def _update(
    rows: np.ndarray,
    slots: np.ndarray,
    evidence: Evidence,
    tags: _Tags,
    cells: CellTables,
    motion: Motion,
    anchors: np.ndarray,
    silence: SilenceTable,
    beam: Beam,
    shares: np.ndarray,
) -> None:
    power_bits = np.empty(POWER_COUNT, single)
    cell_bits = np.zeros(len(beam.cells), single)
    labels = np.empty(len(beam.cells), np.int64)
    for row in rows:
        slot = slots[row]
        state = tags.states[slot]
        is_new = state.cell_count == 0
        elapsed_s = 1.0 if is_new else state.waited_s
        afresh = is_new or evidence.averaged[row]
        count = 0 if afresh else state.cell_count
        state.waited_s = 0.0
        beams.load(beam, tags.cells[slot], tags.belief[slot], count)

        if not afresh:
            steps = min(elapsed_s * (tags.max_speed_m_s[slot] / WALKER_M_S) ** 2, MOST_STEPS)
            step_count = max(int(steps + 0.7), 1)
            for _ in range(step_count):
                count = beams.move(beam, count, motion, min(steps / step_count, 1.0))
        state.search_in_s -= elapsed_s * state.pace
        searching = afresh or state.search_in_s <= 0
        if searching:
            state.search_in_s = SEARCH_EVERY_S * (0.5 + slot % 8 / 8 if is_new else 1.0)  # so that tags take turns
            jump_share = JUMP_SHARE + SLOW_JUMP_SHARE * min(elapsed_s, 1.0) * min((state.pace - 1) / SLOW_PACE, 1.0)
            jump_share += RESTART_JUMP_SHARE if state.restored and not state.settled else 0.0
            beams.change_power(beam, count, _NEW_POWERS, POWER_CHANGE_SHARE)
            count = beams.scatter(
                beam, count, cells.searched[_loudest(evidence, row)], motion.prior, _NEW_POWERS, jump_share
            )

        state.silent_share = silent_share(silence, evidence, row) if state.settled else 0.0
        heed_silence = state.silent_share > 0
        beams.weigh(beam, count, cells, anchors, silence, heed_silence, evidence, row, tags.height_m[slot])
        unsettled = 1 / (1 + state.usual_seen_s / POWER_SETTLE_S)
        variance_db2 = USUAL_POWER_SD_DB**2 + unsettled * (NEW_POWER_SD_DB**2 - USUAL_POWER_SD_DB**2)
        for power in range(POWER_COUNT):
            power_bits[power] = -((POWERS_DB[power] - state.usual_db) ** 2) / (2 * math.log(2) * variance_db2)
        sharp = azimuth_count(evidence, row) >= SHARP_AZIMUTHS
        outside_bits = SHARP_OUTSIDE_BITS if sharp else OUTSIDE_BITS
        for column in range(count):
            cell_bits[column] = -outside_bits if beam.cells[column] >= cells.inside_count else 0.0
        looks_per_s = SHARP_LOOKS_PER_S if sharp else MAPPED_LOOKS_PER_S if len(cells.shadows_db) else LOOKS_PER_S
        looks = MEAN_LOOKS if evidence.averaged[row] else looks_per_s * min(elapsed_s, LONGEST_LOOK_S)
        beams.believe(beam, count, power_bits, cell_bits, looks)

        odds = 1.0 if is_new and (state.settled or state.usual_seen_s < UPDATE_EVERY_S) else CHANGE_ODDS
        earlier_floor = state.floor
        held_share = _decide(state, beam, count, cells, odds, labels, shares)
        # What is left on a floor that the tag seems to have left says little about its rooms.
        if held_share > 0.5 or state.floor != earlier_floor or not state.settled or is_new:
            _list_zones(state.floor, beam, count, cells, labels, shares, tags.zones[slot], tags.zone_shares[slot])
        _learn_power(state, beam, count, cells.inside_count, min(elapsed_s, LONGEST_LOOK_S) if state.settled else 1e-3)
        if searching:
            faint = min(state.usual_db, state.power_db) < FAINT_DB
            state.doubt_m = _doubt_m(state, beam, count, cells, motion.prior, cell_bits) if faint else 0.0
        state.cell_count = beams.store(beam, count, tags.cells[slot], tags.belief[slot])


@inner_kernel
def _loudest(evidence: Evidence, row: int) -> int:
    """The anchor; the first, if none gave an RSSI."""
    best = evidence.starts[row]
    for link in range(best + 1, evidence.starts[row + 1]):
        if evidence.measured[link, RSSI] > evidence.measured[best, RSSI] or math.isnan(evidence.measured[best, RSSI]):
            best = link
    return evidence.anchor[best]


@inner_kernel
def _learn_power(state: Any, beam: Beam, count: int, inside_count: int, elapsed_s: float) -> None:
    """The usual power is learnt only as far as the tag is inside, or one that left would soon pass for a faint one."""
    inside = 0.0
    inside_db = 0.0
    state.power_db = 0.0
    for column in range(count):
        sum_db = single(0)
        for power in range(POWER_COUNT):
            if beam.alive[power]:
                sum_db += beam.belief[power, column] * POWERS_DB[power]
        state.power_db += sum_db
        if beam.cells[column] < inside_count:
            inside += beam.mass[column]
            inside_db += sum_db
    state.usual_seen_s = min(state.usual_seen_s + inside * elapsed_s + 1e-9, POWER_MEMORY_S)
    state.usual_db += (inside_db - inside * state.usual_db) * elapsed_s / state.usual_seen_s


_EXCLUDED = -2  # the label of a cell that an earlier choice has ruled out


@inner_kernel
def _decide(
    state: Any, beam: Beam, count: int, cells: CellTables, odds: float, labels: np.ndarray, shares: np.ndarray
) -> float:
    """Choose inside or outside, and then the floor; and sum up the belief about that choice. Returns its share."""
    for column in range(count):
        labels[column] = beam.cells[column] >= cells.inside_count
    state.outside = _choose(state.outside, odds, labels, beam.mass, count, shares)
    for column in range(count):
        labels[column] = cells.places[FLOOR, beam.cells[column]] if labels[column] == state.outside else _EXCLUDED
    state.floor = _choose(state.floor, odds, labels, beam.mass, count, shares)

    total = x_m = y_m = 0.0
    for column in range(count):
        if labels[column] == state.floor:
            total += beam.mass[column]
            x_m += beam.mass[column] * cells.places[X, beam.cells[column]]
            y_m += beam.mass[column] * cells.places[Y, beam.cells[column]]
    state.x_m = x_m / total
    state.y_m = y_m / total
    variance_m2 = near_m2 = 0.0
    for column in range(count):
        share_m2 = beam.mass[column] * _squared_distance_m2(state, cells, beam.cells[column])
        variance_m2 += share_m2
        near_m2 += share_m2 if labels[column] == state.floor else 0.0
    state.near_sd_m = math.sqrt(near_m2 / total)
    state.sd_m = math.sqrt(variance_m2)
    return total


@inner_kernel
def _list_zones(
    floor: int,
    beam: Beam,
    count: int,
    cells: CellTables,
    labels: np.ndarray,
    shares: np.ndarray,
    zones: np.ndarray,
    zone_shares: np.ndarray,
) -> None:
    """Fill in the last two for the cells that have this floor as their label. `shares` is 0 before and after."""
    total = 0.0
    for column in range(count):
        if labels[column] == floor:
            shares[cells.zone[beam.cells[column]]] += beam.mass[column]
            total += beam.mass[column]
    zones.fill(_EXCLUDED)
    zone_shares.fill(0.0)
    for column in range(count):
        zone = cells.zone[beam.cells[column]]
        share = shares[zone] / total
        shares[zone] = 0.0
        for rank in range(LISTED_ZONES):  # an insertion, which passes the loser down
            if share > zone_shares[rank]:
                zone, zones[rank] = zones[rank], zone
                share, zone_shares[rank] = zone_shares[rank], share


@inner_kernel
def _choose(held: int, odds: float, labels: np.ndarray, mass: np.ndarray, count: int, shares: np.ndarray) -> int:
    """The label with the most belief, if that beats the held one's by these odds. `shares` is 0 before and after."""
    best = held
    for column in range(count):
        if labels[column] != _EXCLUDED:
            shares[labels[column]] += mass[column]
            if shares[labels[column]] > shares[best]:
                best = labels[column]
    chosen = best if shares[best] > odds * shares[held] else held
    for column in range(count):
        shares[max(labels[column], NOWHERE)] = 0.0
    return chosen


@inner_kernel
def _squared_distance_m2(state: Any, cells: CellTables, cell: int) -> float:
    """The mean, from the belief's place to a tag in this cell."""
    dx_m = cells.places[X, cell] - state.x_m
    dy_m = cells.places[Y, cell] - state.y_m
    return dx_m * dx_m + dy_m * dy_m + cells.blur_m[cell] ** 2


@inner_kernel
def _doubt_m(state: Any, beam: Beam, count: int, cells: CellTables, prior: np.ndarray, cell_bits: np.ndarray) -> float:
    """How far outside a tag of ordinary power would be, by one look at the evidence; 0 if it is hardly outside."""
    best_bits = -math.inf
    for power in range(POWER_COUNT):
        for column in range(count):
            best_bits = max(best_bits, beam.bits[power, column])
    total = outside = outside_m2 = 1e-300
    for column in range(count):
        cell = beam.cells[column]
        chance = 0.0
        for power in range(POWER_COUNT):
            chance += _ORDINARY_POWERS[power] * exp2(single(beam.bits[power, column] - best_bits + cell_bits[column]))
        chance *= prior[cell]
        total += chance
        if cell >= cells.inside_count:
            outside += chance
            outside_m2 += chance * _squared_distance_m2(state, cells, cell)
    return math.sqrt(outside_m2 / outside) if outside > DOUBT_SHARE * total else 0.0
