"""The keys of each table of a site file, and what their values may be."""

from typing import Any, Dict

from voluptuous import Required

from blepos_edge.site.values import (
    MAX_HEIGHT_M,
    Check,
    beacon_id,
    corners,
    file_name,
    flag,
    irk,
    label,
    name,
    number,
    one_of,
    outline,
    port,
    position,
    tag_id,
    text,
)

PROTOCOLS = ("ublox", "silabs", "ti-host-test", "hci", "text")
ANGLE_CONVENTIONS = ("direct", "spherical", "polar")
BACKENDS = ("auto", "tensorrt", "onnxruntime")

PROTOCOL_OF_KEY = {"board_id": "ublox", "board": "silabs", "cte": "silabs", "spacing_mm": "silabs"}
ANGLES_OF_PROTOCOL = {"ublox": ("direct", "spherical"), "silabs": ("polar",), "text": ANGLE_CONVENTIONS}

FILE_KEYS = ("model", "password_file", "ca_file", "cert_file", "key_file", "image")  # relative to the site file
OPTIONAL_TABLES = ("home_assistant", "floor_plan")  # which switch something on by being there

MAX_ENTRIES = {"anchor": 128, "receiver": 256, "tag": 4096, "zone": 256}


_height = number(0, MAX_HEIGHT_M)
_turn = number(-360, 360)
_topic = text(r"[\w.-]{1,64}(/[\w.-]{1,64}){0,7}", "levels of letters, digits, _, . and -, joined by /")

TABLES: Dict[str, Dict[Any, Check]] = {
    "site": {Required("name"): name, Required("outline_m"): outline, Required("tag_height_m"): _height},
    "anchor": {
        Required("id"): name,
        Required("position_m"): position,
        "angles": one_of(ANGLE_CONVENTIONS),
        "yaw_deg": _turn,
        "pitch_deg": number(-90, 90),
        "roll_deg": _turn,
        "rssi_1m_dbm": number(-120, 0),
        "path_loss_exponent": number(0.5, 6),
        "rssi_noise_db": number(0.5, 50),
        "azimuth_noise_deg": number(0.5, 180),
        "elevation_noise_deg": number(0.5, 180),
        "beacon": beacon_id,
    },
    "receiver": {
        Required("port"): port,
        Required("protocol"): one_of(PROTOCOLS),
        "anchor": name,
        "tag": label,
        "use": one_of(("angles", "rssi")),
        "baud": number(300, 12_000_000, int),
        "flow_control": flag,
        "board_id": label,
        "board": one_of(("BRD4191A", "BRD4185A")),
        "cte": one_of(("proprietary", "connectionless")),
        "spacing_mm": number(20, 60),
    },
    "tag": {Required("id"): tag_id, "name": name, "height_m": _height, "max_speed_m_s": number(0.1, 20), "irk": irk},
    "zone": {Required("name"): label, Required("outline_m"): outline},
    "positioning": {
        "model": file_name,
        "backend": one_of(BACKENDS),
        "window_ms": number(10, 250),
        "absent_after_s": number(0.5, 86_400),
        "askew_after_s": number(2, 86_400),
    },
    "mqtt": {
        "host": text(
            r"[A-Za-z0-9._:%-]{1,253}",
            "a host's name or address alone",
            "The port, username and password_file have keys of their own.",
        ),
        "port": number(1, 65535, int),
        "topic_prefix": _topic,
        "keepalive_s": number(1, 3600, int),
        "health_every_s": number(0.1, 3600),
        "username": label,
        "password_file": file_name,
        "tls": flag,
        "ca_file": file_name,
        "cert_file": file_name,
        "key_file": file_name,
    },
    "home_assistant": {"discovery_prefix": _topic, "every_s": number(1, 86_400)},
    "floor_plan": {
        Required("image"): text(
            r"(?i)[^\x00-\x1f]+\.(png|jpe?g|webp|svg)", "the name of a .png, .jpg, .webp or .svg file"
        ),
        "corners_m": corners,
    },
}
