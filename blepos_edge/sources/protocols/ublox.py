"""The `ublox` protocol: the +UUDF events of u-connectLocate, firmware 1.x and 2.x.

+UUDF:<tag>,<rssi>,<azimuth>,<elevation>,<second rssi or 0>,<channel>,"<anchor>","<user>",<clock ms>[,<counter>]
"""

import math
import re
from typing import Optional, Tuple

import numpy as np

from blepos_edge.base.jit import kernel
from blepos_edge.data.health import GARBLED, SILENT
from blepos_edge.data.reports import AZIMUTH, ELEVATION, MAX_ID_LENGTH, RSSI, TAG_ID
from blepos_edge.site import Receiver
from blepos_edge.site.values import label, text
from blepos_edge.sources.identity import Identities
from blepos_edge.sources.network.udp import UDP, UdpSource
from blepos_edge.sources.serial.decoder import Decoded, LineDecoder
from blepos_edge.sources.serial.source import ADDRESS, SERIAL_PORT, serial_protocol

FIRST_PROBE_S, PROBE_AFTER_S = 0.5, 3.0
NO_LONGER = "it no longer answers. Check its power and its cable"
NEVER = "it sends nothing, and does not answer. Check its power, firmware, baud and flow_control"
BINARY = "its output mode is binary. Set that back to text with AT+UDFCFG, where it is setting 7"

_BINARY_HEADER = re.compile(rb"\xfe[\x00-\x0f].\x00", re.DOTALL)  # a mark, a type and a short length
_LONGEST_BINARY_FRAME = 100
_EVENT_START = b"+UUDF:"
_EVENT = tuple(_EVENT_START)
_ID_DIGITS = 12
_SHORTEST_EVENT = len('+UUDF:000000000000,0,0,0,0,0,"","",0\n')
_OTHER_LINE = re.compile(rb"OK|ERROR|AT[ -~]*|\+STARTUP|\+UUDFP:[ -~]*")  # what a board sends besides reports
_NEWLINE, _COMMA, _QUOTE, _MINUS, _ZERO, _NINE, _LOWER_A, _LOWER_F = b'\n,"-09af'
_CASE_BIT = 0x20
# The fields of an event after the tag.
_RSSI, _AZIMUTH, _ELEVATION, _SECOND_RSSI, _CHANNEL, _ANCHOR_TEXT, _USER_TEXT, _CLOCK_MS = range(8)


class UbloxDecoder(LineDecoder):
    """The board streams unasked. It is only probed when quiet, to tell an empty room from a dead board."""

    flow_control = True

    def __init__(self, receiver: Receiver, identities: Identities) -> None:
        super().__init__(receiver, identities)
        self.started = False  # until it has sent something
        self._probe_s = math.nan
        self._answers_probes = self._probed = False
        self._binary_count = 0  # of the last calls, those whose bytes were binary frames

    def feed(self, data: bytes, now_s: float) -> Decoded:
        send = b""
        if data:
            self._probe_s, self._probed, self.started = now_s + PROBE_AFTER_S, False, True
        elif math.isnan(self._probe_s):
            self._probe_s = now_s + FIRST_PROBE_S
        elif now_s >= self._probe_s:
            if self._probed and (self._answers_probes or not self.started):
                self.problem, self.problem_state = NO_LONGER if self.started else NEVER, SILENT
            self._probe_s, self._probed, send = now_s + PROBE_AFTER_S, True, b"AT\r"
        result = super().feed(data, now_s)
        if data:
            self._note_mode(b"" if len(result.ids) else data)
        return result._replace(send=send, wake_s=self._probe_s)

    def _note_mode(self, undecoded: bytes) -> None:
        is_binary = len(_BINARY_HEADER.findall(undecoded)) > len(undecoded) // _LONGEST_BINARY_FRAME
        self._binary_count = self._binary_count + 1 if is_binary else 0
        self.problem, self.problem_state = (BINARY, GARBLED) if self._binary_count > 1 else (None, None)

    @staticmethod
    def board_of(line: bytes) -> Optional[str]:
        """The anchor id in an event, which may be empty. None for any other line."""
        parts = line.split(b'"', 2)
        return parts[1].decode("ascii", "replace") if len(parts) == 3 and line.startswith(_EVENT_START) else None

    def parse(self, lines: bytes) -> Decoded:
        ends, ids, measured, clock_s, others = _parse(np.frombuffer(lines, np.uint8), self.max_line_bytes)
        self.frame_count += len(ends)
        if len(ends):
            last_event = lines[lines.rfind(b"\n", 0, ends[-1] - 1) + 1 : ends[-1]]
            self.board_id = self.board_of(last_event) or None
        for start, stop in others.tolist():
            if _OTHER_LINE.fullmatch(lines, start, stop):
                self.frame_count += 1
                self._answers_probes |= lines[start:stop] == b"OK"
            else:
                self.bad_byte_count += stop - start
        return Decoded(ends, ids.view(TAG_ID)[:, 0], measured, clock_s=clock_s)


