import numpy as np
import pytest
from support import blepos

from blepos_edge.base.errors import UserError
from blepos_edge.config.doubts import doubts
from blepos_edge.config.load import load_site
from blepos_edge.radio import model as radio
from blepos_edge.simulation.rig import EXAMPLE_SITE, TWINS
from blepos_edge.site import Anchor
from blepos_edge.site.outline import confine, depths_m
from blepos_edge.sources.protocols.registry import PROTOCOLS

EXAMPLE = EXAMPLE_SITE.read_text()
L_SHAPE = np.array([[0, 0], [6, 0], [6, 2], [2, 2], [2, 6], [0, 6]], float)


@pytest.fixture
def load(tmp_path):
    def load_text(text):
        (tmp_path / "site.toml").write_bytes(text.encode())
        return load_site(tmp_path / "site.toml")

    return load_text


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("[0, 4, 2.4]", "[0, 4]", r'anchor "west", position_m: expected \[x, y, z\].*\n.*\[0, 4, 2.6\]'),
        ("[0, 4, 2.4]", "[0, 4, 240]", "z is the height"),
        ("[0, 4, 2.4]", "[4000, 4000, 2.4]", "Use metres"),
        ("yaw_deg = 90", "yaw = 90", 'yaw: unknown key. Did you mean "yaw_deg"'),
        ("yaw_deg = 90", "", 'anchor "south", yaw_deg: missing'),
        ("yaw_deg = 90", 'yaw_deg = "90"', "without quotes"),
        ("yaw_deg = 90", "yaw_deg = nan", "expected a number"),
        ("yaw_deg = 90", "yaw_deg = 90,5", "not valid TOML.*line 18"),
        ("yaw_deg = 90", "yaw_deg = 90\nyaw_deg = 91", "not valid TOML"),
        ('"demo"', '"lab#1"', "site.name: expected up to 64 letters"),
        ('id = "south"', 'id = "west"', '"west" is used 2 times'),
        ('id = "south"', "id = 6502", "anchor number 2, id: expected text in quotes"),
        ("tag_height_m = 1.2", "", "site.tag_height_m: missing"),
        ("[12, 8], [0, 8]]", "[0, 8], [12, 8]]", "edges that do not cross"),
        ("[12, 8], [0, 8]]", "[5, 0]]", "enclose an area"),
        ("[12, 8], [0, 8]]", "[1200, 800]]", "centimetres"),
        ("C0:00:00:00:00:02", "c0-00-00-00-00-01", '"c00000000001" is used 2 times'),
        ("C0:00:00:00:00:02", "C0:*", "can have no name"),
        ("C0:00:00:00:00:02", "C0:00:00", "expected an address"),
        ("[site]", "[[site]]", r"Start it with the line \[site\]"),
        ("[[zone]]", "[[zones]]", 'Did you mean "zone"'),
        ("[site]", '[[receiver]]\nport = "/dev/x"\nprotocol = "text"\nanchor = "nroth"\n[site]', 'mean "north"'),
        ("[site]", "[positioning]\nwindow_ms = 500\n[site]", "from 10 to 250"),
        ("[site]", "[[anchor]]\n" * 2049 + "[site]", "the limit is 2048"),
    ],
)
def test_a_mistake_is_named(load, old, new, message):
    with pytest.raises(UserError, match=message):
        load(EXAMPLE.replace(old, new, 1))


def test_every_mistake_is_reported_at_once(load):
    with pytest.raises(UserError, match="4 problems"):
        load(EXAMPLE.replace("direct", "straight", 3) + "[mqtt]\nhots = 'x'")


DOCK = "[[0, 0], [4, 0], [4, 4], [0, 4]]"
CEILING = "yaw_deg = 90\npitch_deg = -90"


