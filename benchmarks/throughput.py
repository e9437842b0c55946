#!/usr/bin/env python3
"""CPU time per report of the daemon, against three references.

`one-write` only reads the bytes, and publishes as many ready-made messages with one write a window. `paho` does that a
message at a time. `numpy` is `cnn-attention` in NumPy and batched PyTorch. All get the same bytes through
pseudo-terminals: 4 u-blox anchors, and tags at 10 Hz. CPU time is the kernel's count for the whole process, divided
by the reports that were sent. A program that cannot keep up skips some, so its figure is then too low.

example: benchmarks/throughput.py
"""

import argparse
import contextlib
import importlib.util
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Dict, List, Optional

import numpy as np
from harness import (
    BLEPOS,
    START_LIMIT_S,
    Daemon,
    Mosquitto,
    Process,
    Subscriber,
    describe_machine,
    json_file,
    run_main,
    wait_for,
)
from latency import keep_load_even, steady_load
from models import FOLDER, METHODS, example_model

from blepos_edge.cli import options
from blepos_edge.simulation.rig import EXAMPLE_SITE, Rig, Script

RIVALS = [sys.executable, str(Path(__file__).with_name("rivals.py"))]
REFERENCES = ("one-write", "paho", "numpy")
WARM_UP_S = 1.0

Figures = Dict[str, float]


def has_ports_open(process: Process, rig: Rig) -> bool:
    if process.process.poll() is not None:
        raise RuntimeError(process.log)
    folder = f"/proc/{process.process.pid}/fd"
    with contextlib.suppress(OSError):
        return os.path.realpath(str(rig.ports[-1].link)) in [os.readlink(f"{folder}/{fd}") for fd in os.listdir(folder)]
    return False


def cost(command: List[Any], rig: Rig, script: Script) -> Figures:
    """Play the script to a program. The first second warms it up, and is not counted."""
    first = next(index for index, write in enumerate(script.writes) if write[0] >= WARM_UP_S)
    with Process(command, rig.site.path.with_name("program.log")) as process, Subscriber(rig.site.mqtt) as subscriber:
        wait_for(lambda: has_ports_open(process, rig), START_LIMIT_S, "the ports to be opened")
        time.sleep(1)
        start_s = time.monotonic()
        rig.play(Script(script.writes[:first], np.array([], int)), start_s)
        cpu_s, since_s, lost = process.cpu_s(), time.time(), sum(port.lost_byte_count for port in rig.ports)
        rig.play(Script(script.writes[first:], np.array([], int)), start_s)
        cpu_s, seconds = process.cpu_s() - cpu_s, time.time() - since_s
        frames = [frame for _, _, own in script.writes[first:] for frame in own]
        read_share = 1 - (sum(port.lost_byte_count for port in rig.ports) - lost) / sum(map(len, frames))
        return {
            "us_per_report": 1e6 * cpu_s / len(frames),
            "read_share": read_share,
            "messages_per_s": len(subscriber.on("/position", since_s)) / seconds,
            "resident_mb": process.resident_mb(),
        }


def median(runs: List[Figures]) -> Optional[Figures]:
    return {key: float(np.median([run[key] for run in runs])) for key in runs[0]} if runs else None


def compare(rig: Rig, method: str, model: str, tag_count: int, args: argparse.Namespace) -> Dict[str, Any]:
    script, site = rig.script(steady_load(rig.site, args.seconds + WARM_UP_S, tag_count, 10.0)), rig.site.path
    runs: Dict[str, List[Figures]] = {program: [] for program in ("daemon", *REFERENCES)}
    for _ in range(args.runs):
        runs["daemon"].append(cost([*BLEPOS, "run", site, "--model", model], rig, script))
        a_window = round(runs["daemon"][-1]["messages_per_s"] * rig.site.positioning.window_s)
        for program in ("one-write", "paho"):
            runs[program].append(cost([*RIVALS, program, site, a_window], rig, script))
        if method == "cnn-attention" and importlib.util.find_spec("torch"):
            runs["numpy"].append(cost([*RIVALS, "numpy", site, model], rig, script))
    return {"method": method, "tags": tag_count, **{program: median(own) for program, own in runs.items()}}


def at_rest(rig: Rig, model: str, seconds: float) -> Figures:
    """The time from the start to `online` with warm caches, and the share of a core with no tag in range."""
    with Subscriber(rig.site.mqtt) as subscriber:
        wait_for(lambda: subscriber.status() != "online", 5)
        start_s = time.monotonic()
        with Daemon(rig.site.path, "--model", model) as daemon:
            daemon.wait_until_online(subscriber)
            ready_s = time.monotonic() - start_s
            time.sleep(2)  # it clears the tags of the runs before from the broker
            cpu_s = daemon.cpu_s()
            time.sleep(seconds)
            return {"ready_s": ready_s, "idle_share": (daemon.cpu_s() - cpu_s) / seconds}


def format_row(row: Dict[str, Any]) -> str:
    daemon_us = row["daemon"]["us_per_report"]
    cells = [f"{row['method']:13}  {row['tags']:5d}  {daemon_us:9.1f}"]
    for own_us in (row[program] and row[program]["us_per_report"] for program in REFERENCES):
        cells.append(f"{own_us:12.1f}  {daemon_us / own_us:5.2f}" if own_us else "")
    programs = [program for program in ("daemon", *REFERENCES) if row[program] and row[program]["read_share"] < 1]
    skips = [f"{program} skipped {1 - row[program]['read_share']:.1%}" for program in programs]
    return "  ".join([*(cell.rjust(19) for cell in cells), f"{row['daemon']['resident_mb']:9.0f}", *skips])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument(
        "--tags",
        type=options.within(1, 2000, int),
        nargs="+",
        default=[100, 1000],
        metavar="N",
        help="(default: 100 1000)",
    )
    parser.add_argument(
        "--seconds", type=options.within(1, 600), default=5.0, metavar="N", help="of each run (default: 5)"
    )
    parser.add_argument(
        "--runs", type=options.within(1, 99, int), default=3, metavar="N", help="to take the median of (default: 3)"
    )
    parser.add_argument(
        "--models", type=Path, default=FOLDER, metavar="DIR", help="where the models are kept (default: %(default)s)"
    )
    parser.add_argument("--json", type=json_file, metavar="FILE", help="also write the figures to this file")
    args, rows = parser.parse_args(), []
    keep_load_even()
    models = {method: model for method, model in ((m, example_model(m, args.models)) for m in args.methods) if model}
    print(f"Simulated receivers on pseudo-terminals, a stress test beyond any serial link's rate; {describe_machine()}")
    print("method          tags  daemon us", *(f" {each + ' us':>12}  ratio" for each in REFERENCES), " memory MB")
    with tempfile.TemporaryDirectory(prefix="blepos-throughput-") as folder, Mosquitto(Path(folder)) as broker:
        with Rig(EXAMPLE_SITE, Path(folder), mqtt=broker.table, tag=[]) as rig:
            for method, model in models.items():
                for tag_count in args.tags:
                    rows.append(compare(rig, method, model, tag_count, args))
                    print(format_row(rows[-1]), flush=True)
            resting = {method: at_rest(rig, model, 2 * args.seconds) for method, model in models.items()}
    for method, figures in resting.items():
        print(
            f"{method}: ready in {figures['ready_s']:.1f} s; {figures['idle_share']:.1%} of a core with no tag in range"
        )
    if args.json:
        args.json.write_text(json.dumps({"machine": describe_machine(), "rows": rows, "at_rest": resting}, indent=1))
    return 0


if __name__ == "__main__":
    run_main(main)
