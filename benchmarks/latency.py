#!/usr/bin/env python3
"""Window latency of the real daemon, on pseudo-terminals and a private mosquitto, under a simulated load.

It runs from the moment a report is written to its port until a subscriber in another process holds the first
position that includes it, so it includes the wait for the window to close. The exit status is 1 if the maximum
reaches 500 ms or if any report gets no position.

With --record, `blepos record` runs beside the daemon, and a report that is not in its file is missing too.
With --reload, the daemon takes up a site file with a zone and 50 tags more, a third of the way through. After two
thirds it is given a broken file, which must change nothing.

A row is marked as a stress test if its load is more than real links would carry at their baud rate.

example: benchmarks/latency.py --site /etc/blepos/site.toml --tags 20
"""

import argparse
import collections
import contextlib
import gc
import json
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

import numpy as np
import tomlkit
from harness import (
    BLEPOS,
    START_LIMIT_S,
    Daemon,
    Message,
    Mosquitto,
    Process,
    Subscriber,
    available_mb,
    describe_machine,
    json_file,
    run_main,
    wait_for,
)
from models import FOLDER, METHODS, example_model

from blepos_edge.base.errors import UserError
from blepos_edge.cli import options
from blepos_edge.config.document import read_document
from blepos_edge.config.load import load_site
from blepos_edge.config.schema import BACKENDS
from blepos_edge.daemon.reload_request import ask_for_reload
from blepos_edge.data.recording import join_recordings
from blepos_edge.data.reports import Reports
from blepos_edge.simulation.boards import BOARDS
from blepos_edge.simulation.rig import EXAMPLE_SITE, Rig
from blepos_edge.simulation.room import Impairments, Room
from blepos_edge.simulation.walks import simulate
from blepos_edge.site import Receiver, Site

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


def steady_load(site: Site, seconds: float, tag_count: int, rate_hz: float) -> Reports:
    """The reports of wandering tags, none of them lost."""
    room = Room(site, impairments=Impairments(loss_share=0.0))
    return join_recordings(list(simulate(room, seconds, tag_count, rate_hz * OUT_OF_STEP))).reports


class Case(NamedTuple):
    tag_count: int
    model: Optional[str] = None  # the value for --model
    protocol: Optional[str] = None  # for every anchor, instead of the site's receivers; its ports are held to its baud
    window_ms: Optional[float] = None
    backend: Optional[str] = None
    record: bool = False
    reload: bool = False


def line_rate_tags(protocol: str, rate_hz: float) -> int:
    """How many tags nearly fill a link at the protocol's usual baud rate."""
    frame = BOARDS[protocol](Receiver("", protocol), 0).frame(1.0, "000000000001", [-70, -10, -10])
    return int(0.95 * BOARDS[protocol].baud / 10 / len(frame) / (rate_hz * OUT_OF_STEP))


def changed_tables(site_path: Path, case: Case) -> Dict[str, Any]:
    """The load is made of made-up addresses, and of the tags that carry receivers."""
    document = read_document(site_path).unwrap()
    riders = {receiver["tag"] for receiver in document.get("receiver", ()) if "tag" in receiver}
    tables: Dict[str, Any] = {"tag": [{"id": tag} for tag in (*sorted(riders), "*")]}
    positioning = {"window_ms": case.window_ms, "backend": case.backend}
    tables["positioning"] = {key: value for key, value in positioning.items() if value}
    if case.protocol:
        angles = {"angles": "polar"} if case.protocol == "silabs" else {}
        tables["anchor"] = [{**anchor, **angles} for anchor in document["anchor"]]
        tables["receiver"] = [{"protocol": case.protocol, "anchor": anchor["id"]} for anchor in document["anchor"]]
    return tables


