"""The daemon: once a window, the hub's reports go through the pipeline and out to the broker."""

import collections
import contextlib
import json
import logging
import sys
import time
from pathlib import Path
from typing import Any, Deque, Dict, List, Optional, Tuple

import numpy as np

from blepos_edge import __version__
from blepos_edge.base.errors import UserError
from blepos_edge.broker.publisher import Publisher
from blepos_edge.daemon.log import BackgroundLog
from blepos_edge.daemon.systemd import Supervisor
from blepos_edge.data.positions import Positions
from blepos_edge.inference.model import load_model
from blepos_edge.outputs.home_assistant import Discovery
from blepos_edge.outputs.messages import position_payloads, state_payload
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.site import Site
from blepos_edge.sources.hub import Hub
from blepos_edge.sources.serial.status import WORKING

log = logging.getLogger(__name__)

START_LIMIT_S = 3600  # for compiling kernels and building engines, which takes minutes on a Jetson Nano
GIL_TURN_S = 0.001  # the thread that reads the ports waits this long for the GIL after every system call
CLOCK_STEP_S = 1.0
STAGES = ("decode", "pipeline", "publish")


def start_pipeline(site: Site, model_path: Optional[Path]) -> Pipeline:
    """The pipeline, ready for its first window. A model that cannot serve is logged, and geometry serves instead."""
    try:
        pipeline = Pipeline(site, load_model(model_path) if model_path else None, falls_back=True)
    except UserError as error:
        log.error("%s\ncarrying on with geometry", error)
        pipeline = Pipeline(site)
        pipeline.model_error = str(error)
    pipeline.warm_up()
    return pipeline


def describe_method(pipeline: Pipeline) -> Dict[str, Any]:
    network = pipeline.trained.network if pipeline.trained else None
    return {
        "method": pipeline.method,
        "backend": network.backend if network else "numba",
        "backend_reason": network.reason if network else "geometry has no network to run",
        "model_error": pipeline.model_error,
    }


def _problems(health: Dict[str, Any]) -> List[str]:
    """What is wrong, in a few words each."""
    receivers = [
        f"receiver {r['anchor'] or r['tag']} {r['state'] if r['state'] not in WORKING else 'overloaded'}"
        for r in health["receivers"]
        if r["problem"]
    ]
    anchors = [f"anchor {anchor['id']} set aside" for anchor in health["anchors"] if anchor["problem"]]
    broker = ["the broker drops messages"] if health["broker_problem"] else []
    model = ["the model is not in use"] if health["model_error"] else []
    return broker + model + receivers + anchors


