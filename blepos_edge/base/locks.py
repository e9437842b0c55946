"""Keeping a second process away from a file."""

import contextlib
import errno
import hashlib
import os
import socket
from pathlib import Path
from typing import Iterator, List

from blepos_edge.base.errors import UserError


@contextlib.contextmanager
def holding(path: Path, refusal: str) -> Iterator[None]:
    """Hold a file's name until the block ends, or the process does. Raises UserError(refusal) if another holds it.

    A lock on the file itself would be lost when an editor replaces it. So the lock is a name in Linux's abstract socket
    namespace, which needs no writable folder and leaves nothing behind. The socket never listens.
    """
    with contextlib.ExitStack() as held:
        for name in _lock_names(path):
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
    try:
        sockets = Path("/proc/net/unix").read_bytes()
    except OSError:
        return False
    return any(f"@{name}".encode() in sockets for name in _lock_names(path))


def _lock_names(path: Path) -> List[str]:
    as_named = os.path.join(os.path.realpath(str(path.parent)), path.name)  # an editor may replace a link, too
    names = sorted({as_named, os.path.realpath(str(path))})
    return ["blepos-edge/" + hashlib.sha256(os.fsencode(name)).hexdigest() for name in names]
