"""What a survey can teach about a site, as separate changes, so that each can be kept or not."""

from typing import FrozenSet, List, NamedTuple, Optional, Sequence

import numpy as np

from blepos_edge.data.recording import Recording
from blepos_edge.data.reports import RSSI
from blepos_edge.site import Anchor, Site
from blepos_edge.survey.looks import Looks, look_at
from blepos_edge.survey.orientation import MIN_SPOTS, WRONG_DEG, Fit, fit_orientations
from blepos_edge.survey.path_loss import PathLoss, PathLossLearner

WRONG_TURNS = "orientations that were entered wrongly"
SLANTS = "slight slants"
ANGLE_NOISE = "the noise of angles"
PATH_LOSS = "gains and losses"
RSSI_NOISE = "the noise of RSSI"
SHADOWING = "how each place sounds"
EVERY_LESSON = (WRONG_TURNS, SLANTS, ANGLE_NOISE, PATH_LOSS, RSSI_NOISE, SHADOWING)

Choice = FrozenSet[str]
MIN_PART_SPOTS = 3  # for a part of a survey, whose fit is only tried out


class Lessons(NamedTuple):
    entered: Site
    orientations: List[Fit]
    path_loss: Optional[PathLoss]  # None without RSSI

    def applied(self, chosen: Choice) -> Site:
        """Values are rounded as a site file has them."""
        site, path_loss = self.entered, self.path_loss
        site = site._replace(anchors=tuple(self._anchor(index, chosen) for index in range(len(site.anchors))))
        if path_loss and PATH_LOSS in chosen:
            site = site._replace(
                wall_loss_db=_rounded(path_loss.wall_loss_db),
                floor_loss_db=_rounded(path_loss.floor_loss_db),
                sensitivity_dbm=path_loss.sensitivity_dbm,
            )
        return site._replace(shadowing=path_loss.shadowing) if path_loss and SHADOWING in chosen else site

    def _anchor(self, index: int, chosen: Choice) -> Anchor:
        anchor, fitted, path_loss = self.entered.anchors[index], self.orientations[index].anchor, self.path_loss
        keys: List[str] = []
        if anchor.angles and (WRONG_TURNS if fitted.turn_from_deg(anchor) >= WRONG_DEG else SLANTS) in chosen:
            keys += ["yaw_deg", "pitch_deg", "roll_deg"]
        if ANGLE_NOISE in chosen:
            keys += ["azimuth_noise_deg", "elevation_noise_deg"]
        changed = {key: _rounded(getattr(fitted, key)) for key in keys if getattr(fitted, key) != getattr(anchor, key)}
        if path_loss and PATH_LOSS in chosen:
            changed["rssi_1m_dbm"] = _rounded(path_loss.rssi_1m_dbm[index])
            changed["path_loss_exponent"] = _rounded(path_loss.exponent[index], 2)
        if path_loss and RSSI_NOISE in chosen and not np.isnan(path_loss.noise_db[index]):
            changed["rssi_noise_db"] = _rounded(path_loss.noise_db[index])
        return anchor._replace(**changed)  # type: ignore[arg-type]


def _rounded(value: float, digits: int = 1) -> float:
    return round(float(value), digits) + 0.0  # and never -0.0


class Learner:
    def __init__(self, site: Site, looks: Looks) -> None:
        self._site = site
        self._looks = looks
        self._has_rssi = ~np.isnan(looks.measured[..., RSSI]).all(axis=1)
        self._path_loss = PathLossLearner(site, looks) if self._has_rssi.any() else None

    def learn(self, chosen: Optional[np.ndarray] = None) -> Lessons:
        """chosen: a mask of the looks; by default all."""
        min_spots = MIN_SPOTS if chosen is None else MIN_PART_SPOTS
        chosen = np.ones(len(self._has_rssi), bool) if chosen is None else chosen
        orientations = fit_orientations(self._site, self._looks.take(chosen), min_spots)
        path_loss = self._path_loss.fit(chosen) if self._path_loss and self._has_rssi[chosen].any() else None
        return Lessons(self._site, orientations, path_loss)


def fitted_site(site: Site, stretches: Sequence[Recording]) -> Site:
    """The site with every lesson that is not a map, whether it helps or not."""
    return Learner(site, look_at(site, stretches)).learn().applied(frozenset(EVERY_LESSON) - {SHADOWING})


def with_likeliest_places(survey: Recording, looks: Looks, lessons: Lessons) -> Recording:
    """The survey with a place for each report that has only a zone: that of its tag's next look in that zone.

    survey: the stretches side by side. looks: those of it that the lessons were learnt from.
    """
    truth_m = survey.truth_m.copy()
    wanting = survey.has_truth & ~survey.has_place
    for tag_id in np.unique(survey.reports.tag[wanting]):
        own = np.flatnonzero(survey.reports.tag[looks.report] == tag_id)
        rows = np.flatnonzero(wanting & (survey.reports.tag == tag_id))
        if len(own) and lessons.path_loss:
            following = own[looks.report[own].searchsorted(rows).clip(max=len(own) - 1)]
            alike = looks.zone[following] == survey.true_zone[rows]
            truth_m[rows[alike]] = lessons.path_loss.places_m[following[alike]]
    return survey._replace(truth_m=truth_m)
