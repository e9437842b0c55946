#!/usr/bin/env python3
"""The long versions of the fault tests, against the real daemon, pseudo-terminals and a private mosquitto.

The exit status is 1 if memory grows by 10 MB, or if positions take longer to return than is promised.

example: benchmarks/soak.py frozen_broker strangers
         benchmarks/soak.py overnight
"""

import argparse
import contextlib
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Dict

import numpy as np
from harness import BLEPOS, describe_machine, json_file, resident_mb_of, run_main, wait_for
from live import Live

from blepos_edge.data.recording_format import save_recording
from blepos_edge.simulation.room import Room
from blepos_edge.simulation.walks import simulate

Figures = Dict[str, Any]
MakeLive = Callable[..., Live]
LIMITS = {
    "growth_mb": 10,
    "replugged_s": 5,
    "reconnected_s": 10,
    "late_after_restart": 1,
    "leaked": 1,
    "new_descriptors": 1,
    "new_threads": 1,
}


def play_crowd(run: Live, seconds: float, tag_count: int, seed: int = 0) -> None:
    start_s = time.monotonic() + 0.2
    for part in simulate(Room(run.site), seconds, tag_count, seed=seed, chunk_s=0.2):
        run.rig.play(run.rig.script(part.reports), start_s)


def late_count(run: Live, since_s: float) -> int:
    """How many positions arrived over half a second after their time."""
    return sum(
        m.received_s - json.loads(m.payload.decode())["time_s"] > 0.5 for m in run.subscriber.on("/position", since_s)
    )


def replug(live: MakeLive, times: int = 200) -> Figures:
    """One receiver is unplugged, and comes back under a new device name, again and again."""
    run, slowest_s = live().stream().start(), 0.0
    run.places_m.clear()
    port, board, before = run.rig.ports[0], run.rig.boards[0], run.daemon.counts()
    for _ in range(times):
        port.unplug()
        time.sleep(0.1)
        port.plug()
        plugged_s = time.time()
        line = board.frame(0, "c00000000002", [-60, 5, -10])
        wait_for(lambda: port.write(line) and run.subscriber.on("/trolley/position", plugged_s + 0.1), 30)  # noqa: B023
        slowest_s = max(slowest_s, time.time() - plugged_s)
        run.subscriber.messages.clear()
    return {
        "replugged_s": slowest_s,
        **{f"new_{kind}": count - before[kind] for kind, count in run.daemon.counts().items()},
    }


def broker_restart(live: MakeLive, down_s: float = 600) -> Figures:
    """The broker is killed, and comes back empty."""
    run = live().stream().start()
    run.state_becomes("forklift", zone="dock")
    before_mb = run.daemon.resident_mb()
    run.subscriber.connection.close()
    run.broker.kill()
    time.sleep(down_s)
    run.broker.start()
    back_s, run.subscriber = time.time(), run.subscribe()
    run.next("/position", 30)
    reconnected_s = time.time() - back_s
    run.state_becomes("forklift", zone="dock")
    wait_for(lambda: run.subscriber.status() == "online", 10)
    return {
        "reconnected_s": reconnected_s,
        "late_after_restart": late_count(run, 0),
        "growth_mb": run.daemon.resident_mb() - before_mb,
    }


def frozen_broker(live: MakeLive, seconds: float = 60, tag_count: int = 100, **mqtt: Any) -> Figures:
    """The broker is stopped while 1,000 positions a second are being made."""
    run = live(tag=[], mqtt=mqtt, subscriber={"keepalive_s": 3600}).start()
    play_crowd(run, 3, tag_count)
    before_mb, read = run.daemon.resident_mb(), sum(r["reports"] for r in run.subscriber.next_health()["receivers"])
    with run.broker.frozen():
        play_crowd(run, seconds, tag_count)
        growth_mb, thawed_s = run.daemon.resident_mb() - before_mb, time.time()
    health = run.subscriber.next_health(30)
    time.sleep(1.5)
    return {
        "growth_mb": growth_mb,
        "share_of_reports_read": (sum(r["reports"] for r in health["receivers"]) - read)
        / (seconds * tag_count * 4 * 9.5),
        "dropped": health["drops"]["unsent_messages"],
        "late_after_thaw": late_count(run, thawed_s),
        "noticed": "not keeping up" in run.daemon.log,
        "status": wait_for(run.subscribe().status, 5),
    }


def strangers(live: MakeLive, count: int = 1_000_000, matched: bool = False) -> Figures:
    """Every report has a new address, which is unlisted; the listed tag goes on among them."""
    tags = [{"id": "c00000000001", "name": "forklift"}] + [{"id": "dead*"}] * matched
    run = live(tag=tags).stream().start()
    line, before_mb = run.rig.boards[0].frame(0, "dead00000000", [-60, 5, -10]).replace(b"00000000", b"%08X", 1), 0.0
    for first in range(0, count, 200):
        data = b"".join(line % number for number in range(first, first + 200))
        while data:
            data = data[run.rig.ports[0].write(data) :]
            time.sleep(0.004)
        before_mb = before_mb or (first > 10_000 and run.subscriber.next_health() and run.daemon.resident_mb())
    health = run.subscriber.next_health()
    run.next("/forklift/position")
    seen = run.daemon.log + repr(run.subscriber.messages)
    return {
        "growth_mb": run.daemon.resident_mb() - before_mb,
        "dropped": health["drops"]["reports_without_slot" if matched else "unlisted_reports"],
        "tags_published": len({message.topic for message in run.subscriber.on("/position")}),
        "leaked": 0 if matched else seen.lower().count("dead0"),
    }


