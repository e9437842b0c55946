"""The live map: its server, and its page in headless Chromium."""

import json
import re
import socket
import time
from pathlib import Path

import pytest
from harness import Mosquitto, wait_for
from house import HOUSE
from live import FORKLIFT
from maps import COUNT_PIXELS, WATCH_CANVAS, get, publish, publish_position, serve
from support import blepos

from blepos_edge.map.checks import read_health

MARKUP = "<img src=x onerror=alert(1)>"
PLAN = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="12" height="8"><rect width="12" height="8" fill="#ff00ff"/></svg>'
)
FIRST_TAGS_COLOUR = [0x2F, 0x7E, 0xD8]


def listening_address(port):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    (address,) = [row[1][:8] for row in rows if row[3] == "0A" and int(row[1][9:], 16) == port]
    return socket.inet_ntoa(bytes.fromhex(address)[::-1])


def test_by_default_it_is_on_loopback_read_only_and_keeps_to_its_own_files(live):
    run = live()
    server = serve(run)
    assert listening_address(server.port) == "127.0.0.1" and get(server, "/").status == 200
    for path in ("/../site.toml", "/..%2fserver.py", "/page/../server.py", "/server.py", "/..", "/plan"):
        assert get(server, path).status == 404
    assert [get(server, "/site.json", host).status for host in ("elsewhere.example", "10.0.0.1", "[::1]:80")] == [
        403,
        403,
        200,
    ]
    assert get(server, "/", method="POST").status == 405
    drawing = get(server, "/site.json").read().decode()
    assert "dock" in drawing and FORKLIFT.decode() not in drawing and str(run.broker.port) not in drawing
    assert "Choose another" in blepos("map", run.site.path, "--port", server.port, status=2).stderr


def test_a_wider_bind_is_warned_of(live):
    server = serve(live(), "--bind", "0.0.0.0")
    assert listening_address(server.port) == "0.0.0.0" and "has no password" in server.log
    assert [
        get(server, "/", host).status for host in ("192.168.1.5:8484", socket.gethostname(), "elsewhere.example")
    ] == [200, 200, 403]


def test_a_stalled_browser_holds_up_no_other_and_a_seventh_tab_loads(live, open_page):
    run = live()
    server = serve(run)
    first = open_page(server)
    with socket.create_connection(("127.0.0.1", server.port)) as stalled:
        stalled.sendall(b"GET /news HTTP/1.0\r\n")
        first.evaluate("for (let count = 0; count < 7; count++) window.open(location.href)")
        wait_for(lambda: first.wait_for_timeout(50) or len(first.context.pages) == 8, 30)
        publish_position(run, "cat")
        for page in first.context.pages:
            page.locator("#tags li", has_text="cat").wait_for()


def test_a_dot_follows_its_tag_and_the_page_says_what_is_down(live, open_page):
    run = live().stream((2, 2))
    server = serve(run)
    page = open_page(server)
    page.get_by_text("The daemon is down").wait_for()
    run.start()
    page.locator("#tags li", has_text="dock").wait_for()
    page.locator("#anchors li", has_text="streaming").nth(3).wait_for()
    assert page.locator("#trouble").is_hidden()
    before = page.evaluate(COUNT_PIXELS, FIRST_TAGS_COLOUR)
    run.places_m[FORKLIFT] = (10, 6)
    page.locator("#tags li", has_text="shelves").wait_for()
    after = page.evaluate(COUNT_PIXELS, FIRST_TAGS_COLOUR)
    assert after["x"] > before["x"] + 200 and after["y"] < before["y"] - 50
    run.rig.ports[0].unplug()
    page.locator("#anchors li", has_text="offline").wait_for()
    for part, words in ((run.daemon, "The daemon is down"), (run.broker, "The broker at"), (server, "server is down")):
        part.kill()
        page.get_by_text(words).wait_for()


def test_the_page_does_not_believe_an_online_that_a_power_cut_left_behind(live, open_page, tmp_path):
    with Mosquitto(
        tmp_path, ["allow_anonymous true", "persistence true", f"persistence_location {tmp_path}/"]
    ) as broker:
        run = live(broker=broker, mqtt={"health_every_s": 600}).start()
        page = open_page(serve(run))
        page.locator("#trouble").wait_for(state="attached")
        page.wait_for_timeout(500)
        page.locator("#trouble").wait_for(state="hidden")
        run.cut_the_power()
        for each in (page, open_page(serve(run))):
            each.get_by_text("though the broker still holds online").wait_for()
        run.daemon.start()
        page.locator("#trouble").wait_for(state="hidden", timeout=60_000)


