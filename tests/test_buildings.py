"""Floors, rooms, walls, silence and the outside: from the site file to the published position."""

import json
from pathlib import Path

import numpy as np
import pytest
from house import HOUSE, ROOMS, visit
from live import exact
from rooms import building, lattice, rectangle
from simplest import loudest
from support import blepos, json_lines, positions_of, simulated

from blepos_edge.base.errors import UserError
from blepos_edge.config.doubts import doubts
from blepos_edge.config.load import load_site, parse_site
from blepos_edge.data.recording import join_recordings
from blepos_edge.data.recording_format import save_recording
from blepos_edge.data.recording_reader import load_recording
from blepos_edge.data.reports import Hearing
from blepos_edge.positioning import links
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.positioning.replay import replay_positions, windows
from blepos_edge.radio.calibration import Calibration
from blepos_edge.radio.obstacles import FURTHER_SHARE
from blepos_edge.site import Anchor, Floor, Tag, TagList, Wall, Zone
from blepos_edge.survey.evaluate import score
from blepos_edge.survey.load import load_survey

TOUR = ["kitchen", "hall", "lounge", "hall", "landing", "study", "landing", "bedroom"]


@pytest.fixture(scope="module")
def house():
    return parse_site(HOUSE, Path("house.toml"))


@pytest.fixture
def house_path(tmp_path):
    (tmp_path / "house.toml").write_text(HOUSE)
    return tmp_path / "house.toml"


def column(published, key):
    return np.concatenate([np.array(getattr(part, key), object) for part in published])


def louder(recording, gain_db):
    measured = recording.reports.measured + np.float32([gain_db, 0, 0])
    return recording._replace(reports=recording.reports._replace(measured=measured))


@pytest.mark.parametrize(
    "old, new, message",
    [
        ('floor = "ground"\nposition', "position", 'anchor "kitchen", floor: missing. Say which floor it is on: upper'),
        ('floor = "upper"\nwalls', 'floor = "Upper"\nwalls', 'no floor is called "Upper". Did you mean "upper"'),
        ("level_m = 3\n", "", 'floor "upper", level_m: missing'),
        ("level_m = 3", "level_m = 1", 'less than 1.5 m above floor "ground"'),
        ('name = "upper"', 'name = "ground"', '"ground" is used 2 times'),
        ("tag_height_m", "outline_m = [[0, 0], [1, 0], [1, 1]]\ntag_height_m", "has its own outline"),
        ("[site]", '[floor_plan]\nimage = "a.png"\n[site]', r"Call it \[floor.plan\]"),
        ("level_m = 3", 'level_m = 3\nplan = "a.png"', "plan: expected a table"),
        ("level_m = 3", 'level_m = 3\nplan = { image = "a.txt" }', 'floor "upper", plan.image: expected'),
        ("[site]", "[[wall]]\nline_m = [[0, 0], [3, 0]]\n[site]", "wall number 1, floor: missing"),
        ("[site]", '[[wall]]\nfloor = "upper"\nline_m = [[0, 0]]\n[site]', "expected 2 to 500 corners"),
        ("[site]", '[[wall]]\nfloor = "upper"\nline_m = [[1, 1], [1, 1]]\n[site]', "corners that lie apart"),
        ("walls = true", 'walls = "yes"', "true or false"),
    ],
)
def test_a_mistake_about_a_building_is_named(old, new, message):
    with pytest.raises(UserError, match=message):
        parse_site(HOUSE.replace(old, new, 1), Path("house.toml"))


def test_a_floor_is_refused_where_there_are_none_and_needless_where_there_is_one(site):
    text = site.path.read_text()
    with pytest.raises(UserError, match="the site has no floors"):
        parse_site(text.replace("yaw_deg = 90", 'yaw_deg = 90\nfloor = "upper"'), site.path)
    outline = "outline_m = [[0, 0], [12, 0], [12, 8], [0, 8]]\n"
    one = parse_site(text.replace(outline, "") + '[[floor]]\nname = "only"\n' + outline, site.path)
    assert [positions_of(each, exact(each, [0], (2, 2)))[0].floor for each in (site, one)] == [[None], ["only"]]


