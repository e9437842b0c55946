"""Learning a site from a survey: what is found, what is kept, and what is written."""

import json

import numpy as np
import pytest
import tomlkit
from house import HOUSE, ROOMS, visit
from live import exact
from support import blepos, simulated

from blepos_edge.base.errors import UserError
from blepos_edge.config.doubts import doubts
from blepos_edge.config.load import load_site
from blepos_edge.data.recording_format import save_recording
from blepos_edge.data.reports import RSSI
from blepos_edge.inference.model import load_model
from blepos_edge.radio.calibration import Calibration
from blepos_edge.site import Tag, TagList
from blepos_edge.survey.evaluate import score
from blepos_edge.survey.improve import improve
from blepos_edge.survey.lessons import fitted_site
from blepos_edge.survey.load import load_survey
from blepos_edge.survey.looks import look_at
from blepos_edge.survey.orientation import fit_orientations
from blepos_edge.survey.stretches import stretches

CEILING = dict(angles="polar", position_m=(4, 4, 3), pitch_deg=-90)


def with_first(site, **keys):
    return site._replace(anchors=(site.anchors[0]._replace(**keys), *site.anchors[1:]))


def orientations(site, survey):
    return fit_orientations(site, look_at(site, stretches(survey)))


@pytest.mark.parametrize(
    "true, entered, finding",
    [
        ({}, {}, None),
        ({}, dict(yaw_deg=25), "was entered with its yaw 2"),
        ({}, dict(yaw_deg=90), "was entered with its yaw about 90 degrees off"),
        ({}, dict(yaw_deg=180), "was entered with its yaw about 180 degrees off"),
        (dict(roll_deg=180), {}, "is mounted upside down"),
        (dict(roll_deg=90, angles="spherical"), dict(angles="spherical"), "is mounted on its side"),
        (CEILING, CEILING, None),
        (CEILING, dict(CEILING, yaw_deg=270), "was entered with its yaw about 90 degrees off"),
        (CEILING, dict(CEILING, pitch_deg=90), "faces the floor"),
        (CEILING, dict(CEILING, pitch_deg=0), "faces the floor"),
    ],
)
def test_it_finds_how_an_anchor_hangs_and_says_so(site, true, entered, finding):
    true_site = with_first(site, **true)
    first, *others = orientations(with_first(site, **entered), simulated(true_site, 300, tags=3, rate_hz=2))
    assert first.anchor.turn_from_deg(true_site.anchors[0]) < 8
    assert first.finding is None if finding is None else first.finding.startswith(finding)
    assert [fit.finding for fit in others] == [None] * 3


def test_it_heeds_each_tags_height(site):
    site = site._replace(tags=TagList([Tag("c00000000001", height_m=0.1), Tag("c00000000002", height_m=0.4)]))
    places_m = np.random.default_rng(0).uniform([1, 1], [11, 7], (40, 2)).repeat(10, axis=0)
    parts = [exact(site, np.arange(400.0), places_m, tag.id.encode(), tag.height_m) for tag in site.tags]
    for fitted, anchor in zip(fitted_site(site, parts).anchors, site.anchors):
        assert fitted.turn_from_deg(anchor) < 1 and fitted.rssi_1m_dbm == pytest.approx(-59, abs=1)


@pytest.mark.parametrize("angle, key", [(1, "azimuth_noise_deg"), (2, "elevation_noise_deg")])
def test_the_noise_of_an_angle_that_the_survey_lacks_is_kept(site, angle, key):
    survey = simulated(site, 60)
    survey.reports.measured[:, angle] = np.nan
    assert getattr(fitted_site(with_first(site, **{key: 33}), [survey]).anchors[0], key) == 33


