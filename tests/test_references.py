"""The numerical core against other people's code, and against brute force written from the equations."""

import numpy as np
import pytest
from filterpy.kalman import IMMEstimator, KalmanFilter
from rooms import building
from scipy import sparse, stats
from support import outer

from blepos_edge.base import simd
from blepos_edge.positioning.building import beam
from blepos_edge.positioning.building.belief import Beliefs
from blepos_edge.positioning.building.motion import THROUGH_WALL, random_walk
from blepos_edge.positioning.building.silence import POWERS_DB
from blepos_edge.positioning.fixes import CORRELATION_S, COVARIANCE, FIX_COLUMNS, PLACE
from blepos_edge.positioning.links import Evidence
from blepos_edge.positioning.methods.posterior import Heard, Lattice, posterior
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.tracking import imm
from blepos_edge.radio import likelihood
from blepos_edge.radio import model as radio
from blepos_edge.radio.calibration import Calibration
from blepos_edge.radio.likelihood import DEGREES_OF_FREEDOM, deviance
from blepos_edge.radio.obstacles import FURTHER_SHARE
from blepos_edge.site import Wall
from blepos_edge.site.cells import cut_into_cells


def test_the_deviance_is_that_of_students_t():
    residuals, t = np.linspace(-30, 30, 13), stats.t(DEGREES_OF_FREEDOM, scale=4.0)
    np.testing.assert_allclose(deviance(residuals, 4.0), -2 * (t.logpdf(residuals) - t.logpdf(0)), atol=1e-12)


@pytest.mark.parametrize(
    "function, exact, low, high",
    [(simd.log2, np.log2, 1e-20, 1e6), (simd.exp2, np.exp2, -100, 20)],
)
def test_the_polynomials_are_numpys_functions(function, exact, low, high):
    x = np.concatenate([np.linspace(low, high, 999), np.linspace(0.01, 3, 999)]).astype(np.float32)
    np.testing.assert_allclose(list(map(outer(function), x)), exact(x.astype(float)), rtol=1e-5, atol=1e-5 * (low > 0))


def test_the_polynomial_arctangent_is_numpys_in_every_octant():
    y, x = np.indices((21, 21), np.float32).reshape(2, -1) - 10
    np.testing.assert_allclose(list(map(outer(simd.atan2), y, x)), np.arctan2(y, x), atol=1e-5)


def textbook_measurements(anchor, tags_m):
    """RSSI, azimuth, elevation and azimuth's sharpness, from the definitions in the manual."""
    offsets_m = tags_m - anchor.position_m
    distances_m = np.linalg.norm(offsets_m, axis=1)
    f, r, u = anchor.axes @ offsets_m.T / distances_m
    azimuth, elevation = {
        "direct": (np.arcsin(r), np.arcsin(u)),
        "spherical": (np.arctan2(r, f), np.arcsin(u)),
        "polar": (np.arctan2(r, u), np.arcsin(f)),
    }[anchor.angles]
    sharpness = np.ones(len(f)) if anchor.angles == "direct" else np.maximum(np.cos(elevation), radio.POLE_FLOOR)
    rssi_dbm = anchor.rssi_1m_dbm - 10 * anchor.path_loss_exponent * np.log10(distances_m)
    return np.column_stack([rssi_dbm, np.degrees(azimuth), np.degrees(elevation), sharpness])


