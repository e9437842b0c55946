"""Tags at every rate: their tracks, their presence, their zones and their events."""

import house
import numpy as np
import pytest
import rates
from live import FORKLIFT, exact
from rooms import ROOMS, lattice, rectangle
from support import blepos, json_lines, positions_of, simulated

from blepos_edge.config.load import parse_site
from blepos_edge.data.recording import join_recordings
from blepos_edge.data.recording_format import save_recording
from blepos_edge.data.reports import NO_REPORTS, Hearing
from blepos_edge.inference.model import load_model
from blepos_edge.positioning import slots
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.positioning.replay import replay, windows
from blepos_edge.simulation.room import Impairments, Room
from blepos_edge.simulation.walks import Route
from blepos_edge.site import Floor, Tag, TagList, Zone
from blepos_edge.survey.evaluate import score
from blepos_edge.survey.load import load_survey


def slowed(recording, factor):
    return recording._replace(reports=recording.reports._replace(time_s=recording.reports.time_s * factor))


def events_of(site, recording):
    steps = replay(Pipeline(site), [recording.reports])
    return [event for changes in steps for event in changes.events]


def presence_of(site, recording, tag="forklift"):
    """When each of its states began, and whether the tag was present."""
    steps = replay(Pipeline(site), [recording.reports])
    return [(round(each.time_s), each.states[tag].present) for each in steps if tag in each.states]


@pytest.mark.parametrize("method", [None, "fusion"])
def test_a_still_tag_is_as_well_placed_however_slowly_it_speaks(site, model_of, method):
    site, model = rates.tiled(site._replace(tags=TagList([])), 3.0), method and load_model(model_of(method))
    packets = simulated(site, 60, tags=20, rate_hz=1, speed_m_s=0)
    usual, *slow = (score(site, model, slowed(packets, interval_s)).summary() for interval_s in (1, 5.2, 60))
    for figures in slow:
        assert figures["mean_m"] < 1.12 * usual["mean_m"] and figures["accuracy_held"] > 0.88
        assert figures["zone_changes"] <= max(1.5 * usual["zone_changes"], 0.015 * figures["positions"])


@pytest.mark.parametrize("room", ["hall", "large-rssi"])
def test_a_slow_tag_that_is_moved_is_followed_within_three_packets(room):
    errors_m = rates.moved_tags(room)
    assert errors_m[22] < 1.25 * max(errors_m[0], errors_m[15:20].mean()) < errors_m[20]


def test_the_radius_of_a_slow_tag_admits_a_move_at_once(site):
    time_s = 30.0 * np.arange(12)
    scores = score(site, None, exact(site, time_s, np.where(time_s[:, None] < 290, [2, 2], [10, 6])))
    assert (scores.error_m < scores.accuracy_m).all() and scores.accuracy_m[9] < 3 and scores.error_m[11] < 0.5


def test_a_quick_tag_that_comes_back_elsewhere_starts_afresh(site):
    visits = join_recordings([exact(site, np.arange(0, 3, 0.1), (2, 2)), exact(site, [63.0], (10, 6))])
    assert score(site, None, visits).error_m[-1] < 0.5


def test_receivers_that_report_out_of_step_are_as_good_as_together():
    site, _ = ROOMS["large-rssi"]
    together = slowed(simulated(site, 40, tags=20, rate_hz=1, speed_m_s=0), 7)
    apart = together._replace(
        reports=together.reports._replace(time_s=together.reports.time_s + together.reports.anchor * 7 / 12)
    )
    together_m, apart_m = (
        scores.error_m[scores.time_s > 30].mean()
        for scores in (score(site, None, join_recordings([each])) for each in (together, apart))
    )
    assert apart_m < 1.1 * together_m


def test_one_slow_receiver_among_quick_ones_still_counts(site):
    packets = exact(site, np.arange(0, 30, 0.5), (3, 3))
    kept = (packets.reports.anchor > 0) | (packets.reports.time_s % 5 == 0)
    assert {int(part.anchor_count[0]) for part in positions_of(site, packets.take(kept))[22:]} == {4}


def test_a_packet_that_straddles_two_windows_ends_in_the_position_of_a_whole_one(site):
    time_s = np.arange(20.0)
    whole = exact(site, time_s, np.column_stack([2 + 0.4 * time_s, 0 * time_s + 4]))
    late_s = 0.095 + 0.01 * (whole.reports.anchor > 0)
    split = join_recordings(
        [
            exact(site, [-10.0], (2, 4)),
            whole._replace(reports=whole.reports._replace(time_s=whole.reports.time_s + late_s)),
        ]
    )
    whole_m, split_m = (np.concatenate([part.place_m for part in positions_of(site, each)]) for each in (whole, split))
    assert len(split_m) == 41 and abs(split_m[18::2] - whole_m[8:]).max() < 0.03


