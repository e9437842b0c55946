import gc
import itertools

import numpy as np
import pytest
from harness import ROOT
from live import FORKLIFT, exact
from numba.core.dispatcher import Dispatcher
from support import positions_of, simulated

from blepos_edge.data.recording import join_recordings
from blepos_edge.data.reports import NO_REPORTS, Hearing, make_reports
from blepos_edge.inference.model import load_model
from blepos_edge.positioning import slots
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.positioning.replay import replay, replay_positions, windows
from blepos_edge.site import Anchor, Floor, Tag, TagList, Zone
from blepos_edge.sources.gate import Gate
from blepos_edge.survey.evaluate import compare, score

TEN_SECONDS = np.arange(0, 10, 0.1)


def places_m(parts):
    return np.concatenate([part.place_m for part in parts])


def with_anchors(site, angles, **orientation):
    """The site with the first anchors' angles as given, and the rest giving only RSSI."""
    conventions = angles + [None] * 4
    return site._replace(anchors=tuple(a._replace(angles=c, **orientation) for a, c in zip(site.anchors, conventions)))


@pytest.mark.parametrize(
    "angles, orientation, limit_m",
    [
        (["direct"] * 4, {}, 0.15),
        (["spherical"] * 4, dict(pitch_deg=-20, roll_deg=10), 0.15),
        (["polar"] * 4, dict(pitch_deg=-90), 0.15),
        (["direct", "polar"], {}, 0.4),
        ([], {}, 1.3),
    ],
)
def test_geometry_finds_an_error_free_tag_with_any_mix_of_anchors(site, angles, orientation, limit_m):
    site = with_anchors(site, angles, **orientation)
    assert score(site, None, exact(site, TEN_SECONDS, (4, 3))).error_m[-1] < limit_m


def test_geometry_learns_the_tags_transmit_power(site):
    site = with_anchors(site, [])
    usual = simulated(site, 120)
    louder = usual._replace(reports=usual.reports._replace(measured=usual.reports.measured + np.float32(15)))
    gaps_m = np.linalg.norm(places_m(positions_of(site, usual)) - places_m(positions_of(site, louder)), axis=1)
    assert gaps_m[100:].mean() < 0.15


def test_a_tags_own_height_is_used(site):
    anchor = Anchor("a", (6, 4, 2.4), "polar", pitch_deg=-90, azimuth_noise_deg=2, elevation_noise_deg=2)
    low = site._replace(anchors=(anchor,), tags=TagList([Tag(FORKLIFT.decode(), height_m=0.0)]))
    survey = exact(low, TEN_SECONDS, (7.5, 4), height_m=0.0)
    assert score(low, None, survey).error_m[-1] < score(low._replace(tags=site.tags), None, survey).error_m[-1] / 2


def test_a_large_floor_is_searched_from_a_cold_start(site):
    spots_m = [(x, y, 4.0) for x in range(10, 120, 20) for y in range(10, 80, 20)]
    anchors = tuple(Anchor(str(n), at_m, "polar", pitch_deg=-90) for n, at_m in enumerate(spots_m))
    hall = site._replace(floors=(Floor(site.floors[0].outline_m * 10),), anchors=anchors)
    for place_m in [(3, 4), (61, 42), (113, 69)]:
        assert score(hall, None, exact(hall, [0.0], place_m)).error_m[0] < 1.5


def test_positions_stay_inside_and_a_tag_outside_gets_a_radius_that_reaches_it(site):
    site = site._replace(floors=(Floor(np.array([[0, 0], [12, 0], [12, 3], [4, 3], [4, 8], [0, 8]], float)),))
    for place_m in [(8, 6), (10, 5)]:
        scores = score(site, None, exact(site, TEN_SECONDS, place_m))
        assert (site.outside_m(scores.place_m) < 0).all() and (scores.accuracy_m > scores.error_m).all()


def test_velocity_follows_a_walker(site):
    walk = exact(site, TEN_SECONDS, np.outer(TEN_SECONDS, [0.8, -0.3]) + [2, 6])
    np.testing.assert_allclose(positions_of(site, walk)[-1].velocity_m_s[0], [0.8, -0.3], atol=0.15)


def test_empty_windows_chunks_warming_up_and_the_origin_of_time_change_nothing(site, model_path):
    model, walk = load_model(model_path), simulated(site, 30, tags=2, rate_hz=2)
    expected_m = places_m(positions_of(site, walk, model))
    pipeline, stepped = Pipeline(site, model), []
    pipeline.warm_up()
    for now_s, reports in windows([walk.reports], 0.1):
        assert not pipeline.step(now_s - 0.1, NO_REPORTS).positions.tag
        stepped.append(pipeline.step(now_s, reports).positions)
    np.testing.assert_array_equal(places_m(stepped), expected_m)
    chunks = [walk.take(slice(start, start + 7)) for start in range(0, walk.reports.size, 7)]
    np.testing.assert_array_equal(
        places_m(replay_positions(Pipeline(site, model), Gate(site).passed(chunks))), expected_m
    )
    walk.reports.time_s[:] += 1_798_880_470.123
    np.testing.assert_allclose(places_m(positions_of(site, walk, model)), expected_m, atol=0.02)


def test_warming_up_compiles_all_that_a_run_needs(site, model_path):
    def compiled():
        return {kernel: len(kernel.signatures) for kernel in gc.get_objects() if issubclass(type(kernel), Dispatcher)}

    pipeline = Pipeline(site, load_model(model_path))
    pipeline.warm_up()
    before = compiled()
    assert len(list(replay(pipeline, [simulated(site, 20, tags=3, rate_hz=3).reports]))) > 50
    assert compiled() == before


