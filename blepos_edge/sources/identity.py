"""Which id a tag goes by: its address, the beacon id in its advertisement, or the key behind its private address."""

import collections
import re
from typing import Dict, Iterator, List, Optional, Sequence, Tuple

import numpy as np

from blepos_edge.data.reports import TAG_ID
from blepos_edge.site import Tag, TagList

MANUFACTURER_DATA, SERVICE_DATA = 0xFF, 0x16
IBEACON = b"\x4c\x00\x02\x15"
ALTBEACON = b"\xbe\xac"  # after any company's number
EDDYSTONE_UID = b"\xaa\xfe\x00"
EDDYSTONE_TELEMETRY = b"\x16\xaa\xfe\x20"
BEACON_MARKS = (IBEACON[2:], ALTBEACON, EDDYSTONE_UID[:2])  # an advertisement with none of these is no beacon's
_has_mark = re.compile(b"|".join(map(re.escape, BEACON_MARKS))).search

NOBODY = b""  # an id that no site lists
MAX_REMEMBERED = 8192  # addresses of listed senders
AWAITED_FRAMES = 30  # of telemetry, before a beacon is taken to have no id


def structures(advertisement: bytes) -> Iterator[Tuple[int, bytes]]:
    """The type and value of each AD structure, up to the first that is empty or overruns."""
    at = 0
    while at < len(advertisement) and 0 < advertisement[at] < len(advertisement) - at:
        end = at + 1 + advertisement[at]
        yield advertisement[at + 1], advertisement[at + 2 : end]
        at = end


def ibeacon_id(uuid: str, major: int, minor: int) -> bytes:
    """uuid: 32 lower-case hex digits."""
    return f"{uuid[:8]}-{uuid[8:12]}-{uuid[12:16]}-{uuid[16:20]}-{uuid[20:]}-{major}-{minor}".encode()


def beacon_ids(advertisement: bytes) -> List[bytes]:
    """The ids in an advertisement. An Eddystone tag also goes by its instance alone, as u-blox anchors report it."""
    for kind, value in structures(advertisement) if _has_mark(advertisement) else ():
        if kind == MANUFACTURER_DATA and len(value) >= 25 and (value.startswith(IBEACON) or value[2:4] == ALTBEACON):
            return [ibeacon_id(value[4:20].hex(), value[20] << 8 | value[21], value[22] << 8 | value[23])]
        if kind == SERVICE_DATA and value.startswith(EDDYSTONE_UID) and len(value) >= 20:
            return [f"{value[4:14].hex()}-{value[14:20].hex()}".encode(), value[14:20].hex().encode()]
    return []


def address_id(wire_address: bytes) -> bytes:
    return wire_address[::-1].hex().encode()


