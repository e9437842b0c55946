"""The survey's course: which tag is carried, the steps that were recorded, and the end.

The command's own thread calls `tick`, and the web server's threads call the rest. A step is timed here, so a phone that
goes to sleep changes nothing.
"""

import functools
import logging
import math
import threading
import time
from concurrent.futures import Future
from typing import Any, Callable, List, Optional, TypeVar, cast

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.guide.hearing import Hearing
from blepos_edge.guide.outcome import Outcome, conclude, start_learning
from blepos_edge.guide.plan import Plan, Visit, visits_in
from blepos_edge.site import NOWHERE, Site
from blepos_edge.site.outline import depths_m
from blepos_edge.survey.record.recorder import Recorder
from blepos_edge.survey.record.truth import Truth
from blepos_edge.survey.record.writer import Mark

log = logging.getLogger(__name__)

MAX_STEPS = 2000
MAX_OUTSIDE_M = 0.5  # a finger is blunt, and a spot may be right at a wall
FAREWELL_S = 120.0  # for which a gain waits to be seen on a phone that has gone to sleep
WAITING, RECORDING, LEARNING, LEARNT = "waiting", "recording", "learning", "learnt"

Method = TypeVar("Method", bound=Callable[..., Any])


class Refusal(Exception):
    """Says why the page's request cannot be met."""


class Step:
    def __init__(self, number: int, tag_id: bytes, truth: Truth, mark: Mark, seconds: float) -> None:
        self.number = number
        self.tag_id = tag_id
        self.truth = truth
        self.mark = mark
        self.seconds = seconds
        self.end_s = time.monotonic() + seconds
        self.recorded_s = 0.0  # without the time in which no report could come
        self.report_count = 0


def _locked(method: Method) -> Method:
    @functools.wraps(method)
    def call(self: "Guide", *arguments: Any) -> Any:
        with self.lock:
            return method(self, *arguments)

    return cast(Method, call)


