"""The two framings of ESPHome's native API, and as much of protobuf as its messages need.

Plain: 00, the payload's length and the message's id as varints, and the payload.
Noise: 01, a big-endian length, and a body. After the handshake, that is the id, the length and the payload, encrypted.
"""

import abc
import struct
import warnings
from typing import Any, Dict, NamedTuple, Optional, Tuple

from blepos_edge.base.jit import formula

PLAIN, NOISE = 0, 1  # a frame's first byte
MAX_PAYLOAD_BYTES = 65535
VARINT, FIXED_64, BYTES, FIXED_32 = 0, 1, 2, 5  # protobuf's wire types
BROKEN = -1  # in the place of an offset

NOT_ESPHOME = 'it does not speak the API of ESPHome. Check the port, which is usually 6053, and protocol = "esphome"'


class Refused(Exception):
    """The connection is of no further use. Its text has the remedy."""


class Message(NamedTuple):
    id: int
    payload: bytes


@formula
def read_varint(data: Any, at: int, end: int) -> Tuple[int, int]:
    """The value, and the offset after it."""
    value = shift = 0
    while at < end and shift < 64:
        byte = int(data[at])
        value |= (byte & 0x7F) << shift
        at += 1
        if byte < 0x80:
            return value, at
        shift += 7
    return 0, BROKEN


@formula
def read_field(data: Any, at: int, end: int) -> Tuple[int, int, int]:
    """A field's key, its value or else its length in bytes, and the offset after it."""
    key, at = read_varint(data, at, end)
    if at == BROKEN:
        return 0, 0, BROKEN
    wire_type = key & 7
    if wire_type == FIXED_64 or wire_type == FIXED_32:
        value = 8 if wire_type == FIXED_64 else 4
    elif wire_type == VARINT or wire_type == BYTES:
        value, at = read_varint(data, at, end)
    else:
        return 0, 0, BROKEN
    if wire_type == VARINT or at == BROKEN:
        return key, value, at
    return key, value, at + value if 0 <= value <= end - at else BROKEN


def numbers_in(payload: bytes) -> Dict[int, int]:
    """The fields that are whole numbers, by their own numbers. One that is 0 is never sent."""
    found = {}
    at = 0
    while 0 <= at < len(payload):
        key, value, at = read_field(payload, at, len(payload))
        if key & 7 == VARINT:
            found[key >> 3] = value
    return found


class Framing(abc.ABC):
    ready = True  # whether messages can be sent

    def greeting(self) -> bytes:
        return b""

    @abc.abstractmethod
    def pack(self, message: Message) -> bytes:
        """Its id and its length must be under 128."""

    @abc.abstractmethod
    def unpack(self, buffer: bytes, at: int) -> Tuple[Optional[Message], int]:
        """The frame at `at`, if it holds a message, and the offset after it; `at` if it is unfinished."""


class PlainFraming(Framing):
    def pack(self, message: Message) -> bytes:
        return bytes([PLAIN, len(message.payload), message.id]) + message.payload

    def unpack(self, buffer: bytes, at: int) -> Tuple[Optional[Message], int]:
        if buffer[at] == NOISE:
            raise Refused("it wants encryption. Put its api encryption key into a file, and name that as key_file")
        size, start = read_varint(buffer, at + 1, len(buffer))
        message_id, start = read_varint(buffer, start, len(buffer)) if start != BROKEN else (0, BROKEN)
        if buffer[at] != PLAIN or size > MAX_PAYLOAD_BYTES or (start == BROKEN and len(buffer) - at > 20):
            raise Refused(NOT_ESPHOME)
        if start == BROKEN or start + size > len(buffer):
            return None, at
        return Message(message_id, buffer[start : start + size]), start + size


class NoiseFraming(Framing):
    _HEADER = struct.Struct(">BH")
    _INNER_HEADER = struct.Struct(">HH")

    def __init__(self, key: bytes) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Python 3.* is no longer supported")
            from noise.connection import NoiseConnection
        from cryptography.exceptions import InvalidTag
        from noise.exceptions import NoiseInvalidMessage, NoiseValueError

        self._failures = (InvalidTag, NoiseInvalidMessage, NoiseValueError, ValueError, struct.error)
        self._noise = NoiseConnection.from_name(b"Noise_NNpsk0_25519_ChaChaPoly_SHA256")
        self._noise.set_as_initiator()
        self._noise.set_psks(key)
        self._noise.set_prologue(b"NoiseAPIInit\0\0")
        self._noise.start_handshake()
        self._has_named_itself = False
        self.ready = False

    def greeting(self) -> bytes:
        return self._framed(b"") + self._framed(b"\0" + bytes(self._noise.write_message()))

    def pack(self, message: Message) -> bytes:
        header = self._INNER_HEADER.pack(message.id, len(message.payload))
        return self._framed(self._noise.encrypt(header + message.payload))

    def unpack(self, buffer: bytes, at: int) -> Tuple[Optional[Message], int]:
        if buffer[at] != NOISE:
            raise Refused("it has no encryption key. Remove key_file" if buffer[at] == PLAIN else NOT_ESPHOME)
        start = at + self._HEADER.size
        end = start + int.from_bytes(buffer[at + 1 : start], "big")
        if end > len(buffer):
            return None, at
        try:
            return self._take(buffer[start:end]), end
        except self._failures:
            raise Refused("a frame from it could not be decrypted. Check key_file, and its network") from None

    def _take(self, body: bytes) -> Optional[Message]:
        if self.ready:
            plain = self._noise.decrypt(body)
            return Message(self._INNER_HEADER.unpack_from(plain)[0], plain[self._INNER_HEADER.size :])
        if not self._has_named_itself and b"Handshake" not in body[1:10]:
            self._has_named_itself = True
        elif body.startswith(b"\0"):
            self._noise.read_message(body[1:])
            self.ready = True
        else:
            raise Refused("it refused the encryption key. Copy its api encryption key into key_file")
        return None

    def _framed(self, body: bytes) -> bytes:
        return self._HEADER.pack(NOISE, len(body)) + body
