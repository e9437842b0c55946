"""`blepos survey`: its server, and its page in headless Chromium at a phone's size."""

import http.client
import json
import re
import signal
import time

import numpy as np
import pytest
import segno
from harness import BLEPOS, Process, wait_for
from house import HOUSE, visit
from live import FORKLIFT
from maps import fitted_pixels
from support import blepos, patched, simulated, survey_of

from blepos_edge.config.load import load_site, parse_site
from blepos_edge.data.recording_format import save_recording
from blepos_edge.guide.address import qr_code
from blepos_edge.guide.plan import Plan, Visit, visits_in
from blepos_edge.survey.record.truth import Truth

PHONE = {"viewport": {"width": 390, "height": 664}, "has_touch": True, "is_mobile": True}
MARKUP = '<img src=x onerror=alert(1)>, "hall"'
NO_GAIN = patched(
    "from blepos_edge.survey import improve",
    "from types import SimpleNamespace as Result",
    "figures = {'mean_m': 1.0}",
    "improve.improve = lambda site, _: Result(gained=False, before=figures, after=figures, findings=[], site=site)",
)


def start_survey(run, *arguments, program=BLEPOS):
    command = [*program, "survey", run.site.path, "--out", run.folder / "survey.csv", "--bind", "127.0.0.1"]
    log_path = run.folder / f"survey-{time.monotonic()}.log"
    survey = run.stack.enter_context(Process([*command, "--port", 0, *arguments], log_path))
    found = wait_for(lambda: re.search(r"(http://127.0.0.1:(\d+)/(\S+)/)\n", survey.log), 120, "the address")
    survey.url, survey.port, survey.secret = found.group(1), int(found.group(2)), found.group(3)
    return survey