@pytest.mark.parametrize("seed", range(4))
def test_the_posterior_is_the_brute_force_one(site, seed):
    rng = np.random.default_rng(seed)
    conventions = ("direct", "spherical", "polar", "polar")
    anchors = [a._replace(angles=c, pitch_deg=rng.uniform(-90, 0)) for a, c in zip(site.anchors, conventions)]
    places_m, prior = rng.uniform([2, 2], [10, 6], (128, 2)), rng.uniform(0.1, 1, 128)
    table = np.stack([textbook_measurements(a, np.column_stack([places_m, np.ones(128)])) for a in anchors], axis=1)
    expected, sharpness = table[..., :3], table[..., 3]
    scale, heard = rng.uniform(4, 15, (4, 3)), rng.random((4, 3)) < 0.8
    measured = expected[6] + rng.normal(size=(4, 3)) * 3 + [5, 0, 0]
    measured[:, 1] = (measured[:, 1] + 180) % 360 - 180
    power_db, power_sd_db = 2.0, 3.0

    residuals = measured - expected - [power_db, 0, 0]
    residuals[..., 1] = np.degrees(np.angle(np.exp(1j * np.radians(residuals[..., 1])))) * sharpness
    precision = heard[:, 0] / (DEGREES_OF_FREEDOM * scale[:, 0] ** 2)
    power_precision = 1 / ((DEGREES_OF_FREEDOM + 1) * power_sd_db**2)
    mean_residual_db = np.average(residuals[..., 0], axis=-1, weights=precision)
    shift_db = mean_residual_db * precision.sum() / (precision.sum() + power_precision)
    residuals[..., 0] -= shift_db[..., None]
    worst_deg = scale[:, 2] * np.sqrt(DEGREES_OF_FREEDOM * (likelihood.WORST_ELEVATION_MISFIT - 1))
    is_vertical = [(anchor.pitch_deg < -45) == (anchor.angles == "polar") for anchor in anchors]
    worst_deg = np.where(is_vertical, worst_deg, np.inf)
    residuals[..., 2] = residuals[..., 2].clip(-worst_deg, worst_deg)
    log_density = np.log(prior) + (stats.t.logpdf(residuals, DEGREES_OF_FREEDOM, scale=scale) * heard).sum(axis=(1, 2))
    log_density += stats.t.logpdf(shift_db, DEGREES_OF_FREEDOM, scale=(power_precision * DEGREES_OF_FREEDOM) ** -0.5)
    density = np.exp(log_density)
    covariance = np.cov(places_m.T, aweights=density, bias=True)

    calibration, lattice = Calibration(site._replace(anchors=tuple(anchors))), Lattice.empty()
    lattice.places[:, :128] = calibration.places(places_m, 1.0)
    lattice.bits[:128] = np.log2(prior)
    known = (np.where(heard, measured, np.nan).astype(np.float32), (scale**2).astype(np.float32))
    found = outer(posterior)(
        Heard(
            np.arange(4), *known, True, power_db, power_sd_db**2, np.empty((0, 0), np.uint8), np.empty((0, 0), np.int8)
        ),
        calibration.rows,
        calibration.obstacles,
        lattice,
        128,
    )
    np.testing.assert_allclose([found.x_m, found.y_m], np.average(places_m, axis=0, weights=density), atol=1e-4)
    np.testing.assert_allclose([found.var_x, found.cov_xy, found.var_y], covariance[[0, 0, 1], [0, 1, 1]], atol=1e-3)
    assert found.power_residual_db == pytest.approx(np.average(mean_residual_db, weights=density), abs=1e-3)


def test_the_beam_weighs_heard_and_silent_anchors_as_brute_force_does():
    site = building(2, 3, 2, anchor_every=2)
    cells, calibration, tags = cut_into_cells(site), Calibration(site), TagSlots(site)
    beliefs = Beliefs(site, cells, calibration, tags)
    beliefs.silence.follow(np.arange(6) != 5)
    heard, rssi_dbm = np.array([0, 2, 3]), np.array([-60.0, -88, -75])
    measured = np.column_stack([rssi_dbm, np.full((3, 2), np.nan)]).astype(np.float32)
    evidence = Evidence(np.array([0, 3]), heard, measured, measured, measured, np.ones(1, bool), np.zeros(1, bool))
    chosen = np.random.default_rng(0).choice(len(cells.floor), 50, replace=False)
    scratch = beam.Beam.empty(len(cells.floor))
    scratch.cells[:50] = chosen
    scratch.alive[:] = True
    tables = (beliefs._cells, calibration.rows, beliefs.silence.table)
    outer(beam.weigh)(scratch, 50, *tables, True, evidence, 0, site.tag_height_m)

    places = calibration.places(cells.place_m[chosen], site.tag_height_m, cells.floor[chosen])
    loss_db = np.column_stack([calibration.loss_db(anchor, places) for anchor in range(6)]).round()
    level_dbm = np.column_stack([radio.predict(row, places)[:, 0] for row in calibration.rows]) - loss_db
    level_dbm = level_dbm + POWERS_DB[:, None, None]
    scale_db = np.hypot(beam.RSSI_NOISE_FACTOR * radio.RSSI_NOISE_DB, likelihood.LOSS_ERROR_SHARE * loss_db[:, heard])
    logs = stats.t.logpdf(rssi_dbm - level_dbm[..., heard], beam.RSSI_DEGREES_OF_FREEDOM, scale=scale_db).sum(axis=-1)
    too_faint = stats.logistic(site.sensitivity_dbm, likelihood.SENSITIVITY_SCALE_DB / np.log(2)).sf(level_dbm)
    logs += np.log(too_faint + likelihood.MISS_SHARE * (1 - too_faint))[..., [1, 4]].sum(axis=-1)
    assert np.ptp(scratch.bits[:, :50] - logs / np.log(2)) < 0.03 and np.ptp(logs) > 10


