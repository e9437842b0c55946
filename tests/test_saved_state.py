"""What outlasts a broker's outage, a restart and a power cut: events, and where each tag was last seen."""

import json
import signal
import stat
import time
from pathlib import Path

import pytest
from harness import wait_for
from live import FORKLIFT
from support import patched

from blepos_edge.broker import events
from blepos_edge.broker.connection import Connection
from blepos_edge.broker.echoes import Echoes
from blepos_edge.daemon.saved_state import SavedState, state_path
from blepos_edge.data.positions import Acquaintance, Memory, Sighting

KEYS = [{"id": FORKLIFT.decode(), "name": "forklift", "label": 'J\u00fcrgen\'s "keys"', "absent_after_s": 2}]
MEMORIES = {
    FORKLIFT: Memory(
        Sighting(5.0, 1.0, 2.0, 0.5, None, "dock"), False, {"dock": 1.0}, Acquaintance(1.0, 60.0, ["west"])
    )
}


def events_of(subscriber):
    return [(event["event"], event["zone"]) for event in subscriber.values("/events")]


def test_a_power_cut_causes_no_event_and_keeps_the_dwell_time_and_then_the_last_place(live):
    run = live(tag=KEYS, home_assistant={}).stream((2, 2)).start()
    before = run.state_becomes("forklift", zone="dock")
    assert before["label"] == KEYS[0]["label"] and before["zones"] == ["dock"]
    assert run.subscriber.values("demo__forklift/config")[-1]["device"]["name"] == KEYS[0]["label"]
    wait_for(lambda: state_path(run.site).exists() and "dock" in state_path(run.site).read_text(), 10)
    assert stat.S_IMODE(state_path(run.site).stat().st_mode) == 0o600

    run.daemon.kill()
    count = len(run.subscriber.values("/forklift/state"))
    run.daemon.start()
    wait_for(lambda: any(state["present"] for state in run.subscriber.values("/forklift/state")[count:]), 60)
    assert run.state_becomes("forklift", zone="dock")["entered_s"] == pytest.approx(before["entered_s"], abs=0.005)
    assert events_of(run.subscriber) == [("enter", "dock")]

    run.places_m.clear()
    gone = run.state_becomes("forklift", present=False)
    left = run.subscriber.values("/events")[-1]
    assert left["event"] == "leave" and left["dwell_s"] == pytest.approx(gone["seen_s"] - before["entered_s"], abs=0.01)
    assert (gone["zone"], gone["last_zone"], gone["x_m"]) == (None, "dock", pytest.approx(2, abs=0.3))
    assert run.subscriber.values("/forklift/summary")[-1]["last_zone"] == "dock"

    run.daemon.signal(signal.SIGTERM)
    assert run.daemon.process.wait(20) == 0
    run.daemon.start()
    again = run.state_becomes("forklift", 60, present=None)
    assert (again["last_zone"], again["x_m"]) == ("dock", gone["x_m"])
    assert again["seen_s"] == pytest.approx(gone["seen_s"], abs=0.005) and len(events_of(run.subscriber)) == 2


def test_events_wait_for_the_broker_and_come_in_order(live):
    """The daemon reconnects late here, so that the subscriber is back first."""
    late = patched("from blepos_edge.broker import connection", "connection.RETRY_S = (5, 5)")
    run = live(tag=KEYS).stream((2, 2)).start(program=late)
    run.state_becomes("forklift", zone="dock")
    run.broker.kill()
    for place_m in ((10, 4), (2, 2)):
        run.places_m[FORKLIFT] = place_m
        time.sleep(1.5)
    run.broker.start()
    subscriber = run.subscribe()
    wait_for(lambda: len(events_of(subscriber)) >= 4, 20)
    assert events_of(subscriber) == [("leave", "dock"), ("enter", "shelves"), ("leave", "shelves"), ("enter", "dock")]
    assert not any(message.retain for message in run.subscribe().on("/events"))


def test_a_lone_event_does_not_put_the_broker_under_suspicion(live):
    run = live(tag=KEYS).stream((2, 2)).start()
    wait_for(lambda: events_of(run.subscriber), 20)
    time.sleep(5)
    assert "do not come back" not in run.daemon.log


def test_the_queue_of_events_is_bounded_and_counts_its_drops(site, monkeypatch):
    monkeypatch.setattr(events, "MAX_WAITING", 5)
    connection = Connection(site.mqtt)
    queue = events.EventQueue(connection, Echoes(connection), "events")
    for number in range(8):
        queue.add(str(number))
        queue.flush()
    assert (len(queue), queue.dropped_count) == (5, 3)


def test_saved_times_are_unix_times(site):
    SavedState(site).close(MEMORIES, epoch_s=1000.0)
    assert json.loads(state_path(site).read_text())["tags"]["c00000000001"]["seen_s"] == 1005
    sighting, _, entered_s, acquaintance = SavedState(site).load(epoch_s=900.0)[FORKLIFT]
    assert (sighting, entered_s) == (MEMORIES[FORKLIFT][0]._replace(seen_s=105.0), {"dock": 101.0})
    assert acquaintance == (1.0, 60.0, ["west"])


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format_version": 2, "tags": {}}', '{"format_version": 1, "tags": {"a": {}}}']
)
def test_a_file_that_cannot_be_used_is_kept_and_named(site, caplog, text):
    state_path(site).parent.mkdir()
    state_path(site).write_text(text)
    assert SavedState(site).load(0.0) == {} and "cannot use it" in caplog.text
    assert [path.read_text() for path in state_path(site).parent.glob("*-unread-1.json")] == [text]


def test_a_folder_that_cannot_be_written_is_a_problem_and_no_more(site, tmp_path):
    (tmp_path / "state").write_text("a file where the folder should be")
    saved = SavedState(site)
    assert saved.load(0.0) == {}
    saved.close(MEMORIES, 0.0)
    assert saved.problem


def test_the_first_format_opens_whole(site):
    state_path(site).parent.mkdir()
    state_path(site).write_bytes((Path(__file__).parent / "released/saved-state-1.json").read_bytes())
    assert SavedState(site).load(1000.0) == MEMORIES
