"""The user's answers, read without waiting."""

import os
import select
import stat
from typing import Optional

STDIN = 0
MAX_LINE_BYTES = 1000


class Keyboard:
    def __init__(self) -> None:
        self.ended = False  # nothing more can be typed
        self._typed = b""
        self._asked = False

    def line(self) -> Optional[str]:
        """The next whole line, in lower case, if there is one."""
        if b"\n" not in self._typed:
            self._read()
        line, newline, rest = self._typed.partition(b"\n")
        if not newline:
            return None
        self._typed = rest
        return line.decode(errors="replace").strip().lower()

    def discard(self) -> None:
        """Forget what was typed before now, which answers no question that is yet to be asked.

        What a program wrote ahead on purpose is kept: a file, a pipe that has been closed, and a pipe's first answer.
        """
        first, self._asked = not self._asked, True
        scripted = self._events() & select.POLLHUP or stat.S_ISREG(os.fstat(STDIN).st_mode)
        if scripted or (first and not os.isatty(STDIN)):
            return
        for _ in range(1000):  # a program could type for ever
            if not self._read():
                break
        self._typed = b""

    def _events(self) -> int:
        poller = select.poll()
        poller.register(STDIN, select.POLLIN)
        return sum(events for _, events in poller.poll(0))

    def _read(self) -> bool:
        if self.ended or not self._events():
            return False
        more = os.read(STDIN, MAX_LINE_BYTES)
        self._typed = self._typed[-MAX_LINE_BYTES:] + more
        self.ended = not more
        return bool(more)
