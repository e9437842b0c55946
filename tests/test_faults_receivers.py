"""Faults of ports, boards and tags, against the real daemon. benchmarks/soak.py has the long versions."""

import json
import os
import time

import numpy as np
import pytest
import serial
import soak
from harness import BLEPOS, wait_for
from live import FORKLIFT, exact
from support import blepos, patched


def assert_near(position, place_m, limit_m=0.5):
    assert np.hypot(position["x_m"] - place_m[0], position["y_m"] - place_m[1]) < limit_m


def test_an_anchor_that_is_missing_at_the_start(live):
    run = live()
    run.rig.ports[2].unplug()
    run.stream().start().next("/position", anchor_count=3)
    assert "no such port" in run.receiver_when(2, "offline")["problem"]
    time.sleep(2)  # several retries
    run.rig.ports[2].plug()
    run.next("/position", 5, anchor_count=4)
    assert [line.split("port2: ")[1][:7] for line in run.daemon.log.splitlines() if "port2" in line] == [
        "offline",
        "working",
    ]


def test_a_receiver_that_is_unplugged_again_and_again(live):
    assert not soak.failures(soak.replug(live, 5))


def test_a_board_that_goes_quiet_is_named_and_reopened_but_one_with_no_tag_in_range_is_no_fault(live):
    run = live(receiver=[{"protocol": "text", "anchor": name} for name in ("west", "south", "east")])
    run.rig.boards[2].scanning = False
    run.stream().start().receiver_when(1, "streaming")
    run.rig.ports[2].write(b"I (31) boot: a line of its log, with nothing wrong\r\n" * 40)
    run.rig.boards[1].scanning = False
    with serial.Serial(str(run.rig.ports[1].link), 9600) as witness:  # opening the port again sets its speed back
        assert "while other receivers hear tags" in run.receiver_when(1, "silent", 12)["problem"]
        wait_for(lambda: serial.serialposix.termios.tcgetattr(witness.fd)[4] == serial.serialposix.termios.B115200, 3)
    run.rig.boards[1].scanning = True
    run.receiver_when(1, "streaming", 5)
    assert run.daemon.log.count("port1: silent") == 1 and "offline" not in run.daemon.log
    states = [health["receivers"][2]["state"] for health in run.subscriber.values("/health")]
    assert set(states) == {"idle"} and run.subscriber.next_health()["receivers"][2]["bad_bytes"] > 1000


def test_a_board_that_dies_in_an_empty_room_stays_silent_and_its_tags_unknown(live):
    run = live(receiver=[{"protocol": "ublox", "anchor": "west"}], positioning={"absent_after_s": 1}).start()
    run.rig.ports[0].write(b"OK\r\n")
    run.rig.boards[0].hear = lambda data: b""
    assert "no longer answers" in run.receiver_when(0, "silent")["problem"]
    time.sleep(1.5)  # the port has been opened again
    assert run.subscriber.next_health()["receivers"][0]["state"] == "silent"
    run.state_becomes("forklift", 1, present=None)


@pytest.mark.parametrize("protocol", ["ublox", "hci"])
def test_an_anchor_that_reboots_in_mid_frame(live, protocol):
    run = live(receiver=[{"protocol": protocol, "anchor": "west"}]).stream().start()
    run.next("/position")
    board = run.rig.boards[0]
    run.rig.ports[0].write(board.frame(0, FORKLIFT.decode(), [-60, 0, 0])[:20] + board.reboot())
    time.sleep(0.3)
    assert abs(run.next("/position", 6)["time_s"] - time.time()) < 1
    assert (np.diff([position["time_s"] for position in run.subscriber.values("/position")]) >= 0).all()


