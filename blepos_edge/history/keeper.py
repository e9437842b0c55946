"""Keeping the history: a thread that writes what has come every few seconds, and goes on trying when the disk fails."""

import contextlib
import logging
import math
import sqlite3
import threading
import time
from pathlib import Path
from typing import Iterator, List, Optional

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.base.files import state_folder
from blepos_edge.base.locks import holding
from blepos_edge.data.positions import Event
from blepos_edge.history.lookup import Lookup, Query
from blepos_edge.history.rows import DM_PER_M
from blepos_edge.history.store import Store, connect, transaction
from blepos_edge.history.thinning import Place, Stay, Thinner
from blepos_edge.site import Site
from blepos_edge.site.settings import History

log = logging.getLogger(__name__)

WRITE_EVERY_S = 4.0
MAX_WAITING = 200_000  # stays, and as many events, while the disk fails
LEAST_CELL_DM, MOST_CELLS_ACROSS = 3, 128
FAULTS = (sqlite3.Error, OSError, UserError)
NOT_WRITTEN = "the history is not being written"


def history_path(site: Site) -> Path:
    return (site.history or History()).file or state_folder() / f"{site.name}-history.sqlite"


def heat_cell_dm(site: Site) -> int:
    """It doubles with the site's size, so that the totals of a smaller version of the site still fit."""
    least_dm = DM_PER_M * np.ptp(site.box_m, axis=0).max() / MOST_CELLS_ACROSS
    return LEAST_CELL_DM * 2 ** max(math.ceil(math.log2(least_dm / LEAST_CELL_DM)), 0)


class Keeper:
    """Any thread may call it. `site` may be replaced by one with the same `history_path`."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.path = history_path(site)
        self.problem: Optional[str] = None
        self.size_bytes = 0
        self.dropped_count = 0  # of stays and events that could not wait any longer
        self.early_hour_count = 0  # that were deleted for lack of room
        self._thinner = Thinner()
        self._stays: List[Stay] = []
        self._events: List[Event] = []
        self._lock = threading.Lock()
        self._store: Optional[Store] = None
        self._held = contextlib.ExitStack()
        self._closing = False
        self._thread = threading.Thread(target=self._keep_writing, name="history")
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._thread.join()

    def add_position(self, tag: str, time_s: float, place: Place) -> None:
        with self._lock:
            self._thinner.add(tag, time_s, place)

    def end_stay(self, tag: str) -> None:
        with self._lock:
            self._thinner.end(tag)

    def add_event(self, event: Event) -> None:
        with self._lock:
            self._events.append(event)

    @contextlib.contextmanager
    def looking_up(self, query: Query) -> Iterator[Lookup]:
        with contextlib.closing(connect(self.path)) as database, transaction(database):
            yield Lookup(database, query)

    def _keep_writing(self) -> None:
        with self._held:
            due_s = -math.inf
            while not self._closing:
                if time.monotonic() >= due_s:
                    due_s = time.monotonic() + WRITE_EVERY_S
                    self._write()
                time.sleep(0.1)  # on Python 3.6 an Event's time-out follows the wall clock, which can jump
            self._write()

    def _write(self) -> None:
        with self._lock:
            self._stays += self._thinner.take(time.time())
            for waiting in (self._stays, self._events):
                self.dropped_count += max(len(waiting) - MAX_WAITING, 0)
                del waiting[:-MAX_WAITING]
            events = list(self._events)
        try:
            self._put_away(self._store or self._open(), events)
        except UserError as error:
            self._note(f"{NOT_WRITTEN}: {error}")
        except FAULTS as error:
            reason = getattr(error, "strerror", error)
            self._note(f"{NOT_WRITTEN}: {self.path}: {reason}. Check the room on its disk, and its rights")
        else:
            self._note(None)

    def _open(self) -> Store:
        with contextlib.ExitStack() as stack:
            stack.enter_context(holding(self.path, "another `blepos map` is writing it"))
            self._store = store = stack.enter_context(contextlib.closing(Store(self.path, heat_cell_dm(self.site))))
            self._held.enter_context(stack.pop_all())
        return store

    def _put_away(self, store: Store, events: List[Event]) -> None:
        if self._stays or events:
            store.append(self._stays, events)
            self._stays = []
            with self._lock:
                del self._events[: len(events)]
        settings = self.site.history or History()
        store.cell_dm = heat_cell_dm(self.site)
        early_count = store.tidy(time.time(), settings.keep_days, settings.max_mb * 1e6)
        if early_count and not self.early_hour_count:
            log.warning("%s has reached history.max_mb, so its oldest hours go before keep_days is up", self.path)
        self.early_hour_count += early_count
        self.size_bytes = store.size_bytes

    def _note(self, problem: Optional[str]) -> None:
        if problem != self.problem:
            log.log(logging.WARNING if problem else logging.INFO, "%s", problem or "the history is written again")
        self.problem = problem
