"""The messages of nodes and gateways, through their source with no broker: real captures, ids and bad input."""

import json
import math
import struct

import numpy as np
import pytest
import tomlkit

from blepos_edge.base.errors import UserError
from blepos_edge.broker.bulk import MAX_PACKET_BYTES, PacketReader
from blepos_edge.broker.filters import matcher, widest
from blepos_edge.config.load import parse_site
from blepos_edge.simulation.nodes import NODES, messages_in
from blepos_edge.simulation.rig import EXAMPLE_SITE
from blepos_edge.site import Receiver
from blepos_edge.sources.hub import Hub
from blepos_edge.sources.network.mailbox import MAX_MESSAGES
from blepos_edge.sources.protocols.registry import PROTOCOLS

ADDRESS = "c01122334455"
IBEACON = "00112233-4455-6677-8899-aabbccddeeff-1-258"
EDDYSTONE = "4e494e412d4234544147-c01122334466"
KEY = "ec0234a357c8ad05341010a60a397d9b"


def site_with(receivers, tags=({"id": "*"},)):
    document = tomlkit.parse(EXAMPLE_SITE.read_text()).unwrap()
    document["anchor"] = [{"id": "a", "position_m": [1, 1, 2], "angles": "polar", "yaw_deg": 0}]
    document.update(receiver=[{"anchor": "a", **each} for each in receivers], tag=list(tags))
    return parse_site(tomlkit.dumps(document), EXAMPLE_SITE)


class Post:
    """Hands messages to a hub's source as its connection would."""

    def __init__(self, protocol, nodes, tags=({"id": "*"},), **keys):
        self.hub = Hub(site_with([{"protocol": protocol, "node": node, **keys} for node in nodes], tags))
        (self.source,) = self.hub._sources

    def send(self, *messages, retained=False):
        for topic, payload in messages:
            payload = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
            if self.source._routes[0].matches(topic):
                self.source._receive([(topic.encode(), payload, retained)])
        return self.hub.collect()

    def tags(self, *messages):
        return [tag.decode() for tag in self.send(*messages).tag.tolist()]


@pytest.mark.parametrize(
    "name, protocol, node_count, count, sums, among",
    [
        ("espresense-v3", "espresense", 11, 25, [-1832], ["watch_one", IBEACON[:-3] + "0"]),
        ("espresense-v4", "espresense", 2, 1, [-81.1], [IBEACON[:-5] + "3838-4949"]),
        ("openmqttgateway", "openmqttgateway", 1, 5, [-341], ["420000000106", IBEACON[:-5] + "0-0"]),
        ("minew", "minew", 4, 11, [-622], ["82000000010e", "e2c56db5-dffb-48d2-b060-d0f5a71096e0-0-0"]),
        ("ingics", "ingics", 15, 18, [-964], ["020000000121", "b9a5d27d-56cc-4e3a-ab51-1f2153bcb967-1-17710"]),
        ("silabs-angle", "silabs-mqtt", 1, 15, [0, -848.30, 834.29], ["42000000014c"]),
    ],
)
def test_real_messages_decode_to_their_counts_and_sums(captures, name, protocol, node_count, count, sums, among):
    lines = (captures / "network" / f"{name}.tsv").read_text().splitlines()
    messages = [(topic, payload.encode()) for topic, payload in (line.split("\t") for line in lines)]
    nodes = {news.node for message in messages for news in PROTOCOLS[protocol].decoder().read(*message)}
    post = Post(protocol, nodes, **({"topic": "pub"} if protocol == "ingics" else {}))
    parts = [post.send(message) for message in messages]
    measured = np.concatenate([part.measured for part in parts])
    assert (len(nodes), len(measured)) == (node_count, count) and not any(post.hub.drops)
    np.testing.assert_allclose(np.nansum(measured, axis=0)[: len(sums)], sums, atol=0.01)
    assert {tag.encode() for tag in among} <= {tag for part in parts for tag in part.tag.tolist()}
    assert all((part.averaged == (name == "espresense-v4")).all() for part in parts)


def twin(protocol):
    topic = {"minew": "", "openmqttgateway": "home/001122334466/BTtoMQTT", "silabs-mqtt": "silabs/aoa"}
    options = {"node": "001122334466", "topic": topic.get(protocol, protocol)}
    return NODES[protocol](Receiver("", protocol, "a", options=options), 0)


def messages_of(protocol, tag_id):
    node = twin(protocol)
    return list(messages_in(node.emit([node.frame(0.0, tag_id, [-67, 10, 20])]) or node.heartbeat()))


