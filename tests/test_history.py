"""The history: its thinning, its file, and the map's server that keeps it."""

import contextlib
import csv
import io
import shutil
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from harness import wait_for
from live import FORKLIFT
from maps import get, get_json, publish, publish_position, serve
from support import patched

from blepos_edge.base.errors import UserError
from blepos_edge.data.positions import Event
from blepos_edge.history import export, rows
from blepos_edge.history.lookup import Lookup, Query
from blepos_edge.history.store import Store, connect
from blepos_edge.history.thinning import Place, Stay, Thinner

NOON_S = 1_800_014_400
ALWAYS = "from=0&to=4000000000"
QUICK = patched("from blepos_edge.history import keeper", "keeper.WRITE_EVERY_S = 0.2")
FORMULA = '=HYPERLINK("x"), é'


def at(x_m, zone="dock", accuracy_m=0.5):
    return Place(x_m, 2.0, accuracy_m, zone, None, True)


@contextlib.contextmanager
def looking_up(path, start_s=0, end_s=4e9, tag=None):
    with contextlib.closing(connect(path)) as database:
        yield Lookup(database, Query(round(10 * start_s), round(10 * end_s), tag))


def table_of(text):
    return list(csv.DictReader(io.StringIO(text.lstrip("\ufeff"), newline="")))


def exported(server, kind):
    return table_of(get(server, f"/history/{kind}.csv?{ALWAYS}").read().decode())


def random_day(store, day_s, rng):
    """Three tags, in stays of five minutes, which are written and tidied as they come."""
    stays = [
        Stay(tag, start_s, start_s + 300, at(round(rng.uniform(0, 12), 1), str(rng.choice(["dock", "shelves"]))))
        for start_s in range(day_s + 7, day_s + 86_400, 300)
        for tag in "abc"
    ]
    for first in range(0, len(stays), 24):
        store.append(stays[first : first + 24], [])
        store.tidy(stays[first].start_s, 30, 1e9)
    return stays


def test_a_still_tag_is_one_stay_and_a_walk_is_kept_to_a_few_metres():
    thinner, rng = Thinner(), np.random.default_rng(0)
    for time_s in np.arange(0, 600, 0.1).tolist():
        thinner.add("still", time_s, at(rng.normal(2, 0.1), accuracy_m=3))
        thinner.add("walker", time_s, at(time_s, "dock" if time_s < 100.55 else "shelves"))
    for time_s in (0, 60, 120, 1000):
        thinner.add("slow", time_s, at(2))
    stays = thinner.take(600)
    still, walker, slow = ([stay for stay in stays if stay.tag == tag] for tag in ("still", "walker", "slow"))
    assert len(still) == 1 and [(stay.start_s, stay.end_s) for stay in slow] == [(0, 120), (1000, 1000)]
    assert len(walker) < 310 and np.diff([stay.place.x_m for stay in walker]).max() < 2.2
    assert next(stay for stay in walker if stay.place.zone == "shelves").start_s == pytest.approx(100.6)


@pytest.mark.parametrize("shape", [(0, 4), (1, 3), (500, 9)])
def test_rows_survive_packing(shape):
    table = np.random.default_rng(0).integers(-(2**40), 2**40, shape)
    assert np.array_equal(rows.unpack(rows.pack(table), shape[1]), table)


@pytest.mark.parametrize("tag", [None, "b", "nobody"])
def test_totals_over_any_span_are_those_of_the_stays(tmp_path, tag):
    rng = np.random.default_rng(1)
    with contextlib.closing(Store(tmp_path / "history", 4)) as store:
        stays = [stay for stay in random_day(store, NOON_S, rng) if tag in (None, stay.tag)]
    for start_s, end_s in np.sort(rng.integers(NOON_S - 5000, NOON_S + 95_000, (10, 2))).tolist():
        shares = [(stay.place, max(min(stay.end_s, end_s) - max(stay.start_s, start_s), 0)) for stay in stays]
        with looking_up(tmp_path / "history", start_s, end_s, tag) as lookup:
            heat, zones = lookup.totals(8)
            docked = sum(duration for _, zone, duration in zones.tolist() if lookup.names[zone] == "dock")
        assert docked == 10 * sum(time_s for place, time_s in shares if place.zone == "dock")
        assert heat[heat[:, 1] < 40, 3].sum() == 10 * sum(time_s for place, time_s in shares if place.x_m < 4)


def test_what_is_older_than_keep_days_leaves_the_file_and_the_cap_takes_the_oldest(tmp_path):
    path, rng = tmp_path / "history", np.random.default_rng(0)
    with contextlib.closing(Store(path, 4)) as store:
        store.append([Stay("a-visitor", NOON_S - 100, NOON_S - 50, at(1))], [])
        for day in range(12):
            random_day(store, NOON_S + day * 86_400, rng)
        end_s = NOON_S + 12 * 86_400 + 3600
        assert store.tidy(end_s, 10, 1e9) == 0
        with looking_up(path) as lookup:
            assert lookup.hours()[0] == (end_s - 10 * 86_400) // 3600
        cap_bytes = store.size_bytes * 0.7
        assert store.tidy(end_s, 10, cap_bytes) > 24
    with looking_up(path) as lookup:
        assert 48 < len(lookup.hours()) < 200 and lookup.hours()[-1] == end_s // 3600 - 2
    assert path.stat().st_size <= cap_bytes and b"a-visitor" not in path.read_bytes()
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_file_of_another_format_or_program_is_left_alone(tmp_path):
    Store(tmp_path / "later", 4).close()
    for name, change, why in (
        ("later", "PRAGMA user_version = 2", "format 2"),
        ("other", "CREATE TABLE t (a)", "prog"),
    ):
        with contextlib.closing(sqlite3.connect(str(tmp_path / name))) as database:
            database.executescript(change)
        before = (tmp_path / name).read_bytes()
        with pytest.raises(UserError, match=why):
            Store(tmp_path / name, 4)
        assert (tmp_path / name).read_bytes() == before


