"""The radio model: what an anchor should measure for a tag at a place, and how far off it usually is.

RSSI follows the log-distance law, and angles the straight line from the anchor to the tag:

    rssi = rssi_1m - 10 n log10(d / 1 m)        n is the path-loss exponent
"""

from typing import Any, Sequence, Union

import numpy as np

from blepos_edge.base.jit import formula
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI
from blepos_edge.site import Anchor

NEAR_FIELD_M = 0.3  # Physical: within a few wavelengths of an antenna, the path-loss law fails.
POLE_FLOOR = 0.15  # Tuned (benchmarks/accuracy.py): the cosine of elevation below which azimuth's noise stops growing.

# Tuned (benchmarks/accuracy.py): the root-mean-square errors of a measurement indoors, reflections included.
RSSI_NOISE_DB = 5.0
AZIMUTH_NOISE_DEG = 12.0
ELEVATION_NOISE_DEG = 15.0
ARRAY_RSSI_DISCOUNT = 2.0  # An array's gain depends on direction, so its RSSI says less than its noise suggests.


@formula
def wrap_deg(angle_deg: Any) -> Any:
    """The same angle in [-180, 180)."""
    return angle_deg - 360.0 * np.floor(angle_deg / 360.0 + 0.5)  # with %, numpy 1.19 warns of every NaN


def rssi_at_dbm(distance_m: Any, rssi_1m_dbm: Any, exponent: Any) -> Any:
    return rssi_1m_dbm - 10 * exponent * np.log10(np.maximum(distance_m, NEAR_FIELD_M))


@formula
def distance_at_m(rssi_dbm: Any, rssi_1m_dbm: Any, exponent: Any) -> Any:
    """The inverse of `rssi_at_dbm`, outside the near field."""
    return 10 ** ((rssi_1m_dbm - rssi_dbm) / (10 * exponent))


def expected(anchors: Sequence[Anchor], places_m: np.ndarray, height_m: Union[float, np.ndarray]) -> np.ndarray:
    """Error-free measurements for tags at (places, 2), as (places, anchors, 3). Angles are NaN where there are none."""
    tags_m = np.column_stack([places_m, np.full(len(places_m), height_m)])
    measured = np.full((len(places_m), len(anchors), 3), np.nan, np.float32)
    for index, anchor in enumerate(anchors):
        offsets_m = tags_m - anchor.position_m
        distances_m = np.sqrt(np.einsum("ij,ij->i", offsets_m, offsets_m)) + 1e-9
        measured[:, index, RSSI] = rssi_at_dbm(distances_m, anchor.rssi_1m_dbm, anchor.path_loss_exponent)
        if anchor.angles:
            forward, right, up = np.einsum("ij,kj->ki", offsets_m / distances_m[:, None], anchor.axes)
            measured[:, index, AZIMUTH:] = angles_deg(anchor.angles, forward, right, up).T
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


def noise(anchor: Anchor) -> np.ndarray:
    """The scale of an anchor's errors in RSSI, azimuth and elevation: its own figures, or the typical ones."""
    rssi_db = anchor.rssi_noise_db or RSSI_NOISE_DB
    if anchor.angles:
        rssi_db *= ARRAY_RSSI_DISCOUNT
    azimuth_deg = anchor.azimuth_noise_deg or AZIMUTH_NOISE_DEG
    elevation_deg = anchor.elevation_noise_deg or ELEVATION_NOISE_DEG
    return np.array([rssi_db, azimuth_deg, elevation_deg])


def sharpness(anchors: Sequence[Anchor], should_measure: np.ndarray) -> np.ndarray:
    """What each residual is multiplied by before it is compared with the noise, (places, anchors, 3).

    It is 1, but for an azimuth that goes round a pole. A degree of that spans only cos(elevation) degrees of arc.
    """
    factors = np.ones_like(should_measure)
    round_a_pole = [anchor.angles in ("spherical", "polar") for anchor in anchors]
    cosines = np.cos(np.radians(should_measure[:, round_a_pole, ELEVATION]))
    factors[:, round_a_pole, AZIMUTH] = np.maximum(cosines, POLE_FLOOR)
    return factors
