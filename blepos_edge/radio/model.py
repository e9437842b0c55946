"""The radio model: what an anchor should measure for a tag at a place, and how far off it usually is.

RSSI follows the log-distance law, less the loss of what is in the way. Angles follow the straight line to the tag.

    rssi = rssi_1m - 10 n log10(d / 1 m) - loss        n is the path-loss exponent

The kernels take one anchor and many places, as float32 (4, places), so that they are vectorised.
"""

import math
from typing import Any, Sequence, Union

import numpy as np

from blepos_edge.base.jit import formula, inner_kernel, kernel
from blepos_edge.base.simd import atan2, log2, single
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI
from blepos_edge.radio.obstacles import FLOOR, X, Y, Z
from blepos_edge.site import Anchor
from blepos_edge.site.layout import ANGLE_CONVENTIONS

NEAR_FIELD_M = 0.3  # Physical: within a few wavelengths of an antenna, the path-loss law fails.
POLE_FLOOR = 0.15  # Tuned (benchmarks/accuracy.py): the cosine of elevation below which azimuth's noise stops growing.

# Tuned (benchmarks/accuracy.py): the root-mean-square errors of a measurement indoors, reflections included.
RSSI_NOISE_DB = 5.0
AZIMUTH_NOISE_DEG = 12.0
ELEVATION_NOISE_DEG = 15.0
ARRAY_RSSI_DISCOUNT = 2.0  # An array's gain depends on direction, so its RSSI says less than its noise suggests.

# An anchor as the kernels know it is a row of float32. It begins with a place's X, Y, Z and FLOOR.
RSSI_1M_DBM, EXPONENT, CONVENTION = 4, 5, 6
AXES = 7  # forward, right and up, of three numbers each
NOISE = 16  # of each kind of measurement
DIRECT, SPHERICAL, POLAR = map(ANGLE_CONVENTIONS.index, ("direct", "spherical", "polar"))
NO_ANGLES = -1

# The rows of a prediction are the three measurements, and then the arc that a degree of azimuth spans. That is less
# than a degree near the pole of an array.
AZIMUTH_SHARPNESS = 3


@formula
def wrap_deg(angle_deg: Any) -> Any:
    """The same angle in [-180, 180)."""
    return angle_deg - 360.0 * np.floor(angle_deg / 360.0 + 0.5)  # with %, numpy 1.19 warns of every NaN


@formula
def distance_at_m(rssi_dbm: Any, rssi_1m_dbm: Any, exponent: Any) -> Any:
    """The inverse of the log-distance law."""
    return 10 ** ((rssi_1m_dbm - rssi_dbm) / (10 * exponent))


def as_row(anchor: Anchor, origin_m: np.ndarray, floor: int = 0) -> np.ndarray:
    """origin_m: the x, y and z that become 0, as float32 is too coarse for map coordinates."""
    convention = ANGLE_CONVENTIONS.index(anchor.angles) if anchor.angles else NO_ANGLES
    path_loss = (anchor.rssi_1m_dbm, anchor.path_loss_exponent)
    return np.array(
        [*(anchor.position_m - origin_m), floor, *path_loss, convention, *anchor.axes.flat, *noise(anchor)], single
    )


@inner_kernel
def predict_rssi(anchor: np.ndarray, places: np.ndarray, count: int, rssi_dbm: np.ndarray) -> None:
    """Fill in the RSSI in the open, for the first `count` places."""
    x_m, y_m, z_m = anchor[X], anchor[Y], anchor[Z]
    at_1m_dbm = anchor[RSSI_1M_DBM]
    slope_db = anchor[EXPONENT] * single(5 * math.log10(2))  # for each doubling of the squared distance
    for place in range(count):
        dx_m = places[X, place] - x_m
        dy_m = places[Y, place] - y_m
        dz_m = places[Z, place] - z_m
        distance_m2 = max(dx_m * dx_m + dy_m * dy_m + dz_m * dz_m, single(NEAR_FIELD_M * NEAR_FIELD_M))
        rssi_dbm[place] = at_1m_dbm - slope_db * log2(distance_m2)