def test_the_random_walk_keeps_the_prior_and_is_hindered_by_a_wall():
    site = building(2, 3, 2)._replace(walls=(Wall(np.array([[2.0, 0], [2, 5]]), "floor0"),))
    cells = cut_into_cells(site)
    motion = random_walk(site, cells)
    matrix = sparse.csr_matrix((motion.chance, motion.target, motion.starts))
    leaving = np.ravel(matrix.sum(axis=1))
    assert 0.5 < leaving.max() < 1.0001
    np.testing.assert_allclose(matrix.T @ motion.prior, leaving * motion.prior, rtol=0.1)
    assert cells.area_m2[: cells.inside_count].sum() == pytest.approx(2 * 12 * 10, rel=0.02)

    open_room = random_walk(site._replace(walls=()), cells)
    first_room = cells.room == 0
    west, east = (np.flatnonzero(first_room & ((cells.place_m[:, 0] < 2) == side)) for side in (True, False))
    unhindered = sparse.csr_matrix((open_room.chance, open_room.target, open_room.starts))
    assert matrix[west][:, east].sum() == pytest.approx(THROUGH_WALL * unhindered[west][:, east].sum(), rel=0.01)


def test_the_walls_in_the_way_are_those_that_a_ray_meets(site):
    """Each ray is tried against every wall here. The sectors may differ from that only beside a wall's end."""
    rng = np.random.default_rng(0)
    lines_m = np.array([[[x, rng.uniform(-2, 3)], [x + 0.3, rng.uniform(5, 10)]] for x in range(1, 12, 2)])
    losses_db, heights_m = rng.uniform(2, 12, 6), rng.uniform(1, 3, 6)
    site = site._replace(walls=tuple(Wall(line_m, None, *more) for line_m, *more in zip(lines_m, losses_db, heights_m)))
    calibration, tags_m = Calibration(site), rng.uniform(0, [12, 8, 3], (500, 3))
    for index, anchor in enumerate(site.anchors):
        met_db = np.zeros((500, 6))
        for (tag, wall), _ in np.ndenumerate(met_db):
            ray_m, (start_m, end_m) = tags_m[tag] - anchor.position_m, lines_m[wall]
            along, across = np.linalg.solve(
                np.column_stack([ray_m[:2], start_m - end_m]), start_m - anchor.position_m[:2]
            )
            if 0 < along < 1 and 0 < across < 1 and anchor.position_m[2] + along * ray_m[2] < heights_m[wall]:
                met_db[tag, wall] = losses_db[wall]
        expected_db = met_db.max(axis=1) + FURTHER_SHARE * (met_db.sum(axis=1) - met_db.max(axis=1))
        found_db = calibration.loss_db(index, calibration.places(tags_m[:, :2], tags_m[:, 2]))
        assert np.mean(abs(found_db - expected_db) < 0.01) > 0.95 and np.mean(expected_db > 0) > 0.2


