"""ESPHome proxies: the simulated one against the maker's client, and the decoder against both."""

import asyncio
import base64

import numpy as np
import pytest
from live import FORKLIFT

from blepos_edge.base.errors import UserError
from blepos_edge.simulation.proxy import EsphomeProxy
from blepos_edge.site import Receiver, Tag, TagList
from blepos_edge.sources.identity import Identities
from blepos_edge.sources.protocols.esphome import EsphomeDecoder

IBEACON = "00112233-4455-6677-8899-aabbccddeeff-1-258"
plain_and_noise = pytest.mark.parametrize("key", [None, bytes(range(32))], ids=["plain", "noise"])


class Wire:
    """A decoder and a simulated proxy that talk to each other on a simulated clock."""

    def __init__(self, key=None, proxys_key=...):
        receiver = Receiver("socket://proxy:6053", "esphome", "a", options={"key": key})
        self.decoder = EsphomeDecoder(receiver, Identities(TagList([Tag("*")])))
        self.proxy = EsphomeProxy(receiver, 0)
        self.proxy.key = key if proxys_key is ... else proxys_key
        self.now_s, self.to_host, self.hang_ups, self.deaf = 0.0, b"", [], False

    def run(self, seconds, tags=("c01122334455",), chunk_bytes=10**6):
        rows = []
        for _ in range(round(seconds * 10)):
            self.now_s += 0.1
            data = self.to_host + self.proxy.emit([self.proxy.frame(0, tag, [-67]) for tag in tags])
            self.to_host = b""
            for start in range(0, len(data) or 1, chunk_bytes):
                result = self.decoder.feed(data[start : start + chunk_bytes], self.now_s)
                self.to_host += b"" if self.deaf else self.proxy.hear(result.send)
                self.hang_ups += [] if result.hang_up_s is None else [result.hang_up_s]
                rows += zip(result.ids.tolist(), result.measured[:, 0].tolist())
        return rows


@pytest.mark.parametrize("keys", [{}, {"key_file": "key"}], ids=["plain", "noise"])
def test_the_makers_client_reads_the_simulated_proxy(live, keys):
    aioesphomeapi = pytest.importorskip("aioesphomeapi")
    run = live(receiver=[{"protocol": "esphome", "anchor": "west", **keys}]).stream()
    receiver = run.site.receivers[0]

    async def listen():
        key = receiver.options["key_file"].read_text() if keys else None
        client = aioesphomeapi.APIClient("127.0.0.1", int(receiver.port.split(":")[2]), None, noise_psk=key)
        await client.connect(login=True)
        info, batches = await client.device_info(), asyncio.Queue()
        client.subscribe_bluetooth_le_raw_advertisements(batches.put_nowait)
        batch = await asyncio.wait_for(batches.get(), 10)
        await client.disconnect()
        return info, batch.advertisements[0]

    info, heard = asyncio.run(listen())
    assert info.bluetooth_proxy_feature_flags & aioesphomeapi.BluetoothProxyFeature.RAW_ADVERTISEMENTS
    assert (b"%012x" % heard.address, heard.data) == (FORKLIFT, b"\x02\x01\x06") and -80 < heard.rssi < -60


def test_the_makers_own_encoding_is_read_and_ours_is_understood():
    api = pytest.importorskip("aioesphomeapi.api_pb2")
    from blepos_edge.sources.protocols import esphome

    hello = api.HelloRequest.FromString(esphome.HELLO.payload)
    assert (hello.client_info, hello.api_version_major) == ("blepos-edge", 1)
    assert api.SubscribeBluetoothLEAdvertisementsRequest.FromString(esphome.SUBSCRIBE.payload).flags == 1
    rng = np.random.default_rng(0)
    sent = [(int(address), -int(level)) for address, level in rng.integers([0, 1], [2**48, 128], (16, 2))] + [(0, -1)]
    batch = api.BluetoothLERawAdvertisementsResponse()
    for address, rssi in sent:
        batch.advertisements.add(address=address, rssi=rssi, address_type=address % 2, data=bytes(address % 63))
    wire = Wire()
    wire.to_host = wire.proxy._pack(93, batch.SerializeToString() + b"\x10\x05") + wire.proxy._pack(250, b"future")
    assert wire.run(0.1, tags=[]) == [(b"%012x" % address, rssi) for address, rssi in sent]


