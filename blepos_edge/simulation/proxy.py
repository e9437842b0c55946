"""A simulated ESPHome Bluetooth proxy. The tests prove it with aioesphomeapi, the maker's own client."""

import base64
import struct
import warnings
from typing import Any, Iterator, List, Sequence, Tuple

from blepos_edge.simulation.boards import Board, advertise
from blepos_edge.site import Receiver

BATCH_SIZE = 16
PROXY_FLAGS = 0x01 | 0x20 | 0x40  # passive scanning, raw advertisements and the scanner's state


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value)


def _bytes(field: int, value: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(value)) + value


class EsphomeProxy(Board):
    """With a key_file, it demands that key. While `scanning` is false, it is as if another client had subscribed."""

    def __init__(self, receiver: Receiver, serial_number: int) -> None:
        super().__init__(receiver, serial_number)
        key_file = receiver.options.get("key_file")
        self.key = base64.b64decode(key_file.read_text()) if key_file else None
        self.name = f"proxy{serial_number}".encode()
        self.subscription_count = 0
        self.reboot()

    def reboot(self) -> bytes:
        """Also what a new connection does."""
        self._pending = b""
        self._noise: Any = None
        self._subscribed = False
        return b""

    def frame(self, time_s: float, tag_id: str, measured: Sequence[float]) -> bytes:
        address, data = advertise(tag_id)
        zigzag = -2 * round(measured[0]) - 1
        return _bytes(
            1, _number(1, int.from_bytes(address, "little")) + _number(2, zigzag) + _number(3, 1) + _bytes(4, data)
        )

    def emit(self, frames: List[bytes]) -> bytes:
        starts = range(0, len(frames) if self.scanning and self._subscribed else 0, BATCH_SIZE)
        return b"".join(self._pack(93, b"".join(frames[start : start + BATCH_SIZE])) for start in starts)

    def hear(self, data: bytes) -> bytes:
        self._pending += data
        if self._pending[:1] not in (b"", b"\1" if self.key else b"\0"):
            self._pending = b""
            return self._frame(b"\1Bad indicator byte") if self.key else b"\0Bad indicator byte"
        return b"".join(self._answer(*request) for request in self._requests())

    def _requests(self) -> Iterator[Tuple[int, bytes]]:
        """A handshake's frames have the id 0. A client's ids and lengths are under 128."""
        while len(self._pending) >= 3:
            size = struct.unpack_from(">H", self._pending, 1)[0] if self.key else self._pending[1]
            if len(self._pending) < 3 + size:
                return
            frame, self._pending = self._pending[: 3 + size], self._pending[3 + size :]
            if not self.key:
                yield frame[2], frame[3:]
            elif self._noise and self._noise.handshake_finished:
                plain = self._noise.decrypt(frame[3:])
                yield plain[1], plain[4:]
            else:
                yield 0, frame[3:]

    def _answer(self, message_id: int, payload: bytes) -> bytes:
        if message_id == 0:
            return self._shake_hands(payload)
        if message_id == 1:
            return self._pack(2, _number(1, 1) + _number(2, 12) + _bytes(3, b"simulated") + _bytes(4, self.name))
        if message_id == 9:
            return self._pack(10, _bytes(2, self.name) + _bytes(4, b"2026.10.0") + _number(15, PROXY_FLAGS))
        if message_id == 66:
            self._subscribed = payload == _number(1, 1)
            self.subscription_count += 1
            return self._pack(126, _number(1, 2)) if self.scanning else b""
        return self._pack(message_id + 1, b"") if message_id in (5, 7) else b""

    def _shake_hands(self, body: bytes) -> bytes:
        if not body:
            return self._frame(b"\1" + self.name + b"\0")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            from cryptography.exceptions import InvalidTag
            from noise.connection import NoiseConnection

        self._noise = NoiseConnection.from_name(b"Noise_NNpsk0_25519_ChaChaPoly_SHA256")
        self._noise.set_as_responder()
        self._noise.set_psks(self.key)
        self._noise.set_prologue(b"NoiseAPIInit\0\0")
        self._noise.start_handshake()
        try:
            self._noise.read_message(body[1:])
        except InvalidTag:
            return self._frame(b"\1Handshake MAC failure")
        return self._frame(b"\0" + bytes(self._noise.write_message()))

    def _pack(self, message_id: int, payload: bytes) -> bytes:
        if not self.key:
            return b"\0" + _varint(len(payload)) + _varint(message_id) + payload
        return self._frame(self._noise.encrypt(struct.pack(">HH", message_id, len(payload)) + payload))

    def _frame(self, body: bytes) -> bytes:
        return b"\1" + struct.pack(">H", len(body)) + body
