"""The `espresense` protocol: ESP32 nodes with ESPresense 3 or 4, which publish a JSON object for each reading.

A topic or an id can be a phone's identity resolving key. It is compared with the site's keys, and goes nowhere else.
"""

import contextlib
import re
from typing import Dict, List, Optional, Sequence, Set, Tuple

from blepos_edge.data.reports import listed_id
from blepos_edge.sources.identity import NOBODY
from blepos_edge.sources.network.broker import broker_protocol
from blepos_edge.sources.network.format import Format, News, Reading, address_of, parsed, rssi_of, status_of

MAX_NAMES = 4096  # of aliases, and of nodes
BEACONS = ("ibeacon", "altbeacon", "eddy")
MODELS = ("apple", "md", "sd", "ad", "name", "msft", "exp", "smarttag")  # kinds of id that like devices share
NODES_UUID = "e5ca1ade-f007-ba11-0000-000000000000"  # of the iBeacon that every node sends

_OWN_LEVELS = re.compile(r"/(devices|rooms)(/.*)?$|/#?$")
_DOUBLED_BYTE = re.compile(r"^(eddy:[0-9a-f]{8})([0-9a-f]{2})\2(?=[0-9a-f]{10}-)")  # the firmware prints it twice
_could_be_a_key = re.compile(r"[0-9a-f]{32}").search


class Espresense(Format):
    heartbeat_s = 15.0

    def __init__(self) -> None:
        self._beacon_of_alias: Dict[str, str] = {}
        self._using_devices: Set[str] = set()  # the nodes that publish there; version 3 may repeat that under rooms

    def filters(self, topic: Optional[str]) -> List[str]:
        root = _OWN_LEVELS.sub("", topic or "espresense")
        endings = ("devices/+/+", "rooms/+", "rooms/+/status", "rooms/+/telemetry", "settings/+/config")
        return [f"{root}/{ending}" for ending in endings]

    def read(self, topic: str, payload: bytes) -> List[News]:
        kind, middle, last = ("/" + topic).split("/")[-3:]
        if kind == "devices":
            if len(self._using_devices) < MAX_NAMES:
                self._using_devices.add(last)
            return [News(last, self._readings(payload))]
        if kind == "settings":
            self._note_alias(middle, payload)
            return []
        if middle == "rooms":
            return [News(last, () if last in self._using_devices else self._readings(payload))]
        if last == "status":
            online = status_of(payload)
            return [] if online is None else [News(middle, online=online)]
        return [News(middle, heartbeat=True)]

    def _readings(self, payload: bytes) -> List[Reading]:
        keys = parsed(payload)
        mac, given_id = keys["mac"], keys["id"]
        address, ids, name = _identify(address_of(mac), self._beacon_of_alias.get(given_id, given_id))
        if given_id in self._beacon_of_alias:
            name = _spelt(given_id)
        if "rssi" not in keys:  # version 4 leaves it out while it has no mean
            return []
        return [Reading(address, rssi_of(keys["rssi"]), b"", ids, name, averaged="rxAdj" in keys)]

    def _note_alias(self, original: str, payload: bytes) -> None:
        """An alias hides a beacon's id. Behind any other, the address still tells."""
        if payload and original.lower().partition(":")[0] in BEACONS and len(self._beacon_of_alias) < MAX_NAMES:
            self._beacon_of_alias[str(parsed(payload).get("id", original))[:100]] = original[:100]


def _spelt(given_id: str) -> bytes:
    with contextlib.suppress(ValueError):
        return listed_id(given_id).encode()
    return NOBODY


def _identify(address: bytes, given_id: str) -> Tuple[bytes, Sequence[bytes], bytes]:
    """The arguments for `Identities.choose`."""
    lowered = given_id.lower()
    if lowered.encode().endswith(address):
        return address, (), NOBODY if len(lowered) == len(address) else _spelt(given_id)
    kind = lowered.partition(":")[0]
    if kind == "irk":
        return address, (), lowered.encode()
    if kind == "node" or NODES_UUID in lowered:  # another node, which is no tag
        return NOBODY, (), _spelt(given_id)
    if kind in BEACONS:
        beacon_id = _spelt(_DOUBLED_BYTE.sub(r"\1\2", lowered))
        return address, [beacon_id, beacon_id[-12:]] if kind == "eddy" else [beacon_id], NOBODY
    if kind in MODELS or _could_be_a_key(lowered):
        return address, (), _spelt(given_id)
    return address, [_spelt(given_id)], NOBODY  # an alias


PROTOCOL = broker_protocol(
    "espresense",
    Espresense,
    gives_any_id=True,
    may_average=True,
    idle_hint="It sends only tags within its max_distance, and no changing address that it cannot name",
    advice="As it ships, a node reports every 5 s and only within 16 m. Set skip_ms to 1000, and max_distance to 0",
)