def test_names_stay_text_and_nonsense_is_ignored(live, open_page):
    run = live(zone=[{"name": MARKUP, "outline_m": [[0, 0], [4, 0], [4, 4]]}])
    page = open_page(serve(run))
    page.get_by_text("The daemon is down").wait_for()
    for payload in (
        b"\xff",
        b"[]",
        b'{"tag": "a", "x_m": NaN, "y_m": 1, "accuracy_m": 1}',
        b'{"tag": "b", "x_m": "1"}',
    ):
        run.subscriber.connection.client.publish("blepos/demo/tags/any/position", payload)
    publish_position(run, MARKUP, zone=MARKUP)
    page.locator("#tags b", has_text=MARKUP).wait_for()
    assert page.inner_text("#tags small").startswith(MARKUP) and page.locator("img").count() == 0
    assert page.inner_text("#count") == "1"


def test_on_a_phone_the_plan_pans_and_zooms_among_a_thousand_tags(live, open_page, tmp_path):
    (tmp_path / "plan.svg").write_text(PLAN)
    run = live(floor_plan={"image": "plan.svg", "corners_m": [[5, 5], [7, 7]]})
    page = open_page(serve(run), viewport={"width": 390, "height": 800}, has_touch=True, is_mobile=True)
    page.get_by_text("The daemon is down").wait_for()
    for number in range(1000):
        publish_position(run, f"tag{number}", number / 100)
    page.get_by_text("and 950 more").wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    def plan_after(*touches):
        cdp = page.context.new_cdp_session(page)
        for kind, points in zip(["touchStart", "touchMove", "touchEnd"], [*touches, []] if touches else []):
            cdp.send(
                "Input.dispatchTouchEvent",
                {"type": kind, "touchPoints": [{"x": x, "y": 200, "id": n} for n, x in enumerate(points)]},
            )
        time.sleep(0.7)
        return page.evaluate(COUNT_PIXELS, [255, 0, 255])

    fitted, dragged, pinched = plan_after(), plan_after([200], [240]), plan_after([200, 260], [170, 290])
    assert dragged["x"] == pytest.approx(fitted["x"] + 40, abs=2) and pinched["count"] == pytest.approx(
        4 * fitted["count"], rel=0.15
    )
    page.fill("#search", "tag999")
    assert page.locator("#tags li").count() == 1


def test_each_floor_has_its_own_plan_and_tags_and_choosing_a_tag_goes_to_its_floor(live, open_page, tmp_path):
    (tmp_path / "plan.svg").write_text(PLAN)
    upper = 'level_m = 3\nplan = { image = "plan.svg", corners_m = [[9, 5.1], [11, 6]] }'
    (tmp_path / "house.toml").write_text(HOUSE.replace("level_m = 3", upper).replace('"home"', '"demo"'))
    run = live(tmp_path / "house.toml")
    page = open_page(serve(run))
    page.get_by_text("The daemon is down").wait_for()
    publish_position(run, "cat", zone="bedroom", floor="upper")
    publish_position(run, "dog", floor="ground", inside=False)
    page.locator("#tags li", has_text="outside \u00b7 ground").wait_for()

    def shown():
        time.sleep(0.7)
        counts = [page.evaluate(COUNT_PIXELS, colour)["count"] for colour in (FIRST_TAGS_COLOUR, [255, 0, 255])]
        return page.inner_text("#floors [aria-pressed=true]"), [count > 0 for count in counts]

    assert shown() == ("ground", [False, False])
    publish_position(run, "cat", zone="bedroom", floor="upper")
    page.locator("#tags li", has_text="bedroom \u00b7 upper").click()
    assert shown() == ("upper", [True, True])
    page.get_by_role("button", name="ground").click()
    assert shown() == ("ground", [False, False])


def test_where_a_tag_was_last_seen_is_there_in_a_map_that_was_started_since(live, open_page):
    run = live(positioning={"absent_after_s": 1}).stream((2, 2))
    run.start().state_becomes("forklift", zone="dock")
    run.places_m.clear()
    run.places_m[b"c00000000002"] = (10, 5)
    state = run.state_becomes("forklift", present=False)
    publish(run, "tags/old/state", {**state, "tag": "old", "seen_s": time.time() - 9 * 86_400, "x_m": 6}, retain=True)
    publish(run, "tags/slow/state", {**state, "tag": "slow", "present": True, "seen_s": time.time() - 55}, retain=True)
    page = open_page(serve(run))
    page.locator("#tags li", has_text="last seen 9.0 days ago \u00b7 dock").wait_for()
    assert "last seen" in page.inner_text("#tags [data-key=forklift]")
    page.locator("#tags [data-key=slow]", has_text="present").wait_for()
    page.fill("#search", "old")
    page.click("#tags li")
    grey = page.evaluate(
        "getComputedStyle(document.querySelector('#tags i')).backgroundColor.match(/\\d+/g).map(Number)"
    )
    page.wait_for_timeout(200)
    assert max(grey) - min(grey) < 40 and page.evaluate(COUNT_PIXELS, grey)["count"] > 100


