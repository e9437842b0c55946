"""Reading the history: stays, events, the heat map and the time spent by zone, over a span of time."""

import sqlite3
from typing import Dict, Iterator, List, NamedTuple, Optional, Tuple

import numpy as np

from blepos_edge.history import rows
from blepos_edge.history.rows import (
    DURATION,
    EVENT_COLUMNS,
    HEAT_COLUMNS,
    HOUR,
    OVERHANG,
    START,
    STAY_COLUMNS,
    TAG,
    ZONE_TIME_COLUMNS,
)
from blepos_edge.history.store import read_recent

MOST_UNSUMMED = 500_000  # rows of totals that are held before they are added up


class Query(NamedTuple):
    start: int  # as in the rows
    end: int
    tag: Optional[str] = None  # None: all of them


class Lookup:
    """One query. Use it inside a transaction, so that it sees the file at one moment."""

    def __init__(self, database: sqlite3.Connection, query: Query) -> None:
        self._database = database
        self._query = query
        named = database.execute("SELECT id, kind, name FROM names").fetchall()
        self.names: Dict[int, Optional[str]] = {0: None, **{number: name for number, _, name in named}}
        self._tag = next((number for number, kind, name in named if (kind, name) == ("tag", query.tag)), 0)
        self._recent_stays, self._recent_events = map(self._own, read_recent(database))

    def hours(self) -> List[int]:
        """Those in which something of the span may begin."""
        bounds = ((self._query.start - OVERHANG) // HOUR, self._query.end // HOUR)
        found = self._database.execute("SELECT DISTINCT hour FROM totals WHERE hour BETWEEN ? AND ?", bounds)
        recent = np.union1d(self._recent_stays[:, START] // HOUR, self._recent_events[:, START] // HOUR).tolist()
        return sorted({hour for (hour,) in found}.union(hour for hour in recent if bounds[0] <= hour <= bounds[1]))

    def stays(self, hour: int) -> np.ndarray:
        """Those that begin in an hour, by tag and time, and cut to the span."""
        return self._cut(rows.merged(self._of_hour("stays", STAY_COLUMNS, hour, self._recent_stays)))

    def events(self, hour: int) -> np.ndarray:
        """An event that came twice is there once."""
        events = np.unique(self._of_hour("events", EVENT_COLUMNS, hour, self._recent_events), axis=0)
        return events[(events[:, START] >= self._query.start) & (events[:, START] <= self._query.end)]

    def path(self) -> np.ndarray:
        return rows.merged(rows.joined([self.stays(hour) for hour in self.hours()], STAY_COLUMNS))

    def totals(self, cell_dm: int) -> Tuple[np.ndarray, np.ndarray]:
        """The heat map, and the time by tag and zone."""
        heat, zones = _Sum(HEAT_COLUMNS), _Sum(ZONE_TIME_COLUMNS)
        for hour in self.hours():
            is_whole = self._query.start <= hour * HOUR and (hour + 1) * HOUR + OVERHANG <= self._query.end
            if is_whole and self._query.tag is None:
                for own_heat, own_zones in self._stored_totals(hour):
                    own_heat[:, 1:3] = own_heat[:, 1:3] // cell_dm * cell_dm
                    heat.add(own_heat)
                    zones.add(own_zones)
                stays = self._recent_stays[self._recent_stays[:, START] // HOUR == hour]
            else:
                stays = self.stays(hour)
            heat.add(rows.heat_of(stays, cell_dm))
            zones.add(rows.zone_times_of(stays))
        return heat.result(), zones.result()

    def _stored_totals(self, hour: int) -> Iterator[Tuple[np.ndarray, np.ndarray]]:
        for heat, zones in self._database.execute("SELECT heat, zones FROM totals WHERE hour = ?", (hour,)):
            yield rows.unpack(heat, HEAT_COLUMNS), rows.unpack(zones, ZONE_TIME_COLUMNS)

    def _own(self, table: np.ndarray) -> np.ndarray:
        return table if self._query.tag is None else table[table[:, TAG] == self._tag]

    def _of_hour(self, column: str, column_count: int, hour: int, recent: np.ndarray) -> np.ndarray:
        of_tag = "" if self._query.tag is None else f"AND tag = {self._tag:d}"
        blobs = self._database.execute(f"SELECT {column} FROM tracks WHERE hour = ? {of_tag}", (hour,))
        parts = [rows.unpack(blob, column_count) for (blob,) in blobs]
        return rows.by_tag_and_time(rows.joined([*parts, recent[recent[:, START] // HOUR == hour]], column_count))

    def _cut(self, stays: np.ndarray) -> np.ndarray:
        ends = np.minimum(stays[:, START] + stays[:, DURATION], self._query.end)
        stays[:, START] = np.maximum(stays[:, START], self._query.start)
        stays[:, DURATION] = ends - stays[:, START]
        return stays[stays[:, DURATION] >= 0]


class _Sum:
    """Of rows of totals."""

    def __init__(self, column_count: int) -> None:
        self._column_count = column_count
        self._parts: List[np.ndarray] = []
        self._unsummed_count = 0

    def add(self, part: np.ndarray) -> None:
        self._parts.append(part)
        self._unsummed_count += len(part)
        if self._unsummed_count > MOST_UNSUMMED:
            self._parts = [self.result()]
            self._unsummed_count = 0

    def result(self) -> np.ndarray:
        table = rows.joined(self._parts, self._column_count)
        return rows.totals(table[:, :-1], table[:, -1])
