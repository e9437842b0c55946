"""What users rely on beyond the mean error: steady zones, fast tags and a model that holds up."""

import json

import accuracy
import numpy as np
import pytest
from live import FORKLIFT
from support import blepos, positions_of, simulated

from blepos_edge.data.recording import join_recordings
from blepos_edge.data.recording_format import save_recording
from blepos_edge.inference.model import load_model
from blepos_edge.simulation.room import Room
from blepos_edge.simulation.walks import Route, walk
from blepos_edge.site import Zone
from blepos_edge.survey.evaluate import score
from blepos_edge.survey.spots import thin_places
from blepos_edge.survey.stretches import hold_out


def along(site, times_s, places_m, seed=0):
    route = Route(np.array(times_s, float), np.array(places_m, float))
    return join_recordings(
        list(walk(Room(site, seed), [FORKLIFT], [route], times_s[-1], 10.0, np.random.default_rng(seed)))
    )


@pytest.mark.parametrize("method", [None, "fusion"])
def test_a_still_tag_on_a_border_stays_in_one_zone(site, model_of, method):
    model = method and load_model(model_of(method))
    for seed, place_m in enumerate([(4, 2), (2, 4), (7, 3), (7.1, 6), (4, 4)]):
        parts = positions_of(site, along(site, [0, 120], [place_m] * 2, 0 if method else seed), model)
        assert len({part.zone[0] for part in parts[30:]}) == 1
    for place_m, zone in [
        ((2.5, 2), "dock"),
        ((5.5, 6), None),
        ((8.5, 3), "shelves"),
    ]:  # and well inside, the right one
        parts = positions_of(site, along(site, [0, 30], [place_m] * 2), model)
        assert {part.zone[0] for part in parts[30:]} == {zone}


@pytest.mark.parametrize("method", [None, "fusion"])
@pytest.mark.parametrize("rest_s", [0.01, 30])
def test_a_crossing_shows_within_two_seconds(site, model_of, method, rest_s):
    site = site._replace(zones=(Zone("east", np.array([[6.0, 0], [12, 0], [12, 8], [6, 8]])),))
    for y_m in (2, 4, 6):
        crossing = along(site, [0, rest_s, rest_s + 7], [(3, y_m), (3, y_m), (10, y_m)])
        parts = positions_of(site, crossing, method and load_model(model_of(method)))
        inside = [part.zone == ["east"] for part in parts]
        delay_s = parts[inside.index(True)].time_s[0] - (rest_s + 3)
        assert -1 < delay_s < 2 and all(inside[inside.index(True) :])


def test_a_tag_that_comes_to_rest_in_a_small_zone_gets_it(site):
    site = site._replace(
        zones=(
            Zone("desk", np.array([[5.4, 3.4], [6.6, 3.4], [6.6, 4.6], [5.4, 4.6]])),
            Zone("all", site.floors[0].outline_m),
        )
    )
    assert positions_of(site, along(site, [0, 4, 20], [(2, 4), (6, 4), (6, 4)]))[-1].zone == ["desk"]


def test_a_forklift_has_at_most_twice_a_walkers_error(site):
    walker_m, forklift_m = accuracy.forklift(site).values()
    assert forklift_m < 2 * walker_m


def test_fusion_beats_geometry_with_another_tag_too(site, model_of):
    tests, model = [simulated(site, 120, tags=3, seed=5)], load_model(model_of("fusion"))
    unsurveyed_m, stressed = accuracy.measure(site, None, tests)["mean_m"], accuracy.stress(site, model, tests)
    assert (
        max(accuracy.measure(site, model, tests)["mean_m"], stressed["RSSI +10 dB"], stressed["RSSI -10 dB"])
        < unsurveyed_m
    )
    assert stressed["worst silent anchor"] < 1.4 * unsurveyed_m


def test_off_the_survey_and_without_an_ignored_anchor_fusion_is_as_good_as_geometry(site, train, tmp_path):
    save_recording(
        tmp_path / "wall.csv", [along(site, np.arange(9) * 10, [(1, 1), (11, 1)] * 4 + [(1, 1)])], site.names
    )
    path = train("wall", site.path, tmp_path / "wall.csv", "--effort", 0.15, "--ignore-anchor", "east")
    model, elsewhere = load_model(path), along(site, [0, 10, 20], [(1, 6), (11, 6), (1, 5)])
    assert model.card.method == "fusion" and [anchor.id for anchor in model.card.anchors] == ["west", "south", "north"]
    assert "The survey is thin: 6" in path.with_suffix(".txt").read_text()
    assert score(site, model, elsewhere).error_m.mean() < 1.05 * score(site, None, elsewhere).error_m.mean()


def test_thin_places_lie_where_the_survey_is_not(site):
    share, places = thin_places(site, [along(site, [0, 10], [(0, 1), (12, 1)])])
    assert share == pytest.approx(5 / 8, abs=0.03) and len(places) == 5 and all(y_m > 3 for (_, y_m), _ in places)


def test_validation_holds_out_whole_stretches(site):
    survey = simulated(site, 100)
    training, validation, _ = hold_out(site, [survey])
    trained_s, held_s = (np.concatenate([part.reports.time_s for part in parts]) for parts in (training, validation))
    assert len(trained_s) + len(held_s) == survey.reports.size and not np.isin(held_s, trained_s).any()
    assert 0.15 < len(held_s) / survey.reports.size < 0.25 and all(
        np.ptp(part.reports.time_s) > 3 for part in validation
    )


def test_evaluate_draws_its_plot(site, walk_path, tmp_path):
    pytest.importorskip("matplotlib")
    blepos("evaluate", site.path, walk_path, "--plot", tmp_path / "errors.png")
    assert (tmp_path / "errors.png").read_bytes().startswith(b"\x89PNG")
    assert "must end in" in blepos("evaluate", site.path, walk_path, "--plot", walk_path, status=2).stderr


def test_geometry_on_the_public_walks(sites):
    walks = sorted(sites.glob("cnr/walk*-run3.*"))
    result = json.loads(blepos("evaluate", sites / "cnr/site.toml", *walks, "--json").stdout)
    assert np.mean([row["mean_m"] for row in result["recordings"]]) <= 0.60 and result["accuracy_held"] >= 0.88