@kernel
def _integer(data: np.ndarray, at: int) -> Tuple[int, int]:
    """The integer at `at` and the offset after it, which is -1 if there is none."""
    negative = data[at] == _MINUS
    first = after = at + 1 if negative else at
    value = 0
    while _ZERO <= data[after] <= _NINE and after - first < 18:
        value = value * 10 + (int(data[after]) - _ZERO)
        after += 1
    return -value if negative else value, after if after > first else -1


@kernel
def _event(data: np.ndarray, at: int, tag_id: np.ndarray, fields: np.ndarray) -> int:
    """Read the event at `at` into `tag_id` and its eight further `fields`. Returns the offset after them, or -1.

    Every step stops at a newline, and `data` ends in one.
    """
    for expected in _EVENT:
        if data[at] != expected:
            return -1
        at += 1
    for digit in range(_ID_DIGITS):
        if not (_ZERO <= data[at] <= _NINE or _LOWER_A <= data[at] | _CASE_BIT <= _LOWER_F):
            return -1
        tag_id[digit] = data[at] | _CASE_BIT
        at += 1
    for field in range(len(fields)):
        if data[at] != _COMMA:
            return -1
        at += 1
        if field == _ANCHOR_TEXT or field == _USER_TEXT:  # quoted text, which may hold commas
            if data[at] != _QUOTE:
                return -1
            at += 1
            while data[at] != _QUOTE:
                if data[at] == _NEWLINE:
                    return -1
                at += 1
            at += 1
        else:
            fields[field], at = _integer(data, at)
            if at < 0:
                return -1
    return at if data[at] == _COMMA or data[at] == _NEWLINE else -1


@kernel
def _parse(data: np.ndarray, max_line_bytes: int) -> Tuple[np.ndarray, ...]:
    """The ends, ids, measurements and clocks of the events, and the start and stop of every other line with text."""
    most = len(data) // _SHORTEST_EVENT + 1
    ends = np.empty(most, np.int64)
    ids = np.zeros((most, MAX_ID_LENGTH), np.uint8)
    measured = np.empty((most, 3), np.float32)
    others = np.empty((len(data) // 2 + 1, 2), np.int32)
    fields = np.empty(_CLOCK_MS + 1, np.int64)
    clock_s = np.empty(most)
    start = count = other_count = 0
    while start < len(data):
        if data[start] == _NEWLINE:
            start += 1
            continue
        after = _event(data, start, ids[count], fields)
        stop = max(after, start)
        while data[stop] != _NEWLINE:
            stop += 1
        if after >= 0 and stop - start <= max_line_bytes:
            both_polarisations = fields[_RSSI] < 0 and fields[_SECOND_RSSI] < 0
            measured[count, RSSI] = (fields[_RSSI] + fields[_SECOND_RSSI]) / 2 if both_polarisations else fields[_RSSI]
            measured[count, AZIMUTH] = fields[_AZIMUTH]
            measured[count, ELEVATION] = fields[_ELEVATION]
            clock_s[count] = fields[_CLOCK_MS] / 1000
            ends[count] = stop + 1
            count += 1
        else:
            others[other_count, 0], others[other_count, 1] = start, stop
            other_count += 1
        start = stop + 1
    return ends[:count], ids[:count], measured[:count], clock_s[:count], others[:other_count]


PROTOCOL = serial_protocol(
    "ublox",
    UbloxDecoder,
    keys={
        "port": text(f"{SERIAL_PORT}|{UDP}{ADDRESS}", "a device, socket://host:port or udp://address:port"),
        "board_id": label,
    },
    other_sources={UDP: UdpSource},
    angles=("direct", "spherical"),
    idle_hint="It hears only tags in the namespace NINA-B4TAG unless AT+UDFFILT says otherwise, "
    "and firmware 2 needs tags with firmware 2",
    usb_vendors=(0x0403, 0x1546),  # FTDI, u-blox
)
