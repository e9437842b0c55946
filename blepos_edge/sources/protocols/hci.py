"""The `hci` protocol: a standard Bluetooth controller on a UART (H4), such as an nRF52 with Zephyr or an ESP32."""

import collections
import struct
from typing import List, NamedTuple, Optional, Tuple

from blepos_edge.site import Receiver
from blepos_edge.site.values import flag
from blepos_edge.sources.identity import Identities, address_id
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
# A chip with no public address refuses to scan without a random one. A passive scan never sends it.
SET_ADDRESS = command("take an address", 0x2005, "01 00 00 E5 B1 C0")
PUBLIC, RANDOM = "00", "01"  # types of its own address
UNKNOWN_COMMAND = 0x01  # a status


class Scan(NamedTuple):
    """A passive scan with the duplicate filter off. `parameters` has {} for the type of the scanner's own address."""

    set_up_opcode: int
    parameters: str
    start: Request

    def set_up(self, address_type: str) -> Request:
        return command("set up a scan", self.set_up_opcode, self.parameters.format(address_type))


_START_EXTENDED = command("scan", 0x2042, "01 00 00 00 00 00")
CODED_SCAN = Scan(0x2041, "{} 00 05  00 90 00 60 00  00 90 00 30 00", _START_EXTENDED)  # 60 ms on 1M, and 30 ms coded
EXTENDED_SCAN = Scan(0x2041, "{} 00 01  00 60 00 60 00", _START_EXTENDED)  # 60 ms in every 60 ms, as is the next
LEGACY_SCAN = Scan(0x200B, "00 60 00 60 00 {} 00", command("scan", 0x200C, "01 00"))


class H4Decoder(FramedDecoder):
    """H4 events, and advertisements that arrive in fragments."""

    event_codes: Tuple[int, ...]

    def __init__(self, receiver: Receiver, identities: Identities) -> None:
        super().__init__(receiver, identities)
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
            rows.append((end, self.identities.of_advertisement(address_id(address), data), rssi_alone(rssi)))


class HciDecoder(H4Decoder):
    baud = 1_000_000
    flow_control = True
    event_codes = (COMMAND_COMPLETE, COMMAND_STATUS, HARDWARE_ERROR, LE_EVENT)

    def __init__(self, receiver: Receiver, identities: Identities) -> None:
        super().__init__(receiver, identities)
        self._extended_scans = [CODED_SCAN] * receiver.options.get("coded_phy", True) + [EXTENDED_SCAN]
        self._scan = LEGACY_SCAN
        self._address_type = PUBLIC
        self._admits_scanning = True  # whether it refuses the probe while it scans, as it should

    def start_up(self) -> Conversation:
        """The best scan that the controller takes. Extended and legacy commands must not be mixed between resets."""
        yield from self._prepare()
        for scan in self._extended_scans:
            self._scan = scan
            status = yield self._scan.set_up(self._address_type)
            if status in (0, UNKNOWN_COMMAND):
                break
        if status:
            self._scan = LEGACY_SCAN
            yield from self._prepare()
            yield from insist(self._scan.set_up(self._address_type))
        yield from insist(self._scan.start)
        self._admits_scanning = (yield self.probe()) != 0

    def probe(self) -> Request:
        return self._scan.set_up(self._address_type)._replace(name="confirm that it scans")

    def confirm_scan(self) -> Conversation:
        """A controller that grants the probe in any case is set up again, which does no harm if it was scanning."""
        if self._admits_scanning:
            yield from super().confirm_scan()
        else:
            for request in (*EVENT_MASKS, SET_ADDRESS, self.probe(), self._scan.start):
                _ = yield request

    def _prepare(self) -> Conversation:
        for request in (RESET, *EVENT_MASKS):
            yield from insist(request)
        self._address_type = PUBLIC if (yield SET_ADDRESS) else RANDOM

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


PROTOCOL = serial_protocol("hci", HciDecoder, keys={"coded_phy": flag}, usb_vendors=(0x1915, 0x2FE3))  # Nordic, Zephyr