@inner_kernel
def predict_angles(anchor: np.ndarray, places: np.ndarray, count: int, predicted: np.ndarray) -> None:
    """Fill in the rows of the (4, places) that follow RSSI, for an anchor with angles."""
    x_m, y_m, z_m = anchor[X], anchor[Y], anchor[Z]
    direct = anchor[CONVENTION] == DIRECT
    # Azimuth goes from `zero` towards `right`, and elevation towards `pole`.
    zero, pole = (AXES + 6, AXES) if anchor[CONVENTION] == POLAR else (AXES, AXES + 6)
    zero_x, zero_y, zero_z = anchor[zero], anchor[zero + 1], anchor[zero + 2]
    right_x, right_y, right_z = anchor[AXES + 3], anchor[AXES + 4], anchor[AXES + 5]
    pole_x, pole_y, pole_z = anchor[pole], anchor[pole + 1], anchor[pole + 2]
    azimuth_deg, elevation_deg, sharpness = predicted[AZIMUTH], predicted[ELEVATION], predicted[AZIMUTH_SHARPNESS]
    for place in range(count):  # this leaves the offset along each axis, for the next loop
        dx_m = places[X, place] - x_m
        dy_m = places[Y, place] - y_m
        dz_m = places[Z, place] - z_m
        azimuth_deg[place] = dx_m * right_x + dy_m * right_y + dz_m * right_z
        elevation_deg[place] = dx_m * pole_x + dy_m * pole_y + dz_m * pole_z
        sharpness[place] = dx_m * zero_x + dy_m * zero_y + dz_m * zero_z
    for place in range(count):
        right_m = azimuth_deg[place]
        pole_m = elevation_deg[place]
        zero_m = sharpness[place]
        level_m = math.sqrt(zero_m * zero_m + right_m * right_m)
        # A direct azimuth is asin(right), and the root of any other is a cosine's denominator.
        root_m = math.sqrt((zero_m * zero_m if direct else level_m * level_m) + pole_m * pole_m + single(1e-12))
        azimuth_deg[place] = single(180 / math.pi) * atan2(right_m, root_m if direct else zero_m)
        elevation_deg[place] = single(180 / math.pi) * atan2(pole_m, level_m)
        sharpness[place] = single(1) if direct else max(level_m / root_m, single(POLE_FLOOR))


@inner_kernel
def elevation_is_vertical(anchor: np.ndarray) -> bool:
    """Where an array faces the floor, only a polar elevation is. Any other is then as level as its azimuth."""
    pole = AXES if anchor[CONVENTION] == POLAR else AXES + 6
    return abs(anchor[pole + Z]) > math.sqrt(0.5)


def as_places(places_m: np.ndarray, z_m: Union[float, np.ndarray], floor: Union[int, np.ndarray] = 0) -> np.ndarray:
    """The (places, 2) as the kernels take them."""
    places = np.empty((4, len(places_m)), single)
    places[:Z] = places_m.T
    places[Z] = z_m
    places[FLOOR] = floor
    return places


def predict(anchor: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The measurements in the open, (places, 3). Angles are NaN where there are none."""
    predicted = np.full(places.shape, np.nan, single)
    _predict(anchor, places, predicted)
    return predicted[:AZIMUTH_SHARPNESS].T


@kernel
def _predict(anchor: np.ndarray, places: np.ndarray, predicted: np.ndarray) -> None:
    predict_rssi(anchor, places, places.shape[1], predicted[RSSI])
    if anchor[CONVENTION] != NO_ANGLES:
        predict_angles(anchor, places, places.shape[1], predicted)


def expected(anchors: Sequence[Anchor], places_m: np.ndarray, height_m: Union[float, np.ndarray]) -> np.ndarray:
    """Error-free measurements in an open room, for tags at (places, 2), as (places, anchors, 3)."""
    origin_m = np.array([*anchors[0].position_m[:2], 0])
    places = as_places(places_m - origin_m[:2], height_m)
    return np.stack([predict(as_row(anchor, origin_m), places) for anchor in anchors], axis=1)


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
