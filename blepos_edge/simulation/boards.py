"""Simulated receiver boards. Each answers its protocol's commands, and reports only once it has been started properly.

Their bytes are spelt out here and not taken from the decoders, so that a mistake in one shows against the other.
"""

import abc
import math
import re
import struct
import zlib
from typing import Dict, List, Sequence, Set, Tuple, Type

import numpy as np

from blepos_edge.site import Receiver


class Board(abc.ABC):
    baud = 0  # as it ships; 0 if it has no serial line

    def __init__(self, receiver: Receiver, serial_number: int) -> None:
        self.receiver, self.serial_number = receiver, serial_number
        self.scanning = True

    @abc.abstractmethod
    def frame(self, time_s: float, tag_id: str, measured: Sequence[float]) -> bytes:
        """The bytes for one report."""

    def emit(self, frames: List[bytes]) -> bytes:
        """What the board sends of these frames in its present state."""
        return b"".join(frames) if self.scanning else b""

    def hear(self, data: bytes) -> bytes:
        """Take bytes from the host, and return the answer."""
        return b""

    def reboot(self) -> bytes:
        """Forget all set-up, and return what the board sends as it boots."""
        return b"boot: rst 0x1\r\n"


class UbloxBoard(Board):
    baud = 115200

    def frame(self, time_s: float, tag_id: str, measured: Sequence[float]) -> bytes:
        rssi, azimuth, elevation = (0 if math.isnan(value) else round(value) for value in measured)
        clock_ms, board_id = (
            int(time_s * 1000) % 2**32,
            self.receiver.options.get("board_id") or f"B0A2D{self.serial_number:07X}",
        )
        fields = f'{rssi},{azimuth},{elevation},0,{clock_ms % 37},"{board_id}","",{clock_ms},{clock_ms // 20 % 65536}'
        return f"\r\n+UUDF:{tag_id.upper()[-12:]:0>12},{fields}\r\n".encode()

    def hear(self, data: bytes) -> bytes:
        return b"AT\r\r\nOK\r\n" * data.count(b"AT\r")

    def reboot(self) -> bytes:
        return b"\r\n+STARTUP\r\n"


class TextBoard(Board):
    baud = 115200

    def frame(self, time_s: float, tag_id: str, measured: Sequence[float]) -> bytes:
        cells = ["" if math.isnan(value) else f"{value:.1f}" for value in measured]
        return ",".join([tag_id, *(cells if any(cells[1:]) else cells[:1])]).encode() + b"\n"


def advertise(tag_id: str) -> Tuple[bytes, bytes]:
    """The address in wire order and the advertisement of a tag with this id."""
    flags, parts = b"\x02\x01\x06", tag_id.split("-")
    address = struct.pack("<IH", zlib.crc32(tag_id.encode()), 0xC000)
    if len(parts) == 7:
        identity = bytes.fromhex("".join(parts[:5])) + struct.pack(">HH", int(parts[5]), int(parts[6]))
        return address, flags + b"\x1a\xff\x4c\x00\x02\x15" + identity + b"\xc5"
    if len(parts) == 2:
        return address, flags + b"\x03\x03\xaa\xfe\x17\x16\xaa\xfe\x00\xee" + bytes.fromhex("".join(parts)) + b"\0\0"
    is_address = re.fullmatch("[0-9a-f]{1,12}", tag_id)
    return bytes.fromhex(tag_id.rjust(12, "0"))[::-1] if is_address else address, flags


def _rssi_byte(measured: Sequence[float]) -> bytes:
    return struct.pack("b", 127 if math.isnan(measured[0]) else round(measured[0]))


