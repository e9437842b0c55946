"""The `esphome` protocol: an ESPHome Bluetooth proxy, through its native API on TCP.

A proxy sends its advertisements to one subscriber, and says nothing to the one that loses. So this subscribes once for
each connection, and never connects again because of silence: that would take the proxy back from Home Assistant.
"""

import base64
import collections
import math
from typing import Any, Deque, List, Tuple

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.base.jit import inner_kernel, kernel
from blepos_edge.data.health import FAILING, TAKEN
from blepos_edge.data.reports import MAX_ID_LENGTH, RSSI, TAG_ID
from blepos_edge.site import Receiver
from blepos_edge.site.values import Keys, Required, file_name, text
from blepos_edge.sources.identity import BEACON_MARKS, Identities
from blepos_edge.sources.protocols.esphome_frames import (
    BROKEN,
    BYTES,
    VARINT,
    Framing,
    Message,
    NoiseFraming,
    PlainFraming,
    Refused,
    numbers_in,
    read_field,
)
from blepos_edge.sources.serial.decoder import Decoded, Decoder, decoded
from blepos_edge.sources.serial.source import ADDRESS, SerialSource
from blepos_edge.sources.source import Protocol

# The ids of the messages that are read, and the messages that are sent.
HELLO_ANSWER, PASSWORD_ANSWER, DISCONNECT, PING, DEVICE_INFO, ADVERTISEMENTS, SCANNER_STATE = 2, 4, 5, 7, 10, 93, 126
HELLO = Message(1, b"\x0a\x0bblepos-edge\x10\x01\x18\x0a")  # API 1.10
NO_PASSWORD = Message(3, b"")  # older firmware needs it, and newer never answers
ASK_FOR_INFO = Message(9, b"")
SUBSCRIBE = Message(66, b"\x08\x01")  # to raw advertisements
ANSWER_TO = {DISCONNECT: Message(6, b""), PING: Message(8, b"")}

PROXY_FLAGS_FIELD, RAW_ADVERTISEMENTS = 15, 0x20
SCANNER_FAILED = 3
# The keys of a batch's one field, and of an advertisement's fields.
_ADVERTISEMENT, _ADDRESS, _RSSI, _DATA = 1 << 3 | BYTES, 1 << 3 | VARINT, 2 << 3 | VARINT, 4 << 3 | BYTES
_HEX_DIGITS = tuple(b"0123456789abcdef")
_MARKS = tuple(int.from_bytes(mark, "big") for mark in BEACON_MARKS)

PING_EVERY_S = 4.0
ANSWER_LIMIT_S = 12.0
REFUSED_PAUSE_S = 10.0
LEAST_QUIET_S, QUIET_GAPS, LONGEST_QUIET_S = 8.0, 3.0, 600.0  # after which a proxy is taken to feed another program
FIRST_ADVERTISEMENT_S = 180.0  # the same for one that has accepted us, and may be in a quiet place
KEY_BYTES = 32

IS_TAKEN = (
    "connected, but no advertisements come. A proxy feeds one subscriber, and that is most likely Home Assistant. "
    "Disable the device there, and then restart the proxy"
)
NO_PROXY = "connected, but its firmware sends no raw advertisements. Add bluetooth_proxy: to its configuration"