def test_a_slow_tag_is_absent_only_after_several_of_its_own_intervals(site):
    end = exact(site, [2000.0], (9, 4), b"c00000000002")
    one_is_missed = join_recordings([exact(site, [0, 60, 120, 240, 300], (2, 2)), end])
    assert presence_of(site, one_is_missed) == [(0, True), (570, False)]
    assert presence_of(site, join_recordings([exact(site, np.arange(0, 5, 0.1), (2, 2)), end])) == [
        (0, True),
        (35, False),
    ]

    own = site._replace(tags=TagList([tag._replace(absent_after_s=1000.0) for tag in site.tags]))
    assert presence_of(own, one_is_missed) == [(0, True), (1300, False)]
    fixed = site._replace(positioning=site.positioning._replace(absent_after_s=100.0))
    assert presence_of(fixed, one_is_missed) == [(0, True), (220, False), (240, True), (400, False)]


def test_a_tag_that_speaks_quickly_only_while_it_moves_is_not_absent_when_it_rests_again(site):
    time_s = np.concatenate([60.0 * np.arange(4), np.arange(181, 186, 0.1), [245, 305]])
    assert presence_of(site, exact(site, time_s, (2, 2))) == [(0, True)]


@pytest.mark.parametrize(
    "hearing", [Hearing(np.arange(4) > 0), Hearing(np.ones(4, bool), [FORKLIFT])], ids=["fixed", "carried"]
)
def test_a_tag_is_never_absent_because_its_only_receiver_is_down(site, hearing):
    pipeline, heard = Pipeline(site), exact(site, np.arange(0, 2, 0.1), (1, 2))
    for now_s, reports in windows([heard.take(heard.reports.anchor == 0).reports], 0.1):
        pipeline.step(now_s, reports)
    down = [pipeline.step(now_s, NO_REPORTS, hearing) for now_s in (3, 100, 200)]
    assert [each.states["forklift"].present for each in down if "forklift" in each.states] == [None]
    assert down[1].states["trolley"].present is False and not any(each.events for each in down)
    back = [pipeline.step(now_s, NO_REPORTS).states.get("forklift") for now_s in (201, 225, 232)]
    assert back[:2] == [None, None] and back[2].present is False and back[2].sighting.seen_s == pytest.approx(1.9)


@pytest.mark.parametrize("rate_hz", [1.0, 10.0])
def test_a_slow_walker_changes_zone_promptly_and_a_tag_on_the_border_keeps_its_own(rate_hz):
    assert rates.slow_walkers(rate_hz, count=8)[1] <= 0.1
    assert rates.lying_on_a_border(rate_hz, Impairments(), count=4) <= 1


def test_a_still_tag_that_few_arrays_hear_in_each_packet_settles():
    """Single fixes scatter so widely that they could pass for a walk."""
    site = rectangle(60, 40, lattice(4, 4, 0.125), 9.0, "polar")._replace(tags=TagList([]))
    places_m = np.random.default_rng(0).uniform(8, [52, 32], (60, 1, 2)).repeat(2, axis=1)
    rough = Impairments(
        bias=(0, 0, 0), field=(2.0, 2.0, 2.0), angle_noise_deg=(8.0, 8.0), outlier_share=0.15, loss_share=0.8
    )
    scores = score(
        site, None, rates.follow(Room(site, 0, rough), [Route(np.array([0, 30.0]), own_m) for own_m in places_m], 1.0)
    )
    early_m, late_m = scores.error_m[scores.time_s < 2].mean(), scores.error_m[scores.time_s > 25].mean()
    assert late_m < early_m / 3


def test_a_forklift_that_dips_into_a_walkway_enters_it():
    assert rates.forklift_entries(1.0, count=20) >= 0.9 and rates.forklift_entries(-2.0, count=20) == 0


def test_a_long_thin_zone_is_entered(site):
    corners_m = np.array([[-68, 3.4], [6.6, 3.4], [6.6, 40], [5.4, 40], [5.4, 4.6], [-68, 4.6]])
    wide = site._replace(floors=(Floor(rates.SQUARE * [82, 40] - [70, 0]),), zones=(Zone("lane", corners_m),))
    time_s = np.arange(0, 20, 0.1)
    walk = exact(wide, time_s, np.column_stack([0 * time_s + 3, np.minimum(1 + 0.5 * time_s, 4)]))
    assert [(event.event, event.zone) for event in events_of(wide, walk)] == [("enter", "lane")]


@pytest.fixture
def walkway(site):
    zones = {
        "walkway": rates.SQUARE * [8, 8] + [2, 0],
        "charger": rates.SQUARE * 2 + [5, 3],
        "bay": rates.SQUARE * [2, 8] + [10, 0],
    }
    return site._replace(zones=tuple(Zone(*each) for each in zones.items()))


