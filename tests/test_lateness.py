"""Reports that come late or in bursts: by themselves, and through the pipeline."""

import numpy as np
import pytest
from live import FORKLIFT, exact

from blepos_edge.data.reports import NO_REPORTS, TAG_ID, Hearing
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.sources.lateness import Lateness

MADE_S = np.arange(0, 60, 0.05)


def follow(arrived_s, clock_s, batch_s=0.0):
    """The age that each report is given, and the problem after each window."""
    lateness, ages_s, problems = Lateness(batch_s), np.zeros(len(arrived_s)), []
    window = np.floor(arrived_s * 10 + 1e-6)
    for rows in np.split(np.arange(len(window)), np.flatnonzero(np.diff(window)) + 1):
        senders = np.full(len(rows), b"tag", TAG_ID)
        found_s = lateness.ages_s(arrived_s[rows], senders, None if clock_s is None else clock_s[rows], 0.0)
        ages_s[rows] = 0.0 if found_s is None else found_s
        problems.append(lateness.problem(arrived_s[rows[-1]]))
    return ages_s, problems


def test_a_link_that_falls_three_seconds_behind_is_named_until_it_catches_up():
    arrived_s = np.maximum.accumulate(MADE_S + 3 * ((MADE_S > 10) & (MADE_S < 40)))
    ages_s, problems = follow(arrived_s, MADE_S + 5000)
    np.testing.assert_allclose(ages_s, arrived_s - MADE_S, atol=0.26)
    assert "3.0 s late" in problems[300] and problems[50] is problems[-1] is None


@pytest.mark.parametrize("clock_s", [MADE_S, np.floor(MADE_S), None], ids=["a clock", "whole seconds", "no clock"])
def test_bursts_are_spread_over_the_time_in_which_they_were_made(clock_s):
    arrived_s = (MADE_S // 3 + 1) * 3
    ages_s, problems = follow(arrived_s, clock_s)
    within_s = 0.3 if clock_s is None or clock_s is MADE_S else 1.6
    np.testing.assert_allclose(ages_s[60:], (arrived_s - MADE_S)[60:], atol=within_s)
    assert "its link lags" in problems[-1]


def test_a_gateways_usual_uploads_are_dated_and_are_no_problem():
    arrived_s = MADE_S // 1 + 1
    ages_s, problems = follow(arrived_s, MADE_S, batch_s=1.0)
    assert ages_s.max() > 0.9 and not any(problems)


def with_a_wrong_digit(clock_s, error_s):
    return clock_s + error_s * (np.arange(len(clock_s)) == 201)


@pytest.mark.parametrize(
    "clock_s",
    [
        np.where(MADE_S < 5, MADE_S, MADE_S - 5),
        np.where(MADE_S < 20, MADE_S + 4e6, MADE_S - 20),
        np.where(MADE_S < 20, MADE_S + 100, MADE_S + 1.8e9),
        np.full(len(MADE_S), 4336.143),
        MADE_S * (1 - 4e-4),
        with_a_wrong_digit(MADE_S + 100, 3),
        with_a_wrong_digit(MADE_S + 100, -3),
        None,
    ],
    ids=["reboots", "wraps", "is set", "stands", "drifts", "a digit up", "a digit down", "none"],
)
def test_a_prompt_link_is_never_blamed_for_its_clock(clock_s):
    ages_s, problems = follow(MADE_S + np.random.default_rng(0).uniform(0, 0.04, len(MADE_S)), clock_s)
    assert np.count_nonzero(ages_s) <= 1 and not any(problems)


def test_a_clock_that_is_set_back_a_little_is_believed_in_the_end():
    ages_s, problems = follow(MADE_S, 1.8e9 + MADE_S - 2 * (MADE_S > 10))
    assert not ages_s[MADE_S > 42].any() and problems[-1] is None


def walk_with_delays(site, delays_s):
    """Of a walker's positions: the error and the radius when each is published, and its age."""
    made_s = np.arange(0, 8, 0.1)
    reports = exact(site, made_s, np.column_stack([2 + made_s, np.full(len(made_s), 4)])).reports
    arrived_s = reports.time_s + np.array(delays_s)[reports.anchor]
    pipeline, rows = Pipeline(site), []
    for now_s in made_s + 0.05:
        positions = pipeline.step(now_s, reports.take((arrived_s > now_s - 0.1) & (arrived_s <= now_s))).positions
        for place_m, accuracy_m, time_s in zip(positions.place_m, positions.accuracy_m, positions.time_s):
            rows.append((np.linalg.norm(place_m - [2 + now_s, 4]), accuracy_m, now_s - time_s))
    return np.array(rows).T


def test_a_late_position_has_its_true_time_and_a_radius_that_holds_the_tag_now(site):
    error_m, accuracy_m, age_s = walk_with_delays(site, [3] * 4)
    assert (error_m > 2.5).all() and (error_m < accuracy_m).all() and (age_s > 3).all()


def test_one_late_link_among_prompt_ones_drags_no_position_back(site):
    error_m, accuracy_m, age_s = walk_with_delays(site, [0, 3, 0, 0])
    without_it = walk_with_delays(site, [0, 100, 0, 0])
    assert (error_m == without_it[0]).all() and (error_m < accuracy_m).all() and age_s.max() < 0.1


@pytest.mark.parametrize("alive_s, present", [(4.9, None), (20.0, False)])
def test_a_tag_is_absent_only_if_a_receiver_outlived_it(site, alive_s, present):
    pipeline = Pipeline(site)
    for now_s in range(6):
        pipeline.step(now_s, exact(site, [now_s], (3, 2), FORKLIFT).reports)
    hearing = Hearing(np.ones(4, bool), alive_s=np.full(4, alive_s))
    assert pipeline.step(40, NO_REPORTS, hearing).states["forklift"].present is present