class Daemon:
    def __init__(self, site: Site, model_path: Optional[Path], log_handler: BackgroundLog) -> None:
        self._site, self._log_handler = site, log_handler
        self._supervisor = Supervisor()
        self._publisher = Publisher(site)
        self._discovery = Discovery(site, site.home_assistant, self._publisher) if site.home_assistant else None
        self._supervisor.ask_for_time("compiling kernels and preparing the model", START_LIMIT_S)
        self._hub = Hub(site)
        self._pipeline = start_pipeline(site, model_path)
        self._stopping = False
        self._position_count = 0
        self._started_s = self._next_health_s = self._closed_s = time.monotonic()
        self._epoch_s = time.time() - time.monotonic()  # turns monotonic times into Unix times
        # For each window with reports since the last `health`: its oldest report's latency, then each stage's time.
        self._timings_s: Deque[Tuple[float, ...]] = collections.deque(maxlen=1000)

    def stop(self, *_: Any) -> None:
        """End `run` after the current window. Safe in a signal handler."""
        self._stopping = True

    def run(self) -> None:
        window_s = self._site.positioning.window_s
        log.info(
            "site %s: method %s, back end %s (%s)", self._site.name, *list(describe_method(self._pipeline).values())[:3]
        )
        sys.setswitchinterval(GIL_TURN_S)
        with contextlib.closing(self._pipeline), self._hub, self._publisher:
            self._supervisor.tell("READY=1")
            self._publisher.connection.wait_until_up(window_s)  # a broker nearby then gets the first window too
            close_s = time.monotonic()
            while not self._stopping:
                self._close_window()
                now_s = time.monotonic()
                self._supervisor.ping(now_s)
                close_s = max(close_s + window_s, now_s)
                time.sleep(close_s - now_s)
            self._supervisor.tell("STOPPING=1")
        log.info("stopped")

    def _close_window(self) -> None:
        closed_s = time.monotonic()
        reports = self._hub.collect()
        decoded_s = time.monotonic()
        positions = self._pipeline.step(decoded_s, reports)
        located_s = self._follow_wall_clock()
        if positions.tag:
            topics = list(map(self._publisher.topics.position, positions.tag))
            self._publisher.send(topics, position_payloads(self._site, positions, self._epoch_s))
            self._position_count += len(topics)
            sent_s = time.monotonic()
            self._timings_s.append(
                (sent_s - reports.time_s[0], decoded_s - closed_s, located_s - decoded_s, sent_s - located_s)
            )
        self._update_states(decoded_s, positions)
        if decoded_s >= self._next_health_s:
            self._next_health_s = decoded_s + self._site.mqtt.health_every_s
            self._tell_health(self._health(decoded_s))
        self._publisher.flush()

    def _follow_wall_clock(self) -> float:
        """Only the published times depend on the wall clock. Returns the monotonic time."""
        before_s, wall_s, now_s = time.monotonic(), time.time(), time.monotonic()
        if now_s - before_s < 1e-4:  # or another thread ran in between
            step_s, self._epoch_s = wall_s - now_s - self._epoch_s, wall_s - now_s
            if abs(step_s) > CLOCK_STEP_S:
                log.warning("the wall clock stepped by %+.0f s; only the published times follow it", step_s)
        return now_s

    def _update_states(self, now_s: float, positions: Positions) -> None:
        was_frozen = now_s - self._closed_s > max(self._site.positioning.absent_after_s / 2, 1.0)  # and so deaf
        self._closed_s = now_s
        changes = self._pipeline.presence.changes(now_s, self._hub.listening and not was_frozen)
        for tag, state in changes.items():
            payload = None if state is None else state_payload(tag, state, now_s + self._epoch_s)
            self._publisher.retain(self._publisher.topics.state(tag), payload)
        if self._discovery:
            self._discovery.update(now_s, changes, positions)

    def _tell_health(self, health: Dict[str, Any]) -> None:
        self._publisher.send([self._publisher.topics.health], [json.dumps(health, allow_nan=False)])
        summary = {
            "receivers_working": sum(receiver["state"] in WORKING for receiver in health["receivers"]),
            "tags_present": health["tags_present"],
            "method": health["method"],
            "problems": _problems(health),
        }
        if self._discovery:
            self._discovery.note_health(summary)
        broker = "NOT passing messages on" if health["broker_problem"] else "connected"
        if not self._publisher.connection.up:
            broker = "NOT connected"
        self._supervisor.tell(
            f"STATUS={summary['receivers_working']} of {len(health['receivers'])} receivers working, "
            f"{health['tags_present']} tags present, "
            f"broker {broker}, " + "; ".join([f"{health['method']} on {health['backend']}", *summary["problems"][:3]])
        )

    def _health(self, now_s: float) -> Dict[str, Any]:
        hub = self._hub
        timings_ms = 1000 * np.array(self._timings_s or np.zeros((1, 1 + len(STAGES))))
        read_gap_s, hub.longest_read_gap_s = hub.longest_read_gap_s, 0.0
        self._timings_s.clear()
        return {
            "site": self._site.name,
            "version": __version__,
            "time_s": round(now_s + self._epoch_s, 3),
            "uptime_s": round(now_s - self._started_s),
            **describe_method(self._pipeline),
            "broker_problem": self._publisher.problem,
            "tags_present": self._pipeline.presence.present_count,
            "positions": self._position_count,
            "latency_ms": {"mean": round(timings_ms[:, 0].mean(), 1), "max": round(timings_ms[:, 0].max(), 1)},
            "stage_ms": dict(zip(STAGES, timings_ms[:, 1:].mean(axis=0).round(2).tolist())),
            "longest_read_gap_ms": round(1000 * read_gap_s, 1),
            "receivers": [status.health() for status in hub.statuses],
            "anchors": self._pipeline.anchor_health.health(),
            "drops": {
                **hub.drops,
                "reports_without_slot": self._pipeline.tags.refused_count,
                "unsent_messages": self._publisher.unsent_count,
                "log_lines": self._log_handler.dropped_count,
            },
        }
