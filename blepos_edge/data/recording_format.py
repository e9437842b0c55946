"""The recording format: reports as CSV, with the true place where it is known."""

import contextlib
import gzip
import io
import re
from pathlib import Path
from typing import IO, Any, Iterable, Sequence

import numpy as np

from blepos_edge.base.files import replacing
from blepos_edge.data.recording import Recording

COLUMNS = ("time_s", "tag", "anchor", "rssi_dbm", "azimuth_deg", "elevation_deg", "x_m", "y_m")
HEADER = ",".join(COLUMNS)
REQUIRED_COLUMNS = COLUMNS[:4]
CUT_CONTEXT_ROWS = 200


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def as_text(file: IO[bytes], path: Path) -> IO[str]:
    """The text of a recording's open file. A compressed one that was cut off raises EOFError at its end."""
    unpacked: Any = gzip.GzipFile(fileobj=file, mode="rb") if is_compressed(path) else file
    return io.TextIOWrapper(unpacked, encoding="utf-8-sig", newline="")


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


def format_rows(recording: Recording, anchor_ids: Sequence[str]) -> str:
    """The lines of a recording, without the header."""
    reports = recording.reports
    numbers = np.hstack([reports.measured.astype(float).round(1), recording.truth_m.round(3)]) + 0.0  # no "-0"
    return "".join(
        "%.3f,%s,%s,%s\n"
        % (time_s, tag.decode(), anchor_ids[anchor], ("%g,%g,%g,%.12g,%.12g" % tuple(row)).replace("nan", ""))
        for time_s, tag, anchor, row in zip(
            reports.time_s.tolist(), reports.tag.tolist(), reports.anchor.tolist(), numbers.tolist()
        )
    )


def save_recording(path: Path, parts: Iterable[Recording], anchor_ids: Sequence[str]) -> None:
    """Write a new file, compressed if its name ends in .gz."""
    with replacing(path) as file, contextlib.ExitStack() as stack:
        out = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0)) if is_compressed(path) else file
        out.write(HEADER.encode() + b"\n")
        for part in parts:
            out.write(format_rows(part, anchor_ids).encode())
