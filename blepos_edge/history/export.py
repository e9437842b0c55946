"""The history as CSV, an hour at a time. No name in it can pass for a formula."""

import csv
import io
import time
from typing import Any, Callable, Dict, Iterable, Iterator, Mapping, Optional, Sequence

from blepos_edge.data.positions import ENTER, LEAVE
from blepos_edge.data.recording_format import shielded
from blepos_edge.history.lookup import Lookup
from blepos_edge.history.rows import DM_PER_M, DWELL, START, TENTHS_PER_S

Labels = Mapping[str, str]


def _lines(table: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(table)
    return text.getvalue()


def _header(*columns: str) -> str:
    return "\ufeff" + _lines([columns])  # by which a spreadsheet knows UTF-8


def _when(tenths: int) -> Sequence[str]:
    whole_s, tenth = divmod(tenths, TENTHS_PER_S)
    return time.strftime(f"%Y-%m-%dT%H:%M:%S.{tenth}Z", time.gmtime(whole_s)), f"{whole_s}.{tenth}"


class _Cells:
    """The text for each id of a name, and for a tag's label."""

    def __init__(self, names: Mapping[int, Optional[str]], labels: Labels) -> None:
        self.name = {number: shielded(name or "") for number, name in names.items()}
        self.label = {number: shielded(labels.get(name or "", "")) for number, name in names.items()}


def positions(lookup: Lookup, labels: Labels) -> Iterator[str]:
    yield _header("time", "time_s", "duration_s", "tag", "label", "x_m", "y_m", "accuracy_m", "zone", "floor", "inside")
    cells = _Cells(lookup.names, labels)
    for hour in lookup.hours():
        stays = lookup.stays(hour)
        for part in _in_parts(stays[stays[:, START].argsort(kind="stable")]):
            yield _lines(
                (
                    *_when(start),
                    duration / TENTHS_PER_S,
                    cells.name[tag],
                    cells.label[tag],
                    *(x / DM_PER_M, y / DM_PER_M, accuracy / DM_PER_M),
                    *(cells.name[zone], cells.name[floor], "true" if inside else "false"),
                )
                for tag, start, duration, x, y, accuracy, zone, floor, inside in part
            )


def events(lookup: Lookup, labels: Labels) -> Iterator[str]:
    yield _header("time", "time_s", "tag", "label", "event", "zone", "dwell_s")
    cells = _Cells(lookup.names, labels)
    for hour in lookup.hours():
        found = lookup.events(hour)
        leaving_first = (2 * found[:, START] + (found[:, DWELL] < 0)).argsort(kind="stable")
        for part in _in_parts(found[leaving_first]):
            yield _lines(
                (
                    *_when(start),
                    cells.name[tag],
                    cells.label[tag],
                    ENTER if dwell < 0 else LEAVE,
                    cells.name[zone],
                    "" if dwell < 0 else dwell / TENTHS_PER_S,
                )
                for tag, start, zone, dwell in part
            )


def zones(lookup: Lookup, labels: Labels) -> Iterator[str]:
    yield _header("tag", "label", "zone", "duration_s")
    cells = _Cells(lookup.names, labels)
    _, zone_times = lookup.totals(DM_PER_M)
    yield _lines(
        (cells.name[tag], cells.label[tag], cells.name[zone], duration / TENTHS_PER_S)
        for tag, zone, duration in zone_times.tolist()
    )


def _in_parts(table: Any, size: int = 5000) -> Iterator[list]:
    return (table[start : start + size].tolist() for start in range(0, len(table), size))


EXPORTS: Dict[str, Callable[[Lookup, Labels], Iterator[str]]] = {
    "positions": positions,
    "events": events,
    "zones": zones,
}
