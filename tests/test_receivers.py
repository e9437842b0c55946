"""Simulated boards on pseudo-terminals, through `record`, `run` and `doctor`."""

import csv
import fcntl
import os
import socket
import termios
import time
from pathlib import Path

import numpy as np
import pytest
import serial
import tomlkit
from harness import SITES, wait_for
from live import FORKLIFT, exact
from support import blepos, record, survey_of

from blepos_edge.config.load import load_site
from blepos_edge.doctor.starter import FoundPort, starter_site
from blepos_edge.radio.model import residuals
from blepos_edge.simulation.boards import UbloxBoard
from blepos_edge.simulation.broker import free_port
from blepos_edge.simulation.ports import Terminal
from blepos_edge.site import Receiver
from blepos_edge.sources.serial.brltty import taken_adapters
from blepos_edge.sources.serial.opening import Wiring, opened

CORNERS = [([0, 0, 2.5], 45), ([8, 0, 2.5], 135), ([0, 5, 2.5], -45)]
ROOM = {"name": "lab", "outline_m": [[0, 0], [8, 0], [8, 5], [0, 5]], "tag_height_m": 1.2}
IBEACONS = [f"00112233-4455-6677-8899-aabbccddeeff-1-{number}" for number in range(8)]


def one_protocol(protocol, angles=None, **keys):
    anchors = [{"id": f"a{n}", "position_m": at_m} for n, (at_m, _) in enumerate(CORNERS)]
    for anchor, (_, yaw_deg) in zip(anchors, CORNERS if angles else []):
        anchor.update(angles=angles, yaw_deg=yaw_deg)
    return {
        "anchor": anchors,
        "receiver": [{"protocol": protocol, "anchor": anchor["id"], **keys} for anchor in anchors],
    }


def two_boards_an_anchor():
    arrays, launchpads = one_protocol("silabs", "polar", use="angles"), one_protocol("ti-host-test", use="rssi")
    return {**arrays, "receiver": arrays["receiver"] + launchpads["receiver"]}


def riding_receiver():
    spots_m = [[x, y, 1.5] for x in (0, 4, 8) for y in (0, 2.5, 5) if (x, y) != (4, 2.5)]
    anchors = [{"id": f"b{n}", "position_m": at_m, "beacon": IBEACONS[n].upper()} for n, at_m in enumerate(spots_m)]
    return {"anchor": anchors, "receiver": [{"protocol": "ti-host-test", "tag": "forklift"}]}


RIGS = {
    "ublox": one_protocol("ublox", "direct"),
    "text": one_protocol("text", "spherical"),
    "hci": one_protocol("hci"),
    "ti-host-test": one_protocol("ti-host-test"),
    "silabs": one_protocol("silabs", "polar"),
    "silabs-connectionless": one_protocol("silabs", "polar", cte="connectionless", board="BRD4185A"),
    "three-arrays-and-three-launchpads": two_boards_an_anchor(),
    "a-receiver-among-eight-ibeacons": riding_receiver(),
}


@pytest.mark.parametrize("rig", list(RIGS))
def test_each_rig_works_through_record_and_through_run(live, rig):
    run = live(site=ROOM, zone=[], **RIGS[rig]).stream((3, 2))
    record(run, "--tag", "forklift", "--at", "3,2", "--seconds", 2.5)
    survey, should = survey_of(run), exact(run.site, [0], (3, 2)).reports.measured
    assert (survey.truth_m == [3, 2]).all() and set(survey.reports.tag) == {FORKLIFT}
    for index in range(len(run.site.anchors)):
        own = survey.reports.measured[survey.reports.anchor == index]
        assert len(own) > 10
        np.testing.assert_allclose(
            np.ma.median(np.ma.masked_invalid(residuals(own, should[index])), axis=0).filled(np.nan),
            0 * should[index],
            atol=2.5,
        )
    if rig == "three-arrays-and-three-launchpads":
        assert (np.isnan(survey.reports.measured[:, 0]) != np.isnan(survey.reports.measured[:, 1])).all()

    run.start().health_when(lambda health: {receiver["state"] for receiver in health["receivers"]} == {"streaming"})
    time.sleep(2)
    position = run.next("/forklift/position", anchor_count=len(run.site.anchors))
    assert np.hypot(position["x_m"] - 3, position["y_m"] - 2) < min(
        position["accuracy_m"], 0.5 if run.site.anchors[0].angles else 1.5
    )