def test_it_fits_path_loss_and_noise_and_owns_up_to_a_misfit(site):
    lossy = tuple(anchor._replace(rssi_1m_dbm=-45, path_loss_exponent=3.2) for anchor in site.anchors)
    survey = simulated(with_first(site._replace(anchors=lossy), rssi_1m_dbm=-35), 300, tags=3, rate_hz=2)
    second = survey.reports.anchor == 1
    survey.reports.measured[second, 1:] = np.random.default_rng(0).uniform(-80, 80, (second.sum(), 2))
    survey = survey.take(survey.reports.anchor != 2)
    first, second, _, _ = fitted_site(site, stretches(survey)).anchors
    assert first.rssi_1m_dbm - second.rssi_1m_dbm > 4 and abs(first.path_loss_exponent - 3.2) < 0.6
    assert 4 <= first.azimuth_noise_deg < 10
    fits = orientations(site, survey)
    assert "in no orientation" in fits[1].finding and fits[1].anchor.yaw_deg == 90
    assert "left as it was" in fits[2].finding and fits[2].anchor == site.anchors[2]


def test_the_users_comments_and_order_are_kept(site, tmp_path):
    save_recording(tmp_path / "survey.csv", [simulated(site, 200, tags=2, rate_hz=3)], site.names)
    text = site.path.read_text().replace("yaw_deg = 90", "yaw_deg = 270  # by the door")
    (tmp_path / "site.toml").write_text(text)
    arguments = ("site.toml", "survey.csv", "--out", "new.toml", "--ignore-anchor", "north")
    done = blepos("calibrate", *arguments, cwd=str(tmp_path))
    assert 'Anchor "south" was entered with its yaw about 180 degrees off.' in done.stdout
    written, calibrated = (tmp_path / "new.toml").read_text(), load_site(tmp_path / "new.toml")
    assert abs(calibrated.anchors[1].yaw_deg - 90) < 6 and calibrated.anchors[3] == site.anchors[3]
    lines = iter(written.splitlines())
    assert all(line in lines for line in text.splitlines() if "yaw_deg" not in line) and "# by the door" in written
    assert tomlkit.parse(written)["tag"] == tomlkit.parse(text)["tag"]


def test_without_a_gain_nothing_is_written(site, tmp_path):
    spots_m = np.array([(x, y) for x in (2, 6, 10) for y in (2, 6)]).repeat(20, axis=0)
    save_recording(tmp_path / "survey.csv", [exact(site, np.arange(120.0), spots_m)], site.names)
    done = blepos("calibrate", site.path, tmp_path / "survey.csv", "--out", tmp_path / "new.toml", status=1)
    assert "nothing was written" in done.stdout and [path.name for path in tmp_path.iterdir()] == ["survey.csv"]


def test_a_survey_of_one_place_or_with_no_truth_is_refused(site, tmp_path):
    with pytest.raises(UserError, match="too few places"):
        improve(site, [exact(site, np.arange(100.0), (3, 3))])
    (tmp_path / "day.csv").write_text("time_s,tag,anchor,rssi_dbm\n0,c00000000001,west,-60\n")
    done = blepos("calibrate", site.path, tmp_path / "day.csv", "--out", tmp_path / "new.toml", status=2)
    assert "this is no survey" in done.stderr


def muffled_tour(seed):
    """In the house, with the lounge's receiver in a cupboard and the landing's on a better antenna."""
    tour = visit(list(ROOMS) * 4, seconds=20, seed=seed)
    tour.reports.measured[:, RSSI] += np.array([0, -14, 0, 10, 0])[tour.reports.anchor]
    return tour.take(tour.reports.measured[:, RSSI] > -96)


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """A folder with the house's site file, a survey by rooms, and what `calibrate` made of them."""
    folder = tmp_path_factory.mktemp("taught")
    (folder / "house.toml").write_text(HOUSE)
    save_recording(folder / "rooms.csv", [muffled_tour(1)], load_site(folder / "house.toml").names, zoned=True)
    blepos("calibrate", folder / "house.toml", folder / "rooms.csv", "--out", folder / "better.toml")
    return folder


