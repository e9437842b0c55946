#!/usr/bin/env python3
"""A simulated week of 300 tags in the history: the file's size, and how long the map takes to show it.

One hour of tags that wander through a hall at 1 Hz goes through the real pipeline and the real thinning. Its stays are
then stored for each hour of the week. Times run from a click in headless Chromium until the drawing is on the page.

example: benchmarks/history.py --moving 1
"""

import argparse
import contextlib
import re
import shutil
import tempfile
import time
from pathlib import Path
from typing import List, Tuple

import numpy as np
import tomlkit
from harness import BLEPOS, Mosquitto, Process, Subscriber, describe_machine, run_main, wait_for
from rooms import document_of, hall

from blepos_edge.cli import options
from blepos_edge.config.load import load_site
from blepos_edge.data.positions import Event
from blepos_edge.history import rows
from blepos_edge.history.keeper import heat_cell_dm, history_path
from blepos_edge.history.store import Store, connect, read_recent
from blepos_edge.history.thinning import Place, Stay, Thinner
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.positioning.replay import replay
from blepos_edge.simulation.room import Room
from blepos_edge.simulation.walks import walk, wander
from blepos_edge.site import Site


def one_hour(site: Site, tag_count: int, moving_share: float) -> Tuple[List[Stay], List[Event]]:
    rng = np.random.default_rng(0)
    ids = [b"tag%d" % number for number in range(tag_count)]
    routes = [wander(site, 3600, 1.0 * (number < moving_share * tag_count), rng) for number in range(tag_count)]
    thinner, events = Thinner(), []
    for changes in replay(Pipeline(site), (part.reports for part in walk(Room(site), ids, routes, 3599, 1.0, rng))):
        found = changes.positions
        places = zip(*found.place_m.T.tolist(), found.accuracy_m.tolist(), found.zone, found.floor, found.inside)
        for tag, time_s, place in zip(found.tag, found.time_s.tolist(), places):
            thinner.add(tag, time_s, Place(*place))
        events += changes.events
    return thinner.take(3600), events


def fill(site: Site, stays: List[Stay], events: List[Event], days: float) -> None:
    with contextlib.closing(Store(history_path(site), heat_cell_dm(site))) as store:
        store.append(stays, events)
        with contextlib.closing(connect(history_path(site))) as database:
            tables = read_recent(database)
        this_hour = int(time.time() // 3600)
        for hour in range(this_hour - round(24 * days), this_hour):
            store.append_rows(
                *(table + hour * rows.HOUR * (np.arange(table.shape[1]) == rows.START) for table in tables)
            )
            store.tidy(3600 * (hour + 1), 30, 1e12)


def timed_in_a_browser(address: str, folder: Path) -> List[float]:
    from playwright.sync_api import sync_playwright

    def timed(action, words: str) -> float:
        start_s = time.monotonic()
        action()
        page.get_by_text(words).wait_for()
        page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        return time.monotonic() - start_s

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(address)
        timed(lambda: page.click("#history"), "Choose a tag")
        path_s = timed(lambda: page.click("#tags li"), "The path of")
        page.screenshot(path=folder / "path.png")
        timed(lambda: page.click("#tags li"), "Choose a tag")
        timed(lambda: page.click("#show-heat"), "Where the time")
        heat_s = timed(lambda: page.select_option("#span", "604800"), "Where the time")
        page.screenshot(path=folder / "heat.png")
    return [path_s, heat_s]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tags", type=options.within(1, 2000, int), default=300, metavar="N", help="(default: 300)")
    parser.add_argument("--days", type=options.within(0.1, 29), default=7.0, metavar="N", help="(default: 7)")
    parser.add_argument(
        "--moving", type=options.within(0, 1), default=1.0, metavar="SHARE", help="that walk day and night (default: 1)"
    )
    parser.add_argument("--pictures", type=Path, metavar="DIR", help="keep a screenshot of each there")
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="blepos-history-")))
        broker = stack.enter_context(Mosquitto(folder))
        tables = {**document_of(hall()), "mqtt": broker.table, "history": {"file": "history.sqlite"}}
        (folder / "site.toml").write_text(tomlkit.dumps(tables))
        site = load_site(folder / "site.toml")
        stays, events = one_hour(site, args.tags, args.moving)
        fill(site, stays, events, args.days)
        print(f"Simulated; {describe_machine()}")
        print(f"{len(stays)} stays and {len(events)} events an hour: {history_path(site).stat().st_size / 1e6:.0f} MB")

        client = stack.enter_context(Subscriber(site.mqtt)).connection.client
        client.publish(f"blepos/{site.name}/tags/tag0/state", '{"present": false}', retain=True)
        server = stack.enter_context(Process([*BLEPOS, "map", site.path, "--port", 0], folder / "map.log"))
        address = wait_for(lambda: re.search(r"is at (\S+)", server.log), 120).group(1)
        path_s, heat_s = timed_in_a_browser(address, args.pictures or folder)
        print(f"a day's path {path_s:.2f} s; the week's heat map {heat_s:.2f} s; server {server.resident_mb():.0f} MB")
    return 0


if __name__ == "__main__":
    run_main(main)