@plain_and_noise
@pytest.mark.parametrize("chunk_bytes", [1, 10**6])
def test_advertisements_come_however_the_bytes_are_split(key, chunk_bytes):
    wire = Wire(key)
    wire.run(1)
    tags = [IBEACON, *(f"c000000000{number:02x}" for number in range(20))]
    assert wire.run(0.1, tags, chunk_bytes) == [(tag.encode(), -67) for tag in tags] and not wire.decoder.bad_byte_count


@pytest.mark.parametrize(
    "key, proxys_key, remedy",
    [
        (None, bytes(32), "wants encryption"),
        (bytes(32), None, "Remove key_file"),
        (b"x" * 32, bytes(32), "refused the"),
    ],
)
def test_a_wrong_missing_or_needless_key_is_named_and_not_tried_again_at_once(key, proxys_key, remedy):
    wire = Wire(key, proxys_key)
    assert not wire.run(2) and remedy in wire.decoder.problem and wire.hang_ups == [10]


@plain_and_noise
def test_a_proxy_that_another_client_has_taken_is_left_to_it(key):
    wire = Wire(key)
    wire.run(2)
    wire.proxy.scanning = False
    wire.run(300)
    assert wire.decoder.problem_state == "taken" and "Home Assistant" in wire.decoder.problem
    assert wire.proxy.subscription_count == 1 and not wire.hang_ups
    wire.proxy.scanning = True
    assert wire.run(1) and wire.decoder.problem is None


@pytest.mark.parametrize("accepts", [True, False])
def test_a_proxy_that_has_accepted_us_is_given_time_in_a_quiet_place(accepts):
    wire = Wire()
    wire.proxy.scanning = accepts
    wire.run(20, tags=[])
    assert wire.decoder.problem_state == (None if accepts else "taken")


def test_a_proxy_that_stops_answering_is_connected_afresh_and_not_called_taken():
    wire = Wire()
    wire.run(2)
    wire.deaf, wire.proxy.scanning = True, False
    wire.run(11)
    assert wire.decoder.problem is None
    wire.run(2)
    assert "does not answer" in wire.decoder.problem and wire.hang_ups == [0]


@plain_and_noise
def test_no_bytes_make_the_decoder_raise(key):
    rng = np.random.default_rng(0)
    for _ in range(150):
        wire = Wire(key)
        wire.run(rng.choice([0.1, 0.2, 0.5]))
        good = np.frombuffer(b"".join(wire.proxy.frame(0, tag, [-67]) for tag in [IBEACON, "c0"] * 3), np.uint8).copy()
        good[rng.integers(len(good), size=3)] = rng.integers(256, size=3)
        framed = wire.proxy._pack(rng.choice([4, 10, 93, 93]), good.tobytes()) if wire.decoder.started else b"\1\0\5"
        for data in (framed, rng.bytes(100), rng.bytes(70_000)):
            wire.decoder.feed(data, 1.0)
            assert len(wire.decoder._buffer) < 65_600


@pytest.mark.parametrize("text", ["{}\n", '\ufeff"{}"\r\n', "key: {}x", None])
def test_a_key_file_is_read_as_people_save_it_and_the_key_is_in_no_message(tmp_path, text):
    key = base64.b64encode(bytes(range(32))).decode()
    path = tmp_path / key
    if text:
        path.write_text(text.format(key), encoding="utf-8")
    receiver = Receiver("socket://proxy:6053", "esphome", "a", options={"key_file": path})
    if text and "x" not in text:
        assert EsphomeDecoder.with_files_read(receiver).options["key"] == bytes(range(32))
    else:
        with pytest.raises(UserError, match="key_file") as error:
            EsphomeDecoder.with_files_read(receiver)
        assert key not in str(error.value)
