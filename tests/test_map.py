"""The live map: its server, and its page in headless Chromium."""

import http.client
import json
import re
import socket
import time
from pathlib import Path

import pytest
from harness import BLEPOS, Mosquitto, Process, wait_for
from house import HOUSE
from live import FORKLIFT
from support import blepos

MARKUP = "<img src=x onerror=alert(1)>"
PLAN = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="12" height="8"><rect width="12" height="8" fill="#ff00ff"/></svg>'
)
COUNT_PIXELS = """([red, green, blue]) => {
    const canvas = document.getElementById("floor");
    const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let count = 0, x = 0, y = 0;
    for (let at = 0; at < data.length; at += 4)
        if (data[at] === red && data[at + 1] === green && data[at + 2] === blue && data[at + 3] === 255)
            [count, x, y] = [count + 1, x + at / 4 % canvas.width, y + at / 4 / canvas.width];
    return {count, x: x / count, y: y / count};
}"""
FIRST_TAGS_COLOUR = [0x2F, 0x7E, 0xD8]


def serve(run, *arguments):
    server = run.stack.enter_context(
        Process([*BLEPOS, "map", run.site.path, "--port", 0, *arguments], run.folder / "map.log")
    )
    server.port = int(wait_for(lambda: re.search(r"is at http://.*:(\d+)/", server.log), 60).group(1))
    server.url = f"http://127.0.0.1:{server.port}/"
    return server


def get(server, path, host="localhost", method="GET"):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=10)
    connection.request(method, path, headers={"Host": host})
    return connection.getresponse()


def listening_address(port):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    (address,) = [row[1][:8] for row in rows if row[3] == "0A" and int(row[1][9:], 16) == port]
    return socket.inet_ntoa(bytes.fromhex(address)[::-1])


def publish_position(run, tag, x_m=3, zone=None, **more):
    payload = json.dumps({"tag": tag, "x_m": x_m, "y_m": 4, "accuracy_m": 0.5, "zone": zone, **more})
    run.subscriber.connection.client.publish("blepos/demo/tags/any/position", payload)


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


def test_a_stalled_browser_is_dropped_and_holds_up_no_other(live):
    run = live()
    server = serve(run)
    prompt = get(server, "/events")
    threads = server.counts()["threads"]
    with socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled.connect(("127.0.0.1", server.port))
        stalled.sendall(b"GET /events HTTP/1.0\r\nHost: localhost\r\n\r\n")
        wait_for(lambda: server.counts()["threads"] > threads, 5)

        def keep_up():
            for number in range(100):
                publish_position(run, f"{number}" + "x" * 200)
            assert [prompt.readline() for _ in range(3)][1].startswith(b"data:")
            return server.counts()["threads"] == threads

        wait_for(keep_up, 30)
    assert "Traceback" not in server.log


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
