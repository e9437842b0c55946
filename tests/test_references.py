"""The numerical core against other people's code, and against brute force written from the equations."""

import numpy as np
import pytest
from filterpy.kalman import IMMEstimator, KalmanFilter
from scipy import optimize, stats

from blepos_edge.positioning import raim
from blepos_edge.positioning.fixes import CORRELATION_S, COVARIANCE, FIX_COLUMNS, PLACE
from blepos_edge.positioning.methods.posterior import Evidence, Floor, Span, posterior
from blepos_edge.positioning.tracking import imm
from blepos_edge.radio.likelihood import DEGREES_OF_FREEDOM, deviance, residual_weight

ROWS, COLUMNS, ANCHORS = 14, 11, 4


def test_the_deviance_is_that_of_students_t():
    residuals, t = np.linspace(-30, 30, 13), stats.t(DEGREES_OF_FREEDOM, scale=4.0)
    np.testing.assert_allclose(deviance(residuals, 4.0), -2 * (t.logpdf(residuals) - t.logpdf(0)), atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rows, columns", [((0, ROWS, 1), (0, COLUMNS, 1)), ((2, 13, 3), (1, 9, 2))])
def test_the_posterior_is_the_brute_force_one(seed, rows, columns):
    rng = np.random.default_rng(seed)
    i, j = np.indices((ROWS, COLUMNS))
    expected = (
        rng.normal(size=(ANCHORS, 3)) * 3 * i[..., None, None] + rng.normal(size=(ANCHORS, 3)) * j[..., None, None]
    )
    expected[..., 1] = (expected[..., 1] + 170 + 180) % 360 - 180  # azimuths that wrap within the floor
    sharpness, prior = rng.uniform(0.2, 1, (ROWS, COLUMNS, ANCHORS)), rng.uniform(0.1, 1, (ROWS, COLUMNS))
    table = np.concatenate([expected, sharpness[..., None]], axis=-1).astype(np.float32)
    expected, sharpness = table[..., :3].astype(float), table[..., 3].astype(float)
    scale, heard = rng.uniform(4, 15, (ANCHORS, 3)), rng.random((ANCHORS, 3)) < 0.8
    measured = expected[6, 5] + rng.normal(size=(ANCHORS, 3)) * 3 + [5, 0, 0]
    measured[:, 1] = (measured[:, 1] + 180) % 360 - 180
    power_db, power_sd_db = 2.0, 3.0

    residuals = measured - expected - [power_db, 0, 0]
    residuals[..., 1] = np.degrees(np.angle(np.exp(1j * np.radians(residuals[..., 1])))) * sharpness
    precision = heard[:, 0] / (DEGREES_OF_FREEDOM * scale[:, 0] ** 2)
    power_precision = 1 / ((DEGREES_OF_FREEDOM + 1) * power_sd_db**2)
    mean_residual_db = np.average(residuals[..., 0], axis=-1, weights=precision)
    shift_db = mean_residual_db * precision.sum() / (precision.sum() + power_precision)
    residuals[..., 0] -= shift_db[..., None]
    log_density = np.log(prior) + (stats.t.logpdf(residuals, DEGREES_OF_FREEDOM, scale=scale) * heard).sum(axis=(2, 3))
    log_density += stats.t.logpdf(shift_db, DEGREES_OF_FREEDOM, scale=(power_precision * DEGREES_OF_FREEDOM) ** -0.5)
    lattice = slice(*rows), slice(*columns)
    density, cells = np.exp(log_density[lattice]).ravel(), np.array([i[lattice].ravel(), j[lattice].ravel()])
    covariance = np.cov(cells, aweights=density, bias=True) + np.diag([rows[2] ** 2, columns[2] ** 2]) / 12

    evidence = Evidence(measured, heard * residual_weight(scale**2), power_db, power_sd_db**2)
    found = posterior(evidence, Floor(prior, table.reshape(-1, ANCHORS, 4)), Span(*rows), Span(*columns))
    np.testing.assert_allclose([found.i, found.j], np.average(cells, axis=1, weights=density), rtol=1e-6)
    np.testing.assert_allclose([found.var_i, found.cov_ij, found.var_j], covariance[[0, 0, 1], [0, 1, 1]], atol=1e-6)
    assert found.power_residual_db == pytest.approx(np.average(mean_residual_db[lattice].ravel(), weights=density))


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
    assert imm.predict_modes(x, p, moving, dt, 0.6) == pytest.approx(reference.cbar[imm.MOVING])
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
    assert imm.correct_modes(x, p, 0.3, 0.25, fix) == pytest.approx(chances[1] / chances.sum(), rel=1e-4)
    np.testing.assert_allclose(x, [each.x for each in filters], atol=1e-10)
    np.testing.assert_allclose(p, [each.P for each in filters], atol=1e-10)


@pytest.mark.parametrize("suspects", [[2], [2, 7]])
def test_the_parity_finds_the_biases_of_one_joint_least_squares_fit(suspects):
    """That fit has the biases and every sighting's own shift as its unknowns, and projects nothing out."""
    rng, count, width = np.random.default_rng(2), 30, 9
    heard = rng.random((count, width)) < 0.85
    jacobian = rng.normal(size=(count, width, 3)) * heard[..., None]
    residuals = (jacobian @ rng.normal(size=(count, 3, 1)))[..., 0] + rng.normal(size=(count, width))
    residuals[:, [2, 7]] += [4.0, -2.5]
    residuals *= heard

    def errors(unknowns):
        biases, shifts = np.zeros(width), unknowns[len(suspects) :].reshape(count, 3)
        biases[suspects] = unknowns[: len(suspects)]
        unexplained = (residuals - biases - (jacobian @ shifts[..., None])[..., 0])[heard]
        return np.concatenate([unexplained, (shifts / raim.SHIFT_SD).ravel(), np.sqrt(count * raim.RIDGE) * biases])

    reference = optimize.least_squares(errors, np.zeros(len(suspects) + 3 * count), xtol=1e-12, ftol=1e-12)
    means = raim.FadingParity(width, time_constant_s=1.0)
    means.add(raim.parity(residuals, jacobian, heard), span_s=100.0)
    np.testing.assert_allclose(means.fit(suspects).biases, reference.x[: len(suspects)], atol=1e-5)
    assert means.fit([]).statistics.argmax() == 2 and means.fit([2]).statistics.argmax() == 7
