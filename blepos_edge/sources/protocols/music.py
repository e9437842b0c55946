"""Azimuth and elevation from the IQ samples of a constant tone, by MUSIC, for Silicon Labs' 4 x 4 arrays.

With one source, the MUSIC spectrum 1 / |En' a|^2 equals 1 / (16 - |u' a|^2), where u is the covariance's main
eigenvector. So its peak is that of |u' a|^2. A plane wave's phase rises evenly along rows and along columns, which
makes the search two small DFTs over those slopes and a few Newton steps, whatever the channel.
"""

import cmath
import math
from typing import Dict, NamedTuple, Tuple

import numpy as np

from blepos_edge.base.jit import kernel

# Specified: a tone of 160 us in 1 us slots has this many samples, of which the first are all from one antenna.
SAMPLE_COUNT = 82
REFERENCE_COUNT = 8
SIDE = 4  # Physical: the patches along a side of the array.
SNAPSHOTS = 4  # How often each patch is sampled.

SLOPE_STEPS = 12  # Of the coarse search over a full turn. The main lobe is six steps wide.
LEAST_QUALITY = 0.28  # Tuned (benchmarks/papers/music.py): pure noise stays below this.

# Near the board's plane the slopes hardly change with elevation, and reflections often make them steeper than any
# direction could. So elevation is the mean of its posterior, given this error in its cosine.
COSINE_ERROR = 0.04  # Tuned (benchmarks/papers/music.py).
_COSINES = np.linspace(0, 1.5, 301)
_ELEVATIONS_DEG = np.arange(0.25, 90, 0.5)
_WEIGHTS = (1 + ((_COSINES[:, None] - np.cos(np.radians(_ELEVATIONS_DEG))) / COSINE_ERROR) ** 2 / 8) ** -20
_ELEVATION_OF_COSINE_DEG = (_WEIGHTS * _ELEVATIONS_DEG).sum(axis=1) / _WEIGHTS.sum(axis=1)


class Array(NamedTuple):
    pattern: bytes  # the order in which the board switches its antennas
    samples: np.ndarray  # (SNAPSHOTS, patches): which sample each patch has in each snapshot


_PATCHES = np.arange(SIDE * SIDE)
ARRAYS: Dict[str, Array] = {
    "BRD4191A": Array(  # a reference, then the vertical and the horizontal feed of each patch
        bytes.fromhex(
            "28 02 03 00 01 0E 0F 0C 0D 04 05 08 18 14 15 0A 0B 06 07 16 17 10 11 13 12 09 19 1A 1B 1C 1D 1F 1E"
        ),
        np.array([8, 9, 41, 42])[:, None] + 2 * _PATCHES,
    ),
    "BRD4185A": Array(bytes(range(16)), np.array([7, 23, 39, 55])[:, None] + _PATCHES),
}
SAMPLE_TIMES_US = np.array([n if n < REFERENCE_COUNT else 2 * n - 7 for n in range(SAMPLE_COUNT)])


def phase_per_patch_rad(channel: np.ndarray, spacing_mm: float) -> np.ndarray:
    """How much the phase changes from one patch to the next for a wave that runs along the row."""
    megahertz = np.select(
        [channel < 11, channel < 37, channel == 37, channel == 38],
        [2404 + 2 * channel, 2406 + 2 * channel, 2402, 2426],
        2480,
    )
    return 2 * np.pi * megahertz * spacing_mm / 299_792.458


def estimate(iq: np.ndarray, channel: np.ndarray, array: Array, spacing_mm: float) -> Tuple[np.ndarray, np.ndarray]:
    """Polar angles in degrees, (packets, 2), and each packet's quality: the share of its power that is one plane wave.

    iq: int8 (packets, 2 * SAMPLE_COUNT). Angles are NaN for a packet below LEAST_QUALITY.
    """
    along_row, along_column, quality = _slopes(iq, array.samples, len(array.pattern), SAMPLE_TIMES_US).T
    cosines = np.hypot(along_row, along_column) / phase_per_patch_rad(channel, spacing_mm)
    azimuth_deg = np.degrees(np.arctan2(along_column, -along_row))
    angles_deg = np.column_stack([azimuth_deg, np.interp(cosines, _COSINES, _ELEVATION_OF_COSINE_DEG)])
    angles_deg[quality < LEAST_QUALITY] = np.nan
    return angles_deg, quality


@kernel
def _unturn(z: np.ndarray, period: int, times_us: np.ndarray) -> None:
    """Take the tone's own rotation out of a packet's samples, in place.

    The reference samples give it roughly, and samples one pattern apart, which share an antenna, give it finely.
    """
    near = far = again = 0j  # the autocorrelation at lags of 1 us, 5 us and one pattern
    for n in range(REFERENCE_COUNT - 1):
        near += z[n + 1] * z[n].conjugate()
    for n in range(REFERENCE_COUNT - 5):
        far += z[n + 5] * z[n].conjugate()
    for n in range(REFERENCE_COUNT - 1, SAMPLE_COUNT - period):
        again += z[n + period] * z[n].conjugate()
    rate = cmath.phase(near)
    rate += cmath.phase(far * cmath.rect(1.0, -5 * rate)) / 5
    rate += cmath.phase(again * cmath.rect(1.0, -2 * period * rate)) / (2 * period)
    step = cmath.rect(1.0, -rate)
    turn = 1 + 0j
    for n in range(1, SAMPLE_COUNT):
        turn *= step if times_us[n] - times_us[n - 1] == 1 else step * step
        z[n] *= turn


