"""Simulated nodes and gateways on a broker. As with the boards, their messages are spelt out here from the makers' own.

Each publishes below its receiver's `topic`, which stands for the start of the maker's default.
"""

import collections
import json
import math
import re
import statistics
import time
from typing import Any, Deque, Dict, Iterator, List, Optional, Sequence, Tuple, Type

from blepos_edge.simulation.boards import Board, advertise
from blepos_edge.site import Receiver


def message(topic: str, payload: Any) -> bytes:
    """A message as a frame. A payload that is not text becomes JSON."""
    text = payload if isinstance(payload, str) else json.dumps(payload, separators=(",", ":"))
    return f"{topic}\t{text}\0".encode()


def messages_in(frames: bytes) -> Iterator[Tuple[str, bytes]]:
    for frame in frames.split(b"\0")[:-1]:
        topic, _, payload = frame.partition(b"\t")
        yield topic.decode(), payload


def trimmed_mean(values: Sequence[float]) -> float:
    """Without those beyond 1.5 interquartile ranges, as ESPresense 4 takes it."""
    ordered = sorted(values)
    low, high = ordered[len(ordered) // 4], ordered[len(ordered) * 3 // 4]
    kept = [value for value in ordered if low - 1.5 * (high - low) <= value <= high + 1.5 * (high - low)]
    return math.fsum(kept) / len(kept)


def _mac(tag_id: str) -> str:
    return advertise(tag_id)[0][::-1].hex()


def _ibeacon(tag_id: str) -> Optional[Tuple[str, int, int]]:
    parts = tag_id.split("-")
    return ("".join(parts[:5]), int(parts[5]), int(parts[6])) if len(parts) == 7 else None


class Node(Board):
    heartbeat_s = math.inf

    def __init__(self, receiver: Receiver, serial_number: int) -> None:
        super().__init__(receiver, serial_number)
        self.name = str(receiver.options["node"])
        self.root = str(receiver.options["topic"])
        self._beat_s = -math.inf

    @property
    def status_topic(self) -> Optional[str]:
        return None

    def heartbeat(self) -> bytes:
        return b""

    def tick(self, now_s: float) -> bytes:
        if now_s < self._beat_s + self.heartbeat_s:
            return b""
        self._beat_s = now_s
        return self.heartbeat()


class EspresenseNode(Node):
    """Version 3 passes each packet on. Version 4 sends the mean of the last 15 s, once in each `skip_s`."""

    heartbeat_s = 15.0
    version = 3
    skip_s = 1.0

    def __init__(self, receiver: Receiver, serial_number: int) -> None:
        super().__init__(receiver, serial_number)
        self._packets: Dict[str, Deque[Tuple[float, float]]] = collections.defaultdict(
            lambda: collections.deque(maxlen=200)
        )
        self._slot: Dict[str, float] = {}

    @property
    def status_topic(self) -> str:
        return f"{self.root}/rooms/{self.name}/status"

    def heartbeat(self) -> bytes:
        return message(f"{self.root}/rooms/{self.name}/telemetry", {"ip": "192.0.2.1", "uptime": 30, "rssi": -40})

    def frame(self, time_s: float, tag_id: str, measured: Sequence[float]) -> bytes:
        given_id = f"iBeacon:{tag_id}" if _ibeacon(tag_id) else tag_id
        if tag_id.count("-") == 1 and len(tag_id) == 33:
            given_id = f"eddy:{tag_id[:10]}{tag_id[8:]}"
        level = (
            self._mean(time_s, tag_id, measured[0]) if self.version >= 4 else {"rssi": round(measured[0]), "raw": 2.5}
        )
        if not level:
            return b""
        keys = {"mac": _mac(tag_id), "id": given_id, "rssi@1m": -59, **level, "distance": 2.5, "int": 300}
        return message(f"{self.root}/devices/{given_id}/{self.name}", keys)

    def _mean(self, time_s: float, tag_id: str, rssi_dbm: float) -> Dict[str, float]:
        packets = self._packets[tag_id]
        packets.append((time_s, rssi_dbm))
        slot = time_s // self.skip_s
        if self._slot.get(tag_id) == slot:
            return {}
        self._slot[tag_id] = slot
        levels_dbm = [level_dbm for heard_s, level_dbm in packets if 0 <= time_s - heard_s <= 15]
        mean_dbm = trimmed_mean(levels_dbm)
        return {"rssi": round(mean_dbm, 2), "rxAdj": 0, "rssiVar": round(statistics.pvariance(levels_dbm), 2)}


class Uploader(Node):
    """A gateway that gathers its entries, and uploads them together."""

    heartbeat_s = 1.0
    EPOCH_S = 1_500_000_000  # its clock was never set

    def __init__(self, receiver: Receiver, serial_number: int) -> None:
        super().__init__(receiver, serial_number)
        self.mac = re.sub("[-:]", "", self.name).upper()
        self._entries: List[bytes] = []

    def emit(self, frames: List[bytes]) -> bytes:
        self._entries += frames * self.scanning
        return b""

    def take_entries(self) -> List[str]:
        entries, self._entries = self._entries, []
        return [entry.decode() for entry in entries]


class MinewGateway(Uploader):
    def frame(self, time_s: float, tag_id: str, measured: Sequence[float]) -> bytes:
        keys = {"timestamp": self._stamp(time_s), "mac": _mac(tag_id).upper(), "rssi": round(measured[0])}
        ibeacon = _ibeacon(tag_id)
        if ibeacon:
            keys.update(
                type="iBeacon", ibeaconUuid=ibeacon[0].upper(), ibeaconMajor=ibeacon[1], ibeaconMinor=ibeacon[2]
            )
        else:
            keys.update(type="Unknown", rawData=advertise(tag_id)[1].hex().upper())
        return json.dumps(keys).encode()

    def heartbeat(self) -> bytes:
        own = json.dumps({"type": "Gateway", "mac": self.mac, "gatewayLoad": 0.1})
        return message(f"{self.root}/gw/{self.mac.lower()}/status", f"[{','.join([own, *self.take_entries()[::-1]])}]")

    def _stamp(self, time_s: float) -> str:
        whole_s, milliseconds = divmod(round((self.EPOCH_S + time_s) * 1000), 1000)
        return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(whole_s)) + f".{milliseconds:03d}Z"


