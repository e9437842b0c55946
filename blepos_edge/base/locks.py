"""Keeping a second process away from a file."""

import contextlib
import errno
import hashlib
import os
import socket
from pathlib import Path
from typing import Iterator, List, Optional

from blepos_edge.base.errors import UserError


@contextlib.contextmanager
def holding(path: Path, refusal: str) -> Iterator[None]:
    """Hold a file's name until the block ends, or the process does. Raises UserError(refusal) if another holds it.

    A lock on the file itself would be lost when an editor replaces it. So the lock is a name in Linux's abstract socket
    namespace, which needs no writable folder and leaves nothing behind. The socket never listens.
    """
    with contextlib.ExitStack() as held:
        for name in lock_names(path):
            lock = held.enter_context(socket.socket(socket.AF_UNIX))
            try:
                lock.bind("\0" + name)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                raise UserError(f"{path}: {refusal}") from error
        yield


def is_held(path: Path) -> bool:
    """Whether some process of any user holds it. Trying the lock itself could turn that process away as it starts."""
    return bool(_lock_inodes(path))


def holder_of(path: Path) -> Optional[int]:
    """The id of the process that holds it, if this user may see that."""
    targets = {f"socket:[{inode}]" for inode in _lock_inodes(path)}
    for process in Path("/proc").glob("[0-9]*") if targets else ():
        with contextlib.suppress(OSError):
            if targets.intersection(os.path.basename(os.path.realpath(str(fd))) for fd in (process / "fd").iterdir()):
                return int(process.name)
    return None


def _lock_inodes(path: Path) -> List[int]:
    try:
        rows = [line.split() for line in Path("/proc/net/unix").read_bytes().splitlines()]
    except OSError:
        return []
    names = [f"@{name}".encode() for name in lock_names(path)]
    return [int(row[-2]) for row in rows if row and row[-1] in names]


def lock_names(path: Path) -> List[str]:
    as_named = os.path.join(os.path.realpath(str(path.parent)), path.name)  # an editor may replace a link, too
    names = sorted({as_named, os.path.realpath(str(path))})
    return ["blepos-edge/" + hashlib.sha256(os.fsencode(name)).hexdigest() for name in names]