def test_noise_split_frames_and_a_wrong_baud_rate(live):
    run, rng = live(), np.random.default_rng(0)
    noisy, split, wrong = run.rig.boards[:3]

    def flipped(frames):
        data = np.frombuffer(b"".join(frames), np.uint8)
        return (data ^ (rng.random(len(data)) < 0.005) << rng.integers(0, 8, len(data))).astype(np.uint8).tobytes()

    noisy.emit, wrong.emit = flipped, lambda frames: rng.bytes(200)
    split.emit = lambda frames: [run.rig.ports[1].write(bytes([byte])) for byte in b"".join(frames)] and b""
    run.stream().start()
    assert "Check baud" in run.receiver_when(2, "garbled")["problem"]
    receivers = run.health_when(lambda health: health["receivers"][0]["bad_bytes"] and health["positions"] > 20)[
        "receivers"
    ]
    assert receivers[0]["state"] == receivers[1]["state"] == "streaming" and receivers[1]["bad_bytes"] < 70
    assert_near(run.next("/position", anchor_count=3), (3, 2))


def test_a_line_that_never_ends(live):
    run = live()
    run.rig.boards[0].scanning = False
    run.stream().start().next("/position")
    since_s, before_mb, sent = time.time(), run.daemon.resident_mb(), 0
    while time.time() < since_s + 3:
        sent += run.rig.ports[0].write(b"A" * 65536)
        time.sleep(0.001)
    assert (
        sent > 1e6 and run.daemon.resident_mb() < before_mb + 10 and len(run.subscriber.on("/position", since_s)) > 20
    )
    run.rig.boards[0].scanning = True
    run.next("/position", anchor_count=4)


def test_well_formed_nonsense_is_counted_and_reaches_no_filter(live):
    run = live(receiver=[{"protocol": "text", "anchor": "west"}, {"protocol": "ublox", "anchor": "east"}]).start()
    run.rig.ports[0].write(
        b"".join(FORKLIFT + cells for cells in (b",127\n", b",nan\n", b",0,720,91\n", b",-inf\n", b"\xff,-60\n"))
    )
    run.rig.ports[1].write(run.rig.boards[1].frame(0, FORKLIFT.decode(), [127, 720, -200]))
    drops = run.health_when(lambda health: health["drops"]["impossible_reports"] == 4)["drops"]
    assert drops["bad_bytes"] == 33 and not run.subscriber.on("/position")


def test_a_port_that_is_busy_or_forbidden(live):
    run = live()
    os.chmod(str(run.rig.ports[1].link), 0)
    without_privilege = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    with serial.Serial(str(run.rig.ports[0].link), exclusive=True):
        run.stream().start(program=without_privilege + BLEPOS)
        assert "another program holds it" in run.receiver_when(0, "offline")["problem"]
        assert "group dialout" in run.receiver_when(1, "offline")["problem"]
    os.chmod(str(run.rig.ports[1].link), 0o600)
    run.next("/position", anchor_count=4)


def test_swapped_boards_are_caught_and_move_no_position(live):
    run = live().stream().start()
    run.next("/position", anchor_count=4)
    for port in run.rig.ports[:2]:
        port.unplug()
    west, south = run.rig.ports[:2]
    west.link, south.link = south.link, west.link
    west.plug(), south.plug()
    assert "that of receiver south" in run.receiver_when(0, "swapped")["problem"]
    assert_near(run.next("/position", anchor_count=2), (3, 2))
    assert run.subscriber.next_health()["drops"]["swapped_reports"]


def test_a_flood(live):
    figures = soak.flood(live, 3)
    assert not soak.failures(figures) and figures["mb_per_s"] > 1


def test_with_one_anchor_left_the_radius_grows(live):
    run = live().stream().start()
    usual_m = run.next("/position", anchor_count=4)["accuracy_m"]
    for board in run.rig.boards[1:]:
        board.scanning = False
    assert run.next("/position", anchor_count=1)["accuracy_m"] > 1.5 * usual_m


