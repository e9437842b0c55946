"""A first site file, from the serial ports that are plugged in."""

import json
import os
from pathlib import Path
from typing import List, NamedTuple

from serial.tools import list_ports

from blepos_edge.sources.protocols.registry import PROTOCOLS

_PROTOCOL_OF_VENDOR = {vendor: name for name, protocol in PROTOCOLS.items() for vendor in protocol.usb_vendors}
_WALLS = [([0, 2.5, 2.3], 0), ([4, 0, 2.3], 90), ([8, 2.5, 2.3], 180), ([4, 5, 2.3], 270)]  # a place, and its yaw


class FoundPort(NamedTuple):
    name: str
    description: str
    protocol: str  # a guess from the maker of its USB bridge


def find_ports() -> List[FoundPort]:
    """The USB serial ports, each by a name that stays the same when it is plugged in again."""
    links = [*Path("/dev/serial/by-path").glob("*"), *Path("/dev/serial/by-id").glob("*")]
    stable = {os.path.realpath(str(link)): str(link) for link in links}
    return [
        FoundPort(
            stable.get(port.device, port.device),
            f"{port.device}: {port.description}",
            _PROTOCOL_OF_VENDOR.get(port.vid, "text"),
        )
        for port in sorted(list_ports.comports())
        if port.vid
    ]


def starter_site(ports: List[FoundPort]) -> str:
    lines = [f"# {len(ports)} USB serial ports were found. Correct every value below, and run: blepos doctor site.toml"]
    lines += [
        "",
        "[site]",
        'name = "lab"',
        "outline_m = [[0, 0], [8, 0], [8, 5], [0, 5]]  # the corners; x right, y up",
    ]
    lines += ["tag_height_m = 1.2"]
    known = ", ".join(name for name, protocol in PROTOCOLS.items() if "baud" in protocol.keys)
    for number, port in enumerate(ports or [FoundPort("/dev/ttyUSB0", "an example; plug the receivers in", "ublox")]):
        position_m, yaw_deg = _WALLS[number % len(_WALLS)]
        lines += ["", "[[anchor]]", f'id = "anchor{number + 1}"', f"position_m = {position_m}  # x, y, and height"]
        protocol = PROTOCOLS[port.protocol]
        if protocol.angles and protocol.usb_vendors:  # of a protocol that is only the last guess, nothing is known
            lines += [f'angles = "{protocol.angles[0]}"']
            lines += [
                f"yaw_deg = {yaw_deg}  # where it faces, counter-clockwise from +x",
                "pitch_deg = 0  # -90 faces the floor",
            ]
        lines += ["", f"[[receiver]]  # {' '.join(port.description.split())}", f"port = {json.dumps(port.name)}"]
        lines += [
            f'protocol = "{port.protocol}"  # a guess; one of {known}',
            f'anchor = "anchor{number + 1}"',
        ]
    lines += [
        "",
        "# `blepos doctor site.toml` prints the lines of the tags that it hears, and of the nodes on the broker.",
    ]
    return "\n".join(lines)