class CommandedBoard(Board):
    """A board with binary commands, each with a four-byte header."""

    baud = 115200
    length_at: int  # where the header has the length of the rest

    def __init__(self, receiver: Receiver, serial_number: int) -> None:
        super().__init__(receiver, serial_number)
        self.refuses: Dict[bytes, int] = {}  # for tests: a status to give to the commands that begin with these bytes
        self.heard: List[bytes] = []  # the commands since it last booted
        self.scanning, self._pending = False, b""

    @abc.abstractmethod
    def obey(self, command: bytes) -> bytes:
        """Carry out one command, and return the answer."""

    @abc.abstractmethod
    def answer(self, command: bytes, status: int) -> bytes:
        """The plain answer to a command."""

    def hear(self, data: bytes) -> bytes:
        self._pending, answers = self._pending + data, []
        while len(self._pending) >= 4 and len(self._pending) >= 4 + self._pending[self.length_at]:
            size = 4 + self._pending[self.length_at]
            command, self._pending = self._pending[:size], self._pending[size:]
            refusals = [status for start, status in self.refuses.items() if command.startswith(start)]
            answers.append(self.answer(command, refusals[0]) if refusals else self.obey(command))
            if not refusals and command not in self.heard:
                self.heard.append(command)
        return b"".join(answers)

    def reboot(self) -> bytes:
        self.scanning, self.heard = False, []
        return b""

    def has_heard(self, *beginnings: str) -> bool:
        return all(any(command.startswith(bytes.fromhex(start)) for command in self.heard) for start in beginnings)


class HciBoard(CommandedBoard):
    """Every second one knows only legacy scanning. None has a public address, and only every fourth the Coded PHY."""

    baud = 1_000_000
    length_at = 3
    _own_address_type = 0

    @property
    def extended(self) -> bool:
        return self.serial_number % 2 == 0

    def frame(self, time_s: float, tag_id: str, measured: Sequence[float]) -> bytes:
        (address, data), rssi = advertise(tag_id), _rssi_byte(measured)
        if self.extended:
            body = b"\x0d\x01\x10\x00\x01" + address + b"\x01\x00\xff\x7f" + rssi + bytes(9) + bytes([len(data)]) + data
        else:
            body = b"\x02\x01\x03\x01" + address + bytes([len(data)]) + data + rssi
        return b"\x04\x3e" + bytes([len(body)]) + body

    def answer(self, command: bytes, status: int) -> bytes:
        return b"\x04\x0e\x04\x01" + command[1:3] + bytes([status])

    def obey(self, command: bytes) -> bytes:
        opcode = command[1] | command[2] << 8
        set_up, enable = (0x2041, 0x2042) if self.extended else (0x200B, 0x200C)
        if opcode not in (0x0C03, 0x0C01, 0x2001, 0x2005, set_up, enable):
            return b"\x04\x0f\x04\x01\x01" + command[1:3]
        if opcode == set_up and self.scanning:
            return self.answer(command, 0x0C)
        if opcode == 0x2041 and command[6] != 1 and (self.serial_number % 4 or len(command) != 17):
            return self.answer(command, 0x11)
        if opcode == set_up:
            self._own_address_type = command[4 if self.extended else 9]
        if opcode == enable and not (self.has_heard("01 05 20") and self._own_address_type == 1):
            return self.answer(command, 0x12)
        if opcode == 0x0C03:
            self.reboot()
        if opcode == enable:  # with its events masked or its duplicate filter on, it would report next to nothing
            masks = "01 01 0C 08 00 80 00 00 00 00 00 20", "01 01 20 08 02 10"
            self.scanning = command[4:6] == b"\x01\x00" and self.has_heard(*masks, struct.pack("<BH", 1, set_up).hex())
        return self.answer(command, 0)


