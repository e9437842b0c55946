"""Asking the daemon to reload, and hearing how that went. SIGHUP asks, and a datagram answers whoever waits for one."""

import contextlib
import json
import os
import signal
import socket
from pathlib import Path
from typing import Optional

from blepos_edge.base.errors import UserError
from blepos_edge.base.locks import holder_of, is_held, lock_names


def _address(site_path: Path) -> str:
    return f"\0{lock_names(site_path)[0]}/reload"


def ask_for_reload(site_path: Path) -> Optional[str]:
    """Waits for the outcome, and returns why nothing was changed; or None."""
    process_id = holder_of(site_path)
    if not process_id:
        why = "it runs as another user. Use sudo" if is_held(site_path) else "no daemon runs with this site file"
        raise UserError(f"{site_path}: {why}.")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as answers:
        try:
            answers.bind(_address(site_path))
            os.kill(process_id, signal.SIGHUP)
        except OSError as error:
            raise UserError(f"{site_path}: cannot ask ({error.strerror}). Is another reload under way?") from error
        answers.settimeout(0.5)
        while is_held(site_path):
            with contextlib.suppress(socket.timeout):
                return json.loads(answers.recv(65536).decode())
    return "the daemon has ended meanwhile"


def tell_outcome(site_path: Path, problem: Optional[str]) -> None:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as telling:
        telling.sendto(json.dumps(problem).encode(), socket.MSG_DONTWAIT, _address(site_path))
