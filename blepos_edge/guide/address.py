"""How a phone finds this machine: its addresses on the network, and a QR code for a terminal."""

import contextlib
import fcntl
import io
import socket
import struct
from pathlib import Path
from typing import List

import segno

SIOCGIFADDR = 0x8915  # from linux/sockios.h
BLACK_AND_WHITE, PLAIN = "\033[97;40m", "\033[0m"


def own_addresses() -> List[str]:
    """Those of IPv4, with that of the default route first. A phone may not resolve the machine's name."""
    try:
        routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    except OSError:
        return []
    routes.sort(key=lambda route: (int(route[1], 16) != 0, int(route[6])))  # by destination, and then by metric
    addresses = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as asker:
        for interface in dict.fromkeys(route[0] for route in routes):
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(asker.fileno(), SIOCGIFADDR, struct.pack("256s", interface.encode()))
                addresses.append(socket.inet_ntoa(answer[20:24]))
    return addresses


def qr_code(url: str, encoding: str, on_terminal: bool) -> str:
    """In half blocks, which stand for the light modules; or in coloured spaces where there are no such characters."""
    code = segno.make_qr(url)
    text = io.StringIO()
    has_blocks = encoding.lower().startswith("utf")
    code.terminal(out=text, compact=has_blocks, border=2)
    if has_blocks and on_terminal:  # whatever the terminal's own colours are
        return "".join(f"{BLACK_AND_WHITE}{line}{PLAIN}\n" for line in text.getvalue().splitlines())
    return text.getvalue()
