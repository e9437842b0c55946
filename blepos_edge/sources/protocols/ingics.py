"""The `ingics` protocol: an INGICS iGS01 or iGS03 gateway. Its lines come bare, or in JSON as text or as objects.

$GPRP,<tag>,<gateway>,<rssi>,<advertisement in hex>[,<Unix time>]
"""

import collections
import json
import math
from typing import Any, Dict, List, Optional, Tuple

from blepos_edge.sources.network.broker import broker_protocol
from blepos_edge.sources.network.format import (
    MALFORMED,
    Format,
    News,
    Reading,
    address_of,
    and_below,
    number_of,
    parsed,
    rssi_of,
)

READINGS = ("$GPRP", "$RSPR", "$LRAD", "$LRSR", "$1MAD", "$1MSR")
HEARTBEAT = "$HBRP"
BATCH_S = 1.5  # as long as a second's batch can seem, with stamps in whole seconds

Entry = Tuple[bytes, Optional[Reading], bool]  # the gateway, its reading, and whether it is a heartbeat


class Ingics(Format):
    max_bytes = 1_000_000
    heartbeat_s = 60.0

    def filters(self, topic: Optional[str]) -> List[str]:
        return [and_below(topic or "#")]

    def read(self, topic: str, payload: bytes) -> List[News]:
        entries = list(parsed(payload)["data"]) if payload.lstrip().startswith(b"{") else payload.decode().split()
        readings: Dict[bytes, List[Reading]] = collections.defaultdict(list)
        has_heartbeat = False
        bad_byte_count = 0
        for entry in entries:
            try:
                gateway, reading, is_heartbeat = _of_line(entry) if isinstance(entry, str) else _of_object(entry)
            except MALFORMED:
                bad_byte_count += len(json.dumps(entry))
                continue
            readings[gateway] += [reading] if reading else []
            has_heartbeat |= is_heartbeat
        if not readings:
            raise ValueError("no entry of a gateway")
        return [
            News(gateway.decode(), own, has_heartbeat, bad_byte_count=0 if number else bad_byte_count)
            for number, (gateway, own) in enumerate(readings.items())
        ]


def _of_line(line: str) -> Entry:
    kind, tag, gateway, rssi, advertisement, *rest = line.strip().split(",")
    if not kind.startswith("$"):
        raise ValueError("no line of a gateway")
    if kind not in READINGS:
        return address_of(gateway), None, kind == HEARTBEAT
    clock_s = number_of(float(rest[0])) if rest else math.nan
    reading = Reading(address_of(tag), rssi_of(int(rssi)), bytes.fromhex(advertisement), clock_s=clock_s)
    return address_of(gateway), reading, False


def _of_object(keys: Dict[str, Any]) -> Entry:
    gateway = address_of(keys["gw"] if "gw" in keys else keys["reader"])
    if keys.get("type") in ("HEARTBEAT", "GPS"):
        return gateway, None, keys["type"] == "HEARTBEAT"
    advertisement = bytes.fromhex(keys.get("raw_data") or "")
    clock_s = number_of(keys["ts"]) if "ts" in keys else math.nan
    return gateway, Reading(address_of(keys["tag"]), rssi_of(keys["rssi"]), advertisement, clock_s=clock_s), False


PROTOCOL = broker_protocol(
    "ingics", Ingics, needs_topic=True, batch_s=BATCH_S, idle_hint="Check its filters for RSSI, addresses and payloads"
)