class Guide:
    def __init__(self, site: Site, recorder: Recorder, seconds: Optional[float]) -> None:
        self.site = site
        self.lock = threading.RLock()
        self.plan = Plan(site, seconds)
        self.hearing = Hearing(site)
        self.recorder = recorder
        self.tag_id: Optional[bytes] = None
        self.steps: List[Step] = []  # that are finished
        self.running: Optional[Step] = None
        self.notice: Optional[str] = None  # of the last thing that happened
        self.outcome: Optional[Outcome] = None
        earlier = recorder.writer.file.earlier
        self._earlier = visits_in(site, earlier) if earlier else []
        self._learning: Optional[Future] = None
        self._step_count = 0
        self._tick_s = time.monotonic()
        self._end_s = math.inf

    @property
    def phase(self) -> str:
        return LEARNT if self.outcome else LEARNING if self._learning else RECORDING if self.running else WAITING

    @property
    def visits(self) -> List[Visit]:
        return self._earlier + [Visit(step.truth, step.recorded_s) for step in self.steps]

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self._end_s

    @_locked
    def tick(self) -> None:
        now_s = time.monotonic()
        elapsed_s = now_s - self._tick_s
        self._tick_s = now_s
        if self._learning or self.outcome:  # the file must stand still while it is read
            self.recorder.intake.collect()
            self._follow_learning()
            return
        rows = self.recorder.tick()
        self.hearing.add(rows.reports)
        if self.running:
            self.running.report_count += int(np.count_nonzero(rows.has_truth))
            self.running.recorded_s += 0.0 if self.recorder.intake.trouble else elapsed_s
            if now_s >= self.running.end_s:
                self.stop()

    @_locked
    def choose_tag(self, name: Optional[str]) -> None:
        """None goes back to the list."""
        self._need(WAITING)
        tag_id = self.site.tags.id_of(name) if name else None
        if name and not tag_id:
            raise Refusal("The site file does not list that tag.")
        self.tag_id = tag_id
        self.hearing.follow(tag_id)

    @_locked
    def start_in_zone(self, zone: int) -> None:
        self._start(Truth.of_zone(self.site, zone))

    @_locked
    def start_in_room_at(self, floor: int, place_m: np.ndarray) -> None:
        """In the smallest room that holds the place, or else in the smallest zone."""
        rooms = [stop.truth.zone for stop in self.plan.rooms]
        for zones in (rooms, list(range(len(self.site.zones)))):
            among = self.site._replace(zones=tuple(self.site.zones[zone] for zone in zones))
            found = int(among.zones_at(place_m[None], np.array([floor]))[0])
            if found != NOWHERE:
                return self.start_in_zone(zones[found])
        raise Refusal("There is no room there. Tap inside one, or choose Spots.")

    @_locked
    def start_at_spot(self, floor: int, place_m: np.ndarray) -> None:
        if not depths_m(self.site.floors[floor].outline_m, place_m[None])[0] > -MAX_OUTSIDE_M:
            raise Refusal("That is outside the outline. Tap where you stand.")
        self._start(Truth(floor, place_m.round(2) + 0.0))

    @_locked
    def stop(self) -> None:
        """End the step that runs, and keep what it has."""
        step, self.running = self.running, None
        if not step:
            return
        self.recorder.hold(step.tag_id, Truth())
        where = step.truth.describe(self.site)
        if step.report_count:
            self.steps.append(step)
            self._tell(f"Recorded {step.report_count} reports {where}.")
        else:
            self._tell(f"No receiver heard the tag {where}, so that step does not count.")

    @_locked
    def undo(self, number: int) -> None:
        """Take back the truth of the last step. Its number guards against a request that comes twice."""
        self._need(WAITING, RECORDING)
        step = self.running or (self.steps[-1] if self.steps else None)
        if not step or step.number != number:
            raise Refusal("That step has been undone already.")
        if not self.running:
            self.steps.pop()
        self.running = None
        self.recorder.hold(step.tag_id, Truth())
        self.recorder.writer.erase_truth(step.mark, step.tag_id)
        self._tell(f"Took back the step {step.truth.describe(self.site)}.")

    @_locked
    def finish(self) -> None:
        self._need(WAITING, RECORDING)
        self.stop()
        if not self.visits:
            raise Refusal("Nothing has been recorded yet.")
        writer = self.recorder.writer
        writer.sync()
        self._tell("Learning from the survey. That takes up to half a minute, and longer on a Jetson.")
        self._learning = start_learning(self.site, writer.file.path)

    @_locked
    def resume(self) -> None:
        """Record more, after an outcome without a gain."""
        self._need(LEARNT)
        if self.outcome and not self.outcome.written:
            self.outcome = None

    @_locked
    def end(self) -> None:
        """The outcome has been seen."""
        self._need(LEARNT)
        self._end_s = min(self._end_s, time.monotonic() + 0.3)  # in which this request is answered

    @_locked
    def close(self) -> None:
        """Record what is still under way. A request that comes after this finds no tag to start a step with."""
        self.stop()
        self.steps.clear()
        self.tag_id = None
        self.recorder.finish()

    def _need(self, *phases: str) -> None:
        if self.phase not in phases:
            raise Refusal("A step is being recorded. Stop or undo it first." if self.running else "Not just now.")

    def _start(self, truth: Truth) -> None:
        self._need(WAITING)
        if not self.tag_id:
            raise Refusal("Pick the tag that you carry first.")
        if len(self.steps) >= MAX_STEPS:
            raise Refusal(f"That is {MAX_STEPS} steps, which is the limit. Finish, or run the command again to go on.")
        self._step_count += 1
        mark = self.recorder.writer.mark()
        self.running = Step(self._step_count, self.tag_id, truth, mark, self.plan.seconds_for(truth))
        self.recorder.hold(self.tag_id, truth)
        self.notice = None

    def _follow_learning(self) -> None:
        if not self._learning or not self._learning.done():
            return
        learning, self._learning = self._learning, None
        try:
            self.outcome = conclude(self.site, self.recorder.writer.file.path, learning.result())
        except UserError as error:  # such as a survey that is too small, which more steps can mend
            self._tell(str(error)[:1].upper() + str(error)[1:])
            return
        self.notice = None
        if self.outcome.written:
            self._end_s = time.monotonic() + FAREWELL_S

    def _tell(self, notice: str) -> None:
        self.notice = notice
        log.info("%s", notice)
