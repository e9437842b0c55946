#!/usr/bin/env python3
"""The real daemon with simulated network receivers and a private mosquitto.

`load` measures window latency, cost and memory with 50 receivers, and 500 tags at 1 Hz among 5,000 strangers. Its exit
status is 1 if the maximum reaches 500 ms, or if a report gets no position. `house` sends a real recording live, and
compares the rooms with those of `replay`.

example: benchmarks/network.py load --protocols espresense
         benchmarks/network.py house
"""

import argparse
import concurrent.futures
import contextlib
import logging
import socket
import struct
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, Dict, List, Tuple

import numpy as np
import tomlkit
from harness import SITES, Daemon, Mosquitto, Subscriber, describe_machine, run_main
from latency import LIMIT_MS, OUT_OF_STEP, keep_load_even, latencies_ms
from rooms import building, document_of

from blepos_edge.cli import options
from blepos_edge.config.load import load_site
from blepos_edge.data.recording import join_recordings
from blepos_edge.data.reports import RSSI, TAG_ID, Reports, join_reports, make_reports
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.positioning.replay import replay_positions
from blepos_edge.simulation.nodes import messages_in
from blepos_edge.simulation.rig import Rig, Script
from blepos_edge.simulation.room import Room
from blepos_edge.simulation.walks import simulate
from blepos_edge.site import Site
from blepos_edge.survey.load import load_survey

RECEIVERS = {
    "espresense": {"protocol": "espresense"},
    "openmqttgateway": {"protocol": "openmqttgateway"},
    "esphome": {"protocol": "esphome"},
    "esphome-noise": {"protocol": "esphome", "key_file": "key"},
}
PROXY_TICK_S = 0.1
ADDRESS_LIFE_S = 10.0  # of a stranger, which is far shorter than a phone's


def receivers_of(site: Site, kind: str) -> List[Dict[str, str]]:
    on_broker = not kind.startswith("esphome")
    return [{**RECEIVERS[kind], "anchor": each, **({"node": each} if on_broker else {})} for each in site.anchor_ids]


