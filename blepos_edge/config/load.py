"""Loading a site file, with every mistake in it reported at once."""

import re
from pathlib import Path

from blepos_edge.base.errors import UserError
from blepos_edge.config.checker import TLS_FILES, Checker
from blepos_edge.config.document import read_document
from blepos_edge.config.schema import FILE_KEYS
from blepos_edge.site import Mqtt, Positioning
from blepos_edge.site.layout import Anchor, Receiver, Site, Zone
from blepos_edge.site.settings import FloorPlan, HomeAssistant
from blepos_edge.site.tags import Tag, TagList

TLS_PORT = 8883


def load_site(path: Path) -> Site:
    """The site that `path` describes. Raises UserError with every problem found."""
    checker = Checker(read_document(path).unwrap())
    if checker.problems:
        count = len(checker.problems)
        lines = [f"{path}: " + re.sub(r"://.*@", "://...@", problem) for problem in checker.problems]
        raise UserError("\n".join(lines + [f"{count} problem{'s' * (count > 1)} in {path}; nothing was started."]))
    tables = checker.tables
    for table in tables.values():
        table.update({key: path.parent / table[key] for key in FILE_KEYS if key in table})
    mqtt = {"tls": any(key in tables["mqtt"] for key in TLS_FILES), **tables["mqtt"]}
    return Site(
        path,
        anchors=tuple(Anchor(**entry) for entry in checker.entries["anchor"]),
        receivers=tuple(Receiver(**entry) for entry in checker.entries["receiver"]),
        tags=TagList([Tag(**entry) for entry in checker.entries["tag"]]),
        zones=tuple(Zone(**entry) for entry in checker.entries["zone"]),
        positioning=Positioning(**tables["positioning"]),
        mqtt=Mqtt(**{"port": TLS_PORT, **mqtt} if mqtt["tls"] else mqtt),
        home_assistant=HomeAssistant(**tables["home_assistant"]) if "home_assistant" in tables else None,
        floor_plan=FloorPlan(**tables["floor_plan"]) if "floor_plan" in tables else None,
        **tables["site"],
    )
