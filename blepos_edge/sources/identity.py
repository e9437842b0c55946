"""Which id a tag goes by: its address, the beacon id in its advertisement, or the key behind its private address."""

from typing import Iterator, List, Optional, Sequence, Tuple

import numpy as np

from blepos_edge.site import Tag, TagList

MANUFACTURER_DATA, SERVICE_DATA = 0xFF, 0x16
IBEACON = b"\x4c\x00\x02\x15"
EDDYSTONE_UID = b"\xaa\xfe\x00"


def structures(advertisement: bytes) -> Iterator[Tuple[int, bytes]]:
    """The type and value of each AD structure, up to the first that is empty or overruns."""
    at = 0
    while at < len(advertisement) and 0 < advertisement[at] < len(advertisement) - at:
        end = at + 1 + advertisement[at]
        yield advertisement[at + 1], advertisement[at + 2 : end]
        at = end


def beacon_ids(advertisement: bytes) -> List[str]:
    """The ids in an advertisement. An Eddystone tag also goes by its instance alone, as u-blox anchors report it."""
    for kind, value in structures(advertisement):
        if kind == MANUFACTURER_DATA and value.startswith(IBEACON) and len(value) >= 25:
            uuid = "-".join(value[start:end].hex() for start, end in ((4, 8), (8, 10), (10, 12), (12, 14), (14, 20)))
            return [f"{uuid}-{int.from_bytes(value[20:22], 'big')}-{int.from_bytes(value[22:24], 'big')}"]
        if kind == SERVICE_DATA and value.startswith(EDDYSTONE_UID) and len(value) >= 20:
            return [f"{value[4:14].hex()}-{value[14:20].hex()}", value[14:20].hex()]
    return []


def identify(wire_address: bytes, advertisement: bytes, wanted: TagList) -> bytes:
    """The id under which the sender is listed: an exact entry before a pattern, and a beacon id before the address."""
    ids = [text.encode() for text in (*beacon_ids(advertisement), wire_address[::-1].hex())]
    listed = [tag_id for tag_id in ids if tag_id in wanted.by_id] or [
        tag_id for tag_id in ids[:-1] if wanted.find(tag_id)
    ]
    return listed[0] if listed else ids[-1]


class Resolver:
    """Replaces the resolvable private addresses of tags that have an identity resolving key with those tags' ids.

    Nothing is remembered of any address. Tools disagree on the byte order of a key, so both are tried.
    """

    def __init__(self, tags: Sequence[Tag]) -> None:
        from Crypto.Cipher import AES

        self._ciphers = [
            (tag.id.encode(), AES.new(key, AES.MODE_ECB)) for tag in tags if tag.irk for key in (tag.irk, tag.irk[::-1])
        ]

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