def across(site):
    """From x = 0.5 to 11.5 at 0.5 m/s, and then out of hearing."""
    time_s = np.arange(0, 22.05, 0.1)
    walk = exact(site, time_s, np.column_stack([0.5 + 0.5 * time_s, 0 * time_s + 4]))
    return join_recordings([walk, exact(site, [100.0], (1, 1), b"c00000000002")])


def test_each_zone_gives_its_own_events_and_a_tag_that_goes_absent_leaves_when_it_was_last_heard(walkway):
    events = events_of(walkway, across(walkway))
    assert [(event.event, event.zone, event.time_s, event.dwell_s) for event in events] == [
        ("enter", "walkway", pytest.approx(3.5, abs=0.8), None),
        ("enter", "charger", pytest.approx(9.5, abs=0.8), None),
        ("leave", "charger", pytest.approx(13.5, abs=0.8), pytest.approx(4, abs=0.8)),
        ("leave", "walkway", pytest.approx(19.5, abs=0.8), pytest.approx(16, abs=0.8)),
        ("enter", "bay", events[3].time_s, None),
        ("leave", "bay", pytest.approx(22), pytest.approx(22 - events[3].time_s)),
    ]
    states = [
        each.states["forklift"]
        for each in replay(Pipeline(walkway), [across(walkway).reports])
        if "forklift" in each.states
    ]
    assert states[2][:4] == (True, "charger", ("charger", "walkway"), events[1].time_s)
    assert states[3][:4] == (True, "walkway", ("walkway",), events[0].time_s)
    assert states[-1][:4] == (False, None, (), None) and states[-1].sighting.last_zone == "bay"
    assert states[-1].sighting[:3] == pytest.approx((22, 11.4, 4), abs=0.4)


def test_replay_prints_the_events(site, tmp_path):
    save_recording(tmp_path / "walk.csv", [across(site)], site.names)
    first, second, *_ = json_lines(blepos("replay", site.path, tmp_path / "walk.csv", "--events").stdout)
    assert first == {
        "site": "demo",
        "tag": "forklift",
        "event": "enter",
        "zone": first["zone"],
        "time_s": first["time_s"],
        "dwell_s": None,
    }
    assert (second["event"], second["dwell_s"]) == (
        "leave",
        pytest.approx(second["time_s"] - first["time_s"], abs=2e-3),
    )


def test_a_restart_keeps_the_dwell_time_and_has_only_the_events_that_happened(site):
    site = site._replace(tags=TagList([Tag(name) for name in ("stays", "border", "moves", "goes")]))

    def stand(start_s, **places_m):
        parts = [exact(site, start_s + np.arange(0, 5, 0.1), at_m, name.encode()) for name, at_m in places_m.items()]
        return join_recordings(parts).reports

    first, second = Pipeline(site), Pipeline(site)
    assert list(replay(first, [stand(0, stays=(2, 2), border=(3.8, 2), moves=(2, 2), goes=(2, 2))]))
    second.restore(first.memories())
    steps = [second.step(90, NO_REPORTS)]
    assert {state[:2] + (state.sighting.last_zone,) for state in steps[0].states.values()} == {(None, None, "dock")}
    steps += replay(second, [stand(100, stays=(2, 2), border=(4.2, 2), moves=(10, 4)), stand(125, stays=(2, 2))])
    events = [(event.tag, event.event, event.zone) for each in steps for event in each.events]
    assert events == [("moves", "leave", "dock"), ("moves", "enter", "shelves"), ("goes", "leave", "dock")]
    assert steps[1].states["stays"].entered_s == 0

    second.shift_restored(-50.0)
    sighting, _, entered_s, _ = second.memories()[b"stays"]
    assert entered_s == {"dock": -50} and sighting.seen_s == pytest.approx(129.9)


def rssi_only(recording):
    recording.reports.measured[:, 1:] = np.nan
    return recording


def test_a_tag_that_was_absent_owes_nothing_to_its_old_zone(site):
    site = site._replace(zones=(Zone("corner", rates.SQUARE * 5),))
    visits = [exact(site, np.arange(30.0), (2, 3)), exact(site, np.arange(1000.0, 1060), (6.5, 4))]
    assert [event.event for event in events_of(site, rssi_only(join_recordings(visits)))] == ["enter", "leave"]


def test_a_tag_can_be_in_any_number_of_zones(site):
    wide = [Zone(f"wide{number}", rates.SQUARE * [12 - number / 100, 8]) for number in range(40)]
    site = site._replace(zones=(*wide, Zone("small", rates.SQUARE * 3 + [8, 4])))
    walk = join_recordings([exact(site, np.arange(10.0), (2, 2)), exact(site, np.arange(10.0, 20), (9.5, 5.5))])
    assert len(events_of(site, walk)) == 41 and positions_of(site, walk)[-1].zone == ["small"]


