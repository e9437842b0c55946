"""Writing the history's file. docs/history.md has its format.

To spare an SD card, each write appends one row to `recent`. About once an hour those are sorted by tag into `tracks`,
and summed into `totals`. Every change is one transaction, so a power cut or a full disk leaves the file whole.
"""

import contextlib
import os
import sqlite3
from pathlib import Path
from typing import Dict, Iterator, List, Optional, Sequence, Tuple

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.data.positions import Event
from blepos_edge.history import rows
from blepos_edge.history.rows import DM_PER_M, EVENT_COLUMNS, HOUR, START, STAY_COLUMNS, TAG, TENTHS_PER_S
from blepos_edge.history.thinning import Stay

FORMAT_VERSION = 1
APPLICATION_ID = 0x424C4548  # "BLEH"
MAX_RECENT_ROWS = 100_000  # every lookup reads them all
LOG_LIMIT_BYTES = 4_000_000

_TABLES = (
    "CREATE TABLE names (id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, name TEXT NOT NULL)",
    "CREATE TABLE recent (stays BLOB NOT NULL, events BLOB NOT NULL)",
    "CREATE TABLE tracks (hour INTEGER NOT NULL, tag INTEGER NOT NULL, events BLOB NOT NULL, stays BLOB NOT NULL)",
    "CREATE TABLE totals (hour INTEGER NOT NULL, zones BLOB NOT NULL, heat BLOB NOT NULL)",
    "CREATE INDEX tracks_by_hour ON tracks (hour)",
    "CREATE INDEX tracks_by_tag ON tracks (tag, hour)",
    "CREATE INDEX totals_by_hour ON totals (hour)",
)


def connect(path: Path) -> sqlite3.Connection:
    """To a file that is there. Raises UserError unless it is empty, or a history that this release reads."""
    database = sqlite3.connect(path.resolve().as_uri() + "?mode=rw", isolation_level=None, uri=True)
    with contextlib.ExitStack() as undoing:
        undoing.callback(database.close)
        application, version = (_setting(database, name) for name in ("application_id", "user_version"))
        if application != APPLICATION_ID and database.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise UserError(f"{path}: this is another program's database. Name another file under [history]")
        if version not in (0, FORMAT_VERSION):
            raise UserError(f"{path}: it has format {version}, and this release reads {FORMAT_VERSION}. Upgrade")
        undoing.pop_all()
    return database


@contextlib.contextmanager
def transaction(database: sqlite3.Connection, kind: str = "") -> Iterator[None]:
    database.execute(f"BEGIN {kind}")
    try:
        yield
        database.execute("COMMIT")
    finally:
        if database.in_transaction:
            database.execute("ROLLBACK")


def read_recent(database: sqlite3.Connection) -> Tuple[np.ndarray, np.ndarray]:
    """The stays and the events."""
    blobs = database.execute("SELECT stays, events FROM recent ORDER BY rowid").fetchall()
    stays = rows.joined([rows.unpack(blob, STAY_COLUMNS) for blob, _ in blobs], STAY_COLUMNS)
    return stays, rows.joined([rows.unpack(blob, EVENT_COLUMNS) for _, blob in blobs], EVENT_COLUMNS)


def _setting(database: sqlite3.Connection, name: str) -> int:
    return int(database.execute(f"PRAGMA {name}").fetchone()[0])


