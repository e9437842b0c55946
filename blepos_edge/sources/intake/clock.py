"""Another process's monotonic clock in terms of ours. It may be on another machine, whose clock drifts."""

import collections
from typing import Deque

SPAN_MESSAGES = 600  # a minute of windows, in which two crystals drift apart by some 3 ms


class RemoteClock:
    """A message can be late but never early, so the least difference of late is the best estimate."""

    def __init__(self) -> None:
        self._differences_s: Deque[float] = collections.deque(maxlen=SPAN_MESSAGES)
        self.offset_s = 0.0  # to add to its times

    def observe(self, sent_s: float, received_s: float) -> None:
        self._differences_s.append(received_s - sent_s)
        self.offset_s = min(self._differences_s)