@contextlib.contextmanager
def running(site_path: Path, kind: str, **tables: Any) -> Any:
    """A rig, its daemon once every receiver works, and a subscriber."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="blepos-network-")))
        broker = stack.enter_context(Mosquitto(folder))
        receivers = receivers_of(load_site(site_path), kind)
        rig = stack.enter_context(Rig(site_path, folder, mqtt=broker.table, receiver=receivers, **tables))
        filters = [f"blepos/+/{ending}" for ending in ("status", "health", "tags/+/position")]
        subscriber = stack.enter_context(Subscriber(rig.site.mqtt, filters))
        daemon = stack.enter_context(Daemon(rig.site.path, env={"STATE_DIRECTORY": str(folder)}))
        daemon.wait_until_online(subscriber)
        while any(receiver["state"] != "idle" for receiver in subscriber.next_health()["receivers"]):
            pass
        yield rig, daemon, subscriber


def loudest_of_each_packet(reports: Reports, count: int) -> Reports:
    order = np.lexsort((-reports.measured[:, RSSI], reports.tag, reports.time_s))
    ordered = reports.take(order)
    begins = np.append(True, (np.diff(ordered.time_s) != 0) | (ordered.tag[1:] != ordered.tag[:-1]))
    rank = np.arange(ordered.size) - np.flatnonzero(begins)[begins.cumsum() - 1]
    return ordered.take(rank < count)


def strangers(site: Site, count: int, heard_by: int, seconds: float) -> Reports:
    """Phones that advertise once a second, and keep changing their addresses."""
    rng = np.random.default_rng(0)
    time_s = (np.arange(seconds)[:, None] + rng.random(count)).ravel()
    phone = np.tile(np.arange(count), len(time_s) // count)
    addresses = np.array([b"4%05x%06x" % pair for pair in zip(phone, (time_s / ADDRESS_LIFE_S).astype(int))], TAG_ID)
    anchor = (phone[:, None] + np.arange(heard_by)) % len(site.anchors)
    measured = np.full((anchor.size, 3), [-80, np.nan, np.nan])
    return make_reports(time_s.repeat(heard_by), addresses.repeat(heard_by), anchor.ravel(), measured)


def packet(kind: int, body: bytes) -> bytes:
    """Of MQTT, with a body of under 16 kB."""
    return bytes([kind, len(body)] if len(body) < 128 else [kind, len(body) & 127 | 128, len(body) >> 7]) + body


def play_to_broker(rig: Rig, script: Script) -> np.ndarray:
    """As `Rig.play`, but with ready-made packets, since paho would take a core to send them."""
    ticks: Dict[float, List[bytes]] = {}
    for due_s, _, frames in script.writes:
        for topic, payload in messages_in(b"".join(frames)):
            ticks.setdefault(due_s, []).append(packet(0x30, struct.pack(">H", len(topic)) + topic.encode() + payload))
    written_s = {}
    with socket.create_connection((rig.site.mqtt.host, rig.site.mqtt.port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(packet(0x10, b"\0\4MQTT\4\2\0\0\0\0"))
        connection.recv(4)
        start_s = time.monotonic()
        for due_s, packets in ticks.items():
            time.sleep(max(start_s + due_s - time.monotonic(), 0))
            written_s[due_s] = time.time()
            connection.sendall(b"".join(packets))
    return np.array([written_s[write[0]] for write in script.writes])[script.write_of_report]


def load(kind: str, args: argparse.Namespace, site_path: Path) -> bool:
    tags = [{"id": f"c0000000{number:04x}"} for number in range(args.tags)]
    with running(site_path, kind, tag=tags) as (rig, daemon, subscriber):
        walks = join_recordings(list(simulate(Room(rig.site), args.seconds, args.tags, OUT_OF_STEP))).reports
        listed = loudest_of_each_packet(walks, args.heard_by)
        reports = join_reports([listed, strangers(rig.site, args.strangers, args.strangers_heard_by, args.seconds)])
        if kind.startswith("esphome"):  # a proxy sends what it has at each tick
            phase_s = reports.anchor / len(rig.site.anchors) * PROXY_TICK_S
            reports.time_s[:] = np.ceil((reports.time_s - phase_s) / PROXY_TICK_S) * PROXY_TICK_S + phase_s
        order = np.argsort(reports.time_s, kind="stable")
        script = rig.script(reports.take(order))

        memory_mb = []
        ended = threading.Event()
        watcher = threading.Thread(
            target=lambda: [memory_mb.append(daemon.resident_mb()) for _ in iter(lambda: ended.wait(1), True)]
        )
        watcher.start()
        cpu_s = daemon.cpu_s()
        written_s = rig.play(script) if kind.startswith("esphome") else play_to_broker(rig, script)
        cpu_s = daemon.cpu_s() - cpu_s
        ended.set()
        time.sleep(LIMIT_MS / 1000)
        health = subscriber.next_health()
        positions = subscriber.on("/position")
    own_written_s = written_s[np.argsort(order)][: listed.size]
    latency_ms = latencies_ms([tag.decode() for tag in listed.tag.tolist()], own_written_s, positions)
    arrived_ms = latency_ms[np.isfinite(latency_ms)]
    read_count = sum(receiver["reports"] for receiver in health["receivers"])
    missing = max(len(latency_ms) - len(arrived_ms), reports.size - read_count) + health["drops"]["stale_reports"]
    p50_ms, p99_ms, max_ms = np.percentile(arrived_ms if len(arrived_ms) else [0], [50, 99, 100])
    print(
        f"{kind:15}  {reports.size / args.seconds:9.0f}  {p50_ms:6.0f}  {p99_ms:6.0f}  {max_ms:6.0f}  {missing:7d}  "
        f"{1e6 * cpu_s / reports.size:11.1f}  {memory_mb[-int(args.seconds / 2)]:10.1f}  {memory_mb[-1]:13.1f}",
        flush=True,
    )
    return max_ms < LIMIT_MS and not missing


def house(kind: str, seconds: float) -> Tuple[int, float]:
    """The count of live positions, and the share of them whose room is that of `replay` at the same moment."""
    site_path = SITES / "house" / "site.toml"
    site = load_site(site_path)
    reports = load_survey(site, SITES / "house" / "test.csv.gz").reports
    reports = reports.take(reports.time_s < seconds)
    reports.tag[:] = [b"c0000000000%d" % number for number in np.unique(reports.tag, return_inverse=True)[1]]
    replayed: Dict[str, List[Tuple[float, str]]] = {}
    for positions in replay_positions(Pipeline(site), [reports]):
        for tag, time_s, zone in zip(positions.tag, positions.time_s, positions.zone):
            replayed.setdefault(tag, []).append((time_s, zone))
    with running(site_path, kind) as (rig, _, subscriber):
        start_s = rig.play(rig.script(reports))[0]
        time.sleep(LIMIT_MS / 1000)
        live = subscriber.values("/position")
    same = []
    for position in live:
        times_s, zones = zip(*replayed[position["tag"]])
        same.append(zones[np.abs(np.subtract(times_s, position["time_s"] - start_s)).argmin()] == position["zone"])
    return len(live), float(np.mean(same))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("load", "house"))
    parser.add_argument("--protocols", nargs="+", choices=RECEIVERS, default=list(RECEIVERS))
    parser.add_argument("--seconds", type=options.within(2, 600), metavar="N", help="(default: 60, and 120 of house)")
    for flag, default, text in (
        ("--tags", 500, "listed tags"),
        ("--heard-by", 8, "receivers that hear each tag"),
        ("--strangers", 5000, "unlisted senders"),
        ("--strangers-heard-by", 2, "receivers that hear each of those"),
    ):
        parser.add_argument(
            flag, type=options.within(1, 50_000, int), default=default, metavar="N", help=f"{text} (default: {default})"
        )
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    print(f"Simulated receivers; {describe_machine()}")
    if args.part == "house":
        with concurrent.futures.ThreadPoolExecutor(len(args.protocols)) as pool:
            results = list(pool.map(house, args.protocols, [args.seconds or 120] * len(args.protocols)))
        for kind, (count, share) in zip(args.protocols, results):
            print(f"{kind}: {share:.1%} of {count} positions have the room of replay")
        return 0

    args.seconds = args.seconds or 60
    keep_load_even()
    print("protocol         reports/s  p50 ms  p99 ms  max ms  missing  us a report  MB halfway  MB at the end")
    with tempfile.TemporaryDirectory(prefix="blepos-network-") as folder:
        site_path = Path(folder) / "site.toml"
        site_path.write_text(tomlkit.dumps(document_of(building(2, 5, 5))))
        return int(not all([load(kind, args, site_path) for kind in args.protocols]))


if __name__ == "__main__":
    run_main(main)
