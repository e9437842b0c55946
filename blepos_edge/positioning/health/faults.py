"""The faults that an anchor can have, and how much one sighting of a tag speaks for each.

A faulty anchor pulls the position its way, which hides much of its own residual. So the position is not taken as known.
A fault's score is a log Bayes factor, with the tag's place summed out over a lattice:

    score = log2 (sum over places of p(z | place, fault) / sum over places of p(z | place, no fault))
"""

import math
from typing import NamedTuple, Optional, Tuple

import numpy as np

from blepos_edge.base.jit import entry_kernel, inner_kernel
from blepos_edge.base.simd import exp2, single
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI
from blepos_edge.positioning.links import SHARP_AZIMUTHS
from blepos_edge.positioning.methods.posterior import Heard, Lattice, posterior
from blepos_edge.radio.likelihood import add_angle_bits, angle_spread
from blepos_edge.radio.model import AXES, CONVENTION, predict_angles
from blepos_edge.radio.obstacles import Obstacles, X, Y, obstruct

FORWARD, RIGHT, UP = range(3)  # an anchor's axes
GAIN_DB = 20.0  # of the faults of RSSI; so one of over half as much is found
# Physical: a place and a power are three unknowns. The other anchors must fix them, and leave something over.
LEAST_OTHERS = 3  # measurements besides the suspect's
# Physical: an angle that is even over 120 degrees, against the peak of a Student-t of 15.
RANDOM_ANGLE_BITS = -1.5


class Fault(NamedTuple):
    finding: str
    turn: np.ndarray = np.eye(3)  # takes the axes that were entered to the true ones
    slight_about: Optional[int] = None  # the axis of a turn of under 60 degrees


def _turned(axis: int, angle_deg: float) -> Fault:
    cosine, sine = math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg))
    turn = np.roll([[1, 0, 0], [0, cosine, -sine], [0, sine, cosine]], axis, (0, 1))
    return Fault(
        f"its angles fit the others' only if it is turned by about {abs(angle_deg)} degrees",
        turn,
        axis if abs(angle_deg) < 60 else None,
    )


TURNS = (
    *(_turned(UP, angle_deg) for angle_deg in (30, -30, 55, -55, 90, -90)),
    *(_turned(FORWARD, angle_deg) for angle_deg in (30, -30, 60, -60, 90, -90, 135, -135, 180)),
    *(_turned(RIGHT, angle_deg) for angle_deg in (40, -40, 90, -90)),
    Fault("its azimuth is mirrored", np.diag([1.0, -1, 1])),
    Fault("its angles are mirrored, up for down", np.diag([1.0, 1, -1])),
)
FAULTS = (
    *TURNS,
    Fault("its angles have nothing to do with where the others put the tags"),
    Fault(f"its RSSI is about {GAIN_DB:.0f} dB lower than the others imply"),
    Fault(f"its RSSI is about {GAIN_DB:.0f} dB higher than the others imply"),
)
RANDOM, QUIET, LOUD = range(len(TURNS), len(FAULTS))
FAULT_COUNT = len(FAULTS)
_TURNS = np.array([fault.turn for fault in TURNS])


class Sighting(NamedTuple):
    """One tag at one time. The arrays have a row for each anchor that takes part."""

    anchor: np.ndarray
    measured: np.ndarray
    variance: np.ndarray
    trusted: np.ndarray  # false for an anchor that is set aside: it is judged, and has no say about the others
    prior_bits: np.ndarray  # of each point of the lattice
    power_db: float
    power_variance_db2: float


class Scores(NamedTuple):
    """NaN where the sighting cannot tell."""

    faults: np.ndarray  # (anchors, faults)
    swaps: np.ndarray  # (anchors, anchors), above the diagonal: for each having the other's measurements
    rank_if_quiet: np.ndarray  # how many anchors would be nearer to the tag, if this one had the fault QUIET


def score(sighting: Sighting, anchors: np.ndarray, obstacles: Obstacles, lattice: Lattice) -> Scores:
    """The lattice's places must have been laid."""
    return Scores(*_score(sighting, anchors, obstacles, lattice))


