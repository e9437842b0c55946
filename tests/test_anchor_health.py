"""Anchor health in a noisy simulated room, with and without a model."""

import pytest
from knocks import ever_set_aside, knocked
from support import simulated

from blepos_edge.data.recording_format import save_recording
from blepos_edge.inference.model import load_model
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
def test_a_knocked_anchor_is_named_and_no_other(site, walk, model, offsets):
    assert ever_set_aside(site, knocked(walk, 1, offsets), model) == {"south"}


def test_setting_it_aside_lessens_the_error(site, walk):
    never = site._replace(positioning=site.positioning._replace(askew_after_s=86_400))
    with_it, without_it = (score(each, None, knocked(walk, 1, (0, 35, 0))) for each in (never, site))
    late = with_it.time_s > 250
    assert without_it.error_m[late].mean() < 0.85 * with_it.error_m[late].mean()


def test_a_model_brings_the_calibration_of_its_survey_to_geometry_and_anchor_health(site, walk, train, tmp_path):
    """The site file has one yaw 40 degrees wrong, and still has when the model serves."""
    (tmp_path / "wrong.toml").write_text(site.path.read_text().replace("yaw_deg = 90", "yaw_deg = 130"))
    save_recording(tmp_path / "survey.csv", [simulated(site, 400, seed=1)], site.anchor_ids)
    model = load_model(train("wrong-yaw", tmp_path / "wrong.toml", tmp_path / "survey.csv", "--effort", 0.15))
    wrong = site._replace(anchors=tuple(a._replace(yaw_deg=130.0) if a.id == "south" else a for a in site.anchors))
    assert ever_set_aside(wrong, walk) == {"south"} and not ever_set_aside(wrong, walk, model)
    assert model.card.calibration_for(wrong).anchors[1].yaw_deg == pytest.approx(90, abs=5)
    assert model.card.calibration_for(site).anchors[1] == site.anchors[1]  # an entry that was edited since wins
