"""The daemon: once a window, the hub's reports go through the pipeline, and what they changed goes to the outputs."""

import contextlib
import logging
import math
import sys
import time
from pathlib import Path
from typing import Any, Optional

import numpy as np

from blepos_edge import __version__
from blepos_edge.base.errors import UserError
from blepos_edge.broker.publisher import Publisher
from blepos_edge.daemon.log import BackgroundLog
from blepos_edge.daemon.relay import Relay
from blepos_edge.daemon.reloading import Parts, Reloader
from blepos_edge.daemon.saved_state import SavedState
from blepos_edge.daemon.systemd import Supervisor
from blepos_edge.daemon.timing import Stopwatch, WallClock, WindowTimes
from blepos_edge.data.health import Drops, Health
from blepos_edge.data.reports import Hearing
from blepos_edge.inference.model import load_model
from blepos_edge.outputs.registry import Outputs
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.site import Site
from blepos_edge.sources.hub import Hub

log = logging.getLogger(__name__)

START_LIMIT_S = 3600  # for compiling kernels and building engines, which takes minutes on a Jetson Nano
GIL_TURN_S = 0.001  # the thread that reads the ports waits this long for the GIL after every system call


def start_pipeline(site: Site, model_path: Optional[Path]) -> Pipeline:
    """The pipeline, ready for its first window. A model that cannot serve is logged, and geometry serves instead."""
    try:
        pipeline = Pipeline(site, load_model(model_path) if model_path else None, falls_back=True)
    except UserError as error:
        log.error("%s\ncarrying on with geometry", error)
        pipeline = Pipeline(site, model_error=str(error))
    pipeline.warm_up()
    return pipeline


class Daemon:
    def __init__(self, site: Site, model_path: Optional[Path], log_handler: BackgroundLog, reloader: Reloader) -> None:
        self._reloader = reloader
        self._site = site
        self._log_handler = log_handler
        self._supervisor = Supervisor()
        self._publisher = Publisher(site)
        self._outputs = Outputs(site, self._publisher)
        self._relay = Relay(site, self._publisher)
        self._supervisor.ask_for_time("compiling kernels and preparing the model", START_LIMIT_S)
        self._hub = Hub(site)
        self._pipeline = start_pipeline(site, model_path)
        self._wall_clock = WallClock()
        self._saved = SavedState(site)
        self._pipeline.restore(self._saved.load(self._wall_clock.epoch_s))
        self._stopwatch = Stopwatch()
        self._stopping = False
        self._position_count = 0
        self._started_s = time.monotonic()
        self._closed_s = self._started_s  # the last window
        self._health_s = -math.inf  # when health was last told

    def stop(self, *_: Any) -> None:
        """End `run` after the current window. Safe in a signal handler."""
        self._stopping = True

    def run(self) -> None:
        serving = self._pipeline.health()
        log.info(
            "site %s: method %s, back end %s (%s)",
            self._site.name,
            serving.method,
            serving.backend,
            serving.backend_reason,
        )
        sys.setswitchinterval(GIL_TURN_S)
        with contextlib.ExitStack() as stack:
            stack.callback(lambda: self._pipeline.close())  # a reload replaces these two
            stack.callback(lambda: self._hub.close())
            self._hub.start()
            stack.enter_context(self._publisher)
            stack.callback(lambda: self._saved.close(self._pipeline.memories(), self._wall_clock.epoch_s))
            stack.callback(self._outputs.close)
            self._supervisor.tell("READY=1")
            self._publisher.connection.wait_until_up(self._site.positioning.window_s)  # so it gets the first window
            close_s = time.monotonic()
            while not self._stopping:
                self._close_window()
                self._reload_if_ready()
                now_s = time.monotonic()
                self._supervisor.ping(now_s)
                close_s = max(close_s + self._site.positioning.window_s, now_s)
                time.sleep(close_s - now_s)
            self._supervisor.tell("STOPPING=1")
        log.info("stopped")

    def _close_window(self) -> None:
        opened_s = self._closed_s
        self._closed_s = closed_s = time.monotonic()
        reports = self._hub.collect()
        decoded_s = time.monotonic()

        hearing = self._hub.hearing
        was_frozen = decoded_s - opened_s > max(self._site.positioning.usual_absent_after_s / 2, 1.0)
        if was_frozen:
            hearing = Hearing(np.zeros_like(hearing.anchors))
        changes = self._pipeline.step(decoded_s, reports, hearing)
        self._position_count += len(changes.positions.tag)
        located_s = time.monotonic()

        step_s = self._wall_clock.follow()
        if step_s:
            self._pipeline.shift_restored(-step_s)
        self._outputs.publish(changes, self._pipeline.all_states, self._wall_clock.epoch_s)
        oldest_s = max(reports.time_s[0], opened_s) if changes.positions.tag else None
        self._stopwatch.add(
            WindowTimes(oldest_s, closed_s, decoded_s, located_s, time.monotonic(), self._hub.read_gap_s)
        )

        if decoded_s >= self._health_s + self._site.mqtt.health_every_s:
            self._tell_health(decoded_s)
        self._publisher.flush()
        self._relay.follow(reports, decoded_s, self._wall_clock.epoch_s, lambda: self._health(decoded_s))
        self._saved.follow(changes, self._pipeline.memories, self._wall_clock.epoch_s)

    def _reload_if_ready(self) -> None:
        problem = self._reloader.problem
        parts = self._reloader.follow(Parts(self._site, self._pipeline, self._hub))
        if parts:
            parts.hub.take_over(self._hub)
            parts.pipeline.take_over(self._pipeline)
            self._pipeline.close()
            self._site, self._pipeline, self._hub = parts.site, parts.pipeline, parts.hub
            self._outputs.follow(parts.site)
            self._relay.take_up(parts.site.anchor_ids, parts.fingerprints)
            self._reloader.conclude(parts.site.path)
        if parts or self._reloader.problem != problem:
            self._tell_health(time.monotonic())

    def _tell_health(self, now_s: float) -> None:
        health = self._health(now_s)
        self._health_s = now_s
        self._outputs.publish_health(health)
        self._supervisor.show(health, broker_is_up=self._publisher.connection.up)

    def _health(self, now_s: float) -> Health:
        own_drops = Drops(
            unsent_messages=self._publisher.unsent_count,
            unsent_events=self._publisher.events.dropped_count,
            unrelayed_reports=self._relay.unsent_count,
            log_lines=self._log_handler.dropped_count,
        )
        return Health(
            site=self._site.name,
            version=__version__,
            time_s=round(now_s + self._wall_clock.epoch_s, 3),
            uptime_s=round(now_s - self._started_s),
            pipeline=self._pipeline.health(),
            broker_problem=self._publisher.problem,
            state_problem=self._saved.problem,
            reload_problem=self._reloader.problem,
            reloads=self._reloader.count,
            positions=self._position_count,
            timing=self._stopwatch.timing(since_s=self._health_s),
            receivers=self._hub.health(),
            drops=own_drops.plus(self._hub.drops, self._pipeline.drops),
        )