class Identities:
    """Finds the id under which a sender is listed. A site's receivers share one, so that they all agree.

    A beacon may take turns between several kinds of frame, which a pattern would take for several tags. So it keeps the
    first beacon id under which it was listed. Nothing is remembered of a sender that is not listed.
    """

    def __init__(self, tags: TagList) -> None:
        self.remembered: "collections.OrderedDict[bytes, bytes]" = collections.OrderedDict()  # ids by address
        self._awaited: Dict[bytes, int] = {}
        self.follow(tags)

    def follow(self, tags: TagList) -> None:
        """Take up a list of tags."""
        self.tags = tags
        keyed = [tag for tag in tags if tag.irk]
        self._resolver = Resolver(keyed) if keyed else None
        self._id_of_name = {tag_id: tag_id for tag_id in tags.by_id}
        for tag in keyed:
            for key in _both_orders(tag):
                self._id_of_name[b"irk:" + key.hex().encode()] = tag.id.encode()
        self._has_patterns = len(tags) > len(tags.by_id)
        for address in [address for address, tag_id in self.remembered.items() if not tags.find(tag_id)]:
            del self.remembered[address]

    def of_advertisement(self, address: bytes, advertisement: bytes) -> bytes:
        """address: as an id."""
        if self._has_patterns and EDDYSTONE_TELEMETRY in advertisement and self._awaits_id(address):
            return NOBODY
        return self.choose(address, beacon_ids(advertisement))

    def choose(self, address: bytes, ids: Sequence[bytes], name: bytes = NOBODY) -> bytes:
        """An exact entry goes before a pattern, and a beacon id before the address.

        name: one more id, which only an exact entry takes. It may be irk: and a key in hex.
        """
        if name in self._id_of_name:
            return self._id_of_name[name]
        for tag_id in ids:
            if tag_id in self.tags.by_id:
                return self._remember(address, tag_id)
        if not self._has_patterns or address in self.tags.by_id:
            return address
        earlier = self.remembered.get(address)
        matched = next(filter(self.tags.find, ids), None)
        if not matched:
            return earlier if earlier and self.tags.find(address) else address
        if earlier and earlier.count(b"-") != matched.count(b"-") and self._rank(earlier) <= self._rank(matched):
            return earlier  # that of its other kind of frame
        resolved = np.array([address], TAG_ID) if self._resolver else None
        if resolved is not None:
            self.resolve(resolved)
            matched = matched if resolved[0] == address else bytes(resolved[0])
        return self._remember(address, matched)

    def resolve(self, ids: np.ndarray) -> None:
        """Replace the private addresses of tags that have a key with those tags' ids, in place."""
        if self._resolver:
            self._resolver.resolve(ids)

    def _rank(self, tag_id: bytes) -> int:
        entry = self.tags.find(tag_id)
        return self.tags.patterns.index(entry) if entry in self.tags.patterns else -1

    def _remember(self, address: bytes, tag_id: bytes) -> bytes:
        if self._has_patterns and address:
            self.remembered[address] = tag_id
            self.remembered.move_to_end(address)
            if len(self.remembered) > MAX_REMEMBERED:
                self.remembered.popitem(last=False)
        return tag_id

    def _awaits_id(self, address: bytes) -> bool:
        """A beacon that sends telemetry has its id in another frame."""
        if address in self.remembered or address in self.tags.by_id or not self.tags.find(address):
            return False
        if len(self._awaited) > MAX_REMEMBERED:
            self._awaited.clear()
        self._awaited[address] = self._awaited.get(address, 0) + 1
        return self._awaited[address] <= AWAITED_FRAMES


def _both_orders(tag: Tag) -> List[bytes]:
    """Tools disagree on the byte order of a key."""
    return [tag.irk, tag.irk[::-1]] if tag.irk else []


class Resolver:
    """Replaces the resolvable private addresses of tags that have an identity resolving key with those tags' ids.

    Nothing is remembered of any address.
    """

    def __init__(self, tags: Sequence[Tag]) -> None:
        from Crypto.Cipher import AES

        self._ciphers = [(tag.id.encode(), AES.new(key, AES.MODE_ECB)) for tag in tags for key in _both_orders(tag)]

    def resolve(self, ids: np.ndarray) -> None:
        """In place."""
        addresses = list(filter(None, map(_private_address, set(ids.tolist()))))
        blocks = b"".join(bytes(13) + address[:3] for address in addresses)
        hashes = np.frombuffer(b"".join(address[3:] for address in addresses), np.uint8).reshape(-1, 3)
        for tag_id, cipher in self._ciphers if addresses else ():
            expected = np.frombuffer(cipher.encrypt(blocks), np.uint8).reshape(-1, 16)[:, 13:]
            for index in np.flatnonzero((expected == hashes).all(axis=1)):
                ids[ids == addresses[index].hex().encode()] = tag_id


def _private_address(tag_id: bytes) -> Optional[bytes]:
    """The bytes of an id that is an address whose top two bits are 01."""
    try:
        return bytes.fromhex(tag_id.decode()) if len(tag_id) == 12 and tag_id[0] in b"4567" else None
    except ValueError:
        return None
