"""`blepos doctor --tag`: what it concludes from a tag's readings."""

import re

import numpy as np
import pytest
from diagnoses import blamed, explained, simulated_stays
from house import HOUSE
from live import exact
from support import blepos

from blepos_edge.config.load import parse_site
from blepos_edge.data.reports import AZIMUTH, RSSI
from blepos_edge.survey.record.truth import Truth

TIMES_S = np.arange(0, 3, 0.1)


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    return parse_site(HOUSE, tmp_path_factory.getbasetemp() / "house.toml")


@pytest.mark.parametrize(
    "kind, change, words",
    [
        (AZIMUTH, lambda deg: deg + 40, "its azimuth is 40 degrees off. Check its yaw_deg"),
        (AZIMUTH, lambda deg: -deg, "That is the mirror image"),
        (RSSI, lambda dbm: dbm - 25, "25 dB too quietly"),
    ],
)
def test_the_one_anchor_that_is_wrong_is_named(site, kind, change, words):
    recording = exact(site, TIMES_S, (3, 2))
    west = recording.reports.anchor == 0
    recording.reports.measured[west, kind] = change(recording.reports.measured[west, kind])
    text = explained(site, recording, Truth(0, np.array([3.0, 2.0])))
    assert words in text and blamed(text) == {"west"} and "Look at west first" in text
    assert blamed(explained(site, recording)) == {"west"}


def test_a_quiet_tag_is_no_anchors_fault(site):
    recording = exact(site, TIMES_S, (3, 2))
    recording.reports.measured[:, RSSI] -= 22
    text = explained(site, recording, Truth.of_zone(site, 0))
    assert "22 dB quieter" in text and "FAIL" not in text and "in the right zone. Every reading fits" in text


def test_a_place_that_no_anchor_agrees_with_is_doubted(site):
    text = explained(site, exact(site, TIMES_S, (2, 7)), Truth(0, np.array([7.0, 2.0])))
    assert "7.1 m off, which is beyond its radius. The anchors agree with each other" in text


def test_only_an_anchor_that_should_have_heard_it_is_blamed_for_its_silence(house):
    recording = exact(house, TIMES_S, (2, 2))
    recording = recording.take(~np.isin(recording.reports.anchor, [0, 4]))  # its own room's, and the furthest
    text = explained(house, recording, Truth(0, np.array([2.0, 2.0])), {"kitchen": "offline: it went away"})
    assert blamed(text) == {"kitchen"} and "and is silent. Its receiver is offline: it went away" in text


def test_an_anchor_that_is_set_aside_and_a_tag_that_is_not_heard_are_told_of(site):
    recording = exact(site, TIMES_S, (3, 2))
    assert "FAIL anchor east: it is turned" in explained(site, recording, set_aside={"east": "it is turned"})
    assert "not heard in 10 s" in explained(site, recording.take(slice(0)))


def test_the_usual_errors_of_a_room_seldom_get_an_anchor_blamed(site):
    texts = [explained(site, stay, Truth(0, stay.truth_m[0])) for stay in simulated_stays(site, 10)]
    assert len(texts) == 10 and sum(len(blamed(text)) for text in texts) <= 1


def test_the_command_finds_a_turned_anchor_at_the_ports_and_beside_the_service(live):
    def turn_west(reports):
        reports.measured[reports.anchor == 0, AZIMUTH] += 40
        return reports

    run = live()
    run.distort = turn_west
    run.stream((3, 2))
    arguments = ["doctor", run.site.path, "--tag", "forklift", "--seconds", 3]
    alone = blepos(*arguments, "--at", "3,2", status=1)
    run.start()
    beside = blepos(*arguments, "--zone", "dock", status=1)
    assert "listening to the ports" in alone.stderr and "listening to the running service" in beside.stderr
    for printed in (alone.stdout, beside.stdout):
        assert "geometry places it at" in printed and re.findall(r"FAIL  anchor (\w+)", printed) == ["west"]
    assert re.search(r"west +\d+ +-72 +-72 +72 \* +32 ", alone.stdout), alone.stdout


@pytest.mark.parametrize(
    "arguments, message",
    [("--at 1,2", "Name it with --tag"), ("--tag forklift --zone attic", "has no such zone")],
)
def test_a_mistake_is_explained(live, arguments, message):
    assert message in blepos("doctor", live().site.path, *arguments.split(), status=2).stderr
