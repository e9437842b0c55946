"""Writing a recording from a thread of its own, so that a slow disk holds up neither the ports nor the keyboard."""

import collections
import contextlib
import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Callable, Deque, List, Sequence

import numpy as np

from blepos_edge.base.locks import holding
from blepos_edge.data.recording import Names, Recording, join_recordings
from blepos_edge.data.recording_format import format_rows
from blepos_edge.survey.record.storage import RecordingFile

log = logging.getLogger(__name__)

RESUME_GAP_S = 60.0  # after a file that ends in the future; long enough for every filter to start afresh
LATE_S = 0.5  # a report that is this much older than a leg, and only arrived during it, is no part of it
MAX_WAITING_ROWS = 1_000_000  # 90 MB; over three minutes of four 1 Mbaud links

Mark = Future  # of a place in the file


class Writer:
    """An existing file is continued. A fault of the disk is raised by a later call.

    zoned: whether some rows may have a true zone. averaged: whether some may be means.
    """

    def __init__(self, path: Path, names: Names, zoned: bool = False, averaged: bool = False) -> None:
        with contextlib.ExitStack() as stack:
            stack.enter_context(
                holding(path, "another `blepos record` or `survey` is writing it. Stop that, or choose another file.")
            )
            self.file = stack.enter_context(contextlib.closing(RecordingFile(path, names, zoned, averaged)))
            self._thread = stack.enter_context(ThreadPoolExecutor(1))
            self._resources = stack.pop_all()
        self._names = names
        self._columns = self.file.header.split(",")
        self._truth_cell = self._columns.index("x_m")
        self.row_count = 0
        self.dropped_count = 0  # rows for which there was no more room to wait
        self._written_count = 0
        self._shift_s = 0.0  # from the receivers' clock to the file's
        self._waiting: List[Recording] = []
        self._jobs: Deque[Future] = collections.deque()

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, *_: Any) -> None:
        with self._resources:
            self.sync()

    def set_clock(self, epoch_s: float) -> None:
        """Call it before the first row. Adding `epoch_s` to a monotonic time makes it the Unix time that is written."""
        self._shift_s = epoch_s
        ahead_s = self.file.earlier.reports.time_s[-1] - (time.monotonic() + epoch_s) if self.file.earlier else -1.0
        if ahead_s >= 0:
            self._shift_s += float(ahead_s) + RESUME_GAP_S
            log.warning(
                "%s: it ends later than the clock now says, so the new rows' time_s is the Unix time plus %.3f s. "
                "If the clock is wrong, set it",
                self.file.path,
                self._shift_s - epoch_s,
            )

    def sync(self) -> None:
        """Wait until the file has every row and every revision so far."""
        self._hand_over()
        while self._jobs:
            self._jobs.popleft().result()

    def add(self, part: Recording) -> None:
        reports = part.reports
        if self.row_count - self._written_count + reports.size > MAX_WAITING_ROWS:
            self.dropped_count += reports.size
        elif reports.size:
            self._waiting.append(part._replace(reports=reports._replace(time_s=reports.time_s + self._shift_s)))
            self.row_count += reports.size

    def flush(self) -> None:
        """Have the rows so far written. While the disk is busy they wait, to go in one larger write."""
        while self._jobs and self._jobs[0].done():
            self._jobs.popleft().result()
        if not self._jobs:
            self._hand_over()

    def mark(self) -> Mark:
        """The place of the next row, for `set_truth` and `erase_truth`. Revising earlier rows spoils it."""
        self._hand_over()
        return self._submit(self.file.size)

    def set_truth(self, since: Mark, tag_id: bytes, ends_s: Sequence[float], ends_m: np.ndarray) -> None:
        """Give a tag's rows the places along a straight leg, between two times of the receivers' clock."""
        start_s, end_s = np.add(ends_s, self._shift_s).tolist()
        (start_x, start_y), (end_x, end_y) = ends_m.tolist()

        def placed(cells: List[str]) -> List[str]:
            time_s = float(cells[0])
            if time_s < start_s - LATE_S:
                return cells
            share = min(max((time_s - start_s) / (end_s - start_s), 0.0), 1.0)
            x_m = round(start_x + share * (end_x - start_x), 3) + 0.0  # no "-0"
            y_m = round(start_y + share * (end_y - start_y), 3) + 0.0
            return [*cells[: self._truth_cell], f"{x_m:.12g}", f"{y_m:.12g}", *cells[self._truth_cell + 2 :]]

        self._revise(since, tag_id, placed)

    def erase_truth(self, since: Mark, tag_id: bytes) -> None:
        """The rows stay, since what the receivers heard is still right."""
        blanks = [""] * (len(self._columns) - self._truth_cell)
        self._revise(since, tag_id, lambda cells: cells[: self._truth_cell] + blanks)

    def _revise(self, since: Mark, tag_id: bytes, change: Callable[[List[str]], List[str]]) -> None:
        tag = tag_id.decode()

        def revised(line: str) -> str:
            cells = line.rstrip("\r\n").split(",")
            return ",".join(change(cells)) + "\n" if cells[1] == tag else line

        self._hand_over()
        self._submit(lambda: self.file.rewrite(since.result(), revised))

    def _hand_over(self) -> None:
        parts, self._waiting = self._waiting, []
        if parts:
            self._submit(lambda: self._write(join_recordings(parts)))

    def _write(self, rows: Recording) -> None:
        self.file.append(format_rows(rows, self._names, self.file.zoned, self.file.averaged))
        self._written_count += rows.reports.size

    def _submit(self, job: Callable[[], Any]) -> Future:
        self._jobs.append(self._thread.submit(job))
        return self._jobs[-1]