def test_a_board_that_never_answers_holds_up_no_other(live):
    run = live(site=ROOM, zone=[], **RIGS["hci"])
    run.rig.boards[1].hear = lambda data: b""
    run.stream().start().next("/position", anchor_count=2)
    assert "no answer when asked to reset" in run.receiver_when(1, "failing")["problem"]
    assert run.daemon.log.count("port1: failing") == 1


def test_a_phone_is_followed_across_its_addresses_and_its_key_stays_secret(live):
    key = "ec0234a357c8ad05341010a60a397d9b"
    run = live(site=ROOM, zone=[], tag=[{"id": "phone", "irk": key}], **RIGS["hci"]).stream()
    run.places_m[b"7081940dfbaa"] = (2, 2)
    run.start().next("/phone/position")
    seen = run.daemon.log + repr(run.subscriber.messages)
    assert key not in seen and "7081940dfbaa" not in seen


def test_a_bridge_that_restarts_without_a_word_is_connected_afresh_and_makes_no_tag_absent(live):
    with socket.socket() as bridge:
        bridge.bind(("127.0.0.1", 0))
        bridge.listen(1)
        bridge.settimeout(120)
        port = bridge.getsockname()[1]
        run = live(receiver=[{"protocol": "text", "anchor": "west"}], positioning={"absent_after_s": 2})
        run.site.path.write_text(
            run.site.path.read_text().replace(run.site.receivers[0].port, f"socket://127.0.0.1:{port}")
        )
        run.start()

        def stream_into(connection):
            since_s = time.time() + 0.5
            wait_for(lambda: connection.sendall(FORKLIFT + b",-60\n") or run.subscriber.on("/position", since_s), 10)

        with bridge.accept()[0] as closing:
            stream_into(closing)
        for _ in range(2):  # the first of these just goes quiet
            stream_into(run.stack.enter_context(bridge.accept()[0]))
        time.sleep(0.1)
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        assert "02" in [row[5][:2] for row in rows if row[2].endswith(f":{port:04X}")]  # the timer of keep-alive
    presence = [state["present"] for state in run.subscriber.values("/forklift/state")]
    assert False not in presence and presence[-2:] == [None, True]


@pytest.mark.parametrize("dtr_rts, request_made", [(True, termios.TIOCMBIS), (False, termios.TIOCMBIC)])
def test_dtr_and_rts_can_be_left_released(tmp_path, monkeypatch, dtr_rts, request_made):
    """A pseudo-terminal has no such lines, so this watches what is asked of the kernel."""
    terminal, calls = Terminal(tmp_path / "port"), []
    monkeypatch.setattr(fcntl, "ioctl", lambda _fd, request, bits: calls.append((request, bits[0])))
    with opened(str(terminal.link), Wiring(115200, False, dtr_rts)):
        assert calls == [(request_made, termios.TIOCM_DTR), (request_made, termios.TIOCM_RTS)]
    terminal.unplug()


@pytest.mark.parametrize("delay_s", [0.0, 1.0], ids=["at once", "from a slow board"])
def test_the_stale_lines_of_a_ublox_anchor_never_become_a_position(live, delay_s):
    """With a real capture's stale lines if it is here."""
    board, capture = UbloxBoard(Receiver("", "ublox"), 0), SITES.parent / "captures/ublox-stale-start.csv"
    stale = b"".join(board.frame(number * 0.05, "6c1deba3ffac", [-60, 5, -10]) for number in range(15))
    if capture.exists():
        stale = "".join(f"\r\n{row[1]}\r\n" for row in csv.reader(capture.read_text().splitlines()[1:16])).encode()
    run = live(tag=[]).start()
    run.rig.ports[0].unplug()
    run.receiver_when(0, "offline")
    run.rig.ports[0].plug()
    device, fds = os.readlink(str(run.rig.ports[0].link)), f"/proc/{run.daemon.process.pid}/fd"
    wait_for(lambda: device in [os.path.realpath(f"{fds}/{fd}") for fd in os.listdir(fds)], 10)
    time.sleep(0.05 + delay_s)
    run.rig.ports[0].write(stale)
    run.health_when(lambda health: health["drops"]["stale_reports"] == 15)
    run.stream().next("/position")
    assert not run.subscriber.on("/6c1deba3ffac/position")