@pytest.mark.parametrize(
    "error, named", [([0, 30, 0], "its angles fit"), ([20, 0, 0], "its RSSI is about 20 dB higher")]
)
def test_an_anchor_that_was_knocked_is_named_set_aside_and_taken_back(live, error, named):
    run = live(positioning={"askew_after_s": 2}, tag=[])
    run.distort = lambda reports: reports._replace(measured=reports.measured + np.outer(reports.anchor == 1, error))
    run.places_m.update({b"%012d" % n: (2 + n % 3 * 4, 2 + n // 3 * 4) for n in range(6)})
    run.stream((5, 4)).start()
    anchors = run.health_when(lambda health: any(anchor["problem"] for anchor in health["anchors"]), 20)["anchors"]
    assert [anchor["id"] for anchor in anchors if named in (anchor["problem"] or "")] == ["south"]
    assert f"anchor south: {named}" in run.daemon.log
    run.distort = lambda reports: reports
    run.health_when(lambda health: not health["anchors"][1]["problem"], 20)


def test_a_tag_that_leaves_and_returns_elsewhere_and_then_every_anchor_fails(live):
    run = live(positioning={"absent_after_s": 2}).stream((1, 1)).start()
    run.state_becomes("forklift", present=True)
    run.places_m.clear()
    time.sleep(5.5)
    back_s, run.places_m[FORKLIFT] = time.time(), (10, 6)
    run.state_becomes("forklift", 2, present=True, zone="shelves")
    time.sleep(0.5)
    for position in run.subscriber.values("/position", back_s):
        assert_near(position, (10, 6), position["accuracy_m"])
    for port in run.rig.ports:
        port.unplug()
    time.sleep(3)
    presence = [state["present"] for state in run.subscriber.values("/forklift/state")]
    assert presence[presence.index(True) :] == [True, False, True, None]


def test_phones_that_pass_by_leave_no_trace(live):
    figures = soak.strangers(live, 30_000)
    assert not soak.failures(figures) and figures["dropped"] > 29_000 and figures["tags_published"] == 1


def test_rotating_addresses_that_a_pattern_matches_are_capped(live):
    figures = soak.strangers(live, 30_000, matched=True)  # on a busy machine, many are dropped as stale first
    assert not soak.failures(figures) and figures["dropped"] > 1000 and figures["tags_published"] <= 2049


def test_the_retained_state_of_an_expired_tag_is_cleared(live):
    run = live(tag=[], positioning={"absent_after_s": 1}).start()
    for first in range(0, 2048, 32):
        run.rig.ports[0].write(
            b"".join(run.rig.boards[0].frame(0, str(n), [-60, 5, -10]) for n in range(first, first + 32))
        )
        time.sleep(0.012)
    history = wait_for(lambda: [m for m in [run.subscriber.on("/000000000007/state")] if m and not m[-1].payload], 20)[
        0
    ]
    assert json.loads(history[0].payload.decode())["present"]


def with_open_files(soft, hard):
    return patched("import resource", f"resource.setrlimit(resource.RLIMIT_NOFILE, ({soft}, {hard}))")


@pytest.mark.parametrize("limits", [(256, 1024), (4096, 4096)], ids=["1,024 open files", "more"])
def test_as_many_receivers_as_the_limit_allows_all_work(live, limits):
    anchors = [{"id": f"a{n}", "position_m": [n % 16 * 0.75, n // 16, 2.4]} for n in range(128)]
    receivers = [{"protocol": "text", "anchor": anchor["id"]} for anchor in anchors * 2]
    run = live(anchor=anchors, receiver=receivers).start(program=with_open_files(*limits))
    run.health_when(lambda health: "offline" not in [receiver["state"] for receiver in health["receivers"]], 60)
    since_s = time.time()

    def heard_by_all():
        run.rig.play(run.rig.script(exact(run.site, [0], (3, 2)).reports))
        time.sleep(0.3)
        return 128 in [position["anchor_count"] for position in run.subscriber.values("/position", since_s)]

    wait_for(heard_by_all, 30)
    run.health_when(lambda health: all(receiver["reports"] for receiver in health["receivers"]))
    assert run.daemon.counts()["descriptors"] < 300


def test_too_low_a_limit_on_open_files_is_named(live):
    assert "ulimit -n" in blepos("run", live().site.path, status=2, program=with_open_files(60, 60)).stderr