@pytest.mark.parametrize("method", ["fusion", "cnn-attention", "autoencoder"])
def test_no_call_of_a_kernel_has_its_arguments_typed_afresh(site, monkeypatch, method):
    """That is slow, and leaks on a Nano's numba."""
    pipeline = Pipeline(site, load_model(ROOT / f"benchmarks/example-models/{method}.onnx"))
    steps = replay(pipeline, [simulated(site, 20, tags=3).reports])
    assert list(itertools.islice(steps, 100))
    typed = []
    typeof_pyval = Dispatcher.typeof_pyval
    monkeypatch.setattr(Dispatcher, "typeof_pyval", lambda *call: typed.append(call[0]) or typeof_pyval(*call))
    assert list(steps) and not typed


def test_the_gate_counts_strangers_and_impossible_measurements(site):
    measured = [[-60, 5, 5], [127, 5, 5], [0, 720, -91], [-60, 5, 5], [-np.inf, np.nan, np.nan]]
    reports, gate = make_reports(range(5), [FORKLIFT] * 3 + [b"stranger", FORKLIFT], 0, measured), Gate(site)
    assert gate.admit(reports).tolist() == [True, True, False, False, False]
    assert np.isnan(reports.measured[1, 0]) and (gate.unlisted_count, gate.impossible_count) == (1, 3)


def test_the_smaller_zone_wins(site):
    site = site._replace(zones=(Zone("hall", site.floors[0].outline_m * [0.75, 1]), *site.zones[:1]))
    zones = [positions_of(site, exact(site, TEN_SECONDS, at_m))[-1].zone for at_m in [(2, 2), (6, 6), (10.5, 4)]]
    assert zones == [["dock"], ["hall"], [None]]


def briefly(states):
    return {tag: state and (state.present, state.zone) for tag, state in states.items()}


def test_a_tag_is_absent_only_after_receivers_have_listened_for_it(site):
    pipeline = Pipeline(site)

    def changes(now_s, listening, reports=NO_REPORTS):
        return briefly(pipeline.step(now_s, reports, Hearing(np.full(4, listening))).states)

    assert changes(0, True) == dict.fromkeys(["forklift", "trolley", "badge"], (None, None))
    assert changes(10, True, exact(site, [9.9, 10], (2, 2)).reports) == {"forklift": (True, "dock")}
    assert changes(29, True) == {}
    assert changes(31, True) == dict.fromkeys(["trolley", "badge"], (False, None))
    assert set(changes(32, False).values()) == {(None, None)}
    assert changes(50, True) == {}
    assert changes(81, True) == dict.fromkeys(["forklift", "trolley", "badge"], (False, None))


def test_matched_tags_are_capped_and_expire_but_never_crowd_out_a_listed_one(site, monkeypatch):
    monkeypatch.setattr(slots, "MAX_MATCHED_TAGS", 2)
    site = site._replace(tags=TagList([Tag(FORKLIFT.decode(), "forklift"), Tag("*")]))
    pipeline = Pipeline(site)

    def hear(time_s, *tags):
        reports = join_recordings([exact(site, [time_s - 0.05, time_s], (2, 2), tag) for tag in tags]).reports
        changes = pipeline.step(time_s, reports)
        return changes.positions.tag, briefly(changes.states)

    heard, states = hear(0, b"a", b"b", b"c", b"forklift", FORKLIFT)
    assert heard == ["a", "b", "forklift"] and set(states) == set(heard) and pipeline.drops.reports_without_slot == 16
    assert hear(20, b"b", b"c") == (["b"], {})
    assert hear(40, b"c") == ([], {"a": (False, None), "forklift": (False, None)})
    assert hear(41, b"c") == (["c"], {"a": None, "c": (True, "dock")})


def test_a_replay_gives_the_states_of_a_daemon_that_steps_every_window(site):
    visits = [exact(site, np.arange(start_s, start_s + 3, 0.5), (2, 2)) for start_s in (0, 100.03, 120)]
    reports = join_recordings([*visits, exact(site, [45.17, 45.27, 200], (10, 4), b"c00000000002")]).reports
    daemon, window_of = Pipeline(site), np.floor(reports.time_s / 0.1 + 1e-6)
    stepped = [daemon.step((number + 1) * 0.1, reports.take(window_of == number)) for number in range(2001)]
    expected, replayed = (
        [(pytest.approx(changes.time_s, abs=0.101), changes.states) for changes in each if changes.states]
        for each in (stepped, replay(Pipeline(site), [reports]))
    )
    assert len(expected) == 8 and [(time_s.expected, states) for time_s, states in replayed] == expected


def test_a_network_that_fails_in_service_gives_way_to_geometry(site, model_path, monkeypatch):
    model = load_model(model_path)
    pipeline = Pipeline(site, model, falls_back=True)
    monkeypatch.setattr(model.cpu, "run", lambda inputs: np.full((len(inputs), 2), np.nan))
    positions = pipeline.step(0, exact(site, [0], (4, 3)).reports).positions
    assert positions.method == ["geometry"] == [pipeline.health().method]
    assert "not finite" in pipeline.health().model_error
    np.testing.assert_allclose(positions.place_m[0], [4, 3], atol=0.3)


def test_evaluation_measures_distance_and_counts_silence(site):
    survey = exact(site, TEN_SECONDS, (4, 3))
    survey.truth_m[:40] = np.nan
    published = [part._replace(place_m=np.array([[4.3, 3.4]])) for part in positions_of(site, survey)[:55]]
    summary = compare(site, survey, published).summary()
    assert (summary["positions"], summary["mean_m"], summary["coverage"]) == (45, pytest.approx(0.5), 0.5)
