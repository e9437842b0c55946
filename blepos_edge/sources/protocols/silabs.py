"""The `silabs` protocol: BGAPI to a Silicon Labs antenna array with the stock locator firmware, which sends raw IQ."""

import collections
import struct
from typing import Dict, List, Optional, Tuple

import numpy as np

from blepos_edge.data.reports import AZIMUTH
from blepos_edge.site import Receiver, TagList
from blepos_edge.sources.identity import identify, structures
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

RESPONSE, EVENT = 0x20, 0xA0  # a frame's first byte, without the top bits of its length
MAX_PAYLOAD_BYTES = 300

# A frame is known by its first byte, class and id.
BOOTED, ADVERTISEMENT, SYNC_CLOSED = 0xA00100, 0xA00502, 0xA04201
SYNC_OPENED = (0xA05300, 0xA04200)  # from API 6, and before it
PROPRIETARY_IQ, CONNECTIONLESS_IQ = 0xA04503, 0xA04501
KNOWN_EVENTS = {BOOTED, ADVERTISEMENT, SYNC_CLOSED, PROPRIETARY_IQ, CONNECTIONLESS_IQ, *SYNC_OPENED}
IQ_CHANNEL_AT = {PROPRIETARY_IQ: 14, CONNECTIONLESS_IQ: 8}  # RSSI follows it, and 7 bytes on is the samples' length

CTE_SERVICE = b"\x4a\x18"
MAX_SYNCS = 64
SYNC_RETRY_S = 10.0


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


class SilabsDecoder(FramedDecoder):
    def __init__(self, receiver: Receiver, wanted: TagList) -> None:
        super().__init__(receiver, wanted)
        self._array, self._spacing_mm = music.ARRAYS[receiver.board], receiver.spacing_mm
        self._connectionless = receiver.cte == "connectionless"
        self._switching = bytes([1, 0, len(self._array.pattern)]) + self._array.pattern  # 1 us slots, every tone
        self._api = self._reset_count = 0
        self._packets: List[Tuple[int, int, bytes]] = []  # of this call: row, channel, samples
        self._chores: "collections.deque[Request]" = collections.deque(maxlen=2 * MAX_SYNCS)
        self._asked: "collections.OrderedDict[bytes, Tuple[float, bytes]]" = (
            collections.OrderedDict()
        )  # by address: when, id
        self._synced: Dict[bytes, bytes] = {}  # ids by handle

    def start_up(self) -> Conversation:
        for table in (self._chores, self._asked, self._synced):
            table.clear()
        self._reset_count += 1
        yield RESETS[self._reset_count % 3 == 0]
        self._reset_count, oldest = 0, self._api < 4
        if self._connectionless and oldest:
            raise Refusal('its firmware is too old for cte = "connectionless". Flash a newer one')
        if not self._connectionless:  # advertisements would only crowd the link, so a refusal does no harm
            yield command("mute advertisements", 0xFF01, bytes([5, 0, EVENT, 0, 5, 1 if oldest else 2]))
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
            yield self._chores.popleft()  # a refusal concerns one tag, which is asked for again later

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
        if key in IQ_CHANNEL_AT:
            return self._take_iq(key, frame, end, rows)
        if key == BOOTED:
            if size != 22:
                return False
            self._api = frame[4] | frame[5] << 8
            if self.awaits(BOOTED):
                self.answered(BOOTED, 0)
            else:
                self.restart("it restarted, and is being started again")
        elif key == ADVERTISEMENT and size > 30 and size == 31 + frame[30]:
            self._follow(frame[5:11], frame[11], frame[22], frame[31:])
        elif key in SYNC_OPENED and size >= 14:
            if frame[7:13] in self._asked and len(self._synced) < MAX_SYNCS:
                self._synced[frame[4:6]] = self._asked[frame[7:13]][1]
                self._ask(command("sample a tag's tones", 0x4503, frame[4:6] + self._switching))
        elif key == SYNC_CLOSED and size == 8:
            lost = self._synced.pop(frame[6:8], None)
            self._asked = collections.OrderedDict(item for item in self._asked.items() if item[1][1] != lost)
        elif key >> 16 == RESPONSE and size >= 6:
            self.answered(key, frame[4] | frame[5] << 8)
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
        at = IQ_CHANNEL_AT[key]
        if len(frame) < at + 8 or len(frame) != at + 8 + frame[at + 7]:
            return False
        tag_id: Optional[bytes] = (
            frame[6:12][::-1].hex().encode() if key == PROPRIETARY_IQ else self._synced.get(frame[6:8])
        )
        failed = frame[4:6] != b"\0\0"
        if tag_id and not failed:
            rows.append((end, tag_id, rssi_alone(frame[at + 1])))
        if tag_id and not failed and frame[at + 7] >= 2 * music.SAMPLE_COUNT and frame[at] < 40:
            self._packets.append((len(rows) - 1, frame[at], frame[at + 8 : at + 8 + 2 * music.SAMPLE_COUNT]))
        else:
            self.poor_packet_count += 1
        return True

    def _follow(self, address: bytes, address_type: int, set_id: int, advertisement: bytes) -> None:
        """Synchronise with the periodic advertising of a listed tag that offers a constant tone."""
        services = b"".join(value for kind, value in structures(advertisement) if kind in (2, 3))
        if not (
            self._connectionless
            and self.started
            and CTE_SERVICE in (services[i : i + 2] for i in range(0, len(services), 2))
        ):
            return
        tag_id = identify(address, advertisement, self.wanted)
        asked_s = self._asked.get(address, (-np.inf,))[0]
        if self.wanted.find(tag_id) and tag_id not in self._synced.values() and self.now_s - asked_s > SYNC_RETRY_S:
            self._asked.pop(address, None)
            self._asked[address] = (self.now_s, tag_id)
            if len(self._asked) > MAX_SYNCS:
                self._asked.popitem(last=False)
            self._ask(
                command("follow a tag", 0x5001 if self._api >= 6 else 0x4200, address + bytes([address_type, set_id]))
            )

    def _ask(self, request: Request) -> None:
        self._chores.append(request)
        self.nudge()


def _key(buffer: bytes, at: int) -> int:
    return (buffer[at] & 0xF8) << 16 | buffer[at + 2] << 8 | buffer[at + 3]