def right_zone(site, model=None):
    return score(site, model, muffled_tour(2)).summary()["right_zone"]


def test_rooms_alone_teach_the_receivers_gains(taught):
    entered, better = load_site(taught / "house.toml"), load_site(taught / "better.toml")
    levels_dbm = [anchor.rssi_1m_dbm for anchor in better.anchors]
    assert np.argmin(levels_dbm) == 1 and np.argmax(levels_dbm) == 3
    assert right_zone(better) > right_zone(entered) + 0.1


def test_fusion_learns_from_rooms_alone_on_several_floors(taught, train):
    entered = load_site(taught / "house.toml")
    model = load_model(train("rooms", entered.path, taught / "rooms.csv", "--effort", 0.02))
    assert model.card.floors == ["ground", "upper"]
    assert right_zone(entered, model) > right_zone(entered) + 0.1
    options = ("--method", "autoencoder", "--out", taught / "other.onnx")
    assert "Use --method fusion" in blepos("train", entered.path, taught / "rooms.csv", *options, status=2).stderr


@pytest.fixture
def mapped(tmp_path):
    """The house with a map in the documented format, by which the kitchen's anchor is 9 dB down at one place."""
    np.savez(
        str(tmp_path / "map.npz"),
        format_version=1,
        anchor_ids=["kitchen"],
        anchors_m=[[1.5, 2.0, 1.8]],
        places_m=[[6, 2, 0], [6, 2, 3]],
        reach_m=1.0,
        shadows_db=np.int8([[9, -4]]),
    )
    (tmp_path / "house.toml").write_text(HOUSE.replace("[site]", '[site]\nshadowing = "map.npz"'))
    return tmp_path / "house.toml"


def shadows_db(site, place_m, floor):
    levels_dbm = [
        Calibration(each).expected(np.array([place_m], float), 1.0, floor)[0, :, RSSI]
        for each in (site._replace(shadowing=None), site)
    ]
    return np.subtract(*levels_dbm).round().tolist()


def test_a_shadowing_map_holds_near_its_places_on_their_floors_until_its_anchor_moves(mapped):
    site = load_site(mapped)
    assert shadows_db(site, (6.5, 2), 0) == [9, 0, 0, 0, 0] and shadows_db(site, (6.5, 2), 1)[0] == -4
    assert not any(shadows_db(site, (8, 2), 0)) and not doubts(site)
    moved = with_first(site, position_m=(2.5, 2.0, 1.8))
    assert not any(shadows_db(moved, (6.5, 2), 0)) and 'moved since it was made: "kitchen"' in doubts(moved)[0]


@pytest.mark.parametrize("kept_bytes, message", [(None, "Copy it along"), (0, "not a whole"), (300, "not a whole")])
def test_a_shadowing_map_that_is_missing_or_cut_short_is_named(mapped, kept_bytes, message):
    path = mapped.with_name("map.npz")
    path.unlink() if kept_bytes is None else path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(UserError, match=f"map.npz: .*{message}"):
        load_site(mapped)


def test_a_real_house_after_a_walk_through_by_rooms(sites, tmp_path):
    folder = sites / "sparse"
    blepos("calibrate", folder / "site.toml", folder / "walk-through.csv.gz", "--out", tmp_path / "site.toml")
    result = json.loads(blepos("evaluate", tmp_path / "site.toml", folder / "test.csv.gz", "--json").stdout)
    assert result["right_zone"] >= 0.9 and result["right_floor"] >= 0.99 and result["zone_changes"] <= 50


def test_a_real_house_that_is_right_already_is_not_made_worse(sites):
    site = load_site(sites / "house/site.toml")
    better = improve(site, [load_survey(site, sites / "house/walk-through.csv.gz")]).site
    assert score(better, None, load_survey(site, sites / "house/test.csv.gz")).summary()["right_zone"] >= 0.97