class Recorder(Process):
    """`blepos record`, once it takes the daemon's reports."""

    def __init__(self, site_path: Path) -> None:
        self._out = site_path.with_name("recording.csv")
        super().__init__([*BLEPOS, "record", site_path, "--out", self._out], site_path.with_name("record.log"))
        wait_for(lambda: "Recording into" in self.log or self.process.poll() is not None, START_LIMIT_S, "record")
        if "from the running service" not in self.log:
            self.kill()
            raise UserError(f"record did not take the daemon's reports:\n{self.log}")

    def finish(self) -> int:
        """Returns how many rows it wrote."""
        self.process.terminate()
        self.process.wait()
        with self._out.open("rb") as file:
            return sum(1 for _ in file) - 1


def reload_twice(site: Site, pause_s: float) -> None:
    tables = read_document(site.path).unwrap()
    corners_m = site.box_m[0] + np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * np.ptp(site.box_m, axis=0) / 2
    floor = {"floor": site.floors[0].name} if site.floors[0].name else {}
    tables["zone"] = [*tables.get("zone", ()), {"name": "added", "outline_m": corners_m.tolist(), **floor}]
    tables["tag"][:0] = [{"id": f"AD:DE:D0:00:00:{number:02X}", "name": f"added{number}"} for number in range(50)]
    for text in (tomlkit.dumps(tables), "[site"):
        time.sleep(pause_s)
        site.path.write_text(text)
        ask_for_reload(site.path)


def measure(site_path: Path, case: Case, seconds: float, rate_hz: float) -> Dict[str, Any]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="blepos-latency-")))
        broker = stack.enter_context(Mosquitto(folder))
        load_site(site_path)  # so that a mistake in it is reported against its own name
        rig = stack.enter_context(Rig(site_path, folder, mqtt=broker.table, **changed_tables(site_path, case)))
        reports = steady_load(rig.site, seconds, case.tag_count, rate_hz)
        script = rig.script(reports, paced=bool(case.protocol))
        subscriber = stack.enter_context(Subscriber(rig.site.mqtt))
        gc.collect()  # what earlier cases left, as the collector is off
        daemon = stack.enter_context(Daemon(rig.site.path, *(["--model", case.model] if case.model else [])))
        daemon.wait_until_online(subscriber)
        problem = subscriber.next_health()["model_error"]
        if problem:
            raise UserError(problem)
        if any(receiver.options.get("cte") == "connectionless" for receiver in rig.site.receivers):
            for board in rig.boards:
                board.sync_limit = case.tag_count
            rig.play(script)  # once through, for the arrays to synchronise with every tag
        recorder = stack.enter_context(Recorder(rig.site.path)) if case.record else None
        before = subscriber.next_health()
        start_s, cpu_s = time.time(), daemon.cpu_s()
        if case.reload:
            threading.Thread(target=reload_twice, args=(rig.site, seconds / 3), daemon=True).start()
        written_s = rig.play(script)
        end_s, cpu_s = time.time(), daemon.cpu_s() - cpu_s
        time.sleep(LIMIT_MS / 1000)
        health = subscriber.next_health()
        if case.reload and not (health["reloads"] == 1 and health["reload_problem"]):
            raise UserError("the reloads did not both end under load. Give more --seconds")
        memory_mb = {"resident_mb": daemon.resident_mb(), "available_mb": available_mb()}
        loaded = [h for h in subscriber.values("/health", start_s) if h["time_s"] < end_s] or [health]
        positions = subscriber.on("/position")
        recorded_count = recorder.finish() if recorder else None
    sent = ~np.isnan(written_s)
    latency_ms = latencies_ms([tag.decode() for tag in reports.tag[sent].tolist()], written_s[sent], positions)
    arrived_ms = latency_ms[np.isfinite(latency_ms)]
    p50_ms, p99_ms, max_ms = np.percentile(arrived_ms if len(arrived_ms) else [0], [50, 99, 100]).tolist()
    read, earlier = (sum(receiver["reports"] for receiver in each["receivers"]) for each in (health, before))
    drops = {kind: count - before["drops"][kind] for kind, count in health["drops"].items()}
    lost = max(len(latency_ms) - (read - earlier), 0) + drops["stale_reports"] + drops["unsent_messages"]
    if recorded_count is not None:
        lost = max(lost, len(latency_ms) - recorded_count)
    return {
        "method": health["method"],
        "backend": health["backend"],
        "protocol": "+".join(sorted({receiver.protocol for receiver in rig.site.receivers})),
        "window_ms": rig.site.positioning.window_ms,
        "tags": case.tag_count,
        "reports_per_s": len(latency_ms) / seconds,
        "p50_ms": p50_ms,
        "p99_ms": p99_ms,
        "max_ms": max_ms,
        "missing": max(len(latency_ms) - len(arrived_ms), lost),
        "recorded": recorded_count,
        "drops": drops,
        "stage_ms": {stage: float(np.mean([h["stage_ms"][stage] for h in loaded])) for stage in health["stage_ms"]},
        "longest_read_gap_ms": max(h["longest_read_gap_ms"] for h in loaded),
        "cpu_us_per_report": 1e6 * cpu_s / len(latency_ms),
        **memory_mb,
        "stress_test": max(receiver["link_share"] for h in loaded for receiver in h["receivers"]) > 1,
    }


