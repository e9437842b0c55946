"""Faults of the daemon's own process, its clock, its disk and its model."""

import glob
import json
import os
import signal
import socket
import subprocess
import sys
import time

import fake_gpu
import numpy as np
import pytest
import soak
from harness import BLEPOS, ROOT, wait_for
from live import FORKLIFT
from support import blepos, patched

from blepos_edge.base.files import replacing
from blepos_edge.data.recording_reader import load_recording


def test_stopped_and_killed(live):
    run = live().stream()
    for number, status in ((signal.SIGKILL, -9), (signal.SIGTERM, 0)):
        run.start().next("/position")
        run.daemon.signal(number)
        assert run.daemon.process.wait(5) == status
        wait_for(lambda: run.subscriber.status() == "offline", 2)
    assert "Traceback" not in run.daemon.log and run.daemon.log.endswith("stopped\n")


def test_a_stop_while_it_starts_is_not_lost_in_code_that_swallows_exceptions(live):
    """As the callbacks of numba's compiler do."""
    swallowing = patched(
        "import contextlib, signal, os, blepos_edge.positioning.pipeline as p",
        "def warm_up(_):\n  with contextlib.suppress(BaseException): os.kill(os.getpid(), 15); time.sleep(1)",
        "p.Pipeline.warm_up = warm_up",
    )
    run = live().start(wait=False, program=swallowing)
    assert run.daemon.process.wait(120) == 0 and run.subscriber.status() is None


def test_it_stops_in_time_while_the_broker_is_frozen(live):
    run = live().stream().start()
    with run.broker.frozen():
        run.daemon.signal(signal.SIGTERM)
        assert run.daemon.process.wait(5) == 0
    wait_for(lambda: run.subscriber.status() == "offline", 5)


def test_a_frozen_process_discards_its_backlog(live):
    run = (
        live(mqtt={"keepalive_s": 1}, subscriber={"keepalive_s": 60}, positioning={"absent_after_s": 2})
        .stream((1, 1))
        .start()
    )
    run.next("/position")
    with run.daemon.frozen():
        time.sleep(0.3)
        frozen_s, run.places_m[b"c00000000002"] = time.time(), (9, 6)  # the trolley is heard only during the freeze
        wait_for(lambda: run.subscriber.status() == "offline", 15)
        del run.places_m[b"c00000000002"]
        time.sleep(0.2)
    run.daemon.wait_until_online(run.subscriber, 10)
    run.next("/forklift/position")
    assert run.subscriber.next_health()["drops"]["stale_reports"] > 50 and not run.subscriber.on("/trolley/position")
    assert False not in [state["present"] for state in run.subscriber.values("/forklift/state", frozen_s)]


def test_watchdog_pings_outlast_the_broker_but_not_a_hung_pipeline(live, tmp_path):
    pytest.importorskip("systemd.daemon")
    hang = patched(
        "from blepos_edge.positioning.methods.geometry import Geometry as G",
        "locate = G.locate",
        "G.locate = lambda g, w, *more: time.sleep(999 * (w.time_s[0] > 0)) or locate(g, w, *more)",
    )
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(120)
        run = live()
        run.broker.kill()
        run.start(wait=False, program=hang, env={"NOTIFY_SOCKET": str(tmp_path / "notify"), "WATCHDOG_USEC": "400000"})
        for _ in range(10):
            wait_for(lambda: systemd.recv(1000) == b"WATCHDOG=1", 120)
        run.stream()
        systemd.settimeout(2)
        with pytest.raises(socket.timeout):
            for _ in range(40):
                systemd.recv(1000)
    assert run.daemon.process.poll() is None


def test_the_death_of_the_reading_thread_ends_the_process(live):
    run = live().start(
        wait=False,
        program=patched(
            "from blepos_edge.sources.serial.reader import Reader", "Reader._keep_reading = lambda _: 1 / 0"
        ),
    )
    assert run.daemon.process.wait(120) == 1 and "the thread that reads the ports has died" in run.daemon.log


