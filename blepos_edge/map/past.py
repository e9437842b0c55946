"""The map's routes into the history. Each takes `from` and `to` in Unix seconds, and may take a `tag`."""

import collections
import contextlib
import math
from typing import Any, Dict, Iterator

import bottle

from blepos_edge.history import rows
from blepos_edge.history.export import EXPORTS
from blepos_edge.history.keeper import FAULTS, Keeper, heat_cell_dm
from blepos_edge.history.lookup import Lookup, Query
from blepos_edge.history.rows import DM_PER_M, TENTHS_PER_S
from blepos_edge.map.checks import unix_time
from blepos_edge.map.watcher import Watcher

MAX_PATH_POINTS = 50_000  # over a day of walking


def add_routes(app: bottle.Bottle, watcher: Watcher) -> None:
    @app.get("/history/path")
    def path() -> Dict[str, Any]:
        query = _query()
        if query.tag is None:
            raise _refusal(400, "A path is of one tag. Name it with tag.")
        with _looking_up(watcher, query) as lookup:
            return _describe_path(lookup)

    @app.get("/history/totals")
    def totals() -> Dict[str, Any]:
        with _looking_up(watcher, _query()) as lookup:
            return _describe_totals(lookup, heat_cell_dm(watcher.site))

    @app.get(f"/history/<kind:re:{'|'.join(EXPORTS)}>.csv")
    def export(kind: str) -> Iterator[str]:
        site = watcher.site
        with _looking_up(watcher, _query()) as lookup:
            bottle.response.content_type = "text/csv; charset=utf-8"
            bottle.response.headers["Content-Disposition"] = f'attachment; filename="{site.name}-{kind}.csv"'
            yield from EXPORTS[kind](lookup, site.tags.labels)


def _refusal(status: int, why: str) -> bottle.HTTPResponse:
    return bottle.HTTPResponse(why, status, {**bottle.response.headers, "Content-Type": "text/plain; charset=utf-8"})


def _query() -> Query:
    given = bottle.request.query
    try:
        start, end = (round(unix_time(float(given[key])) * TENTHS_PER_S) for key in ("from", "to"))
    except (KeyError, ValueError):
        raise _refusal(400, "Give from and to, as Unix times in seconds.") from None
    if end < start:
        raise _refusal(400, "The span ends before it begins.")
    return Query(start, end, given.getunicode("tag") or None)


@contextlib.contextmanager
def _looking_up(watcher: Watcher, query: Query) -> Iterator[Lookup]:
    keeper: Keeper = watcher.keeper  # type: ignore[assignment]
    if not keeper:
        raise _refusal(404, "The history is off. Add [history] to the site file.")
    try:
        with keeper.looking_up(query) as lookup:
            yield lookup
    except FAULTS as error:
        raise _refusal(503, f"The history cannot be read: {error}") from error


def _describe_path(lookup: Lookup) -> Dict[str, Any]:
    """Of a longer path, every so many stays stand for those after them."""
    stays = lookup.path()
    ends = stays[:, rows.START] + stays[:, rows.DURATION]
    stride = max(math.ceil(len(stays) / MAX_PATH_POINTS), 1)
    ends = ends[stride - 1 :: stride].tolist() + ends[-1:].tolist() * bool(len(stays) % stride)
    stays = stays[::stride]
    names = lookup.names.__getitem__
    return {
        "start": (stays[:, rows.START] / TENTHS_PER_S).tolist(),
        "end": [end / TENTHS_PER_S for end in ends],
        "x": (stays[:, rows.X] / DM_PER_M).tolist(),
        "y": (stays[:, rows.Y] / DM_PER_M).tolist(),
        "accuracy": (stays[:, rows.ACCURACY] / DM_PER_M).tolist(),
        "zone": list(map(names, stays[:, rows.ZONE].tolist())),
        "level": list(map(names, stays[:, rows.FLOOR].tolist())),
        "inside": stays[:, rows.INSIDE].tolist(),
    }


def _describe_totals(lookup: Lookup, cell_dm: int) -> Dict[str, Any]:
    heat, zone_times = lookup.totals(cell_dm)
    cells_by_floor = collections.defaultdict(list)
    for floor, x_dm, y_dm, duration in heat.tolist():
        centre_m = [(corner_dm + cell_dm / 2) / DM_PER_M for corner_dm in (x_dm, y_dm)]
        cells_by_floor[lookup.names[floor]].append([*centre_m, duration / TENTHS_PER_S])
    by_zone = rows.totals(zone_times[:, 1:2], zone_times[:, 2])
    return {
        "cell": cell_dm / DM_PER_M,
        "heat": [{"level": floor, "cells": cells} for floor, cells in cells_by_floor.items()],
        "zones": [[lookup.names[zone], duration / TENTHS_PER_S] for zone, duration in by_zone.tolist()],
    }