class TiHostTestBoard(CommandedBoard):
    length_at = 3

    def frame(self, time_s: float, tag_id: str, measured: Sequence[float]) -> bytes:
        address, data = advertise(tag_id)
        record = b"\x10\x01" + address + b"\x01\x00\xff\x7f" + _rssi_byte(measured) + b"\xff" + bytes(8)
        return self._event(0x0613, 0, b"\x00\x00\x40\x00" + record + struct.pack("<H", len(data)) + data)

    def answer(self, command: bytes, status: int) -> bytes:
        return self._event(0x067F, status, command[1:3] + b"\0")

    def obey(self, command: bytes) -> bytes:
        opcode = command[1] | command[2] << 8
        if opcode == 0xFC1D:
            return self.reboot() + self._event(0x041D, 0, command[1:3])
        if opcode == 0xFE00:
            return self.answer(command, 0) + self._event(0x0600, 0, bytes(41))
        if not self.has_heard("01 00 FE 08 08"):
            return self.answer(command, 0x12)
        if opcode == 0xFE51 and not self.scanning:
            self.scanning = self.has_heard("01 55 FE 02 06 00")
            return self.answer(command, 0) + self._event(0x0613, 0, b"\x00\x00\x01\x00")
        return self.answer(command, 0x11 if opcode == 0xFE51 else 0)

    def _event(self, event: int, status: int, body: bytes) -> bytes:
        return struct.pack("<BBBHB", 4, 0xFF, 3 + len(body), event, status) + body