def test_jumps_of_the_wall_clock_move_only_the_published_times(live, tmp_path):
    library = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    if not library:
        pytest.skip("libfaketime is not installed")
    offset = tmp_path / "offset"
    offset.write_text("+0")
    env = {
        "LD_PRELOAD": library[0],
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    # libfaketime breaks the absolute monotonic sleep that Python 3.11 and later use.
    run = (
        live()
        .stream()
        .start(env=env, program=patched("import select", "time.sleep = lambda s: select.select([], [], [], s)"))
    )
    run.state_becomes("forklift", present=True)
    states = len(run.subscriber.on("/forklift/state"))
    for step_s in (86_400 - int(time.time()), 365 * 86_400, -3600):
        with replacing(offset) as file:
            file.write(b"%+d" % step_s)
        time.sleep(1)
        position = run.next("/position")
        assert (
            abs(position["time_s"] - time.time() - step_s) < 2
            and np.hypot(position["x_m"] - 3, position["y_m"] - 2) < 0.3
        )
    assert run.daemon.log.count("the wall clock stepped") == 3 and len(run.subscriber.on("/forklift/state")) == states


def test_run_carries_on_when_its_caches_cannot_be_written(live, tmp_path):
    limited = patched("import resource", "resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))")
    live().stream().start(program=limited, env={"NUMBA_CACHE_DIR": str(tmp_path / "numba")}).next("/position")
    assert not list(tmp_path.glob("numba/**/*.nbc"))


def test_a_kernel_cache_that_a_power_cut_emptied_is_written_again(tmp_path):
    program = "import numpy; from blepos_edge.site.outline import depths_m as d; d(numpy.eye(3, 2), numpy.eye(2))"
    for _ in range(2):
        subprocess.run(
            [sys.executable, "-c", program], env={**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}, check=True
        )
        files = list(tmp_path.glob("**/*.nb[ic]"))
        assert len(files) == 2 and all(path.stat().st_size for path in files)
        for path in files:
            path.write_bytes(b"")


def test_record_stops_on_a_full_disk_and_keeps_whole_rows(live):
    run = live().stream()
    limited = patched("import resource", "resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))")
    done = subprocess.run(
        [*limited, "record", str(run.site.path), "--out", str(run.folder / "a.csv")],
        stderr=subprocess.PIPE,
        timeout=120,
    )
    assert done.returncode == 2 and b"cannot write more: File too large" in done.stderr
    assert (run.folder / "a.csv").read_text().endswith(",,\n") and load_recording(
        run.folder / "a.csv", run.site.names
    ).reports.size > 20


def test_a_kill_during_a_save_leaves_the_old_file(site, tmp_path):
    (tmp_path / "survey.csv").write_text("the old one")
    with subprocess.Popen(
        [*BLEPOS, "simulate", str(site.path), "--out", str(tmp_path / "survey.csv"), "--seconds", "1e5", "--force"]
    ) as saving:
        wait_for(lambda: sum(path.stat().st_size for path in tmp_path.glob(".*.draft")), 120)
        saving.kill()
    assert (tmp_path / "survey.csv").read_text() == "the old one"


def test_a_bad_model_gives_way_to_geometry_and_everything_says_so(live, model_path, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(model_path.read_bytes()[:5000])
    run = live().stream().start("--model", tmp_path / "cut.onnx")
    health = run.subscriber.next_health()
    assert run.next("/position")["method"] == health["method"] == "geometry"
    assert "cut.onnx" in health["model_error"] and "ERROR" in run.daemon.log


def test_a_gpu_that_fails_gives_way_to_the_cpu(live, model_path, tmp_path):
    fault = tmp_path / "fault"
    fake_gpu.write_packages(tmp_path / "packages", 8)
    stand_in = patched(
        "import fake_gpu, os",
        "gpu = fake_gpu.Gpu()",
        f"gpu.distort = lambda outputs: outputs * float('nan' if os.path.exists({str(fault)!r}) else 1)",
        "sys.modules.update(fake_gpu.modules(gpu, 8))",
    )
    run = live().stream().start("--model", model_path, program=stand_in, env={"PYTHONPATH": str(tmp_path / "packages")})
    assert run.subscriber.next_health()["backend"] == "tensorrt"
    fault.touch()
    assert "not finite" in run.health_when(lambda health: health["backend"] == "onnxruntime", 2)["backend_reason"]
    assert run.next("/position")["method"] == "cnn-attention"


def test_a_bad_site_file_exits_with_a_status_that_the_unit_does_not_retry(site, tmp_path):
    (tmp_path / "site.toml").write_text(site.path.read_text().replace('"demo"', '"lab#1"') + '[mqtt]\nhots = "x"')
    message = blepos("run", tmp_path / "site.toml", status=2).stderr
    assert "site.toml: site.name: expected" in message and 'mqtt.hots: unknown key. Did you mean "host"?' in message
    assert "RestartPreventExitStatus=2\n" in (ROOT / "systemd/blepos-edge.service").read_text()


def test_a_log_that_nobody_reads_holds_nothing_up(live):
    chatty = patched(
        "import logging, os",
        "os.dup2(os.pipe()[1], 2)",
        "from blepos_edge.positioning.pipeline import Pipeline as P",
        "step = P.step",
        "P.step = lambda *given, **named: [logging.warning('x' * 999) for _ in range(100)] and step(*given, **named)",
    )
    run = live().stream().start(program=chatty)
    run.health_when(lambda health: health["drops"]["log_lines"] > 1000)
    run.next("/position", 2)
    run.daemon.signal(signal.SIGTERM)
    assert run.daemon.process.wait(5) == 0


def test_hours_of_data_leave_memory_and_error_flat(live):
    figures = soak.week(live, 0.2)
    assert not soak.failures(figures) and figures["last_error_m"] == pytest.approx(figures["first_error_m"], rel=0.2)


def test_every_message_is_strict_json(live):
    run = live(home_assistant={}).stream().start()
    run.places_m[FORKLIFT] = (0, 4)  # right under an anchor
    run.health_when(lambda health: health["positions"] > 5)
    for message in list(run.subscriber.messages):
        assert message.topic.endswith("/status") or json.loads(message.payload.decode(), parse_constant=pytest.fail)
