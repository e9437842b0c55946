"""The `ti-host-test` protocol: a TI CC26x2 LaunchPad that runs the SDK's host_test example."""

import struct
from typing import List

from blepos_edge.sources.protocols.hci import H4Decoder, Record, command
from blepos_edge.sources.serial.decoder import Row
from blepos_edge.sources.serial.framed import RESET_LIMIT_S, Conversation, Request, insist
from blepos_edge.sources.serial.source import serial_protocol

VENDOR_EVENT = 0xFF
RESET_DONE, DEVICE_READY, SCAN_EVENT, COMMAND_STATUS = 0x041D, 0x0600, 0x0613, 0x067F
SCAN_ENDED, ADVERTISEMENT = 0x00020000, 0x00400000  # kinds of SCAN_EVENT
ALREADY_SCANNING = 0x11  # a status
# An advertisement's frame up to its data: type bits, address type, address, set id, RSSI and the data's length.
REPORT_HEADER = struct.Struct("<10x B B 6s 2x B x b 9x H")

RESET = command("reset", 0xFC1D, "00")._replace(answer=RESET_DONE, limit_s=RESET_LIMIT_S)
BOOT_PAUSE = Request("boot", b"", None, 0.3)  # in case the answer was sent before the chip restarted
BE_CENTRAL = command("become a central", 0xFE00, "08 00 00 00 00 00 00 00")._replace(answer=DEVICE_READY)
SCAN_TIMING = command("set up a scan", 0xFE53, "01 00 A0 00 A0 00")  # passive, 100 ms in every 100 ms
KEEP_DUPLICATES = command("turn its duplicate filter off", 0xFE55, "06 00")
EVENT_MASK = command("choose events", 0xFE57, "00 00 43 00")
SCAN = command("scan", 0xFE51, "00 00 00 00 00 00")  # without end


class TiHostTestDecoder(H4Decoder):
    event_codes = (VENDOR_EVENT,)

    def start_up(self) -> Conversation:
        yield from insist(RESET)
        yield BOOT_PAUSE
        yield from insist(BE_CENTRAL)
        yield SCAN_TIMING  # the board's own timing and events serve, if it refuses these
        yield from insist(KEEP_DUPLICATES)
        yield EVENT_MASK
        yield from insist(SCAN)

    def probe(self) -> Request:
        """A board that has restarted refuses to scan too, but for another reason; `take_frame` tells them apart."""
        return SCAN._replace(name="confirm that it scans")

    def take_frame(self, frame: bytes, end: int, rows: List[Row]) -> bool:
        if len(frame) < 8 or frame[4] not in (0x04, 0x06):  # the two groups of events that the firmware has
            return False
        event, status, opcode = struct.unpack_from("<HBH", frame, 3)
        if event == SCAN_EVENT:
            return self._take_scan_event(frame, end, rows)
        if event == COMMAND_STATUS:
            if len(frame) < 9 or len(frame) != 9 + frame[8]:
                return False
            if opcode == SCAN.answer and self.started:
                status = int(status == ALREADY_SCANNING)
            self.answered(DEVICE_READY if opcode == 0xFE00 and status else opcode, status)
        elif event == RESET_DONE and self.started:
            self.restart("it restarted, and is being started again")
        else:
            self.answered(event, status)
        return True

    def _take_scan_event(self, frame: bytes, end: int, rows: List[Row]) -> bool:
        kind = int.from_bytes(frame[6:10], "little")
        if kind == ADVERTISEMENT:
            if len(frame) < REPORT_HEADER.size:
                return False
            type_bits, address_type, address, set_id, rssi, data_size = REPORT_HEADER.unpack_from(frame)
            data = frame[REPORT_HEADER.size :]
            if len(data) != data_size:
                return False
            self.take_record(Record(type_bits, address_type, address, set_id, rssi, data), end, rows)
        elif kind == SCAN_ENDED and self.started:
            self.restart("its scan ended, and is being started again")
        return kind == ADVERTISEMENT or len(frame) <= 16


PROTOCOL = serial_protocol("ti-host-test", TiHostTestDecoder, usb_vendors=(0x0451,))  # Texas Instruments
