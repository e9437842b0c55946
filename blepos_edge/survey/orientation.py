"""Fitting how each anchor hangs, and the noise of its angles, to the looks of a survey that have the true place."""

import itertools
from typing import List, NamedTuple, Optional, Tuple

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from blepos_edge.data.reports import AZIMUTH, RSSI
from blepos_edge.radio import model as radio
from blepos_edge.radio.likelihood import deviance
from blepos_edge.site import Anchor, Site
from blepos_edge.survey.looks import Looks
from blepos_edge.survey.spots import even_chances, spot_numbers

# These are tuned with benchmarks/accuracy.py.
SAMPLE_SIZE = 1500  # looks, drawn evenly over the surveyed places
MIN_SPOTS = 5  # from fewer places, a crooked anchor cannot be told from a reflection
SPOT_M = 1.0  # errors at places this far apart count as independent

# How far an anchor usually is from what was entered. These matter only where the survey says little.
TURN_PRIOR_DEG, TILT_PRIOR_DEG = 30.0, 5.0
CLEARLY_BETTER = 0.75  # an orientation that is a quarter turn or more away must cut the misfit to this share

LARGEST_ERROR_DEG = 45.0  # residuals are clipped here, so that a few wild ones do not make the noise
LEAST_NOISE_DEG = 4.0  # a fit flatters itself, and rooms change
NOISE_PRIOR_SPOTS = 15
LEVEL_DEG = 8.0
POOR_FIT_DEG = 28.0
WRONG_DEG = 15.0  # an entry that is further off is a mistake, and not a slight slant


class Fit(NamedTuple):
    anchor: Anchor  # with the fitted values
    finding: Optional[str] = None  # a mistake in the site file, or a fault, in words


def fit_orientations(site: Site, looks: Looks, min_spots: int = MIN_SPOTS) -> List[Fit]:
    """An anchor without angles, or that heard the tag at too few places, is left as it was."""
    placed = looks.take(looks.has_place)
    if not len(placed.truth_m):
        return [Fit(anchor) for anchor in site.anchors]
    rows = np.random.default_rng(0).choice(len(placed.truth_m), SAMPLE_SIZE, p=even_chances(placed.truth_m))
    sample = placed.take(rows)
    levels_m = np.array([floor.level_m for floor in site.floors])
    fits = []
    for index, anchor in enumerate(site.anchors):
        heights_m = sample.height_m + levels_m[sample.floor] - levels_m[site.floor_of(anchor)]
        fits.append(_fit(anchor, sample.truth_m, sample.measured[:, index], heights_m, min_spots))
    return fits


def _spot_count(places_m: np.ndarray) -> int:
    return int(spot_numbers(places_m, SPOT_M).max()) + 1 if len(places_m) else 0


class _Sample:
    """One anchor's angles, at the places where it gave some. heights_m: above the anchor's floor."""

    def __init__(self, places_m: np.ndarray, measured: np.ndarray, heights_m: np.ndarray) -> None:
        heard = ~np.isnan(measured[:, AZIMUTH:]).all(axis=1)
        self._places_m = places_m[heard]
        self._heights_m = heights_m[heard]
        self._measured = measured[heard]
        self.spot_count = _spot_count(self._places_m)
        self.weight = self.spot_count / max(len(self._places_m), 1)  # makes each spot count as one observation

    def errors(self, anchor: Anchor) -> np.ndarray:
        should = radio.expected([anchor], self._places_m, self._heights_m)
        return (radio.residuals(self._measured[:, None], should) * radio.sharpness([anchor], should))[:, 0, AZIMUTH:]

    def robust_terms(self, anchor: Anchor, scale: np.ndarray) -> np.ndarray:
        """Terms whose squares add up to the deviance, so that least squares maximises the likelihood of `geometry`."""
        errors = np.nan_to_num(self.errors(anchor).astype(float))
        return (np.sign(errors) * np.sqrt(self.weight * deviance(errors, scale))).ravel()

    def noise(self, anchor: Anchor) -> List[Optional[float]]:
        errors = np.ma.masked_invalid(np.minimum(abs(self.errors(anchor)), LARGEST_ERROR_DEG))
        return np.ma.maximum(np.sqrt((errors**2).mean(axis=0)), LEAST_NOISE_DEG).tolist()

    def tempered(self, noise_deg: Optional[float], entered_deg: float) -> Optional[float]:
        """Few spots show few of the reflections, so a noise that is lower than entered is believed only in part."""
        if noise_deg is None or noise_deg > entered_deg:
            return noise_deg
        return float(np.sqrt(np.average([noise_deg**2, entered_deg**2], weights=[self.spot_count, NOISE_PRIOR_SPOTS])))


def _fit(anchor: Anchor, places_m: np.ndarray, measured: np.ndarray, heights_m: np.ndarray, min_spots: int) -> Fit:
    if not anchor.angles:
        return Fit(anchor)
    angles = _Sample(places_m, measured, heights_m)
    if angles.spot_count >= min_spots:
        return Fit(*_fit_orientation(anchor, angles))
    if _spot_count(places_m[~np.isnan(measured[:, RSSI])]) >= min_spots:
        return Fit(anchor, "gave RSSI but next to no angles. Check its receiver, or remove its key angles")
    needs = f"and a fit needs {min_spots}; its orientation is left as it was"
    return Fit(anchor, f"gave angles at {angles.spot_count} places a metre apart, {needs}")