@pytest.mark.parametrize(
    "changes, doubt",
    [
        ({}, None),
        ({DOCK: "[[12, 0], [15, 0], [15, 4], [12, 4]]"}, 'zone "dock" lies wholly outside'),
        ({DOCK: "[[-5, 3], [20, 3], [20, 4], [-5, 4]]"}, None),  # a corridor across it, with no corner inside
        ({DOCK: "[[-200, -200], [200, -200], [200, 200], [-200, 200]]"}, None),
        ({"[6, 0, 2.4]": "[0, 4, 2.4]"}, 'anchors "west" and "south" are at the same place'),
        ({"yaw_deg = 90": CEILING}, None),
        ({"yaw_deg = 90": CEILING, "= 1.2": "= 2.5"}, "site.tag_height_m is 2.5, which is not below these anchors"),
        ({"yaw_deg = 90": CEILING, '"badge"': '"badge"\nheight_m = 3'}, 'the height_m of tag "badge" is 3'),
    ],
)
def test_a_likely_slip_is_named(load, changes, doubt):
    text = EXAMPLE
    for old, new in changes.items():
        text = text.replace(old, new, 1)
    assert [found[: len(doubt or "")] for found in doubts(load(text))] == ([doubt] if doubt else [])


def test_the_commands_tell_of_a_slip_and_go_on(load, walk_path):
    path = load(EXAMPLE.replace("[6, 0, 2.4]", "[0, 4, 2.4]")).path
    assert "at the same place" in blepos("check", path).stderr
    assert "at the same place" in blepos("evaluate", path, walk_path).stderr


def test_a_byte_order_mark_and_crlf_just_load(load, site):
    assert load("\ufeff" + EXAMPLE.replace("\n", "\r\n")).anchors == site.anchors


def test_the_model_is_relative_to_the_site_file_and_need_not_exist(load, tmp_path):
    assert load(EXAMPLE + '[positioning]\nmodel = "lab.onnx"').positioning.model == tmp_path / "lab.onnx"


def test_a_tags_own_entry_wins_over_a_pattern(load):
    uuid = "A495BB10-C5B1-4B44-B512-1370F02D74DE"
    tags = load(EXAMPLE + f'[[tag]]\nid = "C0:00:*"\nheight_m = 0.3\n[[tag]]\nid = "{uuid}-1-*"\nheight_m = 0.4').tags
    assert tags.find(b"c00000000001").name == "forklift" and tags.find(b"c000000000ff").height_m == 0.3
    assert tags.find(uuid.lower().encode() + b"-1-7").height_m == 0.4
    assert tags.lists([b"c00100000001", uuid.lower().encode() + b"-12-7", b"c000000000ff"]) == [False, False, True]


def test_every_protocol_has_a_simulated_board():
    assert set(PROTOCOLS) == set(TWINS)


@pytest.mark.parametrize(
    "orientation, offset_m, angles_deg",
    [
        (dict(angles="direct"), (1, -1, 0), (45, 0)),  # to the right of an anchor that faces +x
        (dict(angles="direct", yaw_deg=90), (1, 1, -(2**0.5)), (30, -45)),
        (dict(angles="spherical", yaw_deg=90), (1, 1, -(2**0.5)), (45, -45)),
        (dict(angles="spherical", yaw_deg=180), (1, -1, 0), (-135, 0)),
        (dict(angles="polar", pitch_deg=-90), (1, 0, -1), (0, 45)),  # its up is where yaw points
        (dict(angles="polar", pitch_deg=-90), (0, 1, -1), (-90, 45)),
        (dict(angles="direct", roll_deg=90), (1, 0, -1), (45, 0)),  # its right side has dipped
    ],
)
def test_angle_conventions(orientation, offset_m, angles_deg):
    anchor = Anchor("a", (0, 0, 3), **orientation)
    expected = radio.expected([anchor], np.array([offset_m[:2]]), 3 + offset_m[2])[0, 0]
    np.testing.assert_allclose(expected[1:], angles_deg, atol=1e-3)


def test_places_outside_a_concave_outline_go_to_the_nearest_inside():
    places_m = np.array([[1, 1], [5, 3], [-3, -4], [6, 0]], float)
    np.testing.assert_allclose(depths_m(L_SHAPE, places_m), [1, -1, -5, 0])
    confine(L_SHAPE, places_m)
    np.testing.assert_allclose(places_m, [[1, 1], [5, 2], [0, 0], [6, 0]], atol=0.003)
    assert (depths_m(L_SHAPE, places_m.round(3)) > 0).all()
