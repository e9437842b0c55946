"""Loading a site file, with every mistake in it reported at once."""

import re
from pathlib import Path

from blepos_edge.base.errors import UserError
from blepos_edge.config.checker import TLS_FILES, Checker, Table
from blepos_edge.config.document import parse_document, read_text
from blepos_edge.config.schema import FILE_KEYS, OUTPUT_TABLES
from blepos_edge.site import Mqtt, Positioning
from blepos_edge.site.layout import Anchor, Floor, Receiver, Site, Wall, Zone
from blepos_edge.site.settings import FloorPlan, History
from blepos_edge.site.shadowing import read_shadowing
from blepos_edge.site.tags import Tag, TagList

TLS_PORT = 8883


def load_site(path: Path) -> Site:
    """The site that `path` describes. Raises UserError with every problem found."""
    return parse_site(read_text(path), path)


def parse_site(text: str, path: Path) -> Site:
    """path: what messages call the text, and what its file names are relative to."""
    checker = Checker(parse_document(text, path).unwrap())
    if checker.problems:
        count = len(checker.problems)
        lines = [f"{path}: " + re.sub(r"://.*@", "://...@", problem) for problem in checker.problems]
        raise UserError("\n".join(lines + [f"{count} problem{'s' * (count > 1)} in {path}; nothing was started."]))
    tables = checker.tables
    floors = checker.entries["floor"]
    if not floors:
        floors = [{"outline_m": tables["site"].pop("outline_m"), "plan": tables.pop("floor_plan", None)}]
    for table in [*tables.values(), *checker.entries["receiver"], *(floor.get("plan") or {} for floor in floors)]:
        table.update({key: path.parent / table[key] for key in FILE_KEYS if key in table})
    if "shadowing" in tables["site"]:
        tables["site"]["shadowing"] = read_shadowing(tables["site"]["shadowing"])
    return Site(
        path,
        floors=tuple(sorted(map(_floor, floors), key=lambda floor: floor.level_m)),
        walls=tuple(Wall(**entry) for entry in checker.entries["wall"]),
        anchors=tuple(Anchor(**entry) for entry in checker.entries["anchor"]),
        receivers=tuple(_receiver(entry) for entry in checker.entries["receiver"]),
        tags=TagList([Tag(**entry) for entry in checker.entries["tag"]]),
        zones=tuple(Zone(**entry) for entry in checker.entries["zone"]),
        positioning=Positioning(**tables["positioning"]),
        mqtt=_mqtt(tables["mqtt"]),
        history=History(**tables["history"]) if "history" in tables else None,
        outputs={name: tables[name] for name in OUTPUT_TABLES if name in tables},
        **tables["site"],
    )


def need_receivers_and_tags(site: Site) -> None:
    if not site.receivers:
        raise UserError(
            f"{site.path}: there are no receivers. Add a [[receiver]] with port, protocol and anchor for each."
        )
    if not site.tags:
        raise UserError(
            f'{site.path}: there are no tags. Add a [[tag]] with the id of each, or id = "*" to follow every one.'
        )


def _floor(entry: Table) -> Floor:
    plan = entry.get("plan")
    return Floor(**{**entry, "plan": FloorPlan(**plan) if plan else None})


def _receiver(entry: Table) -> Receiver:
    general = {key: value for key, value in entry.items() if key in Receiver._fields}
    options = {key: value for key, value in entry.items() if key not in general}
    return Receiver(**{"port": "", **general}, options=options)


def _mqtt(table: Table) -> Mqtt:
    tls = table.get("tls", any(key in table for key in TLS_FILES))
    defaults = {"tls": True, "port": TLS_PORT} if tls else {}
    return Mqtt(**{**defaults, **table})