def request(survey, path, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", survey.port, timeout=30)
    connection.request("GET" if body is None else "POST", path, body)
    response = connection.getresponse()
    return response.status, response.read().decode()


def act(survey, action, status=200, **keys):
    got, text = request(survey, f"/{survey.secret}/api/{action}", None if action == "news" else json.dumps(keys))
    assert got == status, text
    return text if status == 400 else json.loads(text)


def tap_floor(page, site, place_m):
    """Where a fitted view draws that place."""
    box = page.locator("#floor").bounding_box()
    middle_px, scale = fitted_pixels(page, site)
    x_px, y_px = middle_px + (place_m - site.box_m.mean(axis=0)) * scale
    page.touchscreen.tap(box["x"] + x_px, box["y"] + y_px)


def test_on_a_phone_rooms_and_spots_on_two_floors_are_recorded_and_undone(live, open_page, tmp_path):
    text = HOUSE.replace('name = "hall"', f"name = {json.dumps(MARKUP)}")
    (tmp_path / "house.toml").write_text(text)
    tags = [{"id": FORKLIFT.decode(), "name": "keys", "label": MARKUP}, {"id": "c00000000002", "name": "cat"}]
    run = live(tmp_path / "house.toml", tag=tags).stream((2, 2)).start()
    survey = start_survey(run, "--seconds", 1)
    page = open_page(survey, **PHONE)
    page.locator("#tags li", has_text="dBm at kitchen").tap()
    page.get_by_text("Go to kitchen, and tap it").wait_for()
    assert page.inner_text("#tag") == MARKUP
    tap_floor(page, run.site, (2, 2))
    page.get_by_text(f"Go to {MARKUP}, and tap it").wait_for()
    assert "dBm" in page.inner_text("#anchors li") and page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator("#room-list li", has_text=MARKUP).tap()
    page.get_by_text("2 of 6 rooms are done").wait_for()
    page.reload()
    page.get_by_role("button", name="Undo").tap()
    page.get_by_text("1 of 6 rooms are done").wait_for()
    page.get_by_role("button", name="upper").tap()
    page.get_by_role("button", name="Spots").tap()
    tap_floor(page, run.site, (-0.75, 2))
    page.get_by_text("That is outside the outline").wait_for()
    tap_floor(page, run.site, (9, 1))
    page.get_by_text(re.compile(r"Recorded \d+ reports at .* on upper")).wait_for()
    assert page.locator("img").count() == 0 and "from the running service" in survey.log
    survey.signal(signal.SIGINT)
    assert survey.process.wait(10) == 0 and "was not finished" in survey.log
    recorded = survey_of(run)
    assert set(recorded.true_zone) == {-1, 0} and set(recorded.true_floor[recorded.true_zone == 0]) == {0}
    assert recorded.has_place.sum() > 20 and set(recorded.true_floor[recorded.has_place]) == {1}
    assert abs(recorded.truth_m[recorded.has_place] - [9, 1]).max() < 0.1


def test_a_finished_survey_shows_its_gain_and_writes_the_site_file_beside_the_old(live, open_page, site):
    run = live().stream()
    save_recording(run.folder / "survey.csv", [simulated(site, 200, rate_hz=3)], site.names)
    entered = run.site.path.read_text().replace("yaw_deg = 0", "yaw_deg = 40")
    run.site.path.write_text(entered)
    survey = start_survey(run, "--tag", "forklift")
    page = open_page(survey, **PHONE)
    page.get_by_role("button", name="Finish").tap()
    page.get_by_text("The survey has ended").wait_for(timeout=120_000)
    _, before, after = page.locator("tr", has_text="Mean error").inner_text().replace(" m", "").split("\t")
    assert float(after) < float(before) and survey.process.wait(10) == 0 and f"{after} m" in survey.log
    yaw_deg = load_site(run.folder / "site-improved-1.toml").anchors[0].yaw_deg
    assert min(yaw_deg % 360, -yaw_deg % 360) < 8 and run.site.path.read_text() == entered


def test_only_the_printed_address_serves_and_a_killed_survey_goes_on_under_a_new_one(live):
    run = live().stream()
    first = start_survey(run, "--seconds", 1)
    for path in (
        "/",
        "/api/news",
        "/site.json",
        f"/{first.secret[:-1]}/api/news",
        "/%ff/",
        f"/{first.secret}/guide.py",
    ):
        assert request(first, path)[0] == 404
    assert request(first, "/api/tag", '{"name": "forklift"}')[0] == 404 and not act(first, "news")["tag"]
    assert FORKLIFT.decode() not in json.dumps(act(first, "news"))
    assert "Pick the tag" in act(first, "zone", 409, name="dock")["refusal"]
    act(first, "tag", name="forklift")
    for keys in ({"floor": 1, "x_m": 1, "y_m": 1}, {"floor": 0, "x_m": float("nan"), "y_m": 1}, {"floor": 0}):
        assert "is missing, or is none" in act(first, "spot", 400, **keys)
    assert request(first, f"/{first.secret}/api/stop", "[1")[0] == 400
    assert "no room there" in act(first, "room", 409, floor=0, x_m=5, y_m=5)["refusal"]
    act(first, "zone", name="dock")
    assert "Stop or undo it first" in act(first, "zone", 409, name="shelves")["refusal"]
    wait_for(lambda: act(first, "news")["phase"] == "waiting", 10)
    number = act(first, "zone", name="shelves")["step"]["number"]
    act(first, "undo", number=number)
    assert "undone already" in act(first, "undo", 409, number=number)["refusal"]
    act(first, "finish")
    assert wait_for(lambda: [news for news in [act(first, "news")] if news["phase"] == "waiting"], 60)[0]["notice"]
    first.kill()

    second = start_survey(run, "--seconds", 1, program=NO_GAIN)
    assert request(second, f"/{first.secret}/api/news")[0] == 404
    assert [stop["done"] for stop in act(second, "news")["rooms"]["stops"]] == [1, 0]
    for action in ("resume", "end"):
        act(second, "finish")
        assert "did not improve" in wait_for(lambda: act(second, "news")["outcome"], 30)["advice"]
        act(second, action)
    assert second.process.wait(10) == 1 and not list(run.folder.glob("*improved*"))


def test_the_next_stop_is_the_nearest_on_the_same_floor(tmp_path):
    house = parse_site(HOUSE, tmp_path / "house.toml")
    plan = Plan(house, None)
    visits = visits_in(house, visit(["study", "landing"], seconds=30)) + [Visit(Truth.of_zone(house, 3), 6)]
    shares = plan.shares_done(plan.rooms, visits)
    assert shares == [0, 0, 0, 0.2, 1, 1] and plan.next_of(plan.rooms, shares, Truth.of_zone(house, 5)) == 3
    here = Truth(1, np.array([10.9, 3.6]))
    shares = plan.shares_done(plan.spots, [Visit(here, 15)])
    following = plan.spots[plan.next_of(plan.spots, shares, here)].truth
    assert sum(shares) == 1 and following.floor == 1 and 1.5 < np.linalg.norm(following.place_m - here.place_m) < 3


@pytest.mark.parametrize("encoding", ["UTF-8", "ANSI_X3.4-1968"])
def test_the_qr_code_can_be_printed_in_any_locale(encoding):
    url = "http://192.168.1.20:8485/abcdefghijklmnopqrstuv/"
    lines = qr_code(url, encoding, on_terminal=True).encode(encoding).decode(encoding).strip("\n").splitlines()
    side = len(segno.make_qr(url).matrix) + 4
    assert len(lines) == ((side + 1) // 2 if encoding == "UTF-8" else side)


def test_a_mistake_is_explained_before_anything_is_served(live):
    run = live()
    assert (
        "does not list it" in blepos("survey", run.site.path, "--out", run.folder / "a", "--tag", "x", status=2).stderr
    )
