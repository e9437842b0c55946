"""Writing a file so that a crash leaves the old one or the new one, never half of either."""

import contextlib
import os
from pathlib import Path
from typing import IO, Iterator

from blepos_edge.errors import UserError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a draft that takes the place of `path` once the block has ended well."""
    target = Path(os.path.realpath(str(path)))
    if target.exists() and not target.is_file():
        raise UserError(f"{path}: this is a folder or a device. Give the name of a file to write.")
    draft = target.with_name(f".{target.name}.{os.getpid()}.draft")
    try:
        with draft.open("wb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise UserError(
            f"{path}: cannot write it: {error.strerror}. Choose a folder that exists, is writable and has room."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def refuse_overwrite(out: Path, *inputs: Path) -> None:
    """Stop a command from writing its result over one of the files that it reads."""
    if any(os.path.realpath(str(out)) == os.path.realpath(str(path)) for path in inputs):
        raise UserError(f"{out}: this is also an input, and would be lost. Choose another name for the output.")
