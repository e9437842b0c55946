"""A log that never holds up a window."""

import contextlib
import logging
import os
import queue
import threading
import time

MAX_QUEUED_LINES = 1000
BURST_LINES, LINES_PER_S = 500, 2.0  # a loose cable must not fill the journal
_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3, logging.CRITICAL: 2}


class BackgroundLog(logging.Handler):
    """Writes to standard error from a thread of its own, and drops lines that come too fast or that nobody reads."""

    def __init__(self) -> None:
        super().__init__()
        self.dropped_count = 0
        self._lines: "queue.Queue[str]" = queue.Queue(MAX_QUEUED_LINES)
        self._allowance, self._allowed_s = float(BURST_LINES), time.monotonic()
        self._journal = "JOURNAL_STREAM" in os.environ and not os.isatty(2)
        self.setFormatter(
            logging.Formatter("%(message)s" if self._journal else "%(asctime)s %(levelname)s %(message)s")
        )
        threading.Thread(target=self._write, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        now_s = time.monotonic()
        self._allowance, self._allowed_s = (
            min(self._allowance + (now_s - self._allowed_s) * LINES_PER_S, BURST_LINES),
            now_s,
        )
        if self._allowance < 1:
            self.dropped_count += 1
            return
        self._allowance -= 1
        prefix = f"<{_PRIORITIES.get(record.levelno, 6)}>" if self._journal else ""
        try:
            self._lines.put_nowait("".join(f"{prefix}{line}\n" for line in self.format(record).splitlines()))
        except queue.Full:
            self.dropped_count += 1

    def flush(self) -> None:
        """Give the thread a moment to finish, but never hang on a reader that has stalled."""
        give_up_s = time.monotonic() + 0.5
        while self._lines.unfinished_tasks and time.monotonic() < give_up_s:
            time.sleep(0.01)

    def _write(self) -> None:
        while True:
            line = self._lines.get()
            with contextlib.suppress(OSError):
                os.write(
                    2, line.encode(errors="replace")
                )  # sys.stderr's lock, held by a stuck thread, would block the exit
            self._lines.task_done()