def test_a_z_that_counts_from_the_lowest_floor_is_doubted(house):
    high = house._replace(anchors=(house.anchors[0]._replace(position_m=(1.5, 2.0, 4.8)),))
    assert not doubts(house) and 'its z puts it on "upper"' in doubts(high)[0]


def test_a_shared_wall_counts_once_and_a_floor_only_within_its_outline(house):
    def loss_db(site, x_m, floor):
        calibration = Calibration(site)
        return calibration.loss_db(0, calibration.places(np.array([[x_m, 2.0]]), 1.0, floor))[0]

    assert [loss_db(house, x_m, 0) for x_m in (3, 5, 9)] == pytest.approx([0, 7, 7 + FURTHER_SHARE * 7])
    assert loss_db(house, 1.5, 1) == 8
    gallery = house._replace(floors=(house.floors[0], house.floors[1]._replace(outline_m=house.zones[-1].outline_m)))
    assert loss_db(gallery._replace(zones=()), 9, 1) == 0


@pytest.mark.parametrize("walls", [True, False])
@pytest.mark.parametrize("power_db", [0, -12])
def test_the_room_and_floor_beat_the_loudest_anchors(house, walls, power_db):
    house = house._replace(zones=tuple(zone._replace(walls=walls) for zone in house.zones))
    tours = join_recordings([visit(TOUR, tag=b"%d" % seed, power_db=power_db, seed=seed) for seed in range(4)])
    ours, simplest = score(house, None, tours).summary(), loudest(house, tours).summary()
    assert ours["right_zone"] > max(simplest["right_zone"], 0.75) and ours["right_floor"] > 0.95
    assert ours["zone_changes"] < min(simplest["zone_changes"], 2 * ours["true_zone_changes"])


def test_the_place_mostly_lies_in_the_room_that_is_named(house):
    published = positions_of(house, visit(TOUR, seconds=20))
    places_m, floors = np.concatenate([part.place_m for part in published]), column(published, "floor")
    holding = house.zones_at(places_m, np.array([house.floor_names.index(name) for name in floors]))
    assert np.mean(np.array(list(ROOMS))[holding] == column(published, "zone")) > 0.85


def test_a_receiver_that_is_known_to_be_down_gives_no_evidence(house):
    stays = join_recordings([visit(["lounge"], tag=b"%d" % seed, seed=seed) for seed in range(8)])
    stays = stays.take(stays.reports.anchor != 1)

    def zones_with(working):
        pipeline = Pipeline(house)
        return column(
            [pipeline.step(now_s, part, Hearing(working)).positions for now_s, part in windows([stays.reports], 0.1)],
            "zone",
        )

    known_down, unnoticed = zones_with(np.arange(5) != 1), zones_with(np.ones(5, bool))
    assert np.mean(known_down != "lounge") < np.mean(unnoticed != "lounge") / 2 < 0.1


def test_a_tag_that_few_hear_on_a_long_site_is_not_put_at_the_far_end():
    long_site = rectangle(200, 20, lattice(20, 2, 0.025), 3.0)
    walk = simulated(long_site, 120, tags=6, rate_hz=1)
    walk = louder(walk, -12)
    walk = walk.take(walk.reports.measured[:, 0] > -93)
    ours = score(long_site, None, walk).summary()
    assert ours["mean_m"] < loudest(long_site, walk).summary()["mean_m"] and ours["accuracy_held"] > 0.88


def test_a_tag_with_angles_is_outside_where_it_is_and_its_radius_reaches_it(site):
    west_m = np.array([[0, 0], [5, 0], [5, 8], [0, 8.0]])
    walk = simulated(site, 300, rate_hz=3, speed_m_s=0.4)
    cut = site._replace(floors=(Floor(west_m),), zones=(Zone("west", west_m),))
    published, scores = positions_of(cut, walk), score(cut, None, walk)
    far_out, well_in = scores.truth_m[:, 0] > 7, scores.truth_m[:, 0] < 4
    zoned, inside = column(published, "zone") == "west", column(published, "inside").astype(bool)
    assert zoned[far_out].mean() < 0.1 and zoned[well_in].mean() > 0.9 and not zoned[~inside].any()
    assert (scores.error_m < scores.accuracy_m)[far_out].mean() > 0.85 and (scores.place_m[:, 0] <= 5).all()


