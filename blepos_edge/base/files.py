"""Writing a file so that a crash leaves the old one or the new one, never half of either, and no new reader."""

import contextlib
import itertools
import logging
import os
import shlex
import stat
from pathlib import Path
from typing import IO, Iterator, Optional

from blepos_edge.base.errors import UserError

log = logging.getLogger(__name__)

OTHER_READERS = stat.S_IRGRP | stat.S_IROTH


def refuse_non_file(path: Path) -> None:
    if os.path.exists(str(path)) and not path.is_file():
        raise UserError(f"{path}: this is a folder, a pipe or a device. Give the name of a file to write.")


@contextlib.contextmanager
def replacing(path: Path, copy_of: Optional[Path] = None, private: bool = False) -> Iterator[IO[bytes]]:
    """Open a draft that takes the place of `path` once the block has ended well. It keeps the file's owner and mode.

    copy_of: a file whose content goes into this one. Whoever may not read that may not read this either.
    private: a new file is for its owner alone.
    """
    refuse_non_file(path)
    target = Path(os.path.realpath(str(path)))
    draft = target.with_name(f".{target.name}.{os.getpid()}.draft")
    try:
        old = target.stat() if target.exists() else None
        source = copy_of.stat() if copy_of else None
        with contextlib.suppress(FileNotFoundError):
            draft.unlink()  # left by a killed process that had this id
        mode = 0o600 if old or source or private else 0o666  # private until it has its rights
        with open(os.open(str(draft), os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            _give_rights(file.fileno(), old, source)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
        if old and source and old.st_mode & OTHER_READERS & ~target.stat().st_mode:
            log.warning(
                "%s now has fewer readers, since %s is private. If a service reads it, give it back its rights "
                "before that restarts: chmod %o %s",
                *(path, copy_of, stat.S_IMODE(old.st_mode), shlex.quote(str(path))),
            )
    except OSError as error:
        raise UserError(
            f"{path}: cannot write it: {error.strerror}. Choose a folder that exists, is writable and has room."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _give_rights(descriptor: int, old: Optional[os.stat_result], source: Optional[os.stat_result]) -> None:
    """Those of the file that is replaced, or else of the source; but never a reader that either of them lacks."""
    pattern = old or source
    if not pattern:
        return
    for owner, group in ((-1, pattern.st_gid), (pattern.st_uid, -1)):
        with contextlib.suppress(OSError):  # only root may give a file away
            os.fchown(descriptor, owner, group)
    mode = stat.S_IMODE(pattern.st_mode) if old else stat.S_IRUSR | stat.S_IWUSR | pattern.st_mode & OTHER_READERS
    for limit in filter(None, (old, source)):
        if limit.st_mode & stat.S_IROTH:
            continue
        mode &= ~stat.S_IRWXO
        if limit.st_gid != os.fstat(descriptor).st_gid or not limit.st_mode & stat.S_IRGRP:
            mode &= ~stat.S_IRWXG
    with contextlib.suppress(PermissionError):  # FAT, as on a USB stick, has no modes
        os.fchmod(descriptor, mode)


def free_name_beside(path: Path, word: str) -> Path:
    """A name that is not taken, such as site-before-1.toml for site.toml and "before"."""
    stem, dot, endings = path.name.partition(".")
    names = (path.with_name(f"{stem}-{word}-{number}{dot}{endings}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(str(name)))


def state_folder() -> Path:
    """Where what must outlast a restart is kept: the service's own folder, or else the user's."""
    own = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "blepos-edge")
    return Path(os.environ.get("STATE_DIRECTORY") or own)