class Store:
    """For one thread. Its calls raise sqlite3.Error or OSError, and have then changed nothing.

    cell_dm: the side of the heat map's cells.
    """

    def __init__(self, path: Path, cell_dm: int) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(str(path), os.O_CREAT | os.O_RDWR, 0o600))  # it tells where people were
        self._database = database = connect(path)
        self.cell_dm = cell_dm
        if not _setting(database, "user_version"):
            database.execute("PRAGMA auto_vacuum = INCREMENTAL")
            with transaction(database):
                for statement in _TABLES:
                    database.execute(statement)
                database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        for setting in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
            database.execute(f"PRAGMA {setting}")
        database.execute(f"PRAGMA journal_size_limit = {LOG_LIMIT_BYTES}")
        self._ids: Optional[Dict[Tuple[str, str], int]] = None  # by kind and name
        self._recent_count = MAX_RECENT_ROWS  # so that what an earlier run left is sorted at once
        self._sorted_hour = 0

    def close(self) -> None:
        self._database.close()

    @property
    def size_bytes(self) -> int:
        pages = _setting(self._database, "page_count") - _setting(self._database, "freelist_count")
        return pages * _setting(self._database, "page_size")

    def append(self, stays: Sequence[Stay], events: Sequence[Event]) -> None:
        with self._changing():
            self._append(self._stay_rows(stays), self._event_rows(events))

    def append_rows(self, stays: np.ndarray, events: np.ndarray) -> None:
        """Their names must be in the file already."""
        with self._changing():
            self._append(stays, events)

    def tidy(self, now_s: float, keep_days: float, max_bytes: float) -> int:
        """Sort and delete what is due. Returns how many hours had to go early, for lack of room."""
        hour = int(now_s * TENTHS_PER_S // HOUR)
        if hour == self._sorted_hour and self._recent_count < MAX_RECENT_ROWS and self.size_bytes <= max_bytes:
            return 0
        kept_since = (now_s - keep_days * 86_400) * TENTHS_PER_S
        early_count = 0
        with self._changing():
            self._delete_before(int(kept_since // HOUR))
            self._sort_recent(since=int(kept_since))
            while self.size_bytes > 0.95 * max_bytes:
                (oldest,) = self._database.execute("SELECT min(hour) FROM totals").fetchone()
                if oldest is None:
                    break
                self._delete_before(oldest + 1)
                early_count += 1
            self._database.execute(
                "DELETE FROM names WHERE kind = 'tag' AND NOT EXISTS (SELECT 1 FROM tracks WHERE tag = id)"
            )
            self._ids = None
        self._sorted_hour = hour
        self._recent_count = 0
        if _setting(self._database, "page_count") * _setting(self._database, "page_size") > max_bytes:
            self._database.executescript("PRAGMA incremental_vacuum")
        return early_count

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        try:
            with transaction(self._database, "IMMEDIATE"):
                yield
        except BaseException:
            self._ids = None  # some may have been taken back
            raise

    def _append(self, stays: np.ndarray, events: np.ndarray) -> None:
        self._database.execute("INSERT INTO recent VALUES (?, ?)", (rows.pack(stays), rows.pack(events)))
        self._recent_count += len(stays) + len(events)

    def _id(self, kind: str, name: Optional[str]) -> int:
        if name is None:
            return 0
        if self._ids is None:
            self._ids = {(row[1], row[2]): row[0] for row in self._database.execute("SELECT id, kind, name FROM names")}
        if (kind, name) not in self._ids:
            added = self._database.execute("INSERT INTO names (kind, name) VALUES (?, ?)", (kind, name))
            self._ids[kind, name] = added.lastrowid or 0
        return self._ids[kind, name]

    def _stay_rows(self, stays: Sequence[Stay]) -> np.ndarray:
        table: List[Tuple[float, ...]] = []
        for tag, start_s, end_s, place in stays:
            start, end = round(start_s * TENTHS_PER_S), round(end_s * TENTHS_PER_S)
            lengths_dm = (place.x_m * DM_PER_M, place.y_m * DM_PER_M, place.accuracy_m * DM_PER_M)
            names = (self._id("zone", place.zone), self._id("floor", place.floor))
            table.append((self._id("tag", tag), start, end - start, *lengths_dm, *names, place.inside))
        return np.rint(table).astype(np.int64).reshape(-1, STAY_COLUMNS)

    def _event_rows(self, events: Sequence[Event]) -> np.ndarray:
        table = [
            (
                self._id("tag", tag),
                time_s * TENTHS_PER_S,
                self._id("zone", zone),
                -1 if dwell_s is None else dwell_s * TENTHS_PER_S,
            )
            for tag, _, zone, time_s, dwell_s in events
        ]
        return np.rint(table).astype(np.int64).reshape(-1, EVENT_COLUMNS)

    def _sort_recent(self, since: int) -> None:
        stays, events = (each[each[:, START] >= since] for each in read_recent(self._database))
        for hour in np.union1d(stays[:, START] // HOUR, events[:, START] // HOUR).tolist():
            own_stays, own_events = (
                rows.by_tag_and_time(each[each[:, START] // HOUR == hour]) for each in (stays, events)
            )
            self._add_hour(hour, rows.merged(own_stays), own_events)
        self._database.execute("DELETE FROM recent")

    def _add_hour(self, hour: int, stays: np.ndarray, events: np.ndarray) -> None:
        tags = np.union1d(stays[:, TAG], events[:, TAG])
        events_of, stays_of = (np.split(each, each[:, TAG].searchsorted(tags[1:])) for each in (events, stays))
        tracks = zip([hour] * len(tags), tags.tolist(), map(rows.pack, events_of), map(rows.pack, stays_of))
        self._database.executemany("INSERT INTO tracks VALUES (?, ?, ?, ?)", tracks)
        totals = (rows.zone_times_of(stays), rows.heat_of(stays, self.cell_dm))
        self._database.execute("INSERT INTO totals VALUES (?, ?, ?)", (hour, *map(rows.pack, totals)))

    def _delete_before(self, hour: int) -> None:
        for table in ("tracks", "totals"):
            self._database.execute(f"DELETE FROM {table} WHERE hour < ?", (hour,))