def post_for(protocol, tags=({"id": "*"},)):
    return Post(protocol, ["00:11:22:33:44:66"], tags, **({"topic": "ingics"} if protocol == "ingics" else {}))


@pytest.mark.parametrize("protocol", [name for name in NODES if name != "silabs-mqtt"])
@pytest.mark.parametrize(
    "sender, listed", [(ADDRESS, ADDRESS), (IBEACON, IBEACON), (EDDYSTONE, EDDYSTONE), (EDDYSTONE, EDDYSTONE[-12:])]
)
def test_each_kind_of_tag_is_found_and_a_stranger_is_counted(protocol, sender, listed):
    post = post_for(protocol, [{"id": listed}])
    assert post.tags(*messages_of(protocol, sender), *messages_of(protocol, "d00000000001")) == [listed]
    assert post.hub.drops.unlisted_reports == 1


@pytest.mark.parametrize("protocol", list(NODES))
def test_bad_messages_are_dropped_and_counted_and_none_raises(protocol):
    post, rng = post_for(protocol), np.random.default_rng(0)
    ((topic, payload),) = messages_of(protocol, ADDRESS)
    elsewhere = (topic.replace("001122334466", "001122334477"), payload.replace(b"001122334466", b"001122334477"))
    assert not post.send((topic, payload), retained=True).size
    assert not post.send(elsewhere, (topic, payload + b" " * 2_000_000)).size
    junk = [b"\xff\xfe", b"null", b"7", b'"text"', b"[" * 4000, payload[:20]]
    assert not post.send(*[(topic, each) for each in junk]).size
    drops = post.hub.drops
    assert (drops.retained_messages, drops.unlisted_messages, drops.oversized_messages) == (1, 1, 1)
    assert drops.malformed_messages == len(junk)

    for wrong in (b"NaN", b"1e999", b"9" * 400, b"true", b"[]", b"{}", b"null", b'"x"', b"127"):
        changed = payload.replace(b"-67", wrong).replace(b": 10", b": " + wrong)
        reports = post.send((topic, changed))
        assert np.isnan(reports.measured[:, 0]).all() and not np.isinf(reports.measured).any()
    for _ in range(1000):
        flipped = np.frombuffer(payload, np.uint8).copy()
        flipped[rng.integers(len(flipped), size=2)] = rng.choice(np.frombuffer(b'0,":{}[]x-.\x80', np.uint8), 2)
        post.send((topic, flipped.tobytes()))
    assert post.tags((topic, payload))


def test_a_flood_is_shed_and_counted():
    post = post_for("espresense")
    (message,) = messages_of("espresense", ADDRESS)
    assert post.send(*[message] * (MAX_MESSAGES + 5)).size == 5 and post.hub.drops.shed_messages == MAX_MESSAGES


def reading(given_id, mac="5a0000000001", node="hall"):
    return f"espresense/devices/{given_id}/{node}", {"mac": mac, "id": given_id, "rssi": -70}


@pytest.mark.parametrize(
    "given_id, tags, found",
    [
        (f"irk:{KEY}", [{"id": "phone", "irk": KEY}], ["phone"]),
        (f"irk:{KEY}", [{"id": "phone", "irk": bytes.fromhex(KEY)[::-1].hex()}], ["phone"]),
        (f"irk:{KEY}", [{"id": "*"}], ["5a0000000001"]),
        (f"key-{KEY}", [{"id": "*"}], ["5a0000000001"]),
        ("known:5a0000000001", [{"id": "*"}], ["5a0000000001"]),
        ("apple:1006:10-12", [{"id": "*"}], ["5a0000000001"]),  # which many phones share
        ("watch:anna", [{"id": "watch:anna"}], ["watch_anna"]),
        ("watch:anna", [{"id": "5A:00:00:00:00:01"}], ["5a0000000001"]),
        (f"altBeacon:{IBEACON}", [{"id": IBEACON}], [IBEACON]),
        ("node:kitchen", [{"id": "*"}], []),
        ("iBeacon:e5ca1ade-f007-ba11-0000-000000000000-1-2", [{"id": "*"}], []),
        ("näme #1", [{"id": "*"}], ["5a0000000001"]),
    ],
)
def test_espresense_ids(given_id, tags, found):
    assert Post("espresense", ["Hall"], tags).tags(reading(given_id)) == found