def filterpys_imm(x, p, moving, dt, speed_sd_m_s):
    """With a still mode and a moving one, after its own mixing and prediction."""
    filters = [KalmanFilter(dim_x=4, dim_z=2) for _ in range(2)]
    for each, mode_x, mode_p in zip(filters, x, p):
        each.x, each.P, each.H = mode_x.copy(), mode_p.copy(), np.eye(2, 4)
    starts, stops = 1 - np.exp(-dt / imm.REST_S), 1 - np.exp(-dt / imm.TRAVEL_S)
    estimator = IMMEstimator(
        filters, np.array([1 - moving, moving]), np.array([[1 - starts, starts], [stops, 1 - stops]])
    )
    still, walking = filters
    still.F, still.Q = np.diag([1.0, 1, 0, 0]), np.diag([1.0, 1, 0, 0]) * imm.DRIFT_M2_S * dt
    kept = np.exp(-dt * speed_sd_m_s / imm.COURSE_M)
    walking.F = np.kron([[1, dt], [0, kept]], np.eye(2))
    walking.Q = speed_sd_m_s**2 * (1 - kept**2) * np.kron([[dt**2 / 3, dt / 2], [dt / 2, 1]], np.eye(2))
    # The one departure before the prediction: a tag that has just started may have any velocity.
    walking.Q += walking.F @ np.diag([0, 0, 1, 1]) @ walking.F.T * estimator.omega[0, 1] * speed_sd_m_s**2
    estimator.predict()
    return estimator


def random_modes(rng):
    roots = rng.normal(size=(2, 4, 4))
    return rng.normal(size=(2, 4)), roots @ roots.swapaxes(1, 2) + 0.1 * np.eye(4)


@pytest.mark.parametrize("moving", [0.001, 0.4, 0.999])
@pytest.mark.parametrize("dt", [0.1, 4.0])
def test_the_modes_are_mixed_and_predicted_as_by_filterpy(moving, dt):
    x, p = random_modes(np.random.default_rng(0))
    reference = filterpys_imm(x, p, moving, dt, speed_sd_m_s=0.6)
    assert outer(imm.predict_modes)(x, p, moving, dt, 0.6) == pytest.approx(reference.cbar[imm.MOVING])
    np.testing.assert_allclose(x, [each.x for each in reference.filters], atol=1e-10)
    np.testing.assert_allclose(p, [each.P for each in reference.filters], atol=1e-10)


@pytest.mark.parametrize("offset_m", [0.1, 15.0], ids=["a usual fix", "an outlier"])
def test_the_modes_are_weighed_by_students_t_and_corrected_as_by_filterpy(offset_m):
    x, p = random_modes(np.random.default_rng(1))
    fix, covariance_m2 = np.zeros(FIX_COLUMNS), np.array([[0.5, 0.2], [0.2, 0.8]])
    fix[PLACE], fix[COVARIANCE], fix[CORRELATION_S] = x[0, :2] + offset_m, covariance_m2[[0, 0, 1], [0, 1, 1]], 0.5
    r, freedom = covariance_m2 * 0.5 / 0.25, imm.FIX_DEGREES_OF_FREEDOM
    chances, filters = np.array([0.7, 0.3]), []
    for mode in range(2):
        s, y = p[mode, :2, :2] + r, fix[PLACE] - x[mode, :2]
        # Student's t is a Gaussian whose precision has a gamma distribution.
        precisions = stats.gamma(freedom / 2, scale=2 / freedom)
        chances[mode] *= precisions.expect(lambda w, y=y, s=s: stats.multivariate_normal.pdf(y, cov=s / w), epsabs=0)
        filters.append(KalmanFilter(dim_x=4, dim_z=2))
        filters[mode].x, filters[mode].P, filters[mode].H = x[mode].copy(), p[mode].copy(), np.eye(2, 4)
        filters[mode].update(fix[PLACE], r * max((freedom + y @ np.linalg.solve(s, y)) / (freedom + 2), 1))
    assert outer(imm.correct_modes)(x, p, 0.3, 0.25, fix) == pytest.approx(chances[1] / chances.sum(), rel=1e-4)
    np.testing.assert_allclose(x, [each.x for each in filters], atol=1e-10)
    np.testing.assert_allclose(p, [each.P for each in filters], atol=1e-10)
