"""The `hci` protocol: a standard Bluetooth controller on a UART (H4), such as an nRF52 with Zephyr or an ESP32."""

import collections
import struct
from typing import List, NamedTuple, Optional, Tuple

from blepos_edge.site import Receiver, TagList
from blepos_edge.sources.identity import identify
from blepos_edge.sources.serial.decoder import Row
from blepos_edge.sources.serial.framed import (
    NOT_A_FRAME,
    RESET_LIMIT_S,
    UNFINISHED,
    Conversation,
    FramedDecoder,
    Request,
    insist,
    rssi_alone,
)
from blepos_edge.sources.serial.source import serial_protocol

COMMAND, EVENT = 0x01, 0x04
COMMAND_COMPLETE, COMMAND_STATUS, HARDWARE_ERROR, LE_EVENT = 0x0E, 0x0F, 0x10, 0x3E
LEGACY_REPORTS, EXTENDED_REPORTS = 0x02, 0x0D

ANONYMOUS = 0xFF  # an address type
MORE_FOLLOWS = 1  # in bits 5 and 6 of an extended report's type
MAX_UNFINISHED, MAX_ADVERTISEMENT_BYTES = 32, 1650

NO_SET = 0xFF  # the set id of a legacy advertisement
REPORTS_AT = 5  # in an LE event, after its subevent and its count of reports

# A report up to its data, from the Core specification, Vol 4 E, 7.7.65.2 and 7.7.65.13.
LEGACY_HEADER = struct.Struct("<x B 6s B")  # address type, address, the data's length; the RSSI follows the data
LEGACY_RSSI = struct.Struct("b")
EXTENDED_HEADER = struct.Struct("<H B 6s 2x B x b 9x B")  # type bits, address type, address, set id, RSSI, length


class Record(NamedTuple):
    """One advertisement, or a fragment of one."""

    type_bits: int
    address_type: int
    address: bytes
    set_id: int
    rssi_dbm: int
    data: bytes


def command(name: str, opcode: int, parameters: str = "") -> Request:
    """An H4 command, whose answer is known by its opcode. `parameters` are hex."""
    data = bytes.fromhex(parameters)
    return Request(name, struct.pack("<BHB", COMMAND, opcode, len(data)) + data, opcode)


RESET = command("reset", 0x0C03)._replace(limit_s=RESET_LIMIT_S)
EVENT_MASKS = (
    command("send LE events", 0x0C01, "00 80 00 00 00 00 00 20"),
    command("send advertising reports", 0x2001, "02 10 00 00 00 00 00 00"),
)
# Each pair sets a passive scan of 60 ms in every 60 ms, and then starts it with the duplicate filter off.
EXTENDED_SCAN = (
    command("set up a scan", 0x2041, "00 00 01 00 60 00 60 00"),
    command("scan", 0x2042, "01 00 00 00 00 00"),
)
LEGACY_SCAN = command("set up a scan", 0x200B, "00 60 00 60 00 00 00"), command("scan", 0x200C, "01 00")


class H4Decoder(FramedDecoder):
    """H4 events, and advertisements that arrive in fragments."""

    event_codes: Tuple[int, ...]

    def __init__(self, receiver: Receiver, wanted: TagList) -> None:
        super().__init__(receiver, wanted)
        self._unfinished: "collections.OrderedDict[Tuple[bytes, int], bytes]" = collections.OrderedDict()

    def frame_size(self, buffer: bytes, at: int) -> int:
        if buffer[at] != EVENT:
            return NOT_A_FRAME
        if at + 3 > len(buffer):
            return UNFINISHED
        return 3 + buffer[at + 2] if buffer[at + 1] in self.event_codes else NOT_A_FRAME

    def take_record(self, record: Record, end: int, rows: List[Row]) -> None:
        type_bits, address_type, address, set_id, rssi, data = record
        data = self._unfinished.pop((address, set_id), b"") + data
        if type_bits >> 5 & 3 == MORE_FOLLOWS:
            self._unfinished[address, set_id] = data[:MAX_ADVERTISEMENT_BYTES]
            if len(self._unfinished) > MAX_UNFINISHED:
                self.bad_byte_count += len(self._unfinished.popitem(last=False)[1])
        elif address_type != ANONYMOUS:
            rows.append((end, identify(address, data, self.wanted), rssi_alone(rssi)))


class HciDecoder(H4Decoder):
    baud = 1_000_000
    flow_control = True
    event_codes = (COMMAND_COMPLETE, COMMAND_STATUS, HARDWARE_ERROR, LE_EVENT)

    def start_up(self) -> Conversation:
        """Extended scanning if the controller has it. The two kinds must not be mixed between resets."""
        for self._scan in (EXTENDED_SCAN, LEGACY_SCAN):
            for request in (RESET, *EVENT_MASKS):
                yield from insist(request)
            if self._scan is LEGACY_SCAN:
                yield from insist(self._scan[0])
            elif (yield self._scan[0]) == 0:
                break
        yield from insist(self._scan[1])

    def probe(self) -> Request:
        return self._scan[0]._replace(name="confirm that it scans")

    def take_frame(self, frame: bytes, end: int, rows: List[Row]) -> bool:
        code, size = frame[1], len(frame)
        if code == LE_EVENT:
            records = _records(frame)
            for record in records or ():
                self.take_record(record, end, rows)
            return bool(records)
        if code == COMMAND_COMPLETE and size in (6, 7):  # none of the commands sent here returns more than a status
            self.answered(frame[4] | frame[5] << 8, frame[6] if size == 7 else 0)
        elif code == COMMAND_STATUS and size == 7:
            self.answered(frame[5] | frame[6] << 8, frame[3])
        elif code == HARDWARE_ERROR and size == 4:
            self.restart(f"it reported hardware error 0x{frame[3]:02X}, and is being started again")
        else:
            return False
        return True


def _legacy_record(frame: bytes, at: int) -> Tuple[Record, int]:
    """The report at `at`, and the offset after it."""
    address_type, address, size = LEGACY_HEADER.unpack_from(frame, at)
    start = at + LEGACY_HEADER.size
    (rssi_dbm,) = LEGACY_RSSI.unpack_from(frame, start + size)
    record = Record(0, address_type, address, NO_SET, rssi_dbm, frame[start : start + size])
    return record, start + size + LEGACY_RSSI.size


def _extended_record(frame: bytes, at: int) -> Tuple[Record, int]:
    type_bits, address_type, address, set_id, rssi_dbm, size = EXTENDED_HEADER.unpack_from(frame, at)
    start = at + EXTENDED_HEADER.size
    return Record(type_bits, address_type, address, set_id, rssi_dbm, frame[start : start + size]), start + size


_READERS = {LEGACY_REPORTS: _legacy_record, EXTENDED_REPORTS: _extended_record}


def _records(frame: bytes) -> Optional[List[Record]]:
    """The reports of an LE event, or None unless they fill it exactly."""
    if len(frame) < REPORTS_AT:
        return None
    subevent, count = frame[REPORTS_AT - 2 : REPORTS_AT]
    if subevent not in _READERS:
        return None
    at = REPORTS_AT
    records = []
    try:
        for _ in range(count):
            record, at = _READERS[subevent](frame, at)
            records.append(record)
    except struct.error:  # a report runs past the end
        return None
    return records if at == len(frame) else None


PROTOCOL = serial_protocol("hci", HciDecoder, usb_vendors=(0x1915, 0x2FE3))  # Nordic, Zephyr
