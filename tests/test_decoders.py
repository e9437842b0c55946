import numpy as np
import pytest

from blepos_edge.receivers.protocols import DECODERS

EVENT = b'\r\n+UUDF:C01122334455,-69,16,-7,0,17,"001122334466","",4336143,5778\r\n'
TAG = b"c01122334455"


def decode(protocol, *pieces):
    decoder = DECODERS[protocol]()
    results = [decoder.feed(piece, 0.0) for piece in pieces]
    rows = [
        (tag, *[None if np.isnan(v) else v for v in row])
        for r in results
        for tag, row in zip(r.ids.tolist(), r.measured.tolist())
    ]
    return rows, decoder.bad_byte_count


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
    ],
)
def test_lines_decode_however_they_are_split(protocol, data, rows):
    assert decode(protocol, data) == (rows, 0)
    assert decode(protocol, *(data[at : at + 1] for at in range(len(data)))) == (rows, 0)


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


def test_the_halves_either_side_of_lost_bytes_are_never_joined():
    decoder = DECODERS["text"]()
    decoder.feed(b"cart,-6", 0.0)
    decoder.skip()
    assert decoder.feed(b"1\ncart,-70\n", 0.0).measured[:, 0].tolist() == [-70]
