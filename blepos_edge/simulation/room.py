"""What the anchors of a simulated room or building measure: the radio model, with the errors of a real room on top."""

from typing import NamedTuple

import numpy as np

from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI
from blepos_edge.radio import model as radio
from blepos_edge.radio.calibration import Calibration, Floors
from blepos_edge.site import Site

WAVE_COUNT = 12  # plane waves in each field; enough for its values to look Gaussian
SENSITIVITY_DBM = -100.0
MOST_SCATTERING = 4.0


class Impairments(NamedTuple):
    """Standard deviations, of RSSI in dB, then azimuth and elevation in degrees. They are typical, not measured."""

    field: tuple = (3.0, 4.0, 6.0)  # shadowing and multipath, which depend on the place
    field_length_m: float = 1.5  # the distance over which they change
    bias: tuple = (2.0, 2.0, 3.0)  # of each anchor: its gain, and how crooked it hangs
    angle_noise_deg: tuple = (3.0, 5.0)  # from packet to packet
    rice_factor: float = 4.0  # direct over scattered power, which sets the depth of fades
    outlier_share: float = 0.03  # of angles, which then belong to a reflection
    loss_share: float = 0.05
    obstacle_error: float = 0.3  # of the logarithm of the factor by which walls' and floors' true loss differs
    scattering_db: float = 10.0  # the loss behind which an angle's errors have doubled


class Room:
    """The same site and seed give the same room, so that a survey of it holds for later walks."""

    def __init__(self, site: Site, seed: int = 0, impairments: Impairments = Impairments()) -> None:  # noqa: B008
        self.site, self._impairments = site, impairments
        rng, shape = np.random.default_rng(seed), (len(site.anchors), 3)
        self._bias = rng.standard_normal(shape) * impairments.bias
        self._waves = rng.standard_normal((2,) + shape + (WAVE_COUNT,)).astype(np.float32) / impairments.field_length_m
        self._building = Calibration(site)
        self._phases = rng.uniform(0, 2 * np.pi, shape + (WAVE_COUNT,)).astype(np.float32)
        self._loss_factor = np.exp(rng.standard_normal(len(site.anchors)) * impairments.obstacle_error)

    def measure(self, places_m: np.ndarray, height_m: float, rng: np.random.Generator, floor: Floors = 0) -> np.ndarray:
        """One packet from each of the (places, 2), as (places, anchors, 3); all NaN where an anchor missed it."""
        site, impairments = self.site, self._impairments
        places = self._building.places(places_m, height_m, floor)
        measured = np.stack([radio.predict(anchor, places) for anchor in self._building.rows], axis=1)
        loss_db = np.column_stack([self._building.loss_db(anchor, places) for anchor in range(len(site.anchors))])
        loss_db = loss_db * self._loss_factor
        shape = measured.shape[:2]
        x, y = (places_m - site.floors[0].outline_m[0]).T.astype(np.float32)[..., None, None, None]
        field = np.cos(x * self._waves[0] + y * self._waves[1] + self._phases).sum(axis=-1) * np.sqrt(2 / WAVE_COUNT)
        errors = self._bias + field * impairments.field
        scatter = rng.standard_normal((2,) + shape) / np.sqrt(2)
        power = ((np.sqrt(impairments.rice_factor) + scatter[0]) ** 2 + scatter[1] ** 2) / (impairments.rice_factor + 1)
        errors[..., RSSI] += 10 * np.log10(power)
        errors[..., AZIMUTH:] += rng.standard_normal(shape + (2,)) * impairments.angle_noise_deg
        errors[..., RSSI] -= loss_db
        errors[..., AZIMUTH:] *= np.minimum(1 + loss_db / impairments.scattering_db, MOST_SCATTERING)[..., None]
        errors[..., AZIMUTH:] += (rng.random(shape + (1,)) < impairments.outlier_share) * rng.uniform(
            -60, 60, shape + (2,)
        )
        measured += errors / radio.sharpness(site.anchors, measured)

        direct = [anchor.angles == "direct" for anchor in site.anchors]
        measured[:, direct, AZIMUTH] = measured[:, direct, AZIMUTH].clip(-90, 90)
        measured[..., AZIMUTH] = radio.wrap_deg(measured[..., AZIMUTH])
        measured[..., ELEVATION] = measured[..., ELEVATION].clip(-90, 90)
        measured[..., RSSI] = np.minimum(measured[..., RSSI].round(), -1)
        measured[(rng.random(shape) < impairments.loss_share) | (measured[..., RSSI] < SENSITIVITY_DBM)] = np.nan
        return measured
