"""The file of a recording that is being written. Whatever ends the program, the rows that were appended stay whole."""

import collections
import contextlib
import gzip
import logging
import os
import shutil
import zlib
from pathlib import Path
from typing import Any, Callable, Deque, Iterator, Optional, Sequence

from blepos_edge.base.errors import UserError
from blepos_edge.base.files import free_name_beside, refuse_non_file, replacing
from blepos_edge.data.recording import Names, Recording
from blepos_edge.data.recording_format import (
    AVERAGED,
    CUT_CONTEXT_ROWS,
    TRUTH_CELL,
    as_text,
    header_of,
    is_compressed,
    seems_cut,
)
from blepos_edge.data.recording_reader import load_recording

log = logging.getLogger(__name__)

BLOCK_BYTES = 1 << 20


class RecordingFile:
    """Every call waits for the disk. An existing file is continued, and `earlier` is what it held.

    zoned, averaged: it needs that column, which is added to a file that lacks it. One that has it keeps it in any case.
    """

    def __init__(self, path: Path, names: Names, zoned: bool, averaged: bool) -> None:
        self.path = path
        self._open()
        first_line = next(self._lines(0), "").strip() if self.size() else header_of(names, zoned, averaged)
        self.zoned = first_line.endswith(",zone")
        self.averaged = AVERAGED in first_line
        self.header = header_of(names, self.zoned, self.averaged)
        self.earlier: Optional[Recording] = load_recording(path, names) if self._prepare() else None
        if zoned > self.zoned or averaged > self.averaged:
            self._add_columns(names, zoned or self.zoned, averaged or self.averaged)

    def close(self) -> None:
        self._file.close()

    def size(self) -> int:
        """A place between two rows, from which `rewrite` can begin."""
        return self._file.seek(0, os.SEEK_END)

    def append(self, text: str) -> None:
        data, size = self._pack(text), self.size()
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
        self._keep_a_name()

    def rewrite(self, start: int, change: Callable[[str], str]) -> None:
        """Put each line from byte `start` on through `change`, in a copy that then takes the file's place."""
        self._keep_a_name()
        with replacing(self.path) as draft:
            for at in range(0, start, BLOCK_BYTES):
                draft.write(os.pread(self._file.fileno(), min(BLOCK_BYTES, start - at), at))
            with contextlib.ExitStack() as stack:
                out: Any = draft
                if is_compressed(self.path):
                    out = stack.enter_context(gzip.GzipFile("", "wb", 6, draft))
                out.writelines(change(line).encode() for line in self._lines(start))
        self._file.close()
        self._open()

    def _open(self) -> None:
        refuse_non_file(self.path)
        try:
            self._file = self.path.open("a+b", buffering=0)
        except OSError as error:
            raise UserError(
                f"{self.path}: cannot write it: {error.strerror}. Choose a folder that exists and is writable."
            ) from error

    def _keep_a_name(self) -> None:
        """Once an editor has replaced the file, or it was removed, the rows would go where nobody can open them."""
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(self.path.stat(), os.fstat(self._file.fileno())):
                return
        rescued = free_name_beside(self.path, "rescued")
        with replacing(rescued, copy_of=Path(f"/proc/self/fd/{self._file.fileno()}")) as draft, self._file:
            self._file.seek(0)
            shutil.copyfileobj(self._file, draft)
        log.warning("%s was replaced or removed meanwhile. The whole recording goes on in %s", self.path, rescued)
        self.path = rescued
        self._open()

    def _prepare(self) -> bool:
        """Make the file ready for more rows, and return whether it has any."""
        if not self.size():
            self.append(self.header + "\n")
            return False
        lines = self._lines(0)
        ending: Deque[str] = collections.deque([next(lines, "")], CUT_CONTEXT_ROWS + 1)
        if ending[0].strip() != self.header:
            raise UserError(
                f"{self.path}: it does not begin with {self.header}, so it cannot be continued. Choose another file."
            )
        row_count = 0
        for line in lines:
            ending.append(line)
            row_count += bool(line.strip())
        if not ending[-1].endswith("\n"):  # cut off by a power failure, or saved by an editor
            cut = self._is_cut(ending.pop(), ending)
            row_count -= cut
            self.rewrite(
                0, lambda line: line if line.endswith(("\n", "\r")) else "" if cut or not line else line + "\n"
            )
        return row_count > 0

    def _add_columns(self, names: Names, zoned: bool, averaged: bool) -> None:
        header = header_of(names, zoned, averaged)

        def widened(line: str) -> str:
            if line.strip() in (self.header, ""):
                return header + "\n" if line.strip() else line
            cells = line.rstrip("\r\n").split(",")
            cells[TRUTH_CELL:TRUTH_CELL] = [""] * (averaged > self.averaged)
            return ",".join(cells) + "," * (zoned > self.zoned) + "\n"

        self.rewrite(0, widened)
        self.header = header
        self.zoned = zoned
        self.averaged = averaged

    def _is_cut(self, line: str, lines_above: Sequence[str]) -> bool:
        cells = line.split(",")
        above = [other.split(",")[-1] for other in lines_above if other.strip() != self.header]
        cut = bool(line.strip()) and (len(cells) < len(self.header.split(",")) or seems_cut(cells[-1], above))
        if cut:
            log.warning("%s: its last line looks cut off, and is left out: %s", self.path, line[:200])
        return cut

    def _lines(self, start: int) -> Iterator[str]:
        """The lines from byte `start` on. The last is without a newline if the file was cut off."""
        try:
            with open(os.dup(self._file.fileno()), "rb") as raw:
                raw.seek(start)
                yield from as_text(raw, self.path)
        except EOFError:
            yield ""
        except (OSError, UnicodeDecodeError, zlib.error) as error:
            raise UserError(
                f"{self.path}: it is no recording that can be continued ({error}). Choose another file."
            ) from error

    def _pack(self, text: str) -> bytes:
        """Members of a gzip file can follow each other."""
        return gzip.compress(text.encode()) if is_compressed(self.path) else text.encode()