class SilabsBoard(CommandedBoard):
    """In connectionless mode it passes on a tag's advertisements until the host has asked for its tones."""

    length_at = 1
    NOISE = 0.05  # of the samples' amplitude
    # From the Core specification: the data channels lie between the three advertising channels. A tone of 160 us has a
    # guard of 4 us, eight reference samples 1 us apart, and then a sample in every second 1 us slot.
    DATA_CHANNELS_MHZ = [mhz for mhz in range(2404, 2480, 2) if mhz != 2426]
    SAMPLE_TIMES_US = np.array([*range(4, 12), *range(13, 160, 2)]) - 4
    PATTERNS = {  # the switching patterns that each array must be given
        "BRD4191A": bytes.fromhex(
            "28 02 03 00 01 0E 0F 0C 0D 04 05 08 18 14 15 0A 0B 06 07 16 17 10 11 13 12 09 19 1A 1B 1C 1D 1F 1E"
        ),
        "BRD4185A": bytes(range(16)),
    }

    def __init__(self, receiver: Receiver, serial_number: int) -> None:
        super().__init__(receiver, serial_number)
        self.api = 7
        self.sync_limit = 8
        self._proprietary = receiver.options.get("cte") != "connectionless"
        self._spacing_mm = receiver.options.get("spacing_mm", 36.0)
        self._synced: Set[bytes] = set()
        dual_feed = receiver.options.get("board") != "BRD4185A"
        self._rng = np.random.default_rng(serial_number)
        self._pattern = self.PATTERNS["BRD4191A" if dual_feed else "BRD4185A"]
        self._tags: List[str] = []  # a tag's place here is its sync handle
        self._sampled: Set[bytes] = set()
        self._patch_of_sample = np.full(len(self.SAMPLE_TIMES_US), 5 if dual_feed else 0)
        turn = (np.arange(len(self.SAMPLE_TIMES_US)) - 7).clip(0) % len(self._pattern)
        self._patch_of_sample[turn > 0] = ((turn - 1) // 2 if dual_feed else turn)[turn > 0]

    def frame(self, time_s: float, tag_id: str, measured: Sequence[float]) -> bytes:
        channel = int(time_s * 1000) % 37
        azimuth, elevation = np.radians(np.nan_to_num(measured[1:]))
        wavelength_mm = 299_792.458 / self.DATA_CHANNELS_MHZ[channel]
        step = 2 * np.pi * self._spacing_mm / wavelength_mm * np.cos(elevation)
        row, column = np.divmod(self._patch_of_sample, 4)
        phase = (
            step * (row * np.sin(azimuth) - column * np.cos(azimuth))
            + self._rng.uniform(-1.6, -1.2) * self.SAMPLE_TIMES_US
        )
        iq = np.column_stack([np.cos(phase), np.sin(phase)]) + self._rng.normal(0, self.NOISE, (len(phase), 2))
        tail = (
            bytes([channel])
            + _rssi_byte(measured)
            + b"\x00\x00\x01\x00\x00\xa4"
            + (90 * iq).round().astype(np.int8).tobytes()
        )
        if self._proprietary:
            return self._event("45 03", b"\0\0" + advertise(tag_id)[0] + b"\x00\x01" + tail)
        if tag_id not in self._tags:
            self._tags.append(tag_id)
        return self._event("45 01", struct.pack("<HH", 0, self._tags.index(tag_id)) + tail)

    def emit(self, frames: List[bytes]) -> bytes:
        if self._proprietary:
            return super().emit(frames * self.has_heard(self._switching("45 07", "")))
        return super().emit([frame if frame[6:8] in self._sampled else self._offer(frame[6:8]) for frame in frames])

    def reboot(self) -> bytes:
        self._sampled = set()
        self._synced = set()
        return super().reboot() + self._event("01 00", struct.pack("<H", self.api) + bytes(16))

    def answer(self, command: bytes, status: int) -> bytes:
        return b"\x20\x02" + command[2:4] + struct.pack("<H", status)

    def obey(self, command: bytes) -> bytes:
        key = command[2:4].hex()
        if key == ("011f" if self.api >= 9 else "0101"):
            return self.reboot()
        if key == "0503":
            was_scanning = self.scanning
            self.scanning = (
                self.has_heard("20 05 05 06") if self.api >= 4 else self.has_heard("20 05 05 01", "20 02 05 02")
            )
            return self.answer(command, 2 if was_scanning else 0)
        if key == ("5001" if self.api >= 7 else "4200"):
            handle = struct.pack("<H", [advertise(tag_id)[0] for tag_id in self._tags].index(command[4:10]))
            if len(self._synced - {handle}) >= self.sync_limit:
                return b"\x20\x04" + command[2:4] + b"\x1a\0\0\0"
            self._synced.add(handle)
            opened = self._event(
                "53 00" if self.api >= 7 else "42 00", handle + command[11:12] + command[4:11] + bytes(6)
            )
            return b"\x20\x04" + command[2:4] + b"\0\0" + handle + opened
        if command == bytes.fromhex(self._switching("45 03", command[4:6].hex())):
            self._sampled.add(command[4:6])
        known: Tuple[str, ...] = ("ff01", "4507", "4503", "5000" if self.api >= 7 else "4202")
        known += ("0506",) if self.api >= 4 else ("0501", "0502")
        return self.answer(command, 0 if key in known else 0x0F)

    def _switching(self, key: str, handle: str) -> str:
        payload = bytes.fromhex(handle) + bytes([1, 0, len(self._pattern)]) + self._pattern
        return f"20 {len(payload):02x} {key} {payload.hex()}"

    def _offer(self, handle: bytes) -> bytes:
        address, data = advertise(self._tags[int.from_bytes(handle, "little")])
        data += b"\x03\x03\x4a\x18"
        interval = b"\x50\0"  # 100 ms
        if self.api < 7:
            fields = b"\x83" + address + b"\x01\xff\x01\x01\x03\x7f\xc4\x0d" + interval
        else:
            fields = b"\0" + address + b"\x01\xff\xc4" + bytes(8) + b"\x03\x01\x01\x7f" + interval + bytes(2)
        return self._event("05 02" if self.api >= 7 else "05 01", fields + bytes([len(data)]) + data)

    def _event(self, key: str, payload: bytes) -> bytes:
        return b"\xa0" + bytes([len(payload)]) + bytes.fromhex(key) + payload


BOARDS: Dict[str, Type[Board]] = {
    "ublox": UbloxBoard,
    "silabs": SilabsBoard,
    "ti-host-test": TiHostTestBoard,
    "hci": HciBoard,
    "text": TextBoard,
}
