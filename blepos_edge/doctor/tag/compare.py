"""A tag's readings beside those that the calibration expects at a place."""

from typing import NamedTuple, Optional

import numpy as np

from blepos_edge.data.reports import AZIMUTH, RSSI, Reports
from blepos_edge.radio import model as radio
from blepos_edge.radio.calibration import Calibration
from blepos_edge.radio.likelihood import angle_spread, deviance, obstructed_rssi_db2
from blepos_edge.site import Site
from blepos_edge.site.outline import depths_m, random_places

# A reading is remarked on if it is off by more of its usual errors than this. Among many alike, some always are.
ODD_ERRORS, ODD_ERRORS_PER_DOUBLING, FEW_READINGS = 2.0, 0.35, 4  # tuned with benchmarks/diagnoses.py
LEAST_FOR_POWER = 3  # anchors, to tell the tag's power from one anchor's error
SURELY_HEARD_DB = 10.0  # over the sensitivity: two of the usual errors
LEAST_FOR_SILENCE = 3  # reports at the best anchor, for another's silence to be more than a missed packet
TRIED_PLACES = 1000  # in a zone, or round a position
SEARCH_MARGIN_M = 2.0  # beyond a position's radius
LEAST_TO_OUTVOTE = 6  # measurements: twice the unknowns, which are a place and a power
AGREEING_SHARE = 0.5  # of the deviance, that may be left once a dissenter is out. Tuned on simulated rooms.


class Readings(NamedTuple):
    """A row for each anchor."""

    counts: np.ndarray
    measured: np.ndarray  # (anchors, 3), the medians; NaN where there is none


class Comparison(NamedTuple):
    """The arrays have a row for each anchor."""

    place_m: np.ndarray
    floor: int
    readings: Readings
    expected: np.ndarray  # (anchors, 3), for a tag of the usual power
    power_db: float  # by how much the tag is louder than that at all anchors alike; 0 if too few can tell
    residual: np.ndarray  # (anchors, 3), after allowing for that power
    odd: np.ndarray  # (anchors, 3) mask
    missed: np.ndarray  # a mask of those that should have heard it, and did not


class Dissent(NamedTuple):
    anchor: int
    comparison: Comparison  # at the place on which all the others agree


class _Trial(NamedTuple):
    """The arrays have a row for each place that is tried."""

    places_m: np.ndarray
    floor: int
    expected: np.ndarray
    power_db: np.ndarray
    residual: np.ndarray
    errors_off: np.ndarray  # the residuals, in their usual errors
    deviance: np.ndarray  # (places, anchors)


def readings_of(site: Site, reports: Reports) -> Readings:
    measured = np.full((len(site.anchors), 3), np.nan)
    for anchor in np.unique(reports.anchor).tolist():
        for kind, values in enumerate(reports.measured[reports.anchor == anchor].T.astype(float)):
            values = values[~np.isnan(values)]
            if len(values):
                measured[anchor, kind] = _circular_median_deg(values) if kind == AZIMUTH else np.median(values)
    return Readings(np.bincount(reports.anchor, minlength=len(site.anchors)), measured)


def _circular_median_deg(angles_deg: np.ndarray) -> float:
    mean_deg = np.angle(np.exp(1j * np.radians(angles_deg)).sum(), deg=True)
    return float(radio.wrap_deg(mean_deg + np.median(radio.wrap_deg(angles_deg - mean_deg))))