class IngicsGateway(Uploader):
    def frame(self, time_s: float, tag_id: str, measured: Sequence[float]) -> bytes:
        data = advertise(tag_id)[1].hex()
        return (
            f"$GPRP,{_mac(tag_id)},{self.mac},{round(measured[0])},{data},{self.EPOCH_S + time_s:.3f}".upper().encode()
        )

    def heartbeat(self) -> bytes:
        lines = self.take_entries() or [f"$HBRP,{self.mac},{self.mac},-127,00000000"]
        return message(self.root, "".join(f"{line}\r\n" for line in lines))


class OpenMqttNode(Node):
    heartbeat_s = 120.0

    @property
    def status_topic(self) -> str:
        return self.root.replace("/BTtoMQTT", "/LWT")

    def heartbeat(self) -> bytes:
        return message(self.root.replace("/BTtoMQTT", "/SYStoMQTT"), {"uptime": 30, "rssi": -40})

    def frame(self, time_s: float, tag_id: str, measured: Sequence[float]) -> bytes:
        mac = _mac(tag_id).upper()
        keys = {"id": ":".join(re.findall("..", mac)), "mac_type": 1, "rssi": round(measured[0])}
        ibeacon = _ibeacon(tag_id)
        if ibeacon:
            keys.update(model="iBeacon", uuid=ibeacon[0], major=ibeacon[1], minor=ibeacon[2], txpower=-59)
        _, eddystone, service_data = advertise(tag_id)[1].partition(b"\x16\xaa\xfe")
        if eddystone:
            keys.update(servicedata=service_data.hex(), servicedatauuid="0xfeaa")
        return message(f"{self.root}/{mac}", keys)


class SilabsHost(Node):
    def frame(self, time_s: float, tag_id: str, measured: Sequence[float]) -> bytes:
        locator = self.name if self.name.startswith("ble-") else f"ble-pd-{self.name.replace(':', '').upper()}"
        keys = {"azimuth": measured[1], "azimuth_stdev": 5, "elevation": measured[2], "elevation_stdev": 5}
        keys.update(distance=3, distance_stdev=0, sequence=int(time_s * 50) % 65536)
        return message(f"{self.root}/angle/{locator}/ble-pd-{_mac(tag_id).upper()}", json.dumps(keys, indent="\t"))


NODES: Dict[str, Type[Node]] = {
    "espresense": EspresenseNode,
    "minew": MinewGateway,
    "ingics": IngicsGateway,
    "openmqttgateway": OpenMqttNode,
    "silabs-mqtt": SilabsHost,
}