def matched_strangers(live: MakeLive) -> Figures:
    """The same, but a pattern matches them."""
    return strangers(live, matched=True)


def flood(live: MakeLive, seconds: float = 60) -> Figures:
    """One port gets bytes as fast as it takes them, which is far over ten times a 1 Mbaud link."""
    run = live().stream().start()
    data, end_s = run.rig.boards[0].frame(0, "c00000000002", [-60, 5, -10]) * 2000, time.monotonic() + seconds
    before_mb, sent = 0.0, 0
    while time.monotonic() < end_s:
        sent += run.rig.ports[0].write(data)
        before_mb = before_mb or (time.monotonic() > end_s - seconds + 1 and run.daemon.resident_mb())
    growth_mb = run.daemon.resident_mb() - before_mb
    time.sleep(2)
    since_s, health = time.time(), run.subscriber.next_health()
    run.next("/forklift/position")
    return {
        "growth_mb": growth_mb,
        "mb_per_s": sent / seconds / 1e6,
        "shed_bytes": health["drops"]["shed_bytes"],
        "late_after_restart": late_count(run, since_s),
    }


def week(live: MakeLive, days: float = 7) -> Figures:
    """A tag at 1 Hz, replayed as fast as it goes. Memory and error are compared between the first and last tenth."""
    run, seconds = live(), days * 86_400
    path, truth_m = run.folder / "week.csv", {}

    def remembered(parts: Any) -> Any:
        for part in parts:
            truth_m.update(zip(part.reports.time_s.tolist(), part.truth_m.tolist()))
            yield part

    save_recording(path, remembered(simulate(Room(run.site), seconds, rate_hz=1)), run.site.names)
    errors_m, resident_mb = [], []
    with subprocess.Popen([*BLEPOS, "replay", str(run.site.path), str(path)], stdout=subprocess.PIPE) as replay:
        for position in (json.loads(line.decode()) for line in replay.stdout):
            errors_m.append(np.hypot(*np.subtract(truth_m[position["time_s"]], [position["x_m"], position["y_m"]])))
            if len(errors_m) % 500 == 0 and len(errors_m) < len(truth_m) - 1000:
                resident_mb.append(resident_mb_of(replay.pid))
    tenth = len(errors_m) // 10
    return {
        "growth_mb": resident_mb[-1] - resident_mb[len(resident_mb) // 10],
        "positions": len(errors_m),
        "first_error_m": float(np.mean(errors_m[:tenth])),
        "last_error_m": float(np.mean(errors_m[-tenth:])),
    }


def overnight(live: MakeLive, minutes: int = 720) -> Figures:
    """Twenty tags in real time, for twelve hours. It runs only when asked for."""
    run = live(tag=[]).start()
    play_crowd(run, 60, 20)
    before_mb, before = run.daemon.resident_mb(), run.daemon.counts()
    for minute in range(minutes):
        play_crowd(run, 60, 20, minute)
        run.subscriber.messages.clear()
    return {
        "growth_mb": run.daemon.resident_mb() - before_mb,
        **{f"new_{kind}": count - before[kind] for kind, count in run.daemon.counts().items()},
    }


def failures(figures: Figures) -> Figures:
    return {key: value for key, value in figures.items() if key in LIMITS and value >= LIMITS[key]}


RUNS = {
    run.__name__: run
    for run in (replug, broker_restart, frozen_broker, strangers, matched_strangers, flood, week, overnight)
}


def main() -> int:
    listed = "\n".join(f"  {name:18} {run.__doc__}" for name, run in RUNS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listed, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "runs", nargs="*", metavar="RUN", help="(default: all but overnight, which take about 20 minutes)"
    )
    parser.add_argument("--json", type=json_file, metavar="FILE", help="also write the figures to this file")
    args, results = parser.parse_args(), {}
    if set(args.runs) - set(RUNS):
        parser.error(f"choose from {', '.join(RUNS)}")
    print(f"Simulated receivers on pseudo-terminals; {describe_machine()}")
    for name in args.runs or list(RUNS)[:-1]:
        with tempfile.TemporaryDirectory(prefix="blepos-soak-") as folder, contextlib.ExitStack() as stack:
            figures = results[name] = RUNS[name](lambda **tables: Live(stack, Path(folder), **tables))  # noqa: B023
        shown = ", ".join(
            f"{key} {round(value, 2) if isinstance(value, float) else value}" for key, value in figures.items()
        )
        print(f"{'FAIL' if failures(figures) else 'ok':5}{name}: {shown}", flush=True)
    if args.json:
        args.json.write_text(json.dumps({"machine": describe_machine(), "runs": results}, indent=1))
    return int(any(map(failures, results.values())))


if __name__ == "__main__":
    run_main(main)