def test_a_file_of_format_1_opens_whole(tmp_path):
    shutil.copy(Path(__file__).parent / "released/history-1.sqlite", tmp_path / "history")
    with looking_up(tmp_path / "history") as lookup:
        positions, events, zones = (table_of("".join(kind(lookup, {}))) for kind in export.EXPORTS.values())
    assert [list(row.values()) for row in positions] == [
        ["2027-01-15T12:00:00.0Z", "1800014400.0", "30.5", "cat", "", "1.5", "-2.0", "0.7", "hall", "ground", "true"],
        ["2027-01-15T13:00:00.0Z", "1800018000.0", "60.0", "cat", "", "9.0", "4.0", "3.0", "", "upper", "false"],
    ]
    assert [(row["event"], row["zone"], row["dwell_s"]) for row in events] == [
        ("enter", "hall", ""),
        ("leave", "hall", "30.5"),
    ]
    assert {row["zone"]: row["duration_s"] for row in zones} == {"": "60.0", "hall": "30.5"}


def test_it_is_off_until_the_site_file_asks_and_then_follows_the_daemon(live):
    run = live().stream((2, 2)).start()
    server = serve(run, program=QUICK)
    assert get(server, f"/history/totals?{ALWAYS}").status == 404 and not list(run.folder.glob("**/*.sqlite"))
    with run.editing() as tables:
        tables["history"] = {}
    wait_for(lambda: get(server, f"/history/totals?{ALWAYS}").status == 200 and exported(server, "positions"), 10)
    run.places_m[FORKLIFT] = (10, 5)
    wait_for(lambda: len(exported(server, "events")) == 2 and len(exported(server, "zones")) > 1, 10)
    assert [(row["event"], row["zone"]) for row in exported(server, "events")] == [
        ("leave", "dock"),
        ("enter", "shelves"),
    ]
    wait_for(lambda: get_json(server, f"/history/path?{ALWAYS}&tag=forklift")["zone"][-1] == "shelves", 5)
    for query in ("path?from=0&to=1", "totals?from=2&to=1", "totals?from=nan&to=1", "events.csv"):
        assert get(server, f"/history/{query}").status == 400


def test_names_stay_text_in_a_spreadsheet(live):
    run = live(history={})
    server = serve(run, program=QUICK)
    publish_position(run, "@tag", -1.5, FORMULA)
    (row,) = wait_for(lambda: exported(server, "positions"), 10)
    assert (row["tag"], row["zone"], row["x_m"]) == ("'@tag", "'" + FORMULA, "-1.5")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_an_end_loses_at_most_the_last_positions_and_no_event_of_the_time_between(live, number):
    run = live(history={})
    server = serve(run, program=QUICK)
    publish_position(run, "first")
    wait_for(lambda: exported(server, "positions"), 10)
    publish_position(run, "last")
    wait_for(lambda: len(get_json(server, "/news")["tags"]) == 2, 5)
    server.signal(number)
    server.process.wait(10)
    publish(run, "events", Event("first", "enter", "dock", time.time(), None)._asdict(), qos=1)
    server = serve(run, program=QUICK)
    assert [row["zone"] for row in wait_for(lambda: exported(server, "events"), 10)] == ["dock"]
    kept = {row["tag"] for row in exported(server, "positions")}
    assert "first" in kept and ("last" in kept or number == signal.SIGKILL)


def test_a_disk_that_takes_no_more_is_a_fault_and_what_waited_is_written_afterwards(live):
    run = live(history={"file": "history.sqlite"})
    server = serve(run, program=QUICK)
    publish_position(run, "before")
    wait_for(lambda: exported(server, "positions"), 10)
    full_bytes = (run.folder / "history.sqlite-wal").stat().st_size
    subprocess.check_call(["prlimit", f"--pid={server.process.pid}", f"--fsize={full_bytes + 100}:"])
    publish_position(run, "meanwhile")
    ((about, _, text),) = wait_for(lambda: get_json(server, "/news")["faults"], 10)
    assert about == "the history" and "room on its disk" in text and len(exported(server, "positions")) == 1
    subprocess.check_call(["prlimit", f"--pid={server.process.pid}", "--fsize=unlimited:"])
    wait_for(lambda: not get_json(server, "/news")["faults"], 10)
    assert [row["tag"] for row in exported(server, "positions")] == ["before", "meanwhile"]


def test_a_simulated_copy_of_a_site_keeps_a_history_of_its_own(live, site, tmp_path):
    (tmp_path / "real.toml").write_text(site.path.read_text() + '[history]\nfile = "real.sqlite"\nkeep_days = 3\n')
    assert live(tmp_path / "real.toml").site.history == (3, 1000, tmp_path / "history.sqlite")
