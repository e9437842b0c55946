"""The decoders by themselves: real captures, the documented bytes, and streams that go wrong."""

import asyncio
import csv
import itertools
import pickle
import types

import numpy as np
import pytest

from blepos_edge.data.reports import TAG_ID
from blepos_edge.radio.model import wrap_deg
from blepos_edge.simulation.boards import BOARDS, advertise
from blepos_edge.site import Receiver, Tag, TagList
from blepos_edge.sources.identity import Identities, Resolver
from blepos_edge.sources.protocols.registry import PROTOCOLS

EVENT = b'\r\n+UUDF:C01122334455,-69,16,-7,0,17,"001122334466","",4336143,5778\r\n'
TAG = b"c01122334455"
IBEACON = "00112233-4455-6677-8899-aabbccddeeff-1-258"
EDDYSTONE = "4e494e412d4234544147-c01122334466"
every_protocol = pytest.mark.parametrize("protocol", list(BOARDS))
started_protocols = pytest.mark.parametrize("protocol", ["silabs", "ti-host-test", "hci"])


def new_decoder(protocol, listed=(), **keys):
    return PROTOCOLS[protocol].decoder(
        Receiver("port", protocol, "a", options=keys), Identities(TagList([Tag(entry) for entry in listed]))
    )


def new_board(protocol, number=0, **keys):
    return BOARDS[protocol](Receiver("port", protocol, "a", options=keys), number)


def rows_of(result):
    return [
        (tag, *[None if np.isnan(v) else v for v in row])
        for tag, row in zip(result.ids.tolist(), result.measured.tolist())
    ]