@kernel
def _main_eigenvector(z: np.ndarray, samples: np.ndarray, gram: np.ndarray, u: np.ndarray) -> float:
    """Fill `u` with the covariance's main eigenvector, scaled by the root of its eigenvalue. Returns the total power.

    It comes from the snapshots' 4 x 4 Gram matrix, which has the same eigenvalues. Squaring that matrix again and
    again leaves only its main eigenvector in every column. `gram` is (2, 4, 4) scratch.
    """
    power = 1e-9
    for s in range(SNAPSHOTS):
        for t in range(s + 1):
            total = 0j
            for patch in range(SIDE * SIDE):
                total += z[samples[s, patch]].conjugate() * z[samples[t, patch]]
            gram[0, s, t] = total
            gram[0, t, s] = total.conjugate()
        power += gram[0, s, s].real
    for turn in range(4):
        old = turn % 2
        scale = 1 / power**2 if turn == 0 else 1.0  # brings the eigenvalues below 1
        for s in range(SNAPSHOTS):
            for t in range(SNAPSHOTS):
                total = 0j
                for k in range(SNAPSHOTS):
                    total += gram[old, s, k] * gram[old, k, t]
                gram[1 - old, s, t] = total * scale
    column = 0  # the one with the largest diagonal holds the most of the eigenvector
    norm = 1e-300
    for s in range(SNAPSHOTS):
        if gram[0, s, s].real > gram[0, column, column].real:
            column = s
    for s in range(SNAPSHOTS):
        norm += gram[0, s, column].real ** 2 + gram[0, s, column].imag ** 2
    for patch in range(SIDE * SIDE):
        total = 0j
        for s in range(SNAPSHOTS):
            total += z[samples[s, patch]] * gram[0, s, column]
        u[patch] = total * (1 / math.sqrt(norm))
    return power


@kernel
def _coarse_peak(u: np.ndarray, twiddles: np.ndarray, rows: np.ndarray) -> Tuple[float, float]:
    """The slopes along a row and along a column at which |u' a| is highest on the coarse grid. `rows` is scratch."""
    best = -1.0
    best_p = best_q = 0
    for p in range(SLOPE_STEPS):
        for r in range(SIDE):
            rows[r] = 0j
            for c in range(SIDE):
                rows[r] += u[SIDE * r + c] * twiddles[p, c]
        for q in range(SLOPE_STEPS):
            total = 0j
            for r in range(SIDE):
                total += rows[r] * twiddles[q, r]
            height = total.real**2 + total.imag**2
            if height > best:
                best = height
                best_p, best_q = p, q
    return 2 * math.pi * best_p / SLOPE_STEPS, 2 * math.pi * best_q / SLOPE_STEPS


@kernel
def _climb(u: np.ndarray, p: float, q: float) -> Tuple[float, float, float]:
    """From the coarse peak to the true one, with a plane wave's curvature in Newton's steps. Also returns |u' a|^2."""
    height = 0.0
    for _ in range(4):
        total = by_p = by_q = 0j  # u' a, and its derivatives by the two slopes, but for a factor of -j
        column_step = cmath.rect(1.0, -p)
        row_step = cmath.rect(1.0, -q)
        row_turn = 1 + 0j
        for r in range(SIDE):
            turn = row_turn
            for c in range(SIDE):
                term = u[SIDE * r + c] * turn
                total += term
                by_p += c * term
                by_q += r * term
                turn *= column_step
            row_turn *= row_step
        height = total.real**2 + total.imag**2 + 1e-30
        curvature = height * (SIDE * SIDE - 1) / 12
        p += (by_p * total.conjugate()).imag / curvature
        q += (by_q * total.conjugate()).imag / curvature
    return (p + math.pi) % (2 * math.pi) - math.pi, (q + math.pi) % (2 * math.pi) - math.pi, height


@kernel
def _slopes(iq: np.ndarray, samples: np.ndarray, period: int, times_us: np.ndarray) -> np.ndarray:
    """For each packet: the phase's slope along a row and along a column in radians a patch, and the quality."""
    found = np.empty((len(iq), 3))
    z = np.empty(SAMPLE_COUNT, np.complex128)
    u = np.empty(SIDE * SIDE, np.complex128)
    rows = np.empty(SIDE, np.complex128)
    gram = np.empty((2, SNAPSHOTS, SNAPSHOTS), np.complex128)
    twiddles = np.empty((SLOPE_STEPS, SIDE), np.complex128)
    for step in range(SLOPE_STEPS):
        for place in range(SIDE):
            twiddles[step, place] = cmath.rect(1.0, -2 * math.pi * step * place / SLOPE_STEPS)
    for packet in range(len(iq)):
        for n in range(SAMPLE_COUNT):
            z[n] = complex(iq[packet, 2 * n], iq[packet, 2 * n + 1])
        _unturn(z, period, times_us)
        power = _main_eigenvector(z, samples, gram, u)
        p, q = _coarse_peak(u, twiddles, rows)
        p, q, height = _climb(u, p, q)
        found[packet, 0] = p
        found[packet, 1] = q
        found[packet, 2] = height / (SIDE * SIDE * power)
    return found
