"""The recording format: reports as CSV, with the truth where it is known."""

import contextlib
import gzip
import io
import re
from datetime import timezone
from pathlib import Path
from typing import IO, Any, Iterable, List, Optional, Sequence

import numpy as np
from dateutil.parser import isoparse

from blepos_edge.base.files import replacing
from blepos_edge.data.recording import Names, Recording

COLUMNS = ("time_s", "tag", "anchor", "rssi_dbm", "azimuth_deg", "elevation_deg", "x_m", "y_m")
HEADER = ",".join(COLUMNS)
AVERAGED = "averaged"  # a further column, which we write before the truth
TRUTH_CELL = COLUMNS.index("x_m")  # the first of them, in a file without that column; no cell before it holds a comma
REQUIRED_COLUMNS = COLUMNS[:4]
CUT_CONTEXT_ROWS = 200
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d|\d{8}T\d")


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def as_text(file: IO[bytes], path: Path) -> IO[str]:
    """The text of a recording's open file. A compressed one that was cut off raises EOFError at its end."""
    unpacked: Any = gzip.GzipFile(fileobj=file, mode="rb") if is_compressed(path) else file
    return io.TextIOWrapper(unpacked, encoding="utf-8-sig", newline="")


def unix_time_s(text: str) -> Optional[float]:
    """Of an ISO 8601 date and time, which is taken as UTC if it names no zone."""
    try:
        moment = isoparse(text) if _ISO_TIME.match(text) else None
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp() if moment else None


def seems_cut(cell: str, cells_above: Sequence[str]) -> bool:
    """Whether the last cell of a file that ends without a newline has lost some characters.

    Many editors save a whole file that way, so only the cells above it in its column can tell.
    """
    cell = cell.strip()
    above = [other.strip() for other in cells_above if other.strip()][-CUT_CONTEXT_ROWS:]
    if cell.endswith((".", ",", "-")):
        return True
    if not cell or not above or cell == above[-1]:
        return False
    if above[-1].startswith(cell):
        return True
    if len(above) < CUT_CONTEXT_ROWS / 20:  # too few to say how many decimals are usual
        above = [re.split("[.,]", other)[0] for other in above]
    return len(cell) < min(map(len, above))


def header_of(names: Names, zoned: bool = False, averaged: bool = False) -> str:
    """The first line of our recordings. zoned, averaged: here and below, whether they have that column."""
    columns = [*COLUMNS[:TRUTH_CELL], *[AVERAGED] * averaged, *COLUMNS[TRUTH_CELL:]]
    return ",".join(columns) + ",floor" * bool(names.floors) + ",zone" * zoned


def shielded(name: str) -> str:
    """A name that a spreadsheet will not take for a formula."""
    return "'" + name if re.match(r"\s*([=@]|[-+](?!\d+$))", name) else name


def _name_cells(names: Sequence[str]) -> List[str]:
    """Each name as a cell with the comma before it, and then the empty cell that UNKNOWN picks."""
    quoted = ['"%s"' % name.replace('"', '""') if re.search('[",]', name) else name for name in map(shielded, names)]
    return ["," + cell for cell in [*quoted, ""]]


def format_rows(recording: Recording, names: Names, zoned: bool = False, averaged: bool = False) -> str:
    """The lines of a recording, without the header."""
    reports = recording.reports
    numbers = np.hstack([reports.measured.astype(float).round(1), recording.truth_m.round(3)]) + 0.0  # no "-0"
    number_formats = ["%g,%g,%g," + cell + "%.12g,%.12g" for cell in ((",", "1,") if averaged else ("", ""))]
    floor_cells = _name_cells(names.floors) if names.floors else [""]
    zone_cells = _name_cells(names.zones)
    rows = zip(
        reports.time_s.tolist(),
        (tag.decode() for tag in reports.tag.tolist()),
        (names.anchors[anchor] for anchor in reports.anchor.tolist()),
        (
            (number_formats[is_mean] % tuple(row)).replace("nan", "")
            for row, is_mean in zip(numbers.tolist(), reports.averaged.tolist())
        ),
        (floor_cells[floor] for floor in recording.true_floor.tolist()),
        (zone_cells[zone] if zoned else "" for zone in recording.true_zone.tolist()),
    )
    return "".join("%.3f,%s,%s,%s%s%s\n" % row for row in rows)


def save_recording(
    path: Path, parts: Iterable[Recording], names: Names, zoned: bool = False, averaged: bool = False
) -> None:
    """Write a new file, compressed if its name ends in .gz."""
    with replacing(path) as file, contextlib.ExitStack() as stack:
        out = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0)) if is_compressed(path) else file
        out.write(header_of(names, zoned, averaged).encode() + b"\n")
        for part in parts:
            out.write(format_rows(part, names, zoned, averaged).encode())
