#!/usr/bin/env python3
"""Window latency of the real daemon, on pseudo-terminals and a private mosquitto, under a simulated load.

It runs from the moment a report is written to its port until a subscriber in another process holds the first
position that includes it, so it includes the wait for the window to close. The exit status is 1 if the maximum
reaches 500 ms or if any report gets no position.

example: benchmarks/latency.py --site /etc/blepos/site.toml --tags 20
"""

import argparse
import collections
import contextlib
import gc
import json
import tempfile
import time
from pathlib import Path
from typing import Any, Dict, List, Tuple

import numpy as np
from harness import Daemon, Message, Mosquitto, Subscriber, describe_machine, run_main

from blepos_edge.cli import options
from blepos_edge.errors import UserError
from blepos_edge.recording import join_recordings
from blepos_edge.simulation.rig import EXAMPLE_SITE, Rig
from blepos_edge.simulation.room import Impairments, Room
from blepos_edge.simulation.walks import simulate

LIMIT_MS = 500
OUT_OF_STEP = 1.031  # tags advertise this much faster than asked, so that each drifts through the windows
ROUNDING_S = 0.0005  # of a position's time_s


def latencies_ms(tags: List[str], written_s: np.ndarray, positions: List[Message]) -> np.ndarray:
    """For each report, how long its position took; infinite if none came.

    A position includes a report if its time_s, the arrival of its newest report, is not before the report's writing.
    """
    by_tag: Dict[str, List[Tuple[float, float]]] = collections.defaultdict(list)
    for message in positions:
        position = json.loads(message.payload.decode())
        by_tag[position["tag"]].append((position["time_s"], message.received_s))
    rows_of = collections.defaultdict(list)
    for row, tag in enumerate(tags):
        rows_of[tag].append(row)
    held_s = np.empty(len(tags))
    for tag, rows in rows_of.items():
        newest_s, received_s = np.array(by_tag[tag] + [(np.inf, np.inf)]).T
        held_s[rows] = received_s[newest_s.searchsorted(written_s[rows] - ROUNDING_S)]
    return 1000 * (held_s - written_s)


def measure(args: argparse.Namespace, tag_count: int) -> Dict[str, Any]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="blepos-latency-")))
        broker = stack.enter_context(Mosquitto(folder))
        positioning = {"window_ms": args.window_ms} if args.window_ms else {}
        rig = stack.enter_context(Rig(args.site, folder, mqtt=broker.table, tag=[], positioning=positioning))
        room = Room(rig.site, impairments=Impairments(loss_share=0.0))
        reports = join_recordings(list(simulate(room, args.seconds, tag_count, args.rate_hz * OUT_OF_STEP))).reports
        script = rig.script(reports)
        subscriber = stack.enter_context(Subscriber(rig.site.mqtt))
        daemon = stack.enter_context(Daemon(rig.site.path, *(["--model", args.model] if args.model else [])))
        daemon.wait_until_online(subscriber)
        problem = subscriber.next_health()["model_error"]
        if problem:
            raise UserError(problem)
        start_s, cpu_s = time.time(), daemon.cpu_s()
        written_s = rig.play(script)
        end_s, cpu_s = time.time(), daemon.cpu_s() - cpu_s
        time.sleep(LIMIT_MS / 1000)
        health = subscriber.next_health()
        loaded = [h for h in subscriber.values("/health", start_s) if h["time_s"] < end_s] or [health]
        positions = subscriber.on("/position")
    sent = ~np.isnan(written_s)
    latency_ms = latencies_ms([tag.decode() for tag in reports.tag[sent].tolist()], written_s[sent], positions)
    arrived_ms = latency_ms[np.isfinite(latency_ms)]
    p50_ms, p99_ms, max_ms = np.percentile(arrived_ms if len(arrived_ms) else [0], [50, 99, 100]).tolist()
    unread = max(len(latency_ms) - sum(receiver["reports"] for receiver in health["receivers"]), 0)
    return {
        "method": health["method"],
        "backend": health["backend"],
        "tags": tag_count,
        "reports_per_s": len(latency_ms) / args.seconds,
        "p50_ms": p50_ms,
        "p99_ms": p99_ms,
        "max_ms": max_ms,
        "missing": max(len(latency_ms) - len(arrived_ms), unread + health["drops"]["stale_reports"])
        + health["drops"]["unsent_messages"],
        "drops": health["drops"],
        "stage_ms": {stage: float(np.mean([h["stage_ms"][stage] for h in loaded])) for stage in health["stage_ms"]},
        "longest_read_gap_ms": max(h["longest_read_gap_ms"] for h in loaded),
        "cpu_us_per_report": 1e6 * cpu_s / len(latency_ms),
        "stress_test": max(receiver["link_share"] for h in loaded for receiver in h["receivers"]) > 1,
    }


HEADING = (
    "method         back end      tags  reports/s  p50 ms  p99 ms  max ms  missing  "
    "decode/pipeline/publish ms  read gap ms"
)


def format_row(row: Dict[str, Any]) -> str:
    stages = "/".join(f"{stage_ms:.1f}" for stage_ms in row["stage_ms"].values())
    return (
        "{method:13}  {backend:11}  {tags:5d}  {reports_per_s:9.0f}  {p50_ms:6.1f}  {p99_ms:6.1f}  {max_ms:6.1f}  "
        "{missing:7d}  {stages:>26}  {longest_read_gap_ms:11.1f}".format(stages=stages, **row)
    ) + "  stress test: more than the links' baud carries" * row["stress_test"]


def passes(row: Dict[str, Any]) -> bool:
    return row["max_ms"] < LIMIT_MS and not row["missing"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--site",
        type=Path,
        default=EXAMPLE_SITE,
        metavar="FILE",
        help="measure this site's anchors, protocols and model; its ports and broker are left alone",
    )
    options.add_model(parser)
    parser.add_argument(
        "--tags", type=options.within(1, 2000, int), nargs="+", default=[100], metavar="N", help="(default: 100)"
    )
    parser.add_argument(
        "--rate-hz", type=options.within(0.5, 100), default=10.0, metavar="N", help="of each tag (default: 10)"
    )
    parser.add_argument(
        "--seconds", type=options.within(2, 600), default=20.0, metavar="N", help="of each row (default: 20)"
    )
    parser.add_argument("--window-ms", type=options.within(10, 250), metavar="N", help="instead of the site file's")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows to this file")
    args = parser.parse_args()
    gc.disable()  # its pauses would count against the daemon
    print(f"Simulated receivers on pseudo-terminals; {describe_machine()}\n{HEADING}", flush=True)
    rows = []
    for tag_count in args.tags:
        rows.append(measure(args, tag_count))
        print(format_row(rows[-1]), flush=True)
    if args.json:
        args.json.write_text(json.dumps({"machine": describe_machine(), "rows": rows}, indent=1))
    passed = all(map(passes, rows))
    print(f"{'PASS: every' if passed else 'FAIL: not every'} report was in a position within {LIMIT_MS} ms")
    return 0 if passed else 1


if __name__ == "__main__":
    run_main(main)
