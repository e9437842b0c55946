"""Reading a recording's file, however a spreadsheet, an editor or a power cut has left it."""

import collections
import csv
import functools
import itertools
import logging
import math
import re
import zlib
from pathlib import Path
from typing import IO, Callable, Dict, Iterable, Iterator, List, NoReturn, Sequence, Set, Tuple

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.data.recording import UNKNOWN, Names, Recording, in_given_order, in_order_of_time
from blepos_edge.data.recording_format import (
    AVERAGED,
    COLUMNS,
    CUT_CONTEXT_ROWS,
    HEADER,
    REQUIRED_COLUMNS,
    as_text,
    seems_cut,
    shielded,
    unix_time_s,
)
from blepos_edge.data.reports import TAG_ID, Reports, canonical_id

log = logging.getLogger(__name__)


MAX_LINE_LENGTH = 10_000
MAX_NAMED = 10  # how many unknown names a message lists
SAMPLE_ROWS = 100_000  # enough to judge a recording's units by
_CHUNK_ROWS = 4096

Inspection = Callable[[Recording], None]  # is given rows in the file's order, and raises UserError to refuse them


def load_recording(path: Path, names: Names, check: Inspection = lambda _: None) -> Recording:
    """The whole file, in order of time."""
    reader = _Reader(path, names)
    parts = list(reader.chunks())
    reader.conclude()
    whole = in_given_order(parts)
    parts.clear()
    check(whole)
    return in_order_of_time(whole)


def stream_recording(path: Path, names: Names, check: Inspection = lambda _: None) -> Iterable[Recording]:
    """The file a chunk at a time, after reading all of it once. `check` sees its first SAMPLE_ROWS at least.

    Only a file that is out of order, or a pipe, which can be read just once, is held in memory.
    """
    if not path.is_file():
        return [load_recording(path, names, check)]
    reader = _Reader(path, names)
    sample: List[Recording] = []
    newest_s, chunk_count, row_count = -math.inf, 0, 0
    for chunk in reader.chunks():
        if (np.diff(chunk.reports.time_s, prepend=newest_s) < 0).any():
            return [load_recording(path, names, check)]
        if row_count < SAMPLE_ROWS:
            sample.append(chunk)
        newest_s = chunk.reports.time_s[-1]
        chunk_count += 1
        row_count += chunk.reports.size
    reader.conclude()
    check(in_given_order(sample))
    return itertools.islice(_Reader(path, names).chunks(), chunk_count)


def _not_a_number(name: str, cell: str) -> str:
    if cell.strip("\ufeff ").lower() == name:
        return "the header stands here again, as if two runs were pasted together. Save each as a file of its own."
    example = "12.5 or 2027-01-02T14:30:05.250" if name == "time_s" else "-71.5"
    return (
        f"{name}: expected a number, found {cell[:40]!r}. "
        f"Write it like {example}, without a unit or a thousands separator."
    )


