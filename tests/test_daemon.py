"""The real daemon between pseudo-terminals and mosquitto, judged by what a subscriber sees."""

import json
import signal
import socket
import subprocess
import sys
import time

import latency
import numpy as np
import pytest
from harness import ROOT, SITES, Message, wait_for
from support import simulated

from blepos_edge.config.load import load_site
from blepos_edge.inference.model import load_model
from blepos_edge.survey.evaluate import score
from blepos_edge.survey.load import load_survey


@pytest.mark.parametrize("with_model", [False, True], ids=["geometry", "cnn-attention"])
def test_a_walk_through_the_ports_has_the_error_of_its_replay(live, site, train, model_of, with_model):
    """On a real recording if the public ones are here, and otherwise on a simulated walk."""
    if SITES.is_dir():
        site = load_site(SITES / "cnr/site.toml")
        walk, surveys = load_survey(site, SITES / "cnr/walk1-run3.csv.gz"), sorted(SITES.glob("cnr/walk1-run[12].*"))
        path = with_model and train("cnr", site.path, *surveys, "--method", "cnn-attention", "--effort", 0.15)
    else:
        walk, path = simulated(site, 30, seed=3, rate_hz=30), with_model and model_of("cnn-attention")
    replayed = score(site, load_model(path) if path else None, walk)

    run = live(site.path).start("--model", path or "none")
    written_s = run.rig.play(run.rig.script(walk.reports))
    health, positions = run.subscriber.next_health(), run.subscriber.values("/position")
    time_s, x_m, y_m = np.array([[p["time_s"], p["x_m"], p["y_m"]] for p in positions]).T
    true_x_m, true_y_m = (np.interp(time_s, np.sort(written_s), axis_m) for axis_m in walk.truth_m.T)

    assert np.hypot(x_m - true_x_m, y_m - true_y_m).mean() == pytest.approx(replayed.error_m.mean(), rel=0.1)
    assert len(positions) > 0.95 * len(replayed.time_s)
    assert {p["method"] for p in positions} == {health["method"]} == {"cnn-attention" if path else "geometry"}
    assert sum(receiver["reports"] for receiver in health["receivers"]) == walk.reports.size
    assert f"back end {health['backend']} ({health['backend_reason']})" in run.daemon.log


def test_state_is_retained_and_follows_zone_and_presence(live):
    run = live(positioning={"absent_after_s": 1.5}).stream((2, 2)).start()
    run.state_becomes("forklift", present=True, zone="dock")
    run.state_becomes("badge", present=False, zone=None)
    run.places_m[b"c00000000001"] = (10, 5)
    run.state_becomes("forklift", present=True, zone="shelves")
    latecomer = run.subscribe()
    assert wait_for(lambda: latecomer.values("/forklift/state"), 5)[0]["zone"] == "shelves"
    assert wait_for(latecomer.status, 5) == "online"
    run.places_m.clear()
    run.state_becomes("forklift", present=False, zone=None)
    assert {message.topic.split("/")[1] for message in run.subscriber.messages} == {"demo"}


def test_bad_bytes_are_counted_and_skipped(live):
    run = live().start()
    run.rig.ports[0].write(b"\xff\x00 not a report\r\n")
    assert run.health_when(lambda health: health["drops"]["bad_bytes"])["receivers"][0]["bad_bytes"] == 15
    position = run.stream().next("/position", anchor_count=4)
    assert abs(position["time_s"] - time.time()) < 2 and np.hypot(position["x_m"] - 3, position["y_m"] - 2) < 0.5


def test_systemd_hears_of_the_start_the_work_and_the_end(live, tmp_path):
    pytest.importorskip("systemd.daemon")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{tmp_path.name}{time.time()}")
        systemd.settimeout(120)
        run = live().start(
            wait=False, env={"NOTIFY_SOCKET": "@" + systemd.getsockname()[1:].decode(), "WATCHDOG_USEC": "400000"}
        )
        heard = []
        while heard.count("WATCHDOG=1") < 8:
            heard += systemd.recv(1000).decode().splitlines()
        run.daemon.signal(signal.SIGTERM)
        while "STOPPING=1" not in heard:
            heard += systemd.recv(1000).decode().splitlines()
    assert heard[1].startswith("EXTEND_TIMEOUT_USEC=") and heard.index("READY=1") < heard.index("WATCHDOG=1")
    assert "STATUS=4 of 4 receivers working, 0 tags present, broker connected, geometry on numba" in heard
    assert run.daemon.process.wait(10) == 0


def test_the_latency_benchmark_runs_on_a_users_site_and_model(site, model_path, tmp_path):
    """Its figures are for people to read; this checks only that its verdict follows from them."""
    arguments = [
        "--site",
        site.path,
        "--model",
        model_path,
        "--tags",
        3,
        "--seconds",
        2,
        "--json",
        tmp_path / "rows.json",
    ]
    done = subprocess.run([sys.executable, str(ROOT / "benchmarks/latency.py"), *map(str, arguments)])
    (row,) = json.loads((tmp_path / "rows.json").read_text())["rows"]
    assert row["method"] == "cnn-attention" and 0 < row["p50_ms"] <= row["p99_ms"] <= row["max_ms"]
    assert done.returncode == (0 if latency.passes(row) else 1)


def test_latency_runs_to_the_first_position_that_includes_a_report():
    def position(received_s, tag, time_s):
        return Message(received_s, "", json.dumps({"tag": tag, "time_s": time_s}).encode())

    positions = [position(1.1, "a", 1.05), position(1.1, "b", 1.09), position(1.7, "a", 1.08)]
    measured_ms = latency.latencies_ms(["a", "a", "b", "c"], np.array([1.04, 1.07, 1.2, 1.0]), positions)
    np.testing.assert_allclose(measured_ms, [60, 630, np.inf, np.inf])
    verdicts = [
        latency.passes({"max_ms": max_ms, "missing": missing}) for max_ms, missing in [(499, 0), (500, 0), (9, 1)]
    ]
    assert verdicts == [True, False, False]