def decode(protocol, data, listed=()):
    """The rows and the count of bad bytes, which must be the same whole, a byte at a time and cut at random."""
    outcomes = []
    for cuts in ([], range(len(data)), sorted(np.random.default_rng(0).integers(0, len(data), len(data) // 40))):
        decoder, bounds = new_decoder(protocol, listed), [0, *cuts, len(data)]
        rows = [row for start, end in zip(bounds, bounds[1:]) for row in rows_of(decoder.feed(data[start:end], 0.0))]
        outcomes.append((rows + rows_of(decoder.feed(b"", 0.2)), decoder.bad_byte_count))
    assert outcomes[0] == outcomes[1] == outcomes[2]
    return outcomes[0]


class Wire:
    """A decoder and a simulated board that talk to each other on a simulated clock."""

    def __init__(self, protocol, number=0, **keys):
        self.decoder, self.board = new_decoder(protocol, ["*"], **keys), new_board(protocol, number, **keys)
        self.now_s, self.to_host, self.sent, self.deaf = 0.0, b"", [], False

    def run(self, seconds, tags=("c01122334455",)):
        rows = []
        for _ in range(round(seconds * 10)):
            self.now_s += 0.1
            frames = self.board.emit([self.board.frame(self.now_s, tag, [-67, 30, 40]) for tag in tags])
            result = self.decoder.feed(self.to_host + frames, self.now_s)
            self.to_host = b"" if self.deaf else self.board.hear(result.send)
            self.sent += [result.send.hex()] * bool(result.send)
            rows += rows_of(result)
        return rows


@pytest.mark.parametrize(
    "name, count, sums",
    [
        ("stale-start", 1500, [-91966, 3185, 5765]),
        ("clean", 800, [-48842, -9575, 175]),
        ("short", 213, [-12106, 11060, 213]),
    ],
)
def test_ublox_captures(captures, name, count, sums):
    lines = [row[1] for row in csv.reader((captures / f"ublox-{name}.csv").read_text().splitlines()[1:])]
    rows, bad_bytes = decode("ublox", "".join(f"\r\n{line}\r\n" for line in lines).encode())
    assert (len(rows), bad_bytes, {row[0] for row in rows}) == (count, 0, {b"6c1deba3ffac"})
    assert np.sum([row[1:] for row in rows], axis=0).tolist() == sums


def test_the_ublox_capture_whose_counter_wraps(captures):
    cells = list(csv.reader((captures / "ublox-counter-wrap.csv").read_text().splitlines()[1:]))
    lines = ['+UUDF:{1},{2},{3},{4},0,{5},"{6}","",{0},{7}\r\n'.format(*row) for row in cells]
    rows, _ = decode("ublox", "".join(lines).encode())
    assert len(rows) == 600 and [row[1:] for row in rows] == [tuple(map(float, row[2:5])) for row in cells]


def test_the_hci_capture(captures):
    data = bytes.fromhex(" ".join((captures / "hci-adv-reports.hex").read_text().split()))
    rows, bad_bytes = decode("hci", data)
    assert (len(rows), bad_bytes, len({row[0] for row in rows}), sum(row[1] for row in rows)) == (50, 0, 30, -3124)
    assert rows[0][:2] == (b"c20000000001", -62) and rows[4][:2] == (b"420000000003", -79)
    assert decode("hci", data, ["*"])[0][49][0] == b"a495bb10-c5b1-4b44-b512-1370f02d74de-68-1016"


def test_the_ti_capture(captures):
    lines = (captures / "ti-host-test.hex").read_text().splitlines()
    data, decoder = b"".join(bytes.fromhex(line[1:]) for line in lines if line[0] == "<"), new_decoder("ti-host-test")
    assert decode("ti-host-test", data) == ([(b"001122334455", -63, None, None)], 0)
    decoder.feed(data, 0.0)
    assert decoder.frame_count == 9


@pytest.mark.parametrize(
    "protocol, data, rows",
    [
        ("ublox", EVENT, [(TAG, -69, 16, -7)]),
        ("ublox", b'+UUDF:c01122334455,-60,-1,90,-65,37,"a,b","c,d",12\r\n', [(TAG, -62.5, -1, 90)]),
        ("ublox", EVENT.replace(b"5778", b"5778,future"), [(TAG, -69, 16, -7)]),
        ("ublox", b"+STARTUP\r\nAT\r\r\nOK\r\n+UUDFP:C01122334455,05FF64000000\r\n", []),
        ("text", b"C0:11:22:33:44:55,-67\n", [(TAG, -67, None, None)]),
        (
            "text",
            b"cart_7, -67.5, 10, -3.5\r\ncart_7,,1,\n",
            [(b"cart_7", -67.5, 10, -3.5), (b"cart_7", None, 1, None)],
        ),
        (  # several reports in one event; the gate takes out the 127
            "hci",
            bytes.fromhex("043E19 0202 0301 5544332211C0 03020106 BD 0400 010000000000 00 7F"),
            [(TAG, -67, None, None), (b"000000000001", 127, None, None)],
        ),
        ("hci", bytes.fromhex("043E1A 0D01 1000 FF 000000000000 0100FF7F BD 0000 00 000000000000 00"), []),  # anonymous
        (
            "silabs",
            bytes.fromhex("A0144503 0000 5544332211C0 00 01 0D CE 000001 7B00 02 1769"),
            [(TAG, -50, None, None)],
        ),
        ("silabs", bytes.fromhex("A0124503 0100 5544332211C0 00 01 0D CE 000001 7B00 00"), []),  # a failed status
        ("silabs", bytes.fromhex("A0037701 010203"), []),  # an unknown event is skipped by its length
    ],
)
def test_frames_decode_however_they_are_split(protocol, data, rows):
    assert decode(protocol, data) == (rows, 0)


@pytest.mark.parametrize(
    "protocol, line",
    [
        ("ublox", EVENT.strip()[:30]),
        ("ublox", EVENT.strip()[:30] + EVENT.strip()),
        ("ublox", EVENT.strip().replace(b"C0", b"G0")),
        ("ublox", EVENT.strip().replace(b"-69", b"-6x")),
        ("ublox", EVENT.strip().replace(b",16,", b",,")),
        ("text", b"tag,nan"),
        ("text", b"tag,-60,5"),
        ("text", b"tag"),
        ("text", b"a/#,-60"),
        ("text", b"\xff\xfe,-60"),
    ],
)
def test_a_bad_line_is_counted_and_skipped(protocol, line):
    good = EVENT if protocol == "ublox" else b"\n" + TAG + b",-69,16,-7\n"
    assert decode(protocol, line + good) == ([(TAG, -69, 16, -7)], len(line))


@pytest.mark.parametrize("protocol, length_at", [("hci", 28), ("ti-host-test", 32), ("silabs", 21)])
def test_a_length_that_overruns_drops_only_its_own_report(protocol, length_at):
    frame = new_board(protocol).frame(0, TAG.decode(), [-67, 0, 45])
    broken = frame[:length_at] + b"\xf0" + frame[length_at + 1 :]
    rows, bad_bytes = decode(protocol, broken + frame)
    assert [row[:2] for row in rows] == [(TAG, -67)] and bad_bytes == len(broken)


def test_the_halves_either_side_of_lost_bytes_are_never_joined():
    decoder = new_decoder("text")
    decoder.feed(b"cart,-6", 0.0)
    decoder.skip()
    assert decoder.feed(b"1\ncart,-70\n", 0.0).measured[:, 0].tolist() == [-70]


@every_protocol
@pytest.mark.parametrize("seed", range(3))
def test_no_bytes_make_a_decoder_raise_or_grow_and_it_falls_back_into_step(protocol, seed):
    rng, wire = np.random.default_rng(seed), Wire(protocol)
    wire.run(2)
    decoder, board = wire.decoder, wire.board
    good = np.frombuffer(b"".join(board.frame(0, tag, [-67, 5, 45]) for tag in [TAG.decode(), IBEACON] * 4), np.uint8)
    if protocol != "text":
        good = np.append(
            good, np.frombuffer(board.reboot() + board.hear(b"AT\r" + bytes.fromhex("01030C00")), np.uint8)
        )
    for round_number in range(150):
        flipped = good ^ (rng.random(len(good)) < 0.02) * (1 << rng.integers(0, 8, len(good)))
        junk = [
            rng.integers(0, 256, 2000),
            flipped,
            good[rng.random(len(good)) > 0.03],
            rng.choice(good, 500),
            np.repeat(rng.choice(good), 5000),
        ]
        now_s = 10 + round_number * 0.05
        decoder.feed(junk[round_number % 5].astype(np.uint8).tobytes(), now_s)
        held = [value for value in vars(decoder).values() if isinstance(value, (bytes, list, dict))]
        assert len(pickle.dumps(held)) < 4000
        count = (
            300 // len(board.frame(0, "c00000000007", [-50, 5, 45])) + 2
        )  # past the longest frame that junk can begin
        after = decoder.feed(b"".join(board.frame(0, "c00000000007", [-50, 5, 45]) for _ in range(count + 3)), now_s)
        assert [row[:2] for row in rows_of(after)[-3:]] == [(b"c00000000007", -50)] * 3


@pytest.mark.parametrize("protocol", ["hci", "ti-host-test"])
@pytest.mark.parametrize(
    "sender, listed, found",
    [
        (IBEACON, [IBEACON], IBEACON),
        (IBEACON, [IBEACON[:-3] + "*"], IBEACON),
        (EDDYSTONE, [EDDYSTONE], EDDYSTONE),
        (EDDYSTONE, ["*", "c01122334466"], "c01122334466"),
        ("c01122334455", ["*"], "c01122334455"),
    ],
)
def test_a_tag_goes_by_the_id_under_which_it_is_listed(protocol, sender, listed, found):
    assert decode(protocol, new_board(protocol).frame(0, sender, [-67]), listed)[0] == [
        (found.encode(), -67, None, None)
    ]


def extended_report(address, type_bits, data):
    body = (
        bytes([0x0D, 1, type_bits, 0, 1])
        + address
        + bytes.fromhex("0100 05 7F BD")
        + bytes(9)
        + bytes([len(data)])
        + data
    )
    return bytes([4, 0x3E, len(body)]) + body


@pytest.mark.parametrize("power", ["C5", "7F", "00"])
def test_interleaved_fragments_are_joined_and_a_beacons_own_power_is_ignored(power):
    data = bytes.fromhex("1AFF4C000215 00112233445566778899AABBCCDDEEFF 0001 0102" + power)
    one, other = bytes(5) + b"\x01", bytes(5) + b"\x02"
    stream = (
        extended_report(one, 0x20, data[:9])
        + extended_report(other, 0, b"\x09\xff")
        + extended_report(one, 0, data[9:])
    )
    assert [row[:2] for row in decode("hci", stream, ["*"])[0]] == [(b"020000000000", -67), (IBEACON.encode(), -67)]


def test_unfinished_fragments_of_rotating_addresses_are_capped():
    decoder = new_decoder("hci")
    decoder.feed(b"".join(extended_report(number.to_bytes(6, "big"), 0x20, bytes(200)) for number in range(5000)), 0.0)
    assert len(decoder._unfinished) == 32 and decoder.bad_byte_count == (5000 - 32) * 200


@pytest.mark.parametrize("order", [1, -1])
def test_a_private_address_resolves_with_the_core_specifications_sample_key(order):
    ids = np.array([b"7081940dfbaa", b"7081940dfbab", b"4-not-an-hex", b"7081940dfbaa"], TAG_ID)
    Resolver([Tag("phone", irk=bytes.fromhex("ec0234a357c8ad05341010a60a397d9b")[::order])]).resolve(ids)
    assert ids.tolist() == [b"phone", b"7081940dfbab", b"4-not-an-hex", b"phone"]


PATTERN = "28020300010e0f0c0d0405081814150a0b060716171011131209191a1b1c1d1f1e"
HCI_START = ["01030c00", "01010c080080000000000020", "010120080210000000000000", "01052006010000e5b1c0"]
CODED, UNCODED, LEGACY = "0141200d01000500900060000090003000", "014120080100010060006000", "010b200700600060000100"


@pytest.mark.parametrize(
    "protocol, number, commands",
    [
        ("hci", 0, [*HCI_START, CODED, "01422006010000000000", CODED]),
        ("hci", 2, [*HCI_START, CODED, UNCODED, "01422006010000000000", UNCODED]),
        ("hci", 1, [*HCI_START, CODED, *HCI_START, LEGACY, "010c20020100", LEGACY]),
        (
            "ti-host-test",
            0,
            [
                "011dfc0100",
                "0100fe080800000000000000",
                "0153fe060100a000a000",
                "0155fe020600",
                "0157fe0400004300",
                "0151fe06000000000000",
            ],
        ),
        (
            "silabs",
            0,
            [
                "2001010100",
                "2006ff010500a0000501",
                "2006ff010500a0000502",
                "200505060010001000",
                "200205030101",
                "20244507010021" + PATTERN,
            ],
        ),
    ],
)
def test_the_start_up_commands_are_the_documented_bytes(protocol, number, commands):
    wire = Wire(protocol, number)
    assert not wire.board.scanning and wire.run(3) and wire.sent == commands and wire.decoder.started


@pytest.mark.parametrize(
    "api, cte", [(3, "proprietary"), *itertools.product([4, 6, 7, 9], ["proprietary", "connectionless"])]
)
@pytest.mark.parametrize("board", ["BRD4191A", "BRD4185A"])
def test_silabs_arrays_give_both_angles_with_each_api_and_mode(api, cte, board):
    wire = Wire("silabs", board=board, cte=cte)
    wire.board.api = api
    rows = wire.run(9, [TAG.decode(), "c00000000002"])
    assert {row[0] for row in rows} == {TAG, b"c00000000002"}
    np.testing.assert_allclose(np.median([row[1:] for row in rows], axis=0), [-67, 30, 40], atol=1.5)


def test_music_follows_every_direction_and_drops_noise():
    board, rng = new_board("silabs"), np.random.default_rng(0)
    true_deg = rng.uniform([-180, 25], [180, 75], (300, 2))
    frames = [board.frame(rng.random(), TAG.decode(), [-60, *angles_deg]) for angles_deg in true_deg]
    noise = [frame[:22] + rng.bytes(164) for frame in frames] + [frames[0][:22] + bytes(164)]
    decoder = new_decoder("silabs")
    measured = decoder.feed(b"".join(frames + noise), 0.0).measured
    assert abs(wrap_deg(measured[:300, 1:] - true_deg)).max() < 3
    assert decoder.poor_packet_count == np.isnan(measured[300:, 1]).sum() > 295


def test_a_lost_sync_is_opened_again_and_strangers_are_never_followed():
    wire = Wire("silabs", cte="connectionless")
    wire.decoder.identities = Identities(TagList([Tag(TAG.decode())]))
    assert {row[0] for row in wire.run(3, [TAG.decode(), "c00000000002"])} == {TAG}
    wire.board._sampled.clear()
    wire.to_host += bytes.fromhex("A0044201 3E10 0000")
    assert wire.run(1) and sum(command.startswith("20085001") for command in wire.sent) == 2


@started_protocols
def test_a_board_that_never_answers_is_tried_again_with_back_off(protocol):
    wire = Wire(protocol)
    wire.deaf = True
    assert not wire.run(30) and 6 <= len(wire.sent) <= 12
    assert not wire.decoder.started and "no answer when asked to reset" in wire.decoder.problem
    wire.deaf = False
    assert wire.run(6) and wire.decoder.problem is None


@pytest.mark.parametrize("protocol, scan", [("silabs", "20020503"), ("ti-host-test", "0151fe"), ("hci", "014220")])
def test_a_refused_command_is_named_and_the_board_is_reset(protocol, scan):
    wire = Wire(protocol)
    wire.board.refuses[bytes.fromhex(scan)] = 0x12
    assert not wire.run(6) and not wire.decoder.started and "refused to scan (status 0x12)" in wire.decoder.problem
    assert wire.sent.count(wire.sent[0]) > 1


@started_protocols
def test_a_board_that_reboots_in_mid_frame_is_started_again_within_five_seconds(protocol):
    wire = Wire(protocol)
    wire.run(2)
    wire.to_host = wire.board.frame(0, TAG.decode(), [-67, 0, 45])[:25] + wire.board.reboot()
    assert wire.run(5)


@started_protocols
def test_a_quiet_board_is_probed_and_reset_only_if_it_has_stopped(protocol):
    wire = Wire(protocol)
    wire.run(2)
    reset, count = wire.sent[0], len(wire.sent)
    wire.run(20, tags=[])
    assert reset not in wire.sent[count:] and len(wire.sent) > count + 3 and wire.decoder.problem is None
    wire.board.scanning = False
    wire.run(6, tags=[])
    assert reset in wire.sent[count:] and wire.run(1)


def test_a_ublox_board_that_stops_answering_is_told_from_an_empty_room():
    wire = Wire("ublox")
    wire.run(20, tags=[])
    assert wire.decoder.problem is None and set(wire.sent) == {b"AT\r".hex()}
    wire.deaf = True
    wire.run(9.5, tags=[])
    assert "no longer answers" in wire.decoder.problem


def test_a_ublox_port_that_never_answers_is_silent_and_one_in_binary_mode_is_told_so():
    wire = Wire("ublox")
    wire.deaf = True
    wire.run(4, tags=[])
    assert wire.decoder.problem_state == "silent" and not wire.decoder.started
    for _ in range(3):
        wire.decoder.feed(b"\xfe\x01\x10\x00" + bytes(range(16)), 5.0)
    assert "output mode" in wire.decoder.problem and "baud" not in wire.decoder.problem
    assert wire.run(1) and wire.decoder.problem is None


@pytest.mark.parametrize("api, command", [(5, "2008420200{}00000000"), (7, "2005500000{}00")])
def test_silabs_waits_for_slow_tags_and_names_its_limit_of_syncs(api, command):
    wire = Wire("silabs", cte="connectionless")
    wire.board.api = api
    offer = wire.board._offer
    wire.board._offer = lambda handle: offer(handle).replace(b"\x50\0", (5 * 800).to_bytes(2, "little"))
    tags = [f"c0ffee0000{number:02x}" for number in range(10)]
    assert len({row[0] for row in wire.run(8, tags)}) == 8
    assert wire.decoder.problem_state is None and "limit is 8 syncs" in wire.decoder.problem
    for time_out_s in (10, 30):
        assert command.format("00" + (100 * time_out_s).to_bytes(2, "little").hex()) in wire.sent
    wire.run(30, tags[:8])
    assert wire.decoder.problem is None


def test_hci_works_with_bumbles_controller_and_leaves_it_alone_in_a_quiet_room():
    pytest.importorskip("bumble")
    from bumble import controller, hci, ll

    async def run():
        decoder, to_host, commands = new_decoder("hci", ["*"]), [], []
        board = controller.Controller("board")
        board.host = types.SimpleNamespace(on_packet=to_host.append)
        rows = []
        for step in range(300):
            if step == 290:
                board.on_advertising_pdu(ll.AdvInd(hci.Address("C0:11:22:33:44:55"), b"\x02\x01\x06"))
            await asyncio.sleep(0)
            result = decoder.feed(b"".join(to_host), step / 10)
            del to_host[:]
            rows += rows_of(result)
            if result.send:
                commands.append(hci.HCI_Packet.from_bytes(result.send))
                board.on_packet(result.send)
        return decoder, rows, commands

    decoder, rows, commands = asyncio.run(run())
    assert rows[0][:2] == (TAG, -50) and not decoder.problem and not decoder.bad_byte_count
    assert [type(each) for each in commands].count(hci.HCI_Reset_Command) == 1
    scan = next(each for each in commands if isinstance(each, hci.HCI_LE_Set_Extended_Scan_Parameters_Command))
    assert scan.scanning_phys == 1 << hci.HCI_LE_1M_PHY_BIT | 1 << hci.HCI_LE_CODED_PHY_BIT
    assert sum(scan.scan_windows) == scan.scan_intervals[0] == scan.scan_intervals[1] and scan.own_address_type == 1


def test_the_coded_phy_can_be_left_out():
    wire = Wire("hci", coded_phy=False)
    assert wire.run(2) and CODED not in wire.sent


FRAMES = {
    "ibeacon": advertise(IBEACON)[1],
    "eddystone": advertise(EDDYSTONE)[1],
    "telemetry": bytes.fromhex("0303aafe 1116aafe20000bb81900") + bytes(8),
}


@pytest.mark.parametrize("order", list(itertools.permutations(FRAMES)), ids="-".join)
def test_a_beacon_with_several_kinds_of_frame_is_one_tag(order):
    identities = Identities(TagList([Tag("*")]))
    found = [identities.of_advertisement(TAG, FRAMES[kind]) for kind in order * 3]
    assert len(set(found[1:])) == 1 and found[0] in (b"", found[1]) and found[1] != TAG
    listed = Identities(TagList([Tag("*"), Tag(IBEACON)]))
    assert [listed.of_advertisement(TAG, FRAMES[kind]) for kind in order * 2][3:] == [IBEACON.encode()] * 3


def test_ibeacons_that_share_an_address_stay_apart_and_strangers_are_not_remembered():
    identities = Identities(TagList([Tag(IBEACON[:-3] + "*")]))
    ids = [IBEACON, IBEACON[:-3] + "7"]
    assert [identities.of_advertisement(TAG, advertise(each)[1]).decode() for each in ids * 2] == ids * 2
    assert identities.of_advertisement(b"d00000000001", FRAMES["eddystone"]) == b"d00000000001"
    assert list(identities.remembered) == [TAG]


def test_an_altbeacon_is_heard_and_a_phones_key_goes_before_a_pattern():
    altbeacon = bytes.fromhex("1bff1801beac 00112233445566778899aabbccddeeff 0001 0102 bb00")
    identities = Identities(TagList([Tag("*"), Tag("phone", irk=bytes.fromhex("ec0234a357c8ad05341010a60a397d9b"))]))
    assert identities.of_advertisement(TAG, altbeacon) == IBEACON.encode()
    assert identities.of_advertisement(b"7081940dfbaa", FRAMES["ibeacon"]) == b"phone"