def test_an_espresense_alias_leads_back_to_its_beacon_and_a_reading_on_both_topics_counts_once():
    post = Post("espresense", ["hall"], [{"id": IBEACON}])
    post.send((f"espresense/settings/iBeacon:{IBEACON}/config", {"id": "annas-phone"}), retained=True)
    topic, keys = reading("annas-phone")
    assert post.tags((topic, keys), ("espresense/rooms/hall", keys), (topic + "/distance", b"1.5")) == [IBEACON]


@pytest.mark.parametrize(
    "protocol, given, topic",
    [
        *(("espresense", each, "my/esp/devices/x/hall") for each in ("my/esp", "my/esp/#", "my/esp/devices/+/hall")),
        *(("openmqttgateway", each, "attic/hall/BTtoMQTT/1") for each in ("attic", "attic/hall/BTtoMQTT/#")),
        ("openmqttgateway", "ble/upstairs", "ble/upstairs/C01122334455"),
    ],
)
def test_a_topic_may_be_given_in_each_likely_way(protocol, given, topic):
    keys = {"mac": ADDRESS, "id": ADDRESS, "rssi": -70}
    assert Post(protocol, ["hall"], topic=given).tags((topic, keys)) == [ADDRESS]


def test_no_two_filters_bring_one_message():
    assert widest(["a/+/c", "a/b/c", "a/b/#", "a/b", "x/#", "x/+/#", "y/+", "y/#"]) == ["x/#", "y/#", "a/b/#", "a/+/c"]
    matches = matcher(["/gw/+/status", "a.b/#"])
    assert [bool(matches(each)) for each in ("/gw/1/status", "gw/1/status", "a.b", "a.b/c/d", "axb")] == [1, 0, 1, 1, 0]


@pytest.mark.parametrize("chunk_bytes", [7, 1000, 10**7])
def test_packets_are_found_however_they_are_split_and_a_huge_one_is_never_held(chunk_bytes):
    def publish(flags, payload):
        body = struct.pack(">H", 3) + b"a/b" + payload
        digits = [len(body) >> 7 * place & 127 for place in range(math.ceil(len(body).bit_length() / 7))]
        return bytes([0x30 | flags, *(digit | 128 for digit in digits[:-1]), digits[-1]]) + body

    stream = (
        publish(1, b"x")
        + b"\x90\3\0\1\0"
        + publish(0, bytes(MAX_PACKET_BYTES))
        + b"\xb0\2\0\2"
        + publish(0, b"y" * 300)
    )
    reader, results = PacketReader(), []
    for start in range(0, len(stream), chunk_bytes):
        results.append(reader.feed(stream[start : start + chunk_bytes]))
        assert len(reader._buffer) < 400
    messages, oversized, answered = zip(*results)
    assert sum(filter(None, messages), []) == [(b"a/b", b"x", True), (b"a/b", b"y" * 300, False)]
    assert sum(oversized) == sum(answered) == 1


@pytest.mark.parametrize(
    "receivers, tag, message",
    [
        ([{"protocol": "espresense"}], "*", "node: missing"),
        ([{"protocol": "espresense", "node": "a", "port": "/dev/x"}], "*", "name the receiver with node"),
        ([{"protocol": "ingics", "node": "a"}], "*", 'receiver "a", topic: missing'),
        ([{"protocol": "minew", "node": "a", "topic": "gw/#/x"}], "*", "+ and # only as whole levels"),
        ([{"protocol": "minew", "node": each} for each in ("AC233FC00001", "ac:23:3f:c0:00:01")], "*", "used 2 times"),
        ([{"protocol": "silabs-mqtt", "node": "a", "use": "rssi"}], "*", "gives no RSSI"),
        ([{"protocol": "esphome", "port": "10.0.0.7"}], "*", "expected socket://host:6053"),
        ([{"protocol": "text", "port": "udp://10.0.0.7:5000"}], "*", "or socket://host:port"),
        ([{"protocol": "espresense", "node": "a"}], f"irk:{KEY}", "a key is a secret"),
    ],
)
def test_a_mistake_in_a_network_receiver_is_named(receivers, tag, message):
    with pytest.raises(UserError) as error:
        site_with(receivers, [{"id": tag}])
    assert message in str(error.value) and KEY not in str(error.value)


def test_boards_on_one_udp_address_need_their_ids():
    boards = [{"protocol": "ublox", "port": "udp://127.0.0.1:5000", "use": "rssi"} for _ in range(2)]
    with pytest.raises(UserError, match="board_id: missing"):
        site_with(boards)
    assert site_with([{**board, "board_id": name} for board, name in zip(boards, "ab")]).receivers
