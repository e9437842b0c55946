"""What a protocol on the broker is: a topic and a payload in; and news of the nodes behind them out."""

import abc
import json
import math
import re
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

from blepos_edge.sources.identity import NOBODY, Identities, ibeacon_id

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)  # what `read` may raise

_is_address = re.compile(r"[0-9a-f]{12}").fullmatch
_is_uuid = re.compile(r"[0-9a-f]{32}").fullmatch
_decode = json.JSONDecoder().decode


class Reading(NamedTuple):
    """What a node heard of one sender. It gives either the advertisement, or the ids that it has found in that."""

    address: bytes  # as an id
    measured: Tuple[float, float, float]
    advertisement: bytes = b""
    ids: Sequence[bytes] = ()  # these two are as in `Identities.choose`
    name: bytes = NOBODY
    clock_s: float = math.nan
    averaged: bool = False

    def sender(self, identities: Identities) -> bytes:
        if self.advertisement:
            return identities.of_advertisement(self.address, self.advertisement)
        return identities.choose(self.address, self.ids, self.name)


class News(NamedTuple):
    """What a message says of one node."""

    node: Optional[str]  # None if only its topic can tell
    readings: Sequence[Reading] = ()
    heartbeat: bool = False  # whether it is of a kind that the node sends regularly, with or without tags in range
    online: Optional[bool] = None  # its status, which the broker retains
    bad_byte_count: int = 0  # of entries that could not be read


class Format(abc.ABC):
    """One serves all the receivers of its protocol. It does no I/O, and holds a bounded number of bytes."""

    max_bytes = 4096  # of a payload
    heartbeat_s = 0.0  # the usual time between two; 0 if its nodes send none

    @abc.abstractmethod
    def filters(self, topic: Optional[str]) -> List[str]:
        """What to subscribe to, for a receiver's `topic` or for none."""

    @abc.abstractmethod
    def read(self, topic: str, payload: bytes) -> List[News]:
        """Raises one of MALFORMED. No error is ever shown, as a topic or a payload may hold a secret."""


def and_below(topic: str) -> str:
    return topic if topic.endswith("#") else topic.rstrip("/") + "/#"


def node_key(name: str) -> str:
    """The one spelling of a node's name or address."""
    name = re.sub(r"^ble-(pd|sr)-", "", name.strip().lower())
    digits = re.sub(r"[-:]", "", name)
    return digits if _is_address(digits) else name.replace(" ", "_")


def parsed(payload: bytes) -> Any:
    return _decode(payload.decode())


def address_of(text: str) -> bytes:
    digits = text.replace(":", "").lower()
    if not _is_address(digits):
        raise ValueError("no address")
    return digits.encode()


def number_of(value: Any) -> float:
    if type(value) not in (int, float) or not math.isfinite(value):
        raise ValueError("no number")
    return float(value)


def rssi_of(value: Any) -> Tuple[float, float, float]:
    return number_of(value), math.nan, math.nan


def ibeacon_ids(keys: Dict[str, Any], names: Tuple[str, str, str]) -> List[bytes]:
    """The id of an iBeacon that a gateway has decoded. names: its keys for the UUID, the major and the minor."""
    if not all(name in keys for name in names):
        return []
    uuid, major, minor = (keys[name] for name in names)
    uuid = uuid.replace("-", "").lower()
    if not _is_uuid(uuid) or not 0 <= int(major) <= 0xFFFF or not 0 <= int(minor) <= 0xFFFF:
        raise ValueError("no iBeacon")
    return [ibeacon_id(uuid, int(major), int(minor))]


def status_of(payload: bytes) -> Optional[bool]:
    """An empty payload only clears the topic."""
    return {b"online": True, b"offline": False, b"": None}[payload.strip().lower()]
