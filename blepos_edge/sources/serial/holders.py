"""Who else has a port open."""

import contextlib
import os
from pathlib import Path
from typing import List


def holders(port: str) -> List[str]:
    """The other processes that have a port open, as far as this user may see them."""
    device, found = os.path.realpath(port), []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            opened = [os.path.realpath(str(fd)) for fd in (process / "fd").iterdir()]
            # The other end of a pseudo-terminal is no rival.
            if (
                device in opened
                and int(process.name) != os.getpid()
                and not any(name.endswith("/ptmx") for name in opened)
            ):
                command = (process / "cmdline").read_bytes().replace(b"\0", b" ").decode(errors="replace").strip()
                found.append(f"process {process.name} ({command[:100]})")
    return found
