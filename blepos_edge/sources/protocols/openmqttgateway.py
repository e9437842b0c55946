"""The `openmqttgateway` protocol: OpenMQTTGateway or Theengs Gateway, which publish a JSON object for each reading."""

import re
from typing import Any, Dict, List, Optional

from blepos_edge.sources.identity import MANUFACTURER_DATA, SERVICE_DATA, beacon_ids
from blepos_edge.sources.network.broker import broker_protocol
from blepos_edge.sources.network.format import (
    Format,
    News,
    Reading,
    address_of,
    and_below,
    ibeacon_ids,
    parsed,
    rssi_of,
    status_of,
)

ENDINGS = ("BTtoMQTT/#", "LWT", "SYStoMQTT")
_TOPIC = re.compile(r"(?P<root>(.*/)?(?P<gateway>[^/]+))/(?P<kind>BTtoMQTT|LWT|SYStoMQTT)(/|$)")
_OTHER_TOPICS = re.compile(r"/(commands|version|\w+toMQTT)(/|$)")


class OpenMqttGateway(Format):
    heartbeat_s = 120.0

    def filters(self, topic: Optional[str]) -> List[str]:
        usual = _TOPIC.match(topic or "home/+/BTtoMQTT")
        return [f"{usual.group('root')}/{ending}" for ending in ENDINGS] if usual else [and_below(str(topic))]

    def read(self, topic: str, payload: bytes) -> List[News]:
        usual = _TOPIC.match(topic)
        if not usual:
            return [] if _OTHER_TOPICS.search(topic) else [News(None, _readings(parsed(payload)))]
        gateway, kind = usual.group("gateway", "kind")
        if kind == "LWT":
            online = status_of(payload)
            return [] if online is None else [News(gateway, online=online)]
        if kind == "SYStoMQTT":
            return [News(gateway, heartbeat=True)]
        return [News(gateway, _readings(parsed(payload)))]


def _readings(keys: Dict[str, Any]) -> List[Reading]:
    if "rssi" not in keys.keys():  # a sensor's values alone, or the gateway's settings
        return []
    address = address_of(keys["mac"] if "mac" in keys else keys["id"])
    ids = ibeacon_ids(keys, ("uuid", "major", "minor")) or beacon_ids(_advertisement(keys))
    return [Reading(address, rssi_of(keys["rssi"]), ids=ids)]


def _advertisement(keys: Dict[str, Any]) -> bytes:
    """As much of it as `pubadvdata` gives."""
    values = {MANUFACTURER_DATA: bytes.fromhex(keys.get("manufacturerdata", ""))}
    if str(keys.get("servicedatauuid")).lower().endswith("feaa"):
        values[SERVICE_DATA] = b"\xaa\xfe" + bytes.fromhex(keys.get("servicedata", ""))
    return b"".join(bytes([len(value) + 1, kind]) + value for kind, value in values.items() if 0 < len(value) < 255)


PROTOCOL = broker_protocol(
    "openmqttgateway",
    OpenMqttGateway,
    idle_hint="As it ships, it scans about once a minute, and leaves out changing addresses",
    advice="As it ships, a gateway pauses for 55 s between scans. To follow movement, set its interval to 100",
)