# The scale of the errors that are no reflections.
_ANGLE_SCALE = np.array([radio.AZIMUTH_NOISE_DEG, radio.ELEVATION_NOISE_DEG]) / 2


def _refine(start: Anchor, sample: _Sample) -> Tuple[float, Anchor]:
    """The best orientation near `start`, and its misfit. Turns are about the site's axes, so none is ever locked."""

    def turned(offsets: np.ndarray) -> Anchor:
        return start.with_axes(Rotation.from_rotvec(np.radians(offsets - 100)).apply(start.axes))

    def terms(offsets: np.ndarray) -> np.ndarray:
        prior = (offsets - 100) / [TILT_PRIOR_DEG, TILT_PRIOR_DEG, TURN_PRIOR_DEG]
        return np.append(sample.robust_terms(turned(offsets), _ANGLE_SCALE), prior)

    # The turns are offset by 100 degrees, as the solver's steps are relative and must stay above float32's rounding.
    result = least_squares(terms, np.full(3, 100.0), diff_step=1e-3, ftol=1e-4)
    return result.cost, turned(result.x)


def _fit_orientation(entered: Anchor, sample: _Sample) -> Tuple[Anchor, Optional[str]]:
    cost, fitted = _refine(entered, sample)
    # Every way of hanging it that is a multiple of 45 degrees from the entry; the most promising are refined.
    others = [
        entered._replace(yaw_deg=entered.yaw_deg + yaw, pitch_deg=pitch, roll_deg=entered.roll_deg + roll)
        for pitch in dict.fromkeys([entered.pitch_deg, -entered.pitch_deg, 0.0, -90.0])
        for yaw, roll in itertools.product(range(0, 360, 45), (0, 180, 90, 270) if abs(pitch) < 90 else (0,))
    ]
    others.sort(key=lambda other: np.sum(sample.robust_terms(other, _ANGLE_SCALE) ** 2))
    other_cost, other = min((_refine(other, sample) for other in others[:3]), key=lambda pair: pair[0])
    if other_cost < CLEARLY_BETTER * cost:
        fitted = other
    fitted = _levelled(fitted, entered)
    azimuth_deg, elevation_deg = sample.noise(fitted)
    _, entered_azimuth_deg, entered_elevation_deg = radio.noise(entered)
    fitted = fitted._replace(  # an angle that the survey lacks keeps its entered noise
        azimuth_noise_deg=sample.tempered(azimuth_deg, entered_azimuth_deg) or entered.azimuth_noise_deg,
        elevation_noise_deg=sample.tempered(elevation_deg, entered_elevation_deg) or entered.elevation_noise_deg,
    )
    if (azimuth_deg or 0) > POOR_FIT_DEG:
        unturned = fitted._replace(yaw_deg=entered.yaw_deg, pitch_deg=entered.pitch_deg, roll_deg=entered.roll_deg)
        return unturned, "fits the survey in no orientation. Check its position_m, its angles and its receiver's port"
    return fitted, _describe(entered, fitted)


def _levelled(fitted: Anchor, entered: Anchor) -> Anchor:
    """An anchor that nearly faces the floor, made to face it exactly. A slight tilt would turn yaw and roll wild."""
    if abs(fitted.pitch_deg) < 90 - LEVEL_DEG:
        return fitted
    forward, up = np.array([0, 0, np.sign(fitted.pitch_deg)]), fitted.axes[2] * [1, 1, 0]
    up /= np.linalg.norm(up)
    return fitted._replace(roll_deg=entered.roll_deg).with_axes(np.array([forward, np.cross(forward, up), up]))


def _describe(entered: Anchor, fitted: Anchor) -> Optional[str]:
    """What was wrong with the entered orientation, if it was more than slightly off."""
    if fitted.turn_from_deg(entered) < WRONG_DEG:
        return None
    flat = abs(fitted.pitch_deg) > 60  # its yaw is then where its up points
    if abs(fitted.pitch_deg - entered.pitch_deg) > 45:
        facing = "a wall" if not flat else "the floor" if fitted.pitch_deg < 0 else "the ceiling"
        return f"faces {facing}, but was entered with pitch_deg = {entered.pitch_deg:g}"
    before, after = (anchor.axes[2 if flat else 0] for anchor in (entered, fitted))
    yaw_deg = radio.wrap_deg(np.degrees(np.arctan2(after[1], after[0]) - np.arctan2(before[1], before[0])))
    roll_deg = 0 if flat else abs(radio.wrap_deg(fitted.roll_deg - entered.roll_deg))
    faults = ["is mounted upside down"] if roll_deg > 135 else ["is mounted on its side"] if roll_deg > 45 else []
    if abs(yaw_deg) > 12:
        quarter = 90 * round(abs(yaw_deg) / 90)
        size = f"about {quarter}" if quarter and abs(abs(yaw_deg) - quarter) < 20 else f"{abs(yaw_deg):.0f}"
        faults.append(f"was entered with its yaw {size} degrees off")
    return " and ".join(faults) or f"hangs {fitted.turn_from_deg(entered):.0f} degrees crooked"
