"""Opening a serial device or a TCP connection, and saying why that failed. Both can block."""

import contextlib
import errno
import os
import socket
import termios
import threading
import urllib.parse
from typing import Iterator, NamedTuple, Tuple

import serial

TCP = "socket://"
MAX_OPENING = 16  # devices that are opened at one time
OPENING_FILES = 5 * MAX_OPENING  # which pyserial holds meanwhile
_opening = threading.BoundedSemaphore(MAX_OPENING)

CONNECT_LIMIT_S = 3.0
TCP_USER_TIMEOUT = 18  # in Linux; some builds of Python 3.6 lack the name
_KEEP_ALIVE = {  # A peer that has lost power says nothing. These notice that after 9 s.
    socket.TCP_KEEPIDLE: 3,
    socket.TCP_KEEPINTVL: 2,
    socket.TCP_KEEPCNT: 3,
    TCP_USER_TIMEOUT: 9000,  # for bytes that are not acknowledged, during which no keep-alive is sent
}

HELD = "another program holds it. Stop that program; for the service: sudo systemctl stop blepos-edge"
_REMEDIES = {
    errno.ENOENT: "there is no such port. Plug the receiver in, and check its name under /dev/serial/by-id",
    errno.EACCES: "permission denied. Add the user to the group dialout, and log in again",
    errno.EBUSY: HELD,
    errno.EAGAIN: HELD,
}
_NETWORK_REMEDY = "Check its power, its network, and the address and port"


class Wiring(NamedTuple):
    baud: int  # 0 for a receiver that has no serial line
    flow_control: bool
    dtr_rts: bool  # whether those two lines are asserted


def host_and_port(url: str) -> Tuple[str, int]:
    """Raises ValueError."""
    parts = urllib.parse.urlsplit(url)
    return str(parts.hostname), int(parts.port or 0)


@contextlib.contextmanager
def connected(url: str) -> Iterator[int]:
    """The descriptor of a connection."""
    with socket.create_connection(host_and_port(url), CONNECT_LIMIT_S) as connection:
        connection.setblocking(False)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in {**_KEEP_ALIVE, socket.TCP_NODELAY: 1}.items():
            connection.setsockopt(socket.IPPROTO_TCP, option, value)
        yield connection.fileno()


@contextlib.contextmanager
def opened(name: str, wiring: Wiring) -> Iterator[int]:
    """The descriptor of a device, which is all that stays open.

    pyserial keeps four more for each device. With 256 ports, the broker's socket would then get a number above 1,023,
    which paho's select() cannot take.
    """
    device = serial.Serial(baudrate=wiring.baud, rtscts=wiring.flow_control, timeout=0, exclusive=True)
    device.dtr = device.rts = wiring.dtr_rts
    device.port = name
    with _opening, device:
        fd = os.dup(device.fileno())  # the settings and the lock stay with the copy
    try:
        yield fd
    finally:
        with contextlib.suppress(termios.error):
            termios.tcflush(fd, termios.TCOFLUSH)  # or closing would wait 30 s for a board that holds CTS low
        os.close(fd)


def why_closed(name: str, error: Exception) -> str:
    if name.startswith(TCP):
        return f"cannot connect ({getattr(error, 'strerror', None) or error}). {_NETWORK_REMEDY}"
    otherwise = f"{error}. Check the port's name, and that it is a serial port"
    return _REMEDIES.get(getattr(error, "errno", 0), otherwise)


def why_gone(name: str) -> str:
    return f"the connection was lost. {_NETWORK_REMEDY}" if name.startswith(TCP) else "it went away. Check the cable"