def test_on_rssi_a_tag_that_leaves_loses_its_zone_and_a_faint_one_admits_that_it_may_be_outside():
    room = rectangle(12, 8, lattice(3, 2), 2.0)
    room = room._replace(zones=(Zone("all", room.floors[0].outline_m),))
    time_s = np.arange(240.0)
    leaver = positions_of(room, exact(room, time_s, np.where(time_s[:, None] < 120, [2, 2], [-20, 4])))
    assert set(column(leaver[:120], "zone")) == {"all"} and set(column(leaver[135:], "zone")) == {None}
    assert column(leaver[135:], "accuracy_m").min() > 15 > 2 * column(leaver[5:120], "accuracy_m").max()
    assert column(positions_of(room, exact(room, time_s, [-15, 4]))[10:], "accuracy_m").min() > 15
    faint_in_a_corner = positions_of(room, louder(exact(room, time_s, [0.7, 0.7]), -15))
    assert set(column(faint_in_a_corner, "zone")) == {"all"}


def test_tag_heights_of_others_change_nothing(site):
    many = site._replace(tags=TagList([*site.tags, *(Tag(f"t{n}", height_m=n / 100) for n in range(150))]))
    walk = simulated(site, 10)
    np.testing.assert_array_equal(score(many, None, walk).place_m, score(site, None, walk).place_m)


def test_a_wall_is_no_obstacle_to_a_ray_that_passes_over_it(site):
    rack = Calibration(site._replace(walls=(Wall(np.array([[3, 0], [3, 8.0]]), loss_db=12, height_m=1.5),)))
    assert rack.loss_db(0, rack.places(np.array([[4, 4.0], [4, 4]]), np.array([0.2, 1.5]))).tolist() == [12, 0]


def test_a_site_of_2048_anchors_finds_floor_and_room():
    tower = building(8, 16, 16)
    walks = simulated(tower, 30, tags=8, rate_hz=1, speed_m_s=0)
    summary = score(tower, None, walks).summary()
    assert len(tower.anchors) == 2048 and summary["right_floor"] > 0.9
    assert summary["mean_m"] < loudest(tower, walks).summary()["mean_m"]


def test_beacons_say_nothing_by_their_silence_of_a_tag_that_advertises():
    hall = rectangle(20, 20, lattice(2, 2), 2.0)
    beacons = [Anchor(f"b{x}{y}", (x, y, 2), beacon=f"b{x}{y}") for x in (2, 5, 8) for y in (2, 5, 8)]
    heard = exact(hall, np.arange(30.0), (5, 5))
    alone, mixed = (score(each, None, heard) for each in (hall, hall._replace(anchors=(*hall.anchors, *beacons))))
    assert mixed.error_m[-1] < alone.error_m[-1] + 0.5


def test_of_more_anchors_than_a_tag_has_links_the_loudest_are_kept_and_the_rest_counted(monkeypatch):
    monkeypatch.setattr(links, "MAX_LINKS", 4)
    hall = rectangle(30, 20, lattice(4, 3), 3.0)
    pipeline = Pipeline(hall)
    (*_, last) = replay_positions(pipeline, [exact(hall, np.arange(5.0), (25, 15)).reports])
    assert last.anchor_count.tolist() == [4] and 4 * 8 <= pipeline.drops.reports_without_link <= 5 * 8
    assert pipeline._links.evidence(np.array([0]), last.time_s, np.ones(12, bool)).measured[:, 0].min() > -79