def test_an_age_comes_from_the_positions_time(live, open_page):
    run = live()
    page = open_page(serve(run))
    publish_position(run, "cat", time_s=time.time() - 16)
    assert re.search(r"\b(1[6-9]|2\d) s ago", page.inner_text("#tags li"))


def test_an_open_page_follows_the_site_file_and_outlasts_a_proxys_502(live, open_page):
    run = live()
    page = open_page(serve(run))
    page.get_by_text("The daemon is down").wait_for()
    page.route("**/news?*", lambda route: route.fulfill(status=502, body="Bad Gateway"))
    page.get_by_text("server is down").wait_for()
    with run.editing() as tables:
        tables["anchor"].append({"id": "newcomer", "position_m": [1, 1, 2]})
    page.unroute("**/news?*")
    page.locator("#anchors li", has_text="newcomer").wait_for()
    run.site.path.write_text("[site")
    page.locator("#faults li", has_text="shows the site as it was").wait_for(state="attached")
    assert page.locator("#anchors li").count() == 5


def test_set_aside_does_not_hide_offline(live):
    run = live().start()
    health = run.subscriber.next_health()
    health["receivers"][0].update(state="offline", problem="no such device")
    health["anchors"][0]["problem"] = "it seems to be turned"
    west = read_health(json.dumps(health)).anchors[0]
    assert west == ("west", "bad", "offline: no such device; set aside: it seems to be turned")


def test_a_plan_of_black_lines_is_readable_in_the_dark_and_is_drawn_from_its_file_once(live, open_page, tmp_path):
    lines = "".join(f'<path d="M{n % 200 * 3} {n // 200 * 4}l3 1" stroke="black"/>' for n in range(20_000))
    (tmp_path / "plan.svg").write_text(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1200 800">{lines}</svg>')
    page = open_page(serve(live(floor_plan={"image": "plan.svg"})), color_scheme="dark")
    page.add_init_script(WATCH_CANVAS)
    page.reload()
    page.wait_for_function("() => window.imageCount")
    page.wait_for_timeout(300)
    paper = page.evaluate("[...document.getElementById('floor').getContext('2d').getImageData(470, 550, 1, 1).data]")
    for _ in range(3):
        page.click("#zoom-in")
    assert min(paper[:3]) > 180 and page.evaluate("window.imageCount") == 1


def test_a_plan_that_is_no_image_gets_a_message(live, open_page, tmp_path):
    (tmp_path / "plan.png").write_text("%PDF-1.4")
    page = open_page(serve(live(floor_plan={"image": "plan.png"})))
    page.locator("#plan-problem", has_text="plan.png is no image").wait_for()


def test_the_past_has_a_path_with_a_slider_a_heat_map_times_by_zone_and_exports(live, open_page):
    run = live(history={})
    page = open_page(serve(run))
    for step in range(11):
        publish_position(run, "cat", 1 + step, "dock" if step < 2 else "shelves", time_s=time.time() - 600 + 60 * step)
    wait_for(lambda: b"shelves" in page.request.get(f"{page.url}history/zones.csv?from=0&to=4e9").body(), 10)
    page.click("#history")
    page.click("#tags li")
    page.locator("#moment", has_text="shelves").wait_for()
    page.wait_for_timeout(200)
    at_the_end = page.evaluate(COUNT_PIXELS, FIRST_TAGS_COLOUR)
    page.press("#slider", "Home")
    page.press("#slider", "ArrowRight")
    page.wait_for_timeout(200)
    assert "dock" in page.inner_text("#moment")
    assert page.evaluate(COUNT_PIXELS, FIRST_TAGS_COLOUR)["x"] < at_the_end["x"] - 300
    page.click("#show-heat")
    page.get_by_text("Where the time of cat went").wait_for()
    assert page.locator("#zone-times tr").all_text_contents() == ["shelves8 min80 %", "dock2 min20 %"]
    with page.expect_download() as download:
        page.click("#export-positions")
    assert len(Path(download.value.path()).read_text().splitlines()) == 12
