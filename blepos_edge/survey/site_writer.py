"""Writing a calibrated site file, with the comments and the order of the one that was entered."""

import os
from pathlib import Path
from typing import Any, Optional

import tomlkit

from blepos_edge.base.errors import UserError
from blepos_edge.base.files import free_name_beside, replacing
from blepos_edge.config.document import make_paths_absolute, read_document
from blepos_edge.site import Anchor, Site
from blepos_edge.site.layout import RADIO_KEYS

ANCHOR_KEYS = Anchor._fields[Anchor._fields.index("yaw_deg") : Anchor._fields.index("elevation_noise_deg") + 1]


def write_site(entered: Site, improved: Site, out: Path) -> Optional[Path]:
    """Returns the shadowing map that it wrote beside the site file, if any. That never replaces a file."""
    document = read_document(entered.path)
    if len(document.get("anchor", ())) != len(entered.anchors):
        raise UserError(f"{entered.path}: its anchors were changed meanwhile. Calibrate again.")
    for table, old, new in zip(document["anchor"], entered.anchors, improved.anchors):
        _update(table, old, new, ANCHOR_KEYS)
    _update(document["site"], entered, improved, RADIO_KEYS)
    if out.resolve().parent != entered.path.resolve().parent:
        make_paths_absolute(document, entered.path)

    map_path = None
    if improved.shadowing and improved.shadowing is not entered.shadowing:
        map_path = free_name_beside(out.with_suffix(".npz"), "shadowing")
        with replacing(map_path, copy_of=entered.path) as file:
            file.write(improved.shadowing.to_bytes())
        document["site"]["shadowing"] = map_path.name
    try:
        with replacing(out, copy_of=entered.path) as file:
            file.write(tomlkit.dumps(document).encode())
    except UserError:
        if map_path:
            os.remove(str(map_path))
        raise
    return map_path


def _update(table: Any, old: Any, new: Any, keys: Any) -> None:
    for key in keys:
        if getattr(new, key) != getattr(old, key):
            table[key] = getattr(new, key)
