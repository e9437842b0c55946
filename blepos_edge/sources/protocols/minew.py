"""The `minew` protocol: a Minew G1 gateway, which publishes a JSON array of all that it has lately heard."""

import functools
import json
import math
import re
from typing import Any, Dict, List, Optional

from blepos_edge.data.recording_format import unix_time_s
from blepos_edge.sources.network.broker import broker_protocol
from blepos_edge.sources.network.format import (
    MALFORMED,
    Format,
    News,
    Reading,
    address_of,
    and_below,
    ibeacon_ids,
    parsed,
    rssi_of,
)

UPLOAD_S = 1.0
BATCH_S = 1.5  # as long as an upload can seem, with stamps in whole seconds
_GATEWAY_IN_TOPIC = re.compile(r"gw/([0-9A-Fa-f]{12})/")
_FRACTION = re.compile(r"(?<=:\d\d)\.\d+")


class Minew(Format):
    max_bytes = 1_000_000
    heartbeat_s = UPLOAD_S

    def filters(self, topic: Optional[str]) -> List[str]:
        return [and_below(topic)] if topic else ["/gw/+/status"]

    def read(self, topic: str, payload: bytes) -> List[News]:
        entries = parsed(payload)
        if not isinstance(entries, list):
            raise ValueError("no array")
        in_topic = _GATEWAY_IN_TOPIC.search(topic)
        gateway = in_topic and in_topic.group(1)
        readings = []
        bad_byte_count = 0
        for entry in entries:
            try:
                if entry.get("type") == "Gateway":
                    gateway = address_of(entry["mac"]).decode()
                else:
                    readings.append(_reading(entry))
            except MALFORMED:
                bad_byte_count += len(json.dumps(entry))
        return [News(gateway or None, readings, heartbeat=True, bad_byte_count=bad_byte_count)]


def _reading(entry: Dict[str, Any]) -> Reading:
    return Reading(
        address=address_of(entry["mac"]),
        measured=rssi_of(entry["rssi"]),
        advertisement=bytes.fromhex(entry.get("rawData") or ""),
        ids=ibeacon_ids(entry, ("ibeaconUuid", "ibeaconMajor", "ibeaconMinor")) if "ibeaconUuid" in entry else (),
        clock_s=_clock_s(str(entry.get("timestamp"))),
    )


def _clock_s(timestamp: str) -> float:
    """An upload has few different seconds, so each is parsed once."""
    fraction = _FRACTION.search(timestamp)
    if not fraction:
        return _whole_s(timestamp[:40])
    return _whole_s(timestamp[: fraction.start()][:40] + timestamp[fraction.end() :][:6]) + float(fraction.group())


@functools.lru_cache(256)
def _whole_s(timestamp: str) -> float:
    time_s = unix_time_s(timestamp)
    return math.nan if time_s is None else time_s


PROTOCOL = broker_protocol(
    "minew", Minew, batch_s=BATCH_S, idle_hint="Check its filters for RSSI, addresses and names, and its format"
)