class Comparer:
    def __init__(self, site: Site, calibration: Calibration, readings: Readings, height_m: float) -> None:
        self._site = site
        self._calibration = calibration
        self._readings = readings
        self._height_m = height_m

    def at(self, place_m: np.ndarray, floor: int) -> Comparison:
        return self._comparison(self._try(np.array([place_m], float), floor), 0)

    def in_zone(self, zone: int) -> Comparison:
        """At the place in the zone that fits the readings best."""
        trial = self._try_zone(zone)
        return self._comparison(trial, int(trial.deviance.sum(axis=1).argmin()))

    def dissenter_in_zone(self, zone: int) -> Optional[Dissent]:
        return self._dissenter(self._try_zone(zone))

    def dissenter_near(self, place_m: np.ndarray, floor: int, radius_m: float) -> Optional[Dissent]:
        reach_m = radius_m + SEARCH_MARGIN_M
        places_m = place_m + np.random.default_rng(0).uniform(-reach_m, reach_m, (TRIED_PLACES, 2))
        inside = depths_m(self._site.floors[floor].outline_m, places_m) > 0
        return self._dissenter(self._try(np.vstack([place_m, places_m[inside]]), floor))

    def _dissenter(self, trial: _Trial) -> Optional[Dissent]:
        """A faulty anchor pulls the best place its way, which hides its error. So each is left out in turn."""
        total = trial.deviance.sum(axis=1)
        of_the_others = total[:, None] - trial.deviance
        anchor = int(of_the_others.min(axis=0).argmin())
        best = int(of_the_others[:, anchor].argmin())
        comparison = self._comparison(trial, best)
        others_count = np.isfinite(np.delete(self._readings.measured, anchor, axis=0)).sum()
        stands_alone = np.flatnonzero(comparison.odd.any(axis=1)).tolist() == [anchor]
        others_agree = of_the_others[best, anchor] < AGREEING_SHARE * total.min()
        return (
            Dissent(anchor, comparison) if stands_alone and others_agree and others_count >= LEAST_TO_OUTVOTE else None
        )

    def _try_zone(self, zone: int) -> _Trial:
        entry = self._site.zones[zone]
        places_m = random_places(entry.outline_m, TRIED_PLACES, np.random.default_rng(0))
        return self._try(places_m, self._site.floor_of(entry))

    def _try(self, places_m: np.ndarray, floor: int) -> _Trial:
        measured = self._readings.measured
        expected = self._calibration.expected(places_m, self._height_m, floor).astype(float)
        residual = radio.residuals(measured[None], expected)
        levels_db = residual[:, ~np.isnan(measured[:, RSSI]), RSSI]
        power_db = np.median(levels_db, axis=1) if levels_db.shape[1] >= LEAST_FOR_POWER else np.zeros(len(places_m))
        residual[..., RSSI] -= power_db[:, None]
        errors_off = np.nan_to_num(residual / self._usual_errors(places_m, floor, expected))
        return _Trial(places_m, floor, expected, power_db, residual, errors_off, deviance(errors_off, 1.0).sum(axis=2))

    def _comparison(self, trial: _Trial, row: int) -> Comparison:
        counts = self._readings.counts
        audible = trial.expected[row, :, RSSI] + trial.power_db[row] > self._site.sensitivity_dbm + SURELY_HEARD_DB
        rssi_count, *angle_counts = np.isfinite(self._readings.measured).sum(axis=0)
        alike_counts = np.array([rssi_count, sum(angle_counts), sum(angle_counts)])
        doublings = np.log2(np.maximum(alike_counts / FEW_READINGS, 1))
        return Comparison(
            place_m=trial.places_m[row],
            floor=trial.floor,
            readings=self._readings,
            expected=trial.expected[row],
            power_db=float(trial.power_db[row]),
            residual=trial.residual[row],
            odd=abs(trial.errors_off[row]) > ODD_ERRORS + ODD_ERRORS_PER_DOUBLING * doublings,
            missed=audible & (counts == 0) & self._could_report() & (counts.max() >= LEAST_FOR_SILENCE),
        )

    def _usual_errors(self, places_m: np.ndarray, floor: int, expected: np.ndarray) -> np.ndarray:
        """(places, anchors, 3). They grow behind walls, as in the likelihood."""
        calibration = self._calibration
        places = calibration.places(places_m, self._height_m, floor)
        loss_db = np.column_stack([calibration.loss_db(anchor, places) for anchor in range(len(calibration.anchors))])
        errors = np.array(list(map(radio.noise, calibration.anchors))) / radio.sharpness(calibration.anchors, expected)
        errors[..., RSSI] = np.sqrt(obstructed_rssi_db2(errors[..., RSSI] ** 2, loss_db))
        errors[..., AZIMUTH:] *= np.sqrt(angle_spread(loss_db))[..., None]
        return errors

    def _could_report(self) -> np.ndarray:
        """Anchors that listen could, if any of those heard the tag; and beacons, if it heard any of those."""
        with_receivers = {receiver.anchor for receiver in self._site.receivers}
        listens = np.array([anchor.id in with_receivers for anchor in self._site.anchors])
        advertises = np.array([bool(anchor.beacon) for anchor in self._site.anchors])
        heard = self._readings.counts > 0
        return (listens & (listens & heard).any()) | (advertises & (heard & ~listens).any())