class EsphomeDecoder(Decoder):
    baud = 0
    has_one_client = True

    @classmethod
    def with_files_read(cls, receiver: Receiver) -> Receiver:
        """The file's name is in no message, in case it is the key itself."""
        if "key_file" not in receiver.options:
            return receiver
        place = f'receiver "{receiver.port}", key_file'
        try:
            key = base64.b64decode(receiver.options["key_file"].read_text(encoding="utf-8-sig").strip().strip("\"'"))
        except OSError as error:
            raise UserError(f"{place}: cannot read the file: {error.strerror}. Check its name and rights.") from None
        except ValueError:
            key = b""
        if len(key) != KEY_BYTES:
            raise UserError(f"{place}: expected the proxy's api encryption key alone, as 44 characters of base64.")
        return receiver._replace(options={**receiver.options, "key": key})

    def __init__(self, receiver: Receiver, identities: Identities) -> None:
        super().__init__(receiver, identities)
        self.started = False
        key = receiver.options.get("key")
        self._framing: Framing = NoiseFraming(key) if key else PlainFraming()
        self._buffer = b""
        self._to_send = [self._framing.greeting()]
        self._has_said_hello = False
        self._has_advertised = False
        self._is_over = False
        self._has_lost_bytes = False
        self._why_quiet = IS_TAKEN
        self._data_s = self._ping_s = self._advertised_s = math.nan
        self._gaps_s: Deque[float] = collections.deque([0.0], maxlen=8)  # between its last batches

    def warm_up(self) -> None:
        self._reports([b""], [0])

    def feed(self, data: bytes, now_s: float) -> Decoded:
        if self._is_over:
            return decoded([])
        if math.isnan(self._data_s):
            self._data_s = self._advertised_s = now_s
            self._ping_s = now_s + PING_EVERY_S
        batches: List[bytes] = []
        ends: List[int] = []
        hang_up_s = None
        try:
            self._read(data, now_s, batches, ends)
            self._keep_in_touch(now_s)
        except Refused as refusal:
            hang_up_s = 0.0 if self.started else REFUSED_PAUSE_S
            self.problem, self.problem_state, self._is_over = str(refusal), FAILING, True
        send, self._to_send = b"".join(self._to_send), []
        result = self._reports(batches, ends) if batches else decoded([])
        return result._replace(send=send, wake_s=now_s + 1.0, hang_up_s=hang_up_s)

    def skip(self) -> None:
        self._has_lost_bytes = True

    def _read(self, data: bytes, now_s: float, batches: List[bytes], ends: List[int]) -> None:
        if self._has_lost_bytes:  # nothing marks the start of a frame
            raise Refused("it sent more than could be read, and is being connected afresh")
        held, buffer = len(self._buffer), self._buffer + data
        at = 0
        while at < len(buffer):
            message, end = self._framing.unpack(buffer, at)
            if end == at:
                break
            at = end
            self.frame_count += 1
            self._data_s = now_s
            if message and message.id == ADVERTISEMENTS:
                batches.append(message.payload)
                ends.append(end - held)
            elif message:
                self._take(message)
        self._buffer = buffer[at:]
        if batches:
            if not self._has_advertised:
                self._has_advertised = True
                self._gaps_s.clear()
            self._gaps_s.append(now_s - self._advertised_s)
            self._advertised_s = now_s
            self.problem = self.problem_state = None

    def _take(self, message: Message) -> None:
        numbers = numbers_in(message.payload)
        if message.id in ANSWER_TO:
            self._send(ANSWER_TO[message.id])
        if message.id == HELLO_ANSWER and not self.started:
            self.started = True
            self._send(NO_PASSWORD, ASK_FOR_INFO, SUBSCRIBE)
        elif message.id == DISCONNECT:
            raise Refused("it has closed the connection, as it does to restart")
        elif message.id == PASSWORD_ANSWER and numbers.get(1):
            self.started = False
            raise Refused("it wants a password, which ESPHome has given up. Use api encryption and key_file instead")
        elif message.id == DEVICE_INFO and not numbers.get(PROXY_FLAGS_FIELD, 0) & RAW_ADVERTISEMENTS:
            self._why_quiet = f"{NO_PROXY}, and see that Home Assistant does not use it"
        elif message.id == SCANNER_STATE and numbers.get(1) == SCANNER_FAILED:
            self.problem, self.problem_state = "its Bluetooth scanner has failed. Restart it", FAILING
        elif message.id == SCANNER_STATE and not self._has_advertised:  # so the subscription was accepted
            self._gaps_s.append(FIRST_ADVERTISEMENT_S / QUIET_GAPS)

    def _keep_in_touch(self, now_s: float) -> None:
        if now_s - self._data_s > ANSWER_LIMIT_S:
            raise Refused("it does not answer. Check its power and its network")
        if self._framing.ready and not self._has_said_hello:
            self._has_said_hello = True
            self._send(HELLO)
        if self.started and now_s >= self._ping_s:
            self._ping_s = now_s + PING_EVERY_S
            self._send(Message(PING, b""))
        quiet_limit_s = min(max(QUIET_GAPS * max(self._gaps_s), LEAST_QUIET_S), LONGEST_QUIET_S)
        has_outlived_them = self._data_s - self._advertised_s > quiet_limit_s
        if self.started and has_outlived_them and not self.problem:
            self.problem, self.problem_state = self._why_quiet, TAKEN

    def _send(self, *messages: Message) -> None:
        self._to_send += map(self._framing.pack, messages)

    def _reports(self, batches: List[bytes], ends: List[int]) -> Decoded:
        data = b"".join(batches)
        bounds = np.cumsum([0, *map(len, batches)])
        batch, digits, measured, spans, marked, bad_byte_count = _advertisements(np.frombuffer(data, np.uint8), bounds)
        self.bad_byte_count += bad_byte_count
        ids = digits.view(TAG_ID)[:, 0]
        identities = self.identities
        addresses = ids.tolist()
        rows = np.flatnonzero(marked).tolist()
        for row, (start, stop) in zip(rows, spans[rows].tolist()):
            ids[row] = identities.of_advertisement(addresses[row], data[start:stop])
        for row in np.flatnonzero(~marked).tolist() if identities.remembered else ():
            if addresses[row] in identities.remembered:
                ids[row] = identities.choose(addresses[row], ())
        return Decoded(np.array(ends)[batch], ids, measured)