def test_evaluate_takes_zones_as_truth_and_says_which_are_confused(house, house_path, tmp_path):
    tour = visit(TOUR, seconds=20)
    lines = ["time_s,tag,anchor,rssi_dbm,zone"]
    for time_s, anchor, measured, zone in zip(*(tour.reports[i] for i in (0, 2, 3)), tour.true_zone):
        name = list(ROOMS)[zone]
        lines.append(
            f"{time_s},p,{house.anchor_ids[anchor]},{measured[0]},{'Attic' if name == 'study' else name.title()}"
        )
    (tmp_path / "tour.csv").write_text("\n".join(lines))
    done = blepos("evaluate", house_path, tmp_path / "tour.csv", "--json")
    result, kept = json.loads(done.stdout), tour.true_zone != 5
    assert 'no zone called "Attic"' in done.stderr and "mean_m" not in result

    published = json_lines(blepos("replay", house_path, tmp_path / "tour.csv").stdout)
    following = np.searchsorted([position["time_s"] for position in published], tour.reports.time_s[kept])
    named, true = np.array([published[row]["zone"] for row in following]), np.array(list(ROOMS))[tour.true_zone[kept]]
    assert result["right_zone"] == np.mean(named == true) and result["true_zone_changes"] == 5
    assert sum(each["reports"] for each in result["confusions"]) == np.sum(named != true) > 0
    assert {position["floor"] for position in published} == {"ground", "upper"}
    assert "was taken for" in blepos("evaluate", house_path, tmp_path / "tour.csv").stdout


def test_a_simulated_survey_has_floors_and_needs_them(house_path, tmp_path):
    survey = tmp_path / "survey.csv"
    blepos("simulate", house_path, "--out", survey, "--seconds", 400, "--rate-hz", 2)
    assert {line.rsplit(",", 1)[1] for line in survey.read_text().splitlines()} == {"floor", "ground", "upper"}
    survey.write_text("\n".join(line.rsplit(",", 1)[0] for line in survey.read_text().splitlines()) + "\n")
    assert "but no floor" in blepos("evaluate", house_path, survey, status=2).stderr


def test_any_floors_name_survives_a_recording_and_is_no_formula(house, tmp_path):
    odd = house._replace(floors=(house.floors[0]._replace(name="-1"), house.floors[1]._replace(name='=A1, "up"')))
    tour = visit(["kitchen", "study"], seconds=2)
    save_recording(tmp_path / "a.csv", [tour], odd.names)
    assert ',"\'=A1, ""up"""\n' in (tmp_path / "a.csv").read_text()
    np.testing.assert_array_equal(load_recording(tmp_path / "a.csv", odd.names).true_floor, tour.true_floor)


def test_the_daemon_publishes_the_floor_and_home_assistant_gets_it(live, house_path, tmp_path):
    run = live(house_path, home_assistant={}, tag=[{"id": "c00000000001", "name": "cat"}]).start()
    run.rig.play(run.rig.script(visit(["study"], seconds=3, interval_s=0.1, tag=b"c00000000001").reports))
    assert run.state_becomes("cat", zone="study")["floor"] == "upper"
    assert run.subscriber.values("/position")[-1].items() >= {"floor": "upper", "inside": True}.items()
    assert run.subscriber.values("/cat/summary")[-1]["floor"] == "upper"
    assert "floor" in run.subscriber.values("home__cat/config")[-1]["components"]


@pytest.mark.parametrize(
    "name, right_zone, right_floor, changes, without_walls",
    [("house", 0.97, 0.98, 15, 0.9), ("sparse", 0.78, 0.97, 45, 0.65)],
)
def test_real_houses(sites, name, right_zone, right_floor, changes, without_walls):
    site = load_site(sites / name / "site.toml")
    survey = load_survey(site, sites / name / "test.csv.gz")
    summary = score(site, None, survey).summary()
    assert summary["right_zone"] >= right_zone and summary["right_floor"] >= right_floor
    assert summary["zone_changes"] <= changes
    bare = site._replace(zones=tuple(zone._replace(walls=False) for zone in site.zones))
    assert score(bare, None, survey).summary()["right_zone"] >= without_walls


def test_real_aisles(sites):
    site = load_site(sites / "aisles/site.toml")
    summary = score(site, None, load_survey(site, sites / "aisles/walk.csv.gz")).summary()
    assert summary["mean_m"] <= 7.5 and summary["accuracy_held"] >= 0.88
