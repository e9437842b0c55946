"""The `silabs` protocol: BGAPI to a Silicon Labs antenna array with the stock locator firmware, which sends raw IQ."""

import collections
import math
import struct
from typing import Dict, List, NamedTuple, Tuple

import numpy as np

from blepos_edge.data.reports import AZIMUTH
from blepos_edge.site import Receiver
from blepos_edge.site.values import number, one_of
from blepos_edge.sources.identity import Identities, address_id, structures
from blepos_edge.sources.protocols import music
from blepos_edge.sources.serial.decoder import Decoded, Row, decoded
from blepos_edge.sources.serial.framed import (
    NOT_A_FRAME,
    RESET_LIMIT_S,
    UNFINISHED,
    Conversation,
    FramedDecoder,
    Refusal,
    Request,
    insist,
    rssi_alone,
)
from blepos_edge.sources.serial.source import serial_protocol

RESPONSE, EVENT = 0x20, 0xA0  # a frame's first byte, without the top bits of its length
MAX_PAYLOAD_BYTES = 300

# A frame is known by its first byte, class and id.
BOOTED, SYNC_CLOSED = 0xA00100, 0xA04201
SCAN_REPORT, EXTENDED_REPORT = 0xA00501, 0xA00502  # the stock locator's advertisements before API 7, and from it on
SYNC_OPENED = (0xA04200, 0xA05300)  # likewise
PROPRIETARY_IQ, CONNECTIONLESS_IQ = 0xA04503, 0xA04501
KNOWN_EVENTS = {BOOTED, SCAN_REPORT, EXTENDED_REPORT, SYNC_CLOSED, PROPRIETARY_IQ, CONNECTIONLESS_IQ, *SYNC_OPENED}

# The frames' fields that are used, each with the four bytes of the frame's own header before it.
RESPONSE_FRAME = struct.Struct("<4x H")  # status
BOOTED_FRAME = struct.Struct("<4x H 16x")  # the API's version
ADVERTISEMENT_HEADERS = {  # address, address type, set id, periodic interval, the data's length
    SCAN_REPORT: struct.Struct("<4x x 6s B 3x B 3x H B"),
    EXTENDED_REPORT: struct.Struct("<4x x 6s B 10x B 3x H 2x B"),
}
SYNC_OPENED_HEADER = struct.Struct("<4x 2s x 6s x")  # handle, address
SYNC_CLOSED_FRAME = struct.Struct("<4x 2x 2s")  # handle
IQ_HEADERS = {  # status, the sender's address or handle, channel, RSSI, the samples' length
    PROPRIETARY_IQ: struct.Struct("<4x H 6s 2x B b 5x B"),
    CONNECTIONLESS_IQ: struct.Struct("<4x H 2s B b 5x B"),
}
CHANNEL_COUNT = 40

CTE_SERVICE = b"\x4a\x18"
MAX_SYNCS = 64
SYNC_RETRY_S = 10.0
SYNC_SCANNER_API = 7
INTERVAL_UNIT_S, TIME_OUT_UNIT_S = 0.00125, 0.01
# A sync is lost after this many intervals without a packet. The firmware's own 1 s would lose a 1 Hz tag at once.
TIME_OUT_INTERVALS = 6
LEAST_TIME_OUT_S, LONGEST_TIME_OUT_S = 10.0, 163.84
STOCK_SYNC_LIMIT = 8
NO_ROOM = (0x19, 0x1A, 0x1007, 0x1009)  # statuses: no memory or resource in the stack, or in the controller
TOO_MANY_TAGS = (
    f"it has no room to follow every listed tag in range. The stock firmware's limit is {STOCK_SYNC_LIMIT} syncs. "
    'Rebuild it with more, or use cte = "proprietary"'
)


def command(name: str, class_and_id: int, payload: bytes = b"") -> Request:
    return Request(
        name, struct.pack(">BBH", RESPONSE, len(payload), class_and_id) + payload, RESPONSE << 16 | class_and_id
    )


# Neither has a response; the board boots. The first is gone from the newest APIs, and the second came with API 8.
RESETS = [
    request._replace(answer=BOOTED, limit_s=RESET_LIMIT_S)
    for request in (command("reset", 0x0101, b"\0"), command("reset", 0x011F))
]
SCAN = command("scan", 0x0503, b"\x01\x01")  # 1M PHY, generic discovery


class Settings(NamedTuple):
    """The protocol's own keys, with their defaults."""

    board: str = "BRD4191A"
    cte: str = "proprietary"
    spacing_mm: float = 36.0  # Tuned (benchmarks/papers/music.py): the maker does not publish it.

    @classmethod
    def of(cls, receiver: Receiver) -> "Settings":
        return cls(**{key: value for key, value in receiver.options.items() if key in cls._fields})


