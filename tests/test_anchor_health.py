"""Anchor health in a noisy simulated room, with and without a model."""

import pytest
from knocks import ever_set_aside, knocked, swapped
from rooms import ROOMS, building
from support import simulated

from blepos_edge.data.recording import join_recordings
from blepos_edge.data.recording_format import save_recording
from blepos_edge.inference.model import load_model
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.positioning.replay import replay
from blepos_edge.survey.evaluate import score


@pytest.fixture(scope="module")
def walk(site):
    return simulated(site, 400, tags=2, rate_hz=3, seed=11)


@pytest.fixture(params=[None, "fusion"])
def model(request, model_of):
    return request.param and load_model(model_of(request.param))


def test_a_sound_room_has_no_anchor_set_aside(site, walk, model):
    assert not ever_set_aside(site, walk, model)


@pytest.mark.parametrize("offsets", [(0, 35, 0), (0, 0, -40), (-22, 0, 0)], ids=["azimuth", "elevation", "rssi"])
def test_a_knocked_anchor_is_named_and_no_other(site, walk, offsets):
    assert ever_set_aside(site, knocked(walk, 1, offsets)) == {"south"}


def problems_after(site, recording):
    pipeline = Pipeline(site)
    assert list(replay(pipeline, [recording.reports]))
    return {anchor.id: anchor.problem for anchor in pipeline.health().anchors if anchor.problem}


def test_a_mirrored_azimuth_and_swapped_cables_are_named_for_what_they_are(site, walk):
    mirrored = problems_after(site, knocked(walk, 1, (0, 0, 0), (1, -1, 1)))
    assert list(mirrored) == ["south"] and "azimuth is mirrored" in mirrored["south"]
    crossed = problems_after(site, swapped(walk, 0, 1))
    assert list(crossed) == ["west", "south"] and "what south should" in crossed["west"]


@pytest.mark.parametrize("turn_deg", [90, 180])
def test_a_turned_ceiling_anchor_is_named(turn_deg):
    hall, _ = ROOMS["hall"]
    problems = problems_after(hall, knocked(simulated(hall, 200, rate_hz=1), 2, (0, turn_deg, 0)))
    assert list(problems) == ["a2"] and f"about {turn_deg} degrees" in problems["a2"]


def test_an_anchor_is_taken_back_once_it_agrees_again(site, walk):
    early = walk.reports.time_s < 300
    mended = join_recordings([knocked(walk.take(early), 1, (0, 50, 0)), walk.take(~early)])
    assert ever_set_aside(site, mended) == {"south"} and not problems_after(site, mended)


def test_with_an_anchor_knocked_every_method_is_as_good_as_with_it_unplugged(site, walk, model):
    knocked_m, unplugged_m = (
        scores.error_m[scores.time_s > 200].mean()
        for scores in (
            score(site, model, each) for each in (knocked(walk, 1, (0, 35, 0)), walk.take(walk.reports.anchor != 1))
        )
    )
    assert knocked_m < 1.03 * unplugged_m


def test_one_tag_in_a_shadow_sets_no_anchor_aside(site):
    still = simulated(site, 600, rate_hz=1, speed_m_s=0)
    assert not ever_set_aside(site, knocked(still, 1, (-25, 45, 0)))


def test_walls_that_the_site_file_lacks_set_no_anchor_aside():
    house = building(1, 3, 2)
    walks = simulated(house._replace(wall_loss_db=12), 600, tags=2, rate_hz=1)
    assert not ever_set_aside(house._replace(zones=()), walks)


def test_a_model_brings_the_calibration_of_its_survey_to_geometry_and_anchor_health(site, walk, train, tmp_path):
    """The site file has one yaw 40 degrees wrong, and still has when the model serves."""
    (tmp_path / "wrong.toml").write_text(site.path.read_text().replace("yaw_deg = 90", "yaw_deg = 130"))
    save_recording(tmp_path / "survey.csv", [simulated(site, 400, seed=1, rate_hz=4)], site.names)
    model = load_model(train("wrong-yaw", tmp_path / "wrong.toml", tmp_path / "survey.csv", "--effort", 0.15))
    wrong = site._replace(anchors=tuple(a._replace(yaw_deg=130.0) if a.id == "south" else a for a in site.anchors))
    assert ever_set_aside(wrong, walk) == {"south"} and not ever_set_aside(wrong, walk, model)
    assert model.card.calibrated(wrong).anchors[1].yaw_deg == pytest.approx(90, abs=5)
    assert model.card.calibrated(site).anchors[1] == site.anchors[1]  # an entry that was edited since wins