class _NameColumn:
    """Turns the cells of a column into indices of the site's names, and notes some that are none of them."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._unknown: Set[str] = set()
        self._index = {name.strip(): index for index, name in enumerate(names)}
        self._index.update({shielded(name): index for index, name in enumerate(names)})
        loose = [self._loosely(name) for name in names]
        counts = collections.Counter(loose)
        self._loose_index = {spelling: index for index, spelling in enumerate(loose) if counts[spelling] == 1}

    @staticmethod
    def _loosely(name: str) -> str:
        """A spreadsheet takes leading zeros away, and capitalises the first letter."""
        return (name.lstrip("0") or "0") if name.isdecimal() else name.casefold()

    def indices(self, cells: Sequence[str]) -> np.ndarray:
        found = {}
        for cell in dict.fromkeys(cells):
            name = cell.strip()
            found[cell] = self._index.get(name, self._loose_index.get(self._loosely(name), UNKNOWN))
            if name and found[cell] == UNKNOWN and len(self._unknown) < MAX_NAMED:
                self._unknown.add(name[:60])
        return np.fromiter(map(found.__getitem__, cells), np.int32, len(cells))

    @property
    def unknown(self) -> str:
        return ", ".join(f'"{name}"' for name in sorted(self._unknown))


class _Reader:
    """One pass over one file."""

    def __init__(self, path: Path, names: Names) -> None:
        self._path = path
        self._names = names
        self._anchors = _NameColumn(names.anchors)
        self._truths = {"floor": _NameColumn(names.floors), "zone": _NameColumn(names.zones)}
        self._skipped_count = self._kept_count = self._line_count = self._header_line_number = self._width = 0
        self._cut_off = self._ends_in_mid_line = False
        self._separator = ","
        self._rows_above: List[List[str]] = []  # the end of the previous chunk
        self._column_index: Dict[str, int] = {}

    def chunks(self) -> Iterator[Recording]:
        """The rows from the site's anchors in the file's order, some thousands at a time; never an empty chunk."""
        try:
            with self._path.open("rb") as packed, as_text(packed, self._path) as file:
                lines = itertools.chain.from_iterable(self._blocks(file))
                rows = csv.reader(lines, delimiter=self._read_header(lines), skipinitialspace=True, strict=True)
                for batch in iter(lambda: list(itertools.islice(rows, _CHUNK_ROWS)), []):
                    last_line_number = self._header_line_number + rows.line_num
                    if last_line_number == self._line_count and self._ends_in_mid_line and self._is_cut(batch):
                        self._cut_off, batch[-1] = True, []
                    self._rows_above = batch[-CUT_CONTEXT_ROWS:]
                    chunk = self._convert(*self._tidy(batch, last_line_number))
                    if chunk.reports.size:
                        yield chunk
        except UnicodeDecodeError as error:
            raise UserError(f'{self._path}: this is not UTF-8 text. Save it as "CSV UTF-8".') from error
        except csv.Error as error:
            raise UserError(f'{self._path}: this is not CSV ({error}). Look for a stray " in it.') from error
        except (OSError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise UserError(f"{self._path}: cannot read the recording: {reason}. Check its name and rights.") from error

    def conclude(self) -> None:
        """After the pass: warn of what was skipped, and refuse a file that gave nothing."""
        unknown = self._anchors.unknown or '""'
        if not self._kept_count and self._skipped_count:
            raise UserError(
                f"{self._path}: every row is from an anchor that the site lacks: {unknown}. "
                f"The site has {', '.join(self._names.anchors[:200])}. Use the site file that this was recorded with."
            )
        if not self._kept_count:
            raise UserError(f"{self._path}: there are no reports below the header. Record it again.")
        if self._skipped_count:
            log.warning(
                "%s: skipped %d rows from anchors that the site lacks: %s", self._path, self._skipped_count, unknown
            )
        for kind, column in self._truths.items():
            if column.unknown:
                log.warning(
                    "%s: the site has no %s called %s, so that truth is unused", self._path, kind, column.unknown
                )
        if self._cut_off:
            log.warning(
                "%s: the file looks cut off at line %d, so only the rows before it are used. "
                "If that line is whole, end it with a newline",
                self._path,
                self._line_count,
            )

    def _refuse(self, line_number: int, problem: str) -> NoReturn:
        raise UserError(f"{self._path}, line {line_number}: {problem}")

    def _blocks(self, file: IO[str]) -> Iterator[List[str]]:
        """The file's lines, many at a time."""
        lines = iter(functools.partial(file.readline, MAX_LINE_LENGTH), "")
        while not self._cut_off:
            block: List[str] = []
            try:
                block.extend(itertools.islice(lines, _CHUNK_ROWS))
            except EOFError:  # a compressed file whose writer was killed
                self._cut_off = True
            lengths = list(map(len, block))
            if MAX_LINE_LENGTH in lengths:
                problem = f"lines must be under {MAX_LINE_LENGTH} characters. Is it a recording?"
                self._refuse(self._line_count + lengths.index(MAX_LINE_LENGTH) + 1, problem)
            if not block:
                return
            self._line_count, self._ends_in_mid_line = self._line_count + len(block), block[-1][-1] not in "\r\n"
            yield block

    def _read_header(self, lines: Iterator[str]) -> str:
        """Skip to the header, learn the columns from it, and return its separator."""
        found = next(((number, line.lower()) for number, line in enumerate(lines, 1) if "time_s" in line.lower()), None)
        if not found:
            raise UserError(f"{self._path}: no line holds time_s, so this is no recording. Its header is {HEADER}")
        self._header_line_number, header = found
        self._separator = (re.findall(r"[,;\t|]", header) + [","])[0]
        names = [name.strip() for name in next(csv.reader([header], delimiter=self._separator, skipinitialspace=True))]
        needed = REQUIRED_COLUMNS + (("x_m", "y_m") if "x_m" in names or "y_m" in names else ())
        wanted = [*COLUMNS, AVERAGED, *(kind for kind, column in self._truths.items() if column.names)]
        for name in wanted:
            if names.count(name) > 1 or (name in needed and name not in names):
                problem = "has more than one" if name in names else "lacks the"
                self._refuse(self._header_line_number, f"the header {problem} column {name}. It should read {HEADER}")
        self._width = len(names)
        self._column_index = {name: names.index(name) for name in wanted if name in names}
        return self._separator

    def _is_cut(self, rows: List[List[str]]) -> bool:
        """Whether the last of these rows, which ends the file without a newline, is only part of one."""
        last = self._width - 1
        if len(rows[-1]) != self._width:
            return len(rows[-1]) < self._width
        above = [cells[last] for cells in self._rows_above + rows[:-1] if len(cells) > last]
        for kind, column in self._truths.items():
            if self._column_index.get(kind) == last:  # a short name is no cut one
                return bool(rows[-1][last].strip()) and column.indices(rows[-1][last:])[0] == UNKNOWN
        return last in self._column_index.values() and seems_cut(rows[-1][last], above)

    def _tidy(self, rows: List[List[str]], last_line_number: int) -> Tuple[Sequence[int], List[List[str]]]:
        """Line numbers and rows, with the blank ones left out and every other as wide as the header."""
        width, line_numbers = self._width, range(last_line_number - len(rows) + 1, last_line_number + 1)
        if all(len(cells) == width and cells[0].strip() for cells in rows):
            return line_numbers, rows
        kept = {}
        for line_number, cells in zip(line_numbers, rows):
            if "".join(cells[width:]).strip():
                remedy = "If numbers have decimal commas, separate the cells with semicolons."
                self._refuse(line_number, f"found {len(cells)} cells under a header of {width}. {remedy}")
            if "".join(cells).strip():
                kept[line_number] = (cells + [""] * width)[:width]
        return list(kept), list(kept.values())

    def _convert(self, line_numbers: Sequence[int], rows: List[List[str]]) -> Recording:
        cells = {name: [row[index] for row in rows] for name, index in self._column_index.items()}
        averaged, time_s, *others = (
            self._numbers(name, cells[name], line_numbers) if name in cells else np.full(len(rows), np.nan)
            for name in (AVERAGED, *COLUMNS[:1], *COLUMNS[3:])
        )
        if not np.isfinite(time_s).all():
            self._refuse(
                line_numbers[np.isfinite(time_s).argmin()], "time_s is missing. Fill it in, or delete the row."
            )
        truth_m = np.stack(others[3:], axis=1)
        truth_m[~np.isfinite(truth_m).all(axis=1)] = np.nan
        anchor = self._anchors.indices(cells["anchor"])
        with np.errstate(over="ignore"):
            measured = np.stack(others[:3], axis=1).astype(np.float32)
        known = anchor >= 0
        self._kept_count += int(known.sum())
        self._skipped_count += int((~known).sum())
        reports = Reports(
            time_s, self._tags(cells["tag"], line_numbers), anchor, measured, np.nan_to_num(averaged) != 0
        )
        floor, zone = (
            column.indices(cells[kind]) if kind in cells else UNKNOWN for kind, column in self._truths.items()
        )
        return Recording.of(reports, truth_m, floor if len(self._names.floors) > 1 else 0, zone).take(known)

    def _numbers(self, name: str, cells: Sequence[str], line_numbers: Sequence[int]) -> np.ndarray:
        values = {}
        decimal_comma = "," if self._separator != "," else "."
        for cell in dict.fromkeys(cells):  # most columns hold few different values
            try:
                values[cell] = float(cell.replace(decimal_comma, ".").replace("\u2212", "-").strip() or "nan")
            except ValueError:
                time_s = unix_time_s(cell.strip()) if name == "time_s" else None
                if time_s is None:
                    self._refuse(line_numbers[cells.index(cell)], _not_a_number(name, cell))
                values[cell] = time_s
        return np.fromiter(map(values.__getitem__, cells), float, len(cells))

    def _tags(self, cells: Sequence[str], line_numbers: Sequence[int]) -> np.ndarray:
        ids = {}
        for cell in dict.fromkeys(cells):
            try:
                ids[cell] = canonical_id(cell).encode()
            except ValueError as error:
                self._refuse(
                    line_numbers[cells.index(cell)],
                    f"tag: {error}, found {cell[:60]!r}. In a spreadsheet, format this column as text.",
                )
        return np.array(list(map(ids.__getitem__, cells)), TAG_ID)
