"""The numba kernels against FilterPy and NumPy."""

import numpy as np
import pytest
from filterpy.kalman import KalmanFilter
from support import one_at_a_time, outer

from blepos_edge.positioning.filters.angles import ACCELERATION_MEMORY, START_RATE_DEG_S, AngleFilter
from blepos_edge.positioning.filters.dense import MEAN_ELEVATION
from blepos_edge.positioning.filters.distance import DistanceFilter
from blepos_edge.positioning.filters.means import FadingMeans
from blepos_edge.positioning.fixes import COVARIANCE, FIX_COLUMNS, PLACE
from blepos_edge.positioning.tracking.kalman import Motion, correct, innovate, predict
from blepos_edge.radio.model import wrap_deg

NOISE_DEG2 = [4.0, 9.0]


def uneven_times(rng, count):
    return np.cumsum(rng.uniform(0.01, 0.06, count))


def filtered_angles(times_s, angles_deg, process_scale=1.0, control_input=False):
    angle_filter = AngleFilter(1, np.array([NOISE_DEG2]), process_scale, control_input)
    return np.array(
        [angle_filter.update(w)[0, 0] for w in one_at_a_time(times_s, [[-60, *pair] for pair in angles_deg])]
    )


@pytest.mark.parametrize("median_count, average_count", [(1, 1), (4, 3), (11, 26)])
def test_distance_is_the_moving_average_of_the_medians_distance(median_count, average_count):
    rng = np.random.default_rng(0)
    rssi_dbm = rng.normal(-70, 6, 80).round()
    distance_filter = DistanceFilter(1, [-55.0], [2.5], median_count, average_count)
    windows = one_at_a_time(uneven_times(rng, 80), [[value, np.nan, np.nan] for value in rssi_dbm])
    medians_dbm = np.array([np.median(rssi_dbm[: k + 1][-median_count:]) for k in range(80)])
    distances_m = 10 ** ((-55 - medians_dbm) / 25)
    expected_m = [distances_m[: k + 1][-average_count:].mean() for k in range(80)]
    np.testing.assert_allclose([distance_filter.update(window)[0, 0] for window in windows], expected_m, rtol=1e-5)


@pytest.mark.parametrize("control_input", [False, True])
@pytest.mark.parametrize("process_scale", [1.0, 1e-3])
def test_the_angle_filter_is_the_papers_four_state_kalman_filter(control_input, process_scale):
    rng = np.random.default_rng(1)
    t = uneven_times(rng, ACCELERATION_MEMORY)
    z = (np.column_stack([20 * np.sin(t), 5 * t]) + rng.normal(0, 2, (len(t), 2))).astype(np.float32).astype(float)
    slopes = np.diff(z, axis=0) / np.diff(t)[:, None]
    accelerations = 2 * np.diff(slopes, axis=0) / (t[2:] - t[:-2])[:, None]
    reference = KalmanFilter(dim_x=4, dim_z=2, dim_u=2)
    reference.x, reference.P = np.append(z[0], [0, 0]), np.diag(NOISE_DEG2 + [START_RATE_DEG_S**2] * 2)
    reference.H, reference.R, expected = np.eye(2, 4), np.diag(NOISE_DEG2), [z[0]]
    for k in range(1, len(t)):
        dt, so_far = t[k] - t[k - 1], accelerations[: k - 1] if k > 1 else np.zeros((1, 2))
        g = np.kron([[dt**2 / 2], [dt]], np.eye(2))
        q = process_scale * g @ np.diag(so_far.var(axis=0)) @ g.T
        reference.predict(so_far[-1] * control_input, g, np.kron([[1, dt], [0, 1]], np.eye(2)), q)
        reference.update(z[k])
        expected.append(reference.x[:2].copy())
    np.testing.assert_allclose(filtered_angles(t, z, process_scale, control_input), expected, atol=1e-6)


def test_the_angle_filter_goes_smoothly_through_180_degrees():
    rng = np.random.default_rng(2)
    t = uneven_times(rng, 300)
    true_deg = 170 + 2 * t
    seen_deg = np.column_stack([wrap_deg(true_deg + rng.normal(0, 2, 300)), np.zeros(300)])
    errors_deg = wrap_deg(filtered_angles(t, seen_deg, 1e-3)[:, 0] - true_deg)
    assert abs(errors_deg).max() < 6 and errors_deg.std() < 1.4


def test_fading_means_weigh_by_elapsed_time_and_restart_after_a_silence():
    rng = np.random.default_rng(3)
    t, elevations_deg = uneven_times(rng, 61), rng.uniform(-40, 40, 61)
    t[-1] += 60
    fading = FadingMeans(1, 1, [0.2, 3.0])
    got = [
        fading.update(w)[0][0, :, 0, MEAN_ELEVATION].copy()
        for w in one_at_a_time(t, [[-60, 0, e] for e in elevations_deg])
    ]
    expected = [np.average(elevations_deg[:60], weights=np.exp((t[:60] - t[59]) / tau_s)) for tau_s in (0.2, 3.0)]
    np.testing.assert_allclose(got[59], expected, atol=1e-3)
    np.testing.assert_allclose(got[60], elevations_deg[60], atol=1e-4)


def test_the_trackers_steps_are_those_of_a_kalman_filter():
    rng = np.random.default_rng(4)
    reference = KalmanFilter(dim_x=4, dim_z=2)
    reference.x, reference.H = np.zeros(4), np.eye(2, 4)
    x, p = np.zeros(4), np.eye(4)
    for dt in rng.uniform(0.02, 1.5, 200):
        root, fix = rng.normal(size=(2, 2)), np.zeros(FIX_COLUMNS)
        r = root @ root.T + 0.01 * np.eye(2)
        fix[PLACE], fix[COVARIANCE] = rng.normal(size=2), r[[0, 0, 1], [0, 1, 1]]
        outer(predict)(x, p, Motion(dt, velocity_kept=0.9, velocity_variance=0.3, place_variance=0.01))
        outer(correct)(x, p, outer(innovate)(x, p, fix, 2.0))
        q = 0.3 * np.array([[dt**2 / 3, dt / 2], [dt / 2, 1]]) + [[0.01, 0], [0, 0]]
        reference.predict(F=np.kron([[1, dt], [0, 0.9]], np.eye(2)), Q=np.kron(q, np.eye(2)))
        reference.update(fix[PLACE], 2 * r)
        np.testing.assert_allclose(x, reference.x, atol=1e-9)
        np.testing.assert_allclose(p, reference.P, atol=1e-9)
