"""From an intake into a recording: every listed tag's reports, with the truth for one tag."""

import logging
import math
import time

import numpy as np

from blepos_edge.data.recording import UNKNOWN, Recording
from blepos_edge.data.reports import Reports
from blepos_edge.sources.intake.intake import Intake, Loss
from blepos_edge.survey.record.truth import Truth
from blepos_edge.survey.record.writer import Writer

log = logging.getLogger(__name__)

TICK_S = 0.05  # between two calls of `Recorder.tick`
FLUSH_S = 0.5
CLOCK_STEP_S = 1.0


class Recorder:
    def __init__(self, intake: Intake, writer: Writer) -> None:
        self.intake = intake
        self.writer = writer
        intake.start_afresh()  # without what came while an earlier file was read
        self._epoch_s = intake.epoch_s
        writer.set_clock(self._epoch_s)
        self._tag_id = b""
        self._truth = Truth()
        self._since_s = -math.inf
        self._flush_s = 0.0

    def hold(self, tag_id: bytes, truth: Truth) -> None:
        """A tag has this truth from now on. A report that is older, and only arrives late, gets just the floor."""
        self._tag_id = tag_id
        self._truth = truth
        self._since_s = time.monotonic()

    def tick(self) -> Recording:
        """Record what has come, and return it."""
        rows = self._add(self.intake.collect())
        now_s = time.monotonic()
        if now_s >= self._flush_s:
            self._flush_s = now_s + FLUSH_S
            self.writer.flush()
        return rows

    def finish(self) -> Recording:
        """Record what is still under way, with no truth as the tag may have left, and return it."""
        self.hold(self._tag_id, Truth(self._truth.floor))
        return self._add(self.intake.collect_last())

    def tell_losses(self) -> bool:
        """Warn of all that did not reach the file, and return whether sound reports are among it."""
        losses = self.intake.losses()
        if self.writer.dropped_count:
            losses.append(Loss(f"{self.writer.dropped_count} rows that the disk was too slow for", True))
        if losses:
            log.warning("dropped: %s", "; ".join(loss.text for loss in losses))
        step_s = self.intake.epoch_s - self._epoch_s
        if abs(step_s) > CLOCK_STEP_S:
            log.warning("the wall clock stepped by %+.1f s meanwhile. Add that to time_s to get its new time", step_s)
        return any(loss.leaves_gap for loss in losses)

    def _add(self, reports: Reports) -> Recording:
        truth = self._truth
        own = reports.tag == self._tag_id
        held = own & (reports.time_s >= self._since_s)
        truth_m = np.full((reports.size, 2), np.nan)
        if truth.place_m is not None:
            truth_m[held] = truth.place_m
        rows = Recording.of(reports, truth_m, np.where(own, truth.floor, UNKNOWN), np.where(held, truth.zone, UNKNOWN))
        self.writer.add(rows)
        return rows