def test_a_matched_tag_keeps_its_slot_while_it_is_present_or_its_receivers_are_down(site, monkeypatch):
    monkeypatch.setattr(slots, "MAX_MATCHED_TAGS", 2)
    site = site._replace(tags=TagList([Tag("t*")]))
    slow = exact(site, 60.0 * np.arange(5), (2, 2), b"t1")
    events = events_of(site, join_recordings([slow, exact(site, np.arange(250.0), (10, 4), b"t2")]))
    assert [event.event for event in events] == ["enter", "enter"]

    pipeline = Pipeline(site)
    assert list(replay(pipeline, [slow.reports]))
    down = [pipeline.step(now_s, NO_REPORTS, Hearing(np.zeros(4, bool))) for now_s in range(300, 9000, 100)]
    assert not any(each.events for each in down) and pipeline.memories()[b"t1"].entered_s


def test_a_restart_causes_no_event_where_receivers_take_turns(tmp_path):
    site = parse_site(house.HOUSE + '[[tag]]\nid = "person"', tmp_path / "site.toml")
    disturbed = []
    for seed, room in enumerate(list(house.ROOMS) * 2):
        reports = house.visit([room], seconds=135, interval_s=1, seed=seed).reports
        reports = reports.take(reports.time_s.astype(int) % 5 == reports.anchor)
        first, second = Pipeline(site), Pipeline(site)
        assert list(replay(first, [reports.take(reports.time_s < 100 + seed % 5)]))
        second.restore(first.memories())
        later = [reports.take(reports.time_s > 105 + seed % 3)]
        disturbed.append([any(changes.events for changes in replay(each, later)) for each in (first, second)])
    assert [False, True] not in disturbed


def test_a_restart_leaves_a_zone_that_was_renamed_and_does_not_take_one_gap_for_the_interval(site):
    first = Pipeline(site)
    assert list(replay(first, [exact(site, [0.0, 300.0], (2, 2)).reports]))
    second = Pipeline(site._replace(zones=(site.zones[0]._replace(name="quay"),)))
    second.restore(first.memories())
    assert second.step(400, NO_REPORTS).states["forklift"].sighting.last_zone is None
    steps = list(replay(second, [exact(site, np.arange(400.0, 420), (2, 2)).reports]))
    assert [event[1:3] for each in steps for event in each.events] == [("leave", "dock"), ("enter", "quay")]
    assert second.step(455, NO_REPORTS).states["forklift"].present is False


def test_real_standing_tags_at_any_interval(sites):
    site = rates.tiled(rates.load_site(sites / "ceiling/site.toml"), 3.0)
    spots = rates.stretches(load_survey(site, sites / "ceiling/standing.csv.gz"))
    usual, slow = (
        score(own_site, None, packets).summary()
        for own_site, packets in (
            rates.side_by_side(site, [rates.respaced(site, spot, interval_s) for spot in spots])
            for interval_s in (1.0, 60.0)
        )
    )
    assert slow["mean_m"] < 1.12 * usual["mean_m"] and slow["accuracy_held"] > 0.88
    assert slow["zone_changes"] < 0.015 * slow["positions"]


def test_a_receivers_own_means_are_neither_smoothed_again_nor_counted_each_time(site):
    """The means slide from one end of the room to the other in 15 s, from second 60 on."""
    site = site._replace(anchors=tuple(anchor._replace(angles=None) for anchor in site.anchors))
    before, after = (exact(site, [0], place_m).reports.measured for place_m in ((2, 2), (10, 6)))

    def followed(interval_s, averaged):
        time_s = np.arange(0, 120, interval_s)
        share = ((time_s - 60) / 15).clip(0, 1)[:, None, None]
        recording = exact(site, time_s, (2, 2))
        reports = recording.reports
        reports.measured[:] = ((1 - share) * before + share * after).reshape(-1, 3)
        reports.averaged[:] = averaged
        positions = positions_of(site, recording)
        return {round(each.time_s[0], 1): (each.place_m[0], each.accuracy_m[0]) for each in positions}

    def left_to_go_m(track):
        return np.linalg.norm(track[75][0] - track[115][0])

    seldom, often = followed(5.0, True), followed(0.2, True)
    assert left_to_go_m(seldom) < 0.3 and left_to_go_m(followed(5.0, False)) > 1.0
    assert seldom[55][1] == pytest.approx(often[55][1], rel=0.1)
    assert seldom[55][1] > 1.1 * followed(0.2, False)[55][1]