def test_thirty_tags_fill_a_115200_baud_link_and_health_says_so(live):
    run = live(tag=[]).start()
    reports = exact(run.site, np.arange(0, 6, 1 / 300), (3, 2)).reports
    reports.tag[:] = [b"%012d" % (row // 4 % 30) for row in range(reports.size)]
    run.rig.play(run.rig.script(reports, paced=True))
    full = [r for health in run.subscriber.values("/health") for r in health["receivers"][:1] if r["problem"]]
    assert (
        "link is full" in full[-1]["problem"]
        and 0.85 < full[-1]["link_share"] < 1.15
        and full[-1]["reports_per_s"] < 200
    )


def test_record_and_doctor_say_how_to_free_the_ports_from_a_service_on_another_broker(live):
    run = live().stream().start()
    copy = run.folder / "copy.toml"
    copy.write_text(run.site.path.read_text().replace(f"port = {run.broker.port}", f"port = {free_port()}"))
    told = blepos("record", copy, "--out", run.folder / "survey.csv", status=2).stderr
    assert "sudo systemctl stop blepos-edge" in told and "could relay the reports instead, but the broker" in told
    assert not (run.folder / "survey.csv").exists()
    assert f"held by process {run.daemon.process.pid}" in blepos("doctor", copy, status=1).stdout
    run.next("/position", anchor_count=4)


def test_doctor_passes_a_sound_site_and_offers_the_tags_that_it_hears(live, model_path):
    run = live(site=ROOM, zone=[], **RIGS["hci"]).stream()
    run.places_m[IBEACONS[3].encode()] = (1, 1)
    printed = blepos("doctor", run.site.path, "--model", model_path, status=1).stdout
    assert printed.count("FAIL") == 1 and "the model is for other anchors" in printed
    printed = blepos("doctor", run.site.path).stdout
    assert (
        printed.count("reports/s, link") == 3
        and "tag forklift: 3 of 3 anchors" in printed
        and "Ready to run" in printed
    )
    pasted = "\n".join(line for line in printed.splitlines() if line.startswith("      "))
    assert tomlkit.parse(pasted).unwrap() == {"tag": [{"id": IBEACONS[3]}]}


def test_doctor_names_each_fault_with_its_remedy(live, model_path):
    run = live()
    run.rig.boards[0].emit = lambda frames: os.urandom(100)
    run.rig.boards[1].scanning = False
    run.rig.ports[2].unplug()
    run.broker.kill()
    with serial.Serial(str(run.rig.ports[3].link), exclusive=True):
        lines = blepos("doctor", run.stream().site.path, "--model", model_path, "--seconds", 5, status=1).stdout
    for finding in (
        "port0: data but no valid frames. Check baud (115200)",
        "port1: alive, no tags. It hears only tags in the namespace",
        "port2: there is no such port",
        "port3: another program holds it",
        "no listed tag was heard",
        "held-out error",
        "GPU: ",
        "cannot connect",
    ):
        assert finding in lines


@pytest.mark.parametrize(
    "ports", [None, [FoundPort("/dev/a", "FT230X", "ublox"), FoundPort("/dev/b", 'X"DS\n110', "ti-host-test")]]
)
def test_the_starter_site_file_loads(tmp_path, ports):
    (tmp_path / "site.toml").write_text(starter_site(ports) if ports else blepos("doctor").stdout)
    receivers = load_site(tmp_path / "site.toml").receivers
    assert [receiver.port for receiver in receivers] == ["/dev/a", "/dev/b"] if ports else receivers


def test_doctor_names_brltty_only_while_it_holds_an_adapter(tmp_path):
    adapter, rules = tmp_path / "sys/bus/usb/devices/1-2", tmp_path / "usr/lib/udev/rules.d/85-brltty.rules"
    for folder in (adapter / "1-2:1.0", rules.parent, tmp_path / "etc/udev/rules.d"):
        folder.mkdir(parents=True)
    (adapter / "idVendor").write_text("1a86\n")
    (adapter / "idProduct").write_text("7523\n")
    rule = 'ENV{PRODUCT}=="1a86/7523/*", ENV{BRLTTY_BRAILLE_DRIVER}="bm", GOTO="brltty_usb_run"\n'
    rules.write_text("# " + rule)
    assert not taken_adapters(tmp_path)
    rules.write_text("# Device: 1A86:7523\n" + rule)
    (problem,) = taken_adapters(tmp_path)
    assert "1a86:7523" in problem and "apt-get remove brltty" in problem
    (adapter / "1-2:1.0/ttyUSB0").mkdir()
    assert not taken_adapters(tmp_path)
    (adapter / "1-2:1.0/ttyUSB0").rmdir()
    (tmp_path / "etc/udev/rules.d/85-brltty.rules").symlink_to("/dev/null")
    assert not taken_adapters(tmp_path)