HEADING = (
    "method         back end     protocol      window ms   tags  reports/s  p50 ms  p99 ms  max ms  missing  "
    "decode/pipeline/publish ms  read gap ms  daemon MB  available MB"
)


def format_row(row: Dict[str, Any]) -> str:
    stages = "/".join(f"{stage_ms:.1f}" for stage_ms in row["stage_ms"].values())
    return (
        "{method:13}  {backend:11}  {protocol:12}  {window_ms:9.0f}  {tags:5d}  "
        "{reports_per_s:9.0f}  {p50_ms:6.1f}  {p99_ms:6.1f}  {max_ms:6.1f}  "
        "{missing:7d}  {stages:>26}  {longest_read_gap_ms:11.1f}  {resident_mb:9.0f}  {available_mb:12.0f}"
    ).format(stages=stages, **row) + "  stress test" * row["stress_test"]


def every_case(args: argparse.Namespace) -> List[Case]:
    models = filter(None, [example_model(method, args.models) for method in METHODS])
    cases = [Case(tag_count, model, backend=args.backend) for model in models for tag_count in (1, 10, 100, 1000)]
    cases += [Case(line_rate_tags(protocol, args.rate_hz), "none", protocol) for protocol in BOARDS]
    return [*cases, Case(10, "none", window_ms=20)]


def passes(row: Dict[str, Any]) -> bool:
    return row["max_ms"] < LIMIT_MS and not row["missing"]


def keep_load_even() -> None:
    sys.setswitchinterval(0.0005)  # or the subscriber would make the load come in bursts
    gc.disable()  # its pauses would count against the daemon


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
    parser.add_argument("--backend", choices=BACKENDS, help="instead of the site file's")
    parser.add_argument(
        "--all", action="store_true", help="every method with 1 to 1,000 tags, and every protocol at its line rate"
    )
    parser.add_argument(
        "--models", type=Path, default=FOLDER, metavar="DIR", help="where --all keeps its models (default: %(default)s)"
    )
    parser.add_argument("--record", action="store_true", help="with `blepos record` taking the daemon's reports")
    parser.add_argument("--reload", action="store_true", help="with a good and a broken reload of the site file")
    parser.add_argument("--json", type=json_file, metavar="FILE", help="also write the rows to this file")
    args = parser.parse_args()
    keep_load_even()
    print(f"Simulated receivers on pseudo-terminals; {describe_machine()}\n{HEADING}", flush=True)
    rows = []
    chosen = [Case(count, args.model, window_ms=args.window_ms, backend=args.backend) for count in args.tags]
    for case in every_case(args) if args.all else chosen:
        beside = {"record": args.record, "reload": args.reload}
        rows.append(measure(args.site, case._replace(**beside), args.seconds, args.rate_hz))
        print(format_row(rows[-1]), flush=True)
    if args.json:
        args.json.write_text(json.dumps({"machine": describe_machine(), "rows": rows}, indent=1))
    passed = all(map(passes, rows))
    print(f"{'PASS: every' if passed else 'FAIL: not every'} report was in a position within {LIMIT_MS} ms")
    return 0 if passed else 1


if __name__ == "__main__":
    run_main(main)
