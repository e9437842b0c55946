"""Where messages wait for the window to close."""

import threading
from typing import Generic, List, TypeVar

MAX_MESSAGES = 20_000
MAX_BYTES = 4_000_000

Delivery = TypeVar("Delivery")


class Mailbox(Generic[Delivery]):
    """One thread puts, and another takes. When it is full, it sheds all that it holds, as the new is worth more."""

    def __init__(self) -> None:
        self.shed_count = 0  # of messages
        self._deliveries: List[Delivery] = []
        self._message_count = self._byte_count = 0
        self._lock = threading.RLock()

    def put(self, delivery: Delivery, message_count: int, byte_count: int) -> None:
        with self._lock:
            if self._message_count + message_count > MAX_MESSAGES or self._byte_count + byte_count > MAX_BYTES:
                self.shed_count += self._message_count
                self.take()
            self._deliveries.append(delivery)
            self._message_count += message_count
            self._byte_count += byte_count

    def take(self) -> List[Delivery]:
        with self._lock:
            deliveries, self._deliveries = self._deliveries, []
            self._message_count = self._byte_count = 0
        return deliveries