@inner_kernel
def _advertisement(data: np.ndarray, at: int, end: int, tag_id: np.ndarray, span: np.ndarray) -> float:
    """Fill in its address as hex digits, and where its data lies. Returns its RSSI, or NaN if it is malformed."""
    address = rssi_dbm = 0
    span[0] = span[1] = 0
    while at < end:
        key, value, at = read_field(data, at, end)
        if at == BROKEN:
            return math.nan
        if key == _ADDRESS:
            address = value
        elif key == _RSSI:
            rssi_dbm = (value >> 1) ^ -(value & 1)  # zigzag
        elif key == _DATA:
            span[0] = at - value
            span[1] = at
    for digit in range(12):
        tag_id[digit] = _HEX_DIGITS[address >> 4 * (11 - digit) & 15]
    return rssi_dbm


@kernel
def _advertisements(data: np.ndarray, bounds: np.ndarray) -> Tuple[Any, ...]:
    """Of the batches between these bounds. For each advertisement: its batch, address, measurements, the start and stop
    of its data, and whether that could be a beacon's. Last, the count of bad bytes.
    """
    count = 0
    for batch in range(len(bounds) - 1):
        at = bounds[batch]
        while 0 <= at < bounds[batch + 1]:
            at = read_field(data, at, bounds[batch + 1])[2]
            count += 1
    batches = np.empty(count, np.int64)
    ids = np.zeros((count, MAX_ID_LENGTH), np.uint8)
    measured = np.full((count, 3), np.nan, np.float32)
    spans = np.empty((count, 2), np.int64)
    marked = np.zeros(count, np.bool_)

    count = bad_byte_count = 0
    for batch in range(len(bounds) - 1):
        at, end = bounds[batch], bounds[batch + 1]
        while at < end:
            key, size, after = read_field(data, at, end)
            if after == BROKEN:
                bad_byte_count += end - at
                break
            at = after
            if key != _ADVERTISEMENT:
                continue
            measured[count, RSSI] = _advertisement(data, at - size, at, ids[count], spans[count])
            if math.isnan(measured[count, RSSI]):
                bad_byte_count += size
                continue
            for index in range(spans[count, 0], spans[count, 1] - 1):
                for mark in _MARKS:
                    marked[count] |= int(data[index]) << 8 | int(data[index + 1]) == mark
            batches[count] = batch
            count += 1
    return batches[:count], ids[:count], measured[:count], spans[:count], marked[:count], bad_byte_count


KEYS: Keys = {Required("port"): text(f"socket://{ADDRESS}", "socket://host:6053"), "key_file": file_name}

PROTOCOL = Protocol(
    "esphome",
    SerialSource,
    KEYS,
    decoder=EsphomeDecoder,
    batch_s=0.2,
    idle_hint="A proxy feeds one subscriber, so it stays quiet here while Home Assistant has it",
    advice="As it ships, a proxy listens 9 % of the time. Set its scan window to 300ms, in an interval of 320ms",
)
