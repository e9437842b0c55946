"""The map of an L-shaped hall with 60 long zone names, and 1,000 simulated tags through the real daemon.

With BLEPOS_PICTURES, screenshots are kept in that folder.
"""

import itertools
import os

import numpy as np
import tomlkit
from maps import WATCH_CANVAS, fitted_pixels, serve
from rooms import document_of, hall

from blepos_edge.data.recording import join_recordings
from blepos_edge.simulation.room import Room
from blepos_edge.simulation.walks import walk, wander

DEVICES = {
    "desktop": {"viewport": {"width": 1280, "height": 720}},
    "phone": {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True},
}
TAGS = [{"id": f"d0000000{number:04x}", "name": f"Pallet-{number}"} for number in range(1, 1001)]


def busy_hall(live, folder):
    (folder / "hall.toml").write_text(tomlkit.dumps(document_of(hall())))
    run, rng = live(folder / "hall.toml", tag=TAGS), np.random.default_rng(0)
    routes = [wander(run.site, 3, 0.0, rng) for _ in TAGS]
    parts = walk(Room(run.site), [tag["id"].encode() for tag in TAGS], routes, 2, 0.5, rng)
    script = run.rig.script(join_recordings(list(parts)).reports)
    return run.start().every(0.01, lambda: run.rig.play(script))


def last_frame(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return page.evaluate("frame")


def is_in_view(page, selector):
    box, size = page.locator(selector).bounding_box(), page.viewport_size
    return 0 <= box["y"] <= size["height"] - box["height"] and 0 <= box["x"] <= size["width"] - box["width"]


def assert_no_text_overprints(frame):
    for a, b in itertools.combinations([text["box"] for text in frame["texts"]], 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]


def assert_names_are_in_their_zones(page, site, least_count):
    """A name ends with its zone's number. Each zone is convex, with its corners counter-clockwise."""
    frame, (middle_px, scale) = last_frame(page), fitted_pixels(page, site)
    names = [text for text in frame["texts"] if text["text"].startswith("I") and text["text"].split()[-1].isdigit()]
    assert len(names) >= least_count and not any(disc["textCount"] for disc in frame["discs"])
    for name in names:
        corners_m = (np.array(name["box"])[[[0, 1], [2, 1], [2, 3], [0, 3]]] - middle_px) / scale + [60, 40]
        outline_m = site.zones[int(name["text"].split()[-1]) - 1].outline_m
        for start_m, end_m in zip(outline_m, np.roll(outline_m, -1, axis=0)):
            (dx_m, dy_m), offsets_m = end_m - start_m, corners_m - start_m
            assert (dx_m * offsets_m[:, 1] - dy_m * offsets_m[:, 0] > 0).all()


def assert_search_finds_and_keeps_a_tag(page):
    assert page.locator("#tags b").all_inner_texts()[8:11] == ["Pallet-9", "Pallet-10", "Pallet-11"]
    page.fill("#search", "no such thing")
    assert page.inner_text("#found") == "No tag or zone matches."
    page.fill("#search", "PALLET 2")
    assert page.inner_text("#found") == "Found: 111 tags"
    assert sum(disc["radius"] == 7.5 for disc in last_frame(page)["discs"]) == 111
    page.locator("#tags li").nth(3).click()
    page.wait_for_timeout(600)
    assert page.locator("#tags .chosen b").all_inner_texts() == [page.locator("#tags b").nth(3).inner_text()]
    page.press("#search", "ArrowDown")
    assert page.inner_text("#card b") == "Pallet-23"
    canvas = page.locator("#floor").bounding_box()
    for _ in range(6):
        page.click("#zoom-in")
        frame = last_frame(page)
        dot = frame["discs"][-1]
        assert dot["radius"] == 8 and 0 < dot["x"] < canvas["width"] and 0 < dot["y"] < canvas["height"]
        assert_no_text_overprints(frame)


def keep_pictures(page, name):
    for scheme in ("dark", "light") if "BLEPOS_PICTURES" in os.environ else ():
        page.emulate_media(color_scheme=scheme)
        page.wait_for_timeout(300)
        page.screenshot(path=f"{os.environ['BLEPOS_PICTURES']}/{name}-{scheme}.png")


def test_a_large_site_is_readable_at_a_desktops_and_a_phones_size(live, open_page, tmp_path):
    run = busy_hall(live, tmp_path)
    server = serve(run)
    run.health_when(lambda health: health["tags_present"] == 1000, 30)
    run.rig.ports[19].unplug()
    for name, device in DEVICES.items():
        page = open_page(server, **device)
        page.add_init_script(WATCH_CANVAS)
        page.reload()
        page.get_by_text("and 950 more").wait_for()
        page.locator("#faults li", has_text="ceiling-array-20offline").wait_for(state="attached")
        keep_pictures(page, name)
        assert_no_text_overprints(last_frame(page))
        assert_names_are_in_their_zones(page, run.site, 55 if name == "desktop" else 0)
        assert_search_finds_and_keeps_a_tag(page)
        keep_pictures(page, f"{name}-search")
        page.locator("#anchors li").last.scroll_into_view_if_needed()
        assert is_in_view(page, "#fault-count") and "fault" in page.inner_text("#fault-count.any")
        assert page.evaluate("document.documentElement.scrollWidth") == device["viewport"]["width"]
        page.close()