@entry_kernel
def _score(sighting: Sighting, anchors: np.ndarray, obstacles: Obstacles, lattice: Lattice) -> Tuple[np.ndarray, ...]:
    count = len(sighting.anchor)
    faults = np.full((count, FAULT_COUNT), np.nan)
    swaps = np.full((count, count), np.nan)
    rank_if_quiet = np.zeros(count, np.int64)
    measured = np.empty_like(sighting.measured)
    no_losses_db = np.empty((0, 0), np.uint8)
    no_shadows_db = np.empty((0, 0), np.int8)
    heard = Heard(
        sighting.anchor,
        measured,
        sighting.variance,
        count >= SHARP_AZIMUTHS,
        sighting.power_db,
        sighting.power_variance_db2,
        no_losses_db,
        no_shadows_db,
    )

    for link in range(count):
        if _admit(sighting, link, link, measured) < LEAST_OTHERS:
            continue
        sound_bits = _total_bits(heard, sighting, anchors, obstacles, lattice)[0]
        if not math.isnan(measured[link, RSSI]):
            for fault, gain_db in ((QUIET, -GAIN_DB), (LOUD, GAIN_DB)):
                measured[link, RSSI] = sighting.measured[link, RSSI] - gain_db
                bits, x_m, y_m = _total_bits(heard, sighting, anchors, obstacles, lattice)
                faults[link, fault] = bits - sound_bits
                if fault == QUIET:
                    rank_if_quiet[link] = _nearer_count(sighting.anchor, link, anchors, x_m, y_m)
            measured[link, RSSI] = sighting.measured[link, RSSI]
        if not math.isnan(measured[link, AZIMUTH]):
            measured[link, AZIMUTH] = measured[link, ELEVATION] = math.nan
            _total_bits(heard, sighting, anchors, obstacles, lattice)  # which leaves the others' posterior
            _score_turns(sighting, link, anchors, obstacles, lattice, faults[link])

        for other in range(link + 1, count):
            alike = anchors[sighting.anchor[link], CONVENTION] == anchors[sighting.anchor[other], CONVENTION]
            if alike and _admit(sighting, link, other, measured) >= LEAST_OTHERS:
                both_sound_bits = sound_bits
                if not sighting.trusted[other]:
                    both_sound_bits = _total_bits(heard, sighting, anchors, obstacles, lattice)[0]
                for kind in range(3):
                    measured[link, kind], measured[other, kind] = measured[other, kind], measured[link, kind]
                swaps[link, other] = _total_bits(heard, sighting, anchors, obstacles, lattice)[0] - both_sound_bits
    return faults, swaps, rank_if_quiet


@inner_kernel
def _admit(sighting: Sighting, first: int, second: int, measured: np.ndarray) -> int:
    """Fill in `measured` for these two links and the trusted ones. Returns how many measurements those others have."""
    others = 0
    for link in range(len(measured)):
        suspect = link == first or link == second
        for kind in range(3):
            measured[link, kind] = sighting.measured[link, kind] if suspect or sighting.trusted[link] else math.nan
            others += not suspect and not math.isnan(measured[link, kind])
    return others


@inner_kernel
def _total_bits(
    heard: Heard, sighting: Sighting, anchors: np.ndarray, obstacles: Obstacles, lattice: Lattice
) -> Tuple[float, float, float]:
    """The logarithm of the sum over places, and the posterior's mean."""
    for point in range(len(sighting.prior_bits)):
        lattice.bits[point] = sighting.prior_bits[point]
    moments = posterior(heard, anchors, obstacles, lattice, len(sighting.prior_bits))
    return moments.total_bits, moments.x_m, moments.y_m


@inner_kernel
def _nearer_count(indices: np.ndarray, link: int, anchors: np.ndarray, x_m: float, y_m: float) -> int:
    own_m = math.hypot(anchors[indices[link], X] - x_m, anchors[indices[link], Y] - y_m)
    count = 0
    for index in indices:
        count += math.hypot(anchors[index, X] - x_m, anchors[index, Y] - y_m) < own_m
    return count


@inner_kernel
def _score_turns(
    sighting: Sighting, link: int, anchors: np.ndarray, obstacles: Obstacles, lattice: Lattice, scores: np.ndarray
) -> None:
    """Fill in the scores of the faults of one link's angles. The lattice holds the posterior without them."""
    count = len(sighting.prior_bits)
    entered = anchors[sighting.anchor[link]]
    spread = lattice.scratch[0]
    obstruct(obstacles, sighting.anchor[link], entered, lattice.places, count, spread)
    for point in range(count):
        spread[point] = angle_spread(spread[point])
    sound_bits = _predictive_bits(sighting, link, entered, lattice)
    turned = lattice.scratch[2]
    for field in range(len(entered)):
        turned[field] = entered[field]
    for fault in range(len(_TURNS)):
        for axis in range(3):
            for part in range(3):
                turned[AXES + 3 * axis + part] = 0
                for source in range(3):
                    turned[AXES + 3 * axis + part] += _TURNS[fault, axis, source] * entered[AXES + 3 * source + part]
        scores[fault] = _predictive_bits(sighting, link, turned, lattice) - sound_bits
    angle_count = 1 if math.isnan(sighting.measured[link, ELEVATION]) else 2
    scores[RANDOM] = angle_count * RANDOM_ANGLE_BITS - sound_bits


@inner_kernel
def _predictive_bits(sighting: Sighting, link: int, anchor: np.ndarray, lattice: Lattice) -> float:
    """The logarithm of the likelihood of a link's angles, averaged over the posterior."""
    count = len(sighting.prior_bits)
    density, spread, bits = lattice.bits, lattice.scratch[0], lattice.scratch[1]
    measured, variance = sighting.measured[link], sighting.variance[link]
    bits.fill(0)
    predict_angles(anchor, lattice.places, count, lattice.predicted)
    sharp = len(sighting.anchor) >= SHARP_AZIMUTHS
    add_angle_bits(
        anchor, measured, variance[AZIMUTH], variance[ELEVATION], sharp, lattice.predicted, spread, count, bits
    )
    for point in range(count):
        bits[point] = exp2(max(bits[point], single(-60))) * density[point]
    weighted = total = 0.0
    for point in range(count):
        weighted += bits[point]
        total += density[point]
    return math.log(weighted / total) / math.log(2)
