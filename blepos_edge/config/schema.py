"""The keys of each table of a site file, and what their values may be."""

from typing import Dict

from blepos_edge.outputs.registry import OUTPUTS
from blepos_edge.site.layout import ANGLE_CONVENTIONS
from blepos_edge.site.values import (
    MAX_HEIGHT_M,
    MAX_SPAN_M,
    Keys,
    Required,
    beacon_id,
    corners,
    file_name,
    flag,
    irk,
    label,
    line,
    name,
    number,
    one_of,
    outline,
    position,
    tag_id,
    text,
    topic,
)
from blepos_edge.sources.protocols.registry import PROTOCOLS

BACKENDS = ("auto", "tensorrt", "onnxruntime")


FILE_KEYS = (
    "model",
    "shadowing",
    "password_file",
    "ca_file",
    "cert_file",
    "key_file",
    "image",
    "file",
)  # relative to the site file

MAX_ENTRIES = {"floor": 64, "anchor": 2048, "receiver": 2048, "tag": 4096, "zone": 1024, "wall": 4096}


_height = number(0, MAX_HEIGHT_M)
_turn = number(-360, 360)
_absence = number(0.5, 86_400)
_loss = number(0, 60)

TABLES: Dict[str, Keys] = {
    "site": {
        Required("name"): name,
        "outline_m": outline,  # required where there is no [[floor]]
        Required("tag_height_m"): _height,
        "wall_loss_db": _loss,
        "floor_loss_db": _loss,
        "sensitivity_dbm": number(-127, -40),
        "shadowing": file_name,
    },
    "floor": {
        Required("name"): label,
        "level_m": number(-MAX_SPAN_M, MAX_SPAN_M),  # required where there are several
        Required("outline_m"): outline,
        "plan": lambda table: table,  # a table with the keys of [floor_plan]
    },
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
        "floor": label,
    },
    "receiver": {  # each protocol adds keys of its own
        Required("protocol"): one_of(tuple(PROTOCOLS)),
        "anchor": name,
        "tag": label,
        "use": one_of(("angles", "rssi")),
    },
    "tag": {
        Required("id"): tag_id,
        "name": name,
        "height_m": _height,
        "max_speed_m_s": number(0.1, 20),
        "irk": irk,
        "label": label,
        "absent_after_s": _absence,
    },
    "zone": {Required("name"): label, Required("outline_m"): outline, "floor": label, "walls": flag},
    "wall": {Required("line_m"): line, "floor": label, "loss_db": _loss, "height_m": number(0.1, MAX_HEIGHT_M)},
    "positioning": {
        "model": file_name,
        "backend": one_of(BACKENDS),
        "window_ms": number(10, 250),
        "absent_after_s": _absence,
        "askew_after_s": number(2, 86_400),
    },
    "mqtt": {
        "host": text(
            r"[A-Za-z0-9._:%-]{1,253}",
            "a host's name or address alone",
            "The port, username and password_file have keys of their own.",
        ),
        "port": number(1, 65535, int),
        "topic_prefix": topic,
        "keepalive_s": number(1, 3600, int),
        "health_every_s": number(0.1, 3600),
        "username": label,
        "password_file": file_name,
        "tls": flag,
        "ca_file": file_name,
        "cert_file": file_name,
        "key_file": file_name,
    },
    "history": {"keep_days": number(0.01, 3660), "max_mb": number(1, 1_000_000), "file": file_name},
    "floor_plan": {
        Required("image"): text(
            r"(?i)[^\x00-\x1f]+\.(png|jpe?g|webp|svg)", "the name of a .png, .jpg, .webp or .svg file"
        ),
        "corners_m": corners,
    },
}

OUTPUT_TABLES = {output.table: output.keys for output in OUTPUTS if output.table}
TABLES.update(OUTPUT_TABLES)
OPTIONAL_TABLES = ("floor_plan", "history", *OUTPUT_TABLES)  # which switch something on by being there
