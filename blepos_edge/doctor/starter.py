"""A first site file, from the serial ports that are plugged in."""

import json
import os
from pathlib import Path
from typing import List, NamedTuple

from serial.tools import list_ports

_PROTOCOL_OF_VENDOR = {
    0x0403: "ublox",
    0x1546: "ublox",
    0x1366: "silabs",
    0x0451: "ti-host-test",
    0x1915: "hci",
    0x2FE3: "hci",
}
_ANGLES_OF_PROTOCOL = {"ublox": "direct", "silabs": "polar"}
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
    for number, port in enumerate(ports or [FoundPort("/dev/ttyUSB0", "an example; plug the receivers in", "ublox")]):
        position_m, yaw_deg = _WALLS[number % len(_WALLS)]
        lines += ["", "[[anchor]]", f'id = "anchor{number + 1}"', f"position_m = {position_m}  # x, y, and height"]
        if port.protocol in _ANGLES_OF_PROTOCOL:
            lines += [f'angles = "{_ANGLES_OF_PROTOCOL[port.protocol]}"']
            lines += [
                f"yaw_deg = {yaw_deg}  # where it faces, counter-clockwise from +x",
                "pitch_deg = 0  # -90 faces the floor",
            ]
        lines += ["", f"[[receiver]]  # {' '.join(port.description.split())}", f"port = {json.dumps(port.name)}"]
        lines += [
            f'protocol = "{port.protocol}"  # a guess: ublox, silabs, ti-host-test, hci or text',
            f'anchor = "anchor{number + 1}"',
        ]
    return "\n".join([*lines, "", "# `blepos doctor site.toml` prints the [[tag]] lines of the tags that it hears."])
