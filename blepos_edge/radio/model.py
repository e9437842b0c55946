"""The radio model: what an anchor should measure for a tag at a place, and how far off it usually is."""

from typing import Any, Sequence, Union

import numpy as np

from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI, Reports
from blepos_edge.site import Anchor

NEAR_FIELD_M = 0.3  # the path-loss law fails closer to an antenna than this
POLE_FLOOR = 0.15  # the cosine of elevation below which azimuth's noise stops growing

# Typical root-mean-square errors of a reading indoors, reflections included.
RSSI_NOISE_DB, AZIMUTH_NOISE_DEG, ELEVATION_NOISE_DEG = 5.0, 12.0, 15.0
ARRAY_RSSI_DISCOUNT = 2.0  # an antenna array's gain depends on direction, so its RSSI says less than its noise suggests


def wrap_deg(angle_deg: Any) -> Any:
    """The same angle in [-180, 180)."""
    return angle_deg - 360.0 * np.floor(angle_deg / 360.0 + 0.5)  # with %, numpy 1.19 warns of every NaN


def expected(anchors: Sequence[Anchor], places_m: np.ndarray, height_m: Union[float, np.ndarray]) -> np.ndarray:
    """Error-free measurements for tags at (places, 2), as (places, anchors, 3). Angles are NaN where there are none."""
    tags_m = np.column_stack([places_m, np.full(len(places_m), height_m)])
    measured = np.full((len(places_m), len(anchors), 3), np.nan, np.float32)
    for index, anchor in enumerate(anchors):
        offsets_m = tags_m - anchor.position_m
        distances_m = np.sqrt(np.einsum("ij,ij->i", offsets_m, offsets_m)) + 1e-9
        loss_db = 10 * anchor.path_loss_exponent * np.log10(np.maximum(distances_m, NEAR_FIELD_M))
        measured[:, index, RSSI] = anchor.rssi_1m_dbm - loss_db
        if anchor.angles:
            directions = np.einsum("ij,kj->ki", offsets_m / distances_m[:, None], anchor.axes)
            measured[:, index, AZIMUTH], measured[:, index, ELEVATION] = angles_deg(anchor.angles, *directions)
    return measured


def angles_deg(convention: str, forward: np.ndarray, right: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Azimuth and elevation of unit vectors in an anchor's frame."""
    if convention == "direct":
        return np.degrees([np.arcsin(right), np.arcsin(up)])
    if convention == "spherical":
        return np.degrees([np.arctan2(right, forward), np.arcsin(up)])
    return np.degrees([np.arctan2(right, up), np.arcsin(forward)])


def residuals(measured: np.ndarray, should_measure: np.ndarray) -> np.ndarray:
    """Measured minus expected, both (..., 3), with azimuth taken the short way round."""
    difference = measured - should_measure
    difference[..., AZIMUTH] = wrap_deg(difference[..., AZIMUTH])
    return difference


def at_height(
    anchors: Sequence[Anchor], reports: Reports, places_m: np.ndarray, from_m: np.ndarray, to_m: float
) -> Reports:
    """The reports as they would be if each one's tag, at its place, were carried at `to_m` instead of at `from_m`."""
    measured = reports.measured.copy()
    other_height = from_m != to_m
    for index in np.unique(reports.anchor[other_height]).tolist():
        rows, anchor = np.flatnonzero(other_height & (reports.anchor == index)), [anchors[index]]
        change = residuals(expected(anchor, places_m[rows], to_m), expected(anchor, places_m[rows], from_m[rows]))
        measured[rows] += change[:, 0]
    return reports._replace(measured=measured)


def noise(anchors: Sequence[Anchor]) -> np.ndarray:
    """The scale of each anchor's errors, (anchors, 3): the site file's figures, or the typical ones."""
    return np.array(
        [
            [
                (anchor.rssi_noise_db or RSSI_NOISE_DB) * (ARRAY_RSSI_DISCOUNT if anchor.angles else 1.0),
                anchor.azimuth_noise_deg or AZIMUTH_NOISE_DEG,
                anchor.elevation_noise_deg or ELEVATION_NOISE_DEG,
            ]
            for anchor in anchors
        ]
    )


def sharpness(anchors: Sequence[Anchor], should_measure: np.ndarray) -> np.ndarray:
    """The share of its usual precision that each measurement has at a place, (places, anchors, 3).

    An azimuth that goes round a pole says less and less as the tag nears that pole.
    """
    shares = np.ones_like(should_measure)
    round_a_pole = [anchor.angles in ("spherical", "polar") for anchor in anchors]
    cosines = np.cos(np.radians(should_measure[:, round_a_pole, ELEVATION]))
    shares[:, round_a_pole, AZIMUTH] = np.maximum(cosines, POLE_FLOOR)
    return shares