class _Asked(NamedTuple):
    """A tag that the board was asked to synchronise with."""

    time_s: float
    tag_id: bytes


class SilabsDecoder(FramedDecoder):
    def __init__(self, receiver: Receiver, identities: Identities) -> None:
        super().__init__(receiver, identities)
        settings = Settings.of(receiver)
        self._array = music.ARRAYS[settings.board]
        self._spacing_mm = settings.spacing_mm
        self._connectionless = settings.cte == "connectionless"
        self._switching = bytes([1, 0, len(self._array.pattern)]) + self._array.pattern  # 1 us slots, every tone
        self._api = self._reset_count = 0
        self._packets: List[Tuple[int, int, bytes]] = []  # of this call: row, channel, samples
        self._chores: "collections.deque[Request]" = collections.deque(maxlen=2 * MAX_SYNCS)
        self._asked: "collections.OrderedDict[bytes, _Asked]" = collections.OrderedDict()  # by address
        self._synced: Dict[bytes, bytes] = {}  # ids by handle
        self._time_out_s = 0.0  # that the board gives to new syncs
        self._turned_away_s = -math.inf  # when it last had no room for a tag

    def start_up(self) -> Conversation:
        for table in (self._chores, self._asked, self._synced):
            table.clear()
        self._reset_count += 1
        yield RESETS[self._reset_count % 3 == 0]
        self._reset_count, oldest = 0, self._api < 4
        if self._connectionless and oldest:
            raise Refusal('its firmware is too old for cte = "connectionless". Flash a newer one')
        if self._connectionless:
            yield self._set_time_out(LEAST_TIME_OUT_S)
        else:  # advertisements would only crowd the link, so a refusal does no harm
            for event in ADVERTISEMENT_HEADERS:
                yield command("mute advertisements", 0xFF01, bytes([5, 0, EVENT, 0, event >> 8 & 0xFF, event & 0xFF]))
        if oldest:
            yield from insist(command("set up a scan", 0x0501, bytes.fromhex("01 10 00 10 00")))
            yield from insist(command("scan passively", 0x0502, bytes.fromhex("01 00")))
        else:
            yield from insist(command("set up a scan", 0x0506, bytes.fromhex("00 10 00 10 00")))
        yield from insist(SCAN)
        if not self._connectionless:
            yield from insist(command("sample tones", 0x4507, self._switching))

    def probe(self) -> Request:
        return SCAN._replace(name="confirm that it scans")

    def chores(self) -> Conversation:
        while self._chores:
            status = yield self._chores.popleft()  # a refusal concerns one tag, which is asked for again later
            if status in NO_ROOM or (status and len(self._synced) >= STOCK_SYNC_LIMIT):
                self._turned_away_s = self.now_s
        self.problem = TOO_MANY_TAGS if self.now_s - self._turned_away_s < 2.5 * SYNC_RETRY_S else None

    def frame_size(self, buffer: bytes, at: int) -> int:
        if buffer[at] & 0x78 != RESPONSE:
            return NOT_A_FRAME
        if at + 4 > len(buffer):
            return UNFINISHED
        size, key = (buffer[at] & 7) << 8 | buffer[at + 1], _key(buffer, at)
        # An unknown event is skipped by its length, but only straight after a frame; elsewhere it is more likely noise.
        plausible = key in KNOWN_EVENTS or (self.in_step if key >> 16 == EVENT else self.awaits(key) and size <= 8)
        return 4 + size if plausible and size <= MAX_PAYLOAD_BYTES else NOT_A_FRAME

    def take_frame(self, frame: bytes, end: int, rows: List[Row]) -> bool:
        key, size = _key(frame, 0), len(frame)
        if key in IQ_HEADERS:
            return self._take_iq(key, frame, end, rows)
        if key == BOOTED and size == BOOTED_FRAME.size:
            (self._api,) = BOOTED_FRAME.unpack(frame)
            if self.awaits(BOOTED):
                self.answered(BOOTED, 0)
            else:
                self.restart("it restarted, and is being started again")
        elif key in ADVERTISEMENT_HEADERS and size >= ADVERTISEMENT_HEADERS[key].size:
            address, address_type, set_id, interval, data_size = ADVERTISEMENT_HEADERS[key].unpack_from(frame)
            data = frame[ADVERTISEMENT_HEADERS[key].size :]
            if len(data) != data_size:
                return False
            self._follow(address, bytes([address_type, set_id]), interval * INTERVAL_UNIT_S, data)
        elif key in SYNC_OPENED and size >= SYNC_OPENED_HEADER.size:
            handle, address = SYNC_OPENED_HEADER.unpack_from(frame)
            if address in self._asked and len(self._synced) < MAX_SYNCS:
                self._synced[handle] = self._asked[address].tag_id
                self._ask(command("sample a tag's tones", 0x4503, handle + self._switching))
        elif key == SYNC_CLOSED and size == SYNC_CLOSED_FRAME.size:
            (handle,) = SYNC_CLOSED_FRAME.unpack(frame)
            lost = self._synced.pop(handle, None)
            for address in [address for address, asked in self._asked.items() if asked.tag_id == lost]:
                del self._asked[address]
        elif key >> 16 == RESPONSE and size >= RESPONSE_FRAME.size:
            (status,) = RESPONSE_FRAME.unpack_from(frame)
            self.answered(key, status)
        else:
            return key >> 16 == EVENT and key not in KNOWN_EVENTS
        return True

    def finish(self, rows: List[Row]) -> Decoded:
        """Estimate the angles of all of the call's packets at once."""
        result, packets, self._packets = decoded(rows), self._packets, []
        if packets:
            indices, channels, samples = zip(*packets)
            iq = np.frombuffer(b"".join(samples), np.int8).reshape(len(packets), -1)
            angles_deg, quality = music.estimate(iq, np.array(channels), self._array, self._spacing_mm)
            result.measured[list(indices), AZIMUTH:] = angles_deg
            self.poor_packet_count += int(np.count_nonzero(quality < music.LEAST_QUALITY))
        return result

    def warm_up(self) -> None:
        music.estimate(np.frombuffer(bytes(2 * music.SAMPLE_COUNT), np.int8)[None], np.zeros(1), self._array, 1.0)

    def _take_iq(self, key: int, frame: bytes, end: int, rows: List[Row]) -> bool:
        header = IQ_HEADERS[key]
        if len(frame) < header.size:
            return False
        status, sender, channel, rssi_dbm, sample_bytes = header.unpack_from(frame)
        samples = frame[header.size :]
        if len(samples) != sample_bytes:
            return False
        tag_id = address_id(sender) if key == PROPRIETARY_IQ else self._synced.get(sender)
        if not tag_id or status:
            self.poor_packet_count += 1
            return True
        rows.append((end, tag_id, rssi_alone(rssi_dbm)))
        if sample_bytes >= 2 * music.SAMPLE_COUNT and channel < CHANNEL_COUNT:
            self._packets.append((len(rows) - 1, channel, samples[: 2 * music.SAMPLE_COUNT]))
        else:
            self.poor_packet_count += 1
        return True

    def _follow(self, address: bytes, type_and_set_id: bytes, interval_s: float, advertisement: bytes) -> None:
        """Synchronise with the periodic advertising of a listed tag that offers a constant tone."""
        services = b"".join(value for kind, value in structures(advertisement) if kind in (2, 3))
        if not (
            self._connectionless
            and self.started
            and CTE_SERVICE in (services[i : i + 2] for i in range(0, len(services), 2))
        ):
            return
        tag_id = self.identities.of_advertisement(address_id(address), advertisement)
        asked_s = self._asked[address].time_s if address in self._asked else -math.inf
        is_wanted = self.identities.tags.find(tag_id) and tag_id not in self._synced.values()
        if not is_wanted or self.now_s - asked_s <= SYNC_RETRY_S:
            return
        self._asked.pop(address, None)
        self._asked[address] = _Asked(self.now_s, tag_id)
        if len(self._asked) > MAX_SYNCS:
            self._asked.popitem(last=False)
        time_out_s = min(max(TIME_OUT_INTERVALS * interval_s, LEAST_TIME_OUT_S), LONGEST_TIME_OUT_S)
        if time_out_s != self._time_out_s:
            self._ask(self._set_time_out(time_out_s))
        self._ask(
            command("follow a tag", 0x5001 if self._api >= SYNC_SCANNER_API else 0x4200, address + type_and_set_id)
        )

    def _set_time_out(self, time_out_s: float) -> Request:
        """No packet is skipped. Where the API allows it, their data is not reported."""
        self._time_out_s = time_out_s
        key, layout = (0x5000, "<2x H x") if self._api >= SYNC_SCANNER_API else (0x4202, "<2x H 4x")
        return command("wait for slow tags", key, struct.pack(layout, round(time_out_s / TIME_OUT_UNIT_S)))

    def _ask(self, request: Request) -> None:
        self._chores.append(request)
        self.nudge()


def _key(buffer: bytes, at: int) -> int:
    return (buffer[at] & 0xF8) << 16 | buffer[at + 2] << 8 | buffer[at + 3]


PROTOCOL = serial_protocol(
    "silabs",
    SilabsDecoder,
    keys={
        "board": one_of(tuple(music.ARRAYS)),
        "cte": one_of(("proprietary", "connectionless")),
        "spacing_mm": number(20, 60),
    },
    angles=("polar",),
    idle_hint="The tags must send a constant tone of the kind that the key cte names",
    advice="The stock tag sends 50 times a second, so two tags fill a link of 115200 baud. Lengthen their interval",
    usb_vendors=(0x1366,),  # SEGGER
)
