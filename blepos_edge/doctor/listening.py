"""Listening to an intake for a while."""

import time
from typing import Iterator

from blepos_edge.data.reports import Reports
from blepos_edge.sources.intake.intake import Intake

TICK_S = 0.05


def listen(intake: Intake, seconds: float) -> Iterator[Reports]:
    intake.start_afresh()
    end_s = time.monotonic() + seconds
    while time.monotonic() < end_s:
        time.sleep(TICK_S)
        yield intake.collect()
