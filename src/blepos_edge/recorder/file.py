"""A recording that is being written. Whatever ends the program, the rows that were flushed stay whole."""

import contextlib
import fcntl
import gzip
import os
import zlib
from pathlib import Path
from typing import Any, Callable, Iterator, List, Optional, Sequence

import numpy as np

from blepos_edge.errors import UserError
from blepos_edge.files import replacing
from blepos_edge.recording import COLUMNS, HEADER, Recording, format_rows, join_recordings, load_recording

RESUME_GAP_S = 60.0  # long enough for every filter to start afresh


class GrowingRecording:
    """An existing file is continued, after a gap in its time. `earlier` is what it held."""

    def __init__(self, path: Path, anchor_ids: Sequence[str]) -> None:
        self.path, self._anchor_ids = path, anchor_ids
        self._compressed = path.suffix.lower() == ".gz"
        self.earlier: Optional[Recording] = None
        self.row_count = 0
        self._shift_s: Optional[float] = None  # from the receivers' clock to the file's
        self._waiting: List[Recording] = []
        self._since_mark: Optional[List[Recording]] = None
        self._mark_bytes = 0
        self._open()
        self._next_s = self._continue()

    def __enter__(self) -> "GrowingRecording":
        return self

    def __exit__(self, *_: Any) -> None:
        with self._file:
            self.flush()

    def add(self, part: Recording) -> None:
        if part.reports.size:
            self._shift_s = self._next_s - part.reports.time_s[0] if self._shift_s is None else self._shift_s
            self._waiting.append(part)
            self.row_count += part.reports.size

    def flush(self) -> None:
        parts, self._waiting = self._waiting, []
        if parts:
            self._append(self._encode(join_recordings(parts)))
            if self._since_mark is not None:
                self._since_mark += parts

    def mark(self) -> None:
        """Begin a stretch whose truth will be known only at its end."""
        self.flush()
        self._since_mark, self._mark_bytes = [], self._file.seek(0, os.SEEK_END)

    def revise(self, truth_of: Callable[[Recording], np.ndarray]) -> None:
        """Write the rows since the mark again, with their truth, into a copy that then takes the file's place."""
        self.flush()
        parts, self._since_mark = self._since_mark, None
        if parts:
            stretch = join_recordings(parts)
            self._replace(self._mark_bytes, self._encode(stretch._replace(truth_m=truth_of(stretch))))

    def _open(self) -> None:
        try:
            self._file = self.path.open("a+b", buffering=0)
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise UserError(
                f"{self.path}: another `blepos record` is writing it. Stop that, or choose another file."
            ) from error
        except OSError as error:
            raise UserError(
                f"{self.path}: cannot write it: {error.strerror}. Choose a folder that exists and is writable."
            ) from error

    def _continue(self) -> float:
        """Make the file ready for more rows, and return the time of the next one."""
        lines = list(self._lines())
        if not lines and not self._file.seek(0, os.SEEK_END):
            self._append(self._pack(HEADER + "\n"))
            return 0.0
        if not lines or lines[0].strip() != HEADER:
            raise UserError(
                f"{self.path}: it does not begin with {HEADER}, so it cannot be continued. Choose another file."
            )
        if not lines[-1].endswith("\n"):  # cut off by a power failure, or saved by an editor
            lines[-1] = lines[-1] + "\n" if lines[-1].count(",") == len(COLUMNS) - 1 else ""
            self._replace(0, self._pack("".join(lines)))
        if not "".join(lines[1:]).strip():
            return 0.0
        self.earlier = load_recording(self.path, self._anchor_ids)
        return float(self.earlier.reports.time_s[-1]) + RESUME_GAP_S

    def _lines(self) -> Iterator[str]:
        """Its lines; the last is without a newline if the file was cut off."""
        opener: Any = gzip.open if self._compressed else open
        try:
            with opener(str(self.path), "rt", encoding="utf-8-sig", newline="") as file:
                yield from file
        except EOFError:
            yield ""
        except (OSError, UnicodeDecodeError, zlib.error) as error:
            raise UserError(
                f"{self.path}: it is no recording that can be continued ({error}). Choose another file."
            ) from error

    def _encode(self, part: Recording) -> bytes:
        shifted = part.reports._replace(time_s=part.reports.time_s + (self._shift_s or 0.0))
        return self._pack(format_rows(part._replace(reports=shifted), self._anchor_ids))

    def _pack(self, text: str) -> bytes:
        return gzip.compress(text.encode()) if self._compressed else text.encode()  # gzip members can follow each other

    def _append(self, data: bytes) -> None:
        size = self._file.seek(0, os.SEEK_END)
        try:
            while data:
                data = data[self._file.write(data) :]
            os.fsync(self._file.fileno())
        except OSError as error:
            with contextlib.suppress(OSError):
                self._file.truncate(size)
            raise UserError(
                f"{self.path}: cannot write more: {error.strerror}. The rows so far are safe; make room to go on."
            ) from error

    def _replace(self, kept_bytes: int, ending: bytes) -> None:
        with replacing(self.path) as draft:
            draft.write(os.pread(self._file.fileno(), kept_bytes, 0) + ending)
        self._file.close()
        self._open()
