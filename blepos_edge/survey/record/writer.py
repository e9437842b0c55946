"""Writing a recording from a thread of its own, so that a slow disk holds up neither the ports nor the keyboard."""

import collections
import contextlib
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Callable, Deque, List, Optional, Sequence

import numpy as np

from blepos_edge.base.locks import holding
from blepos_edge.data.recording import Names, Recording, join_recordings
from blepos_edge.data.recording_format import COLUMNS, format_rows
from blepos_edge.survey.record.storage import RecordingFile

RESUME_GAP_S = 60.0  # long enough for every filter to start afresh
MAX_WAITING_ROWS = 1_000_000  # 90 MB; over three minutes of four 1 Mbaud links
PLACE_CELLS = slice(COLUMNS.index("x_m"), COLUMNS.index("y_m") + 1)

Mark = Future  # of a place in the file


class Writer:
    """An existing file is continued, after a gap in its time. A fault of the disk is raised by a later call."""

    def __init__(self, path: Path, names: Names) -> None:
        with contextlib.ExitStack() as stack:
            stack.enter_context(
                holding(path, "another `blepos record` is writing it. Stop that, or choose another file.")
            )
            self.file = stack.enter_context(contextlib.closing(RecordingFile(path, names)))
            self._thread = stack.enter_context(ThreadPoolExecutor(1))
            self._resources = stack.pop_all()
        self._names = names
        self.row_count = 0
        self.dropped_count = 0  # rows for which there was no more room to wait
        self._written_count = 0
        self._first_s = float(self.file.earlier.reports.time_s[-1]) + RESUME_GAP_S if self.file.earlier else 0.0
        self._shift_s: Optional[float] = None  # from the receivers' clock to the file's
        self._waiting: List[Recording] = []
        self._jobs: Deque[Future] = collections.deque()

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, *_: Any) -> None:
        with self._resources:
            self._hand_over()
            while self._jobs:
                self._jobs.popleft().result()

    def add(self, part: Recording) -> None:
        reports = part.reports
        if self.row_count - self._written_count + reports.size > MAX_WAITING_ROWS:
            self.dropped_count += reports.size
        elif reports.size:
            if self._shift_s is None:
                self._shift_s = self._first_s - reports.time_s[0]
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
        start_s, end_s = np.add(ends_s, self._shift_s or 0.0).tolist()
        (start_x, start_y), (end_x, end_y) = ends_m.tolist()

        def truth_at(time_s: float) -> str:
            share = min(max((time_s - start_s) / (end_s - start_s), 0.0), 1.0)
            x_m = round(start_x + share * (end_x - start_x), 3) + 0.0  # no "-0"
            y_m = round(start_y + share * (end_y - start_y), 3) + 0.0
            return f"{x_m:.12g},{y_m:.12g}"

        self._revise(since, tag_id, truth_at)

    def erase_truth(self, since: Mark, tag_id: bytes) -> None:
        """The rows stay, since what the receivers heard is still right."""
        self._revise(since, tag_id, lambda _: ",")

    def _revise(self, since: Mark, tag_id: bytes, truth_at: Callable[[float], str]) -> None:
        tag = tag_id.decode()

        def revised(line: str) -> str:
            cells = line.rstrip("\r\n").split(",")
            if cells[1] != tag:
                return line
            cells[PLACE_CELLS] = [truth_at(float(cells[0]))]
            return ",".join(cells) + "\n"

        self._hand_over()
        self._submit(lambda: self.file.rewrite(since.result(), revised))

    def _hand_over(self) -> None:
        parts, self._waiting = self._waiting, []
        if parts:
            self._submit(lambda: self._write(join_recordings(parts)))

    def _write(self, rows: Recording) -> None:
        self.file.append(format_rows(rows, self._names))
        self._written_count += rows.reports.size

    def _submit(self, job: Callable[[], Any]) -> Future:
        self._jobs.append(self._thread.submit(job))
        return self._jobs[-1]
