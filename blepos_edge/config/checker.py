"""Checking a site file's tables, with every mistake in them reported at once."""

import collections
import difflib
import re
from typing import Any, Callable, Dict, Iterable, List, Optional

import numpy as np

from blepos_edge.config.schema import MAX_ENTRIES, OPTIONAL_TABLES, TABLES
from blepos_edge.data.reports import UUID_DIGITS
from blepos_edge.site import Tag, TagList
from blepos_edge.site.values import MAX_SPAN_M, Invalid, Keys, Required
from blepos_edge.sources.network.format import node_key
from blepos_edge.sources.network.udp import UDP
from blepos_edge.sources.protocols.registry import PROTOCOLS

TLS_FILES = ("ca_file", "cert_file", "key_file")
# What a message calls an entry by.
_TITLE_KEY = {"floor": "name", "anchor": "id", "receiver": "port", "tag": "id", "zone": "name"}
LEAST_STOREY_M = 1.5  # less is a step in one floor, or a level given as a number of storeys

Table = Dict[str, Any]


def _suggest(word: str, known: Iterable[Any]) -> str:
    choices = [str(choice) for choice in known]
    close = [choice for choice in choices if choice.startswith(word + "_")] or difflib.get_close_matches(
        word.lower(), choices
    )
    return f'Did you mean "{close[0]}"?' if close else f"Choose from: {', '.join(choices)}."


def _receiver_keys(receiver: Table) -> Keys:
    """Those of its protocol. If that is missing or wrong, the keys of any protocol pass, and none is required."""
    protocol = PROTOCOLS.get(str(receiver.get("protocol")))
    if protocol:
        return {**TABLES["receiver"], **protocol.keys}
    of_any = {str(key): check for each in PROTOCOLS.values() for key, check in each.keys.items()}
    return {**TABLES["receiver"], **of_any}


def _why_unknown(kind: str, key: str, known: Keys) -> str:
    owners = [f'"{name}"' for name, protocol in PROTOCOLS.items() if key in protocol.keys]
    if kind == "receiver" and owners:
        instead = ", and name the receiver with node" if key == "port" else ""
        return f"only the protocol {' or '.join(owners)} has this key. Remove it{instead}."
    return f"unknown key. {_suggest(key, known)}"


def _is_broken_ibeacon(tag_id: str) -> bool:
    uuid = re.match(UUID_DIGITS, tag_id.lower())
    if not uuid or "*" in tag_id or re.fullmatch(r"[0-9a-f]{20}-[0-9a-f]{12}", tag_id):
        return False
    numbers = re.fullmatch(r"-(0|[1-9][0-9]*)-(0|[1-9][0-9]*)", tag_id[uuid.end() :])
    return not numbers or max(map(int, numbers.groups())) > 0xFFFF


def _title(kind: str, entry: Table, index: int = 0) -> str:
    called = entry.get(_TITLE_KEY.get(kind, ""), entry.get("node"))
    may_be_shown = isinstance(called, str) and "irk:" not in called.lower()
    return f'{kind} "{called}"' if may_be_shown else f"{kind} number {index + 1}"


class Checker:
    """Checks each table by itself, and then what the tables say about each other."""

    def __init__(self, document: Table) -> None:
        self.problems = [
            f"{key}: unknown table or key. {_suggest(key, TABLES)}" for key in document if key not in TABLES
        ]
        single = [
            kind for kind in TABLES if kind not in MAX_ENTRIES and (kind in document or kind not in OPTIONAL_TABLES)
        ]
        self.tables = {kind: self._table(kind, document.get(kind, {})) for kind in single}
        self.entries = {kind: self._entries(kind, document.get(kind, [])) for kind in MAX_ENTRIES}
        if not document.get("anchor"):
            self.problems.append("there are no anchors. Add an [[anchor]] table with id and position_m for each.")
        self._check_floors(has_floors=bool(document.get("floor")))
        self._check_places()
        self._check_anchors()
        self._check_receivers()
        self._check_tags()
        self._check_beacon_ids()
        self._check_mqtt(self.tables["mqtt"])
        self._check_unique("zone", "name")

    def _table(self, kind: str, table: Any) -> Table:
        if not isinstance(table, dict):
            self.problems.append(f"{kind}: expected one table. Start it with the line [{kind}].")
            return {}
        return self._values(kind, table, f"{kind}.")

    def _entries(self, kind: str, entries: Any) -> List[Table]:
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            self.problems.append(f"{kind}: expected a list of tables. Start each with the line [[{kind}]].")
            return []
        if len(entries) > MAX_ENTRIES[kind]:
            self.problems.append(
                f"{kind}: there are {len(entries)}, and the limit is {MAX_ENTRIES[kind]}. Split the site."
            )
            return []
        return [self._values(kind, entry, _title(kind, entry, index) + ", ") for index, entry in enumerate(entries)]

    def _values(self, kind: str, table: Table, place: str) -> Table:
        """The checked values of one table; a key with a bad value is kept as None, for the checks across tables."""
        checks = _receiver_keys(table) if kind == "receiver" else TABLES[kind]
        values: Table = dict.fromkeys(table)
        problems: Dict[str, str] = {
            key: f"missing. Add a line {key} = ... to this table."
            for key in checks
            if isinstance(key, Required) and key not in table
        }
        for key, value in table.items():
            if key not in checks:
                problems[key] = _why_unknown(kind, key, checks)
                continue
            try:
                values[key] = checks[key](value)
            except Invalid as invalid:
                # Under [mqtt] a value may be, or hold, a password.
                problems[key] = re.sub(r", found .*", ".", str(invalid)) if kind == "mqtt" else str(invalid)
        self.problems += [f"{place}{key}: {problem}" for key, problem in sorted(problems.items())]
        return values

    def _complain(self, kind: str, entry: Table, key: str, problem: str) -> None:
        index = [other is entry for other in self.entries[kind]].index(True)
        self.problems.append(f"{_title(kind, entry, index)}, {key}: {problem}")

    def _check_unique(
        self, kind: str, key: str, entries: Optional[List[Table]] = None, spelling: Callable[[str], str] = str
    ) -> None:
        values = [entry.get(key) for entry in (self.entries[kind] if entries is None else entries)]
        for value, count in collections.Counter(spelling(value) for value in values if value is not None).items():
            if count > 1:
                self.problems.append(f'{kind}, {key}: "{value}" is used {count} times. Give each {kind} its own.')

    def _check_floors(self, has_floors: bool) -> None:
        site, floors = self.tables["site"], self.entries["floor"]
        if not has_floors and "outline_m" not in site:
            self.problems.append("site.outline_m: missing. Add a line outline_m = ... to this table.")
        if has_floors and "outline_m" in site:
            self.problems.append("site.outline_m: each [[floor]] has its own outline. Remove this one.")
        if has_floors and "floor_plan" in self.tables:
            self.problems.append(
                "floor_plan: each [[floor]] has its own. Call it [floor.plan], below that floor's keys."
            )
        self._check_unique("floor", "name")
        for index, floor in enumerate(floors):
            if isinstance(floor.get("plan"), dict):
                floor["plan"] = self._values("floor_plan", floor["plan"], _title("floor", floor, index) + ", plan.")
            elif "plan" in floor:
                self._complain("floor", floor, "plan", 'expected a table, such as { image = "ground.png" }.')
            if len(floors) > 1 and "level_m" not in floor:
                self._complain("floor", floor, "level_m", "missing. Give its height above the lowest floor.")
        levelled = sorted((floor for floor in floors if floor.get("level_m") is not None), key=lambda f: f["level_m"])
        for below, above in zip(levelled, levelled[1:]):
            if above["level_m"] - below["level_m"] < LEAST_STOREY_M:
                problem = f"it is less than {LEAST_STOREY_M} m above {_title('floor', below)}."
                self._complain("floor", above, "level_m", f"{problem} Use metres, or draw the two as one floor.")
        outlines_m = self._outlines_m()
        if outlines_m and np.ptp(np.concatenate(outlines_m), axis=0).max() > MAX_SPAN_M:
            self.problems.append(f"floor, outline_m: together they span over {MAX_SPAN_M} m. All floors share x and y.")

    def _outlines_m(self) -> List[np.ndarray]:
        tables = self.entries["floor"] or [self.tables["site"]]
        return [table["outline_m"] for table in tables if table.get("outline_m") is not None]

    def _check_places(self) -> None:
        """Every anchor, zone and wall must be on a floor."""
        floors = self.entries["floor"]
        names = [floor["name"] for floor in floors if floor.get("name")]
        for kind in ("anchor", "zone", "wall"):
            for entry in self.entries[kind]:
                given = entry.get("floor")
                if "floor" not in entry and len(floors) > 1:
                    self._complain(kind, entry, "floor", f"missing. Say which floor it is on: {', '.join(names)}.")
                elif given and not floors:
                    self._complain(kind, entry, "floor", "the site has no floors. Add a [[floor]], or remove this key.")
                elif given and given not in names and len(names) == len(floors):
                    self._complain(kind, entry, "floor", f'no floor is called "{given}". {_suggest(given, names)}')

    def _check_anchors(self) -> None:
        self._check_unique("anchor", "id")
        self._check_unique("anchor", "beacon")
        outlines_m = self._outlines_m()
        outline_m = np.concatenate(outlines_m) if outlines_m else None
        for anchor in self.entries["anchor"]:
            if "angles" in anchor and "yaw_deg" not in anchor:
                self._complain("anchor", anchor, "yaw_deg", "missing. Say where it faces, counter-clockwise from +x.")
            if outline_m is not None and anchor.get("position_m"):
                if abs(outline_m - anchor["position_m"][:2]).max(axis=1).min() > MAX_SPAN_M:
                    self._complain("anchor", anchor, "position_m", f"over {MAX_SPAN_M} m from the outline. Use metres.")

    def _check_receivers(self) -> None:
        self._check_connections()
        anchors = {anchor["id"]: anchor for anchor in self.entries["anchor"] if anchor.get("id")}
        for receiver in self.entries["receiver"]:
            anchor_id = receiver.get("anchor")
            if ("anchor" in receiver) == ("tag" in receiver):
                self._complain(
                    "receiver",
                    receiver,
                    "anchor",
                    "give either the anchor that it sits at, or the tag that it rides on.",
                )
            elif receiver.get("tag"):
                self._check_rider(receiver)
            elif anchor_id in anchors:
                self._check_angles(receiver, anchors[anchor_id])
            elif anchor_id:
                self._complain(
                    "receiver", receiver, "anchor", f'no anchor is called "{anchor_id}". {_suggest(anchor_id, anchors)}'
                )

    def _check_connections(self) -> None:
        """No two receivers may get the same reports."""
        receivers = self.entries["receiver"]
        on_udp = [receiver for receiver in receivers if str(receiver.get("port")).startswith(UDP)]
        self._check_unique(
            "receiver", "port", [each for each in receivers if not str(each.get("port")).startswith(UDP)]
        )
        sharing = collections.Counter(receiver["port"] for receiver in on_udp)
        for receiver in on_udp:
            if sharing[receiver["port"]] > 1 and "board_id" not in receiver:
                self._complain("receiver", receiver, "board_id", "missing. It tells the boards on one address apart.")
        self._check_unique("receiver", "board_id", on_udp, str.lower)
        for protocol in PROTOCOLS:
            self._check_unique(
                "receiver", "node", [each for each in receivers if each.get("protocol") == protocol], node_key
            )

    def _check_angles(self, receiver: Table, anchor: Table) -> None:
        protocol, angles = receiver.get("protocol"), anchor.get("angles")
        if not protocol:
            return
        fitting, gives_rssi = PROTOCOLS[protocol].angles, PROTOCOLS[protocol].gives_rssi
        if receiver.get("use") == "rssi":
            if not gives_rssi:
                self._complain("receiver", receiver, "use", f'"{protocol}" gives no RSSI. Remove this key.')
        elif fitting and (angles or receiver.get("use") == "angles" or not gives_rssi) and angles not in fitting:
            self._complain("anchor", anchor, "angles", f'its "{protocol}" receiver needs angles = "{fitting[0]}".')
        elif receiver.get("use") == "angles" and not fitting:
            self._complain("receiver", receiver, "use", f'"{protocol}" gives no angles. Write use = "rssi".')

    def _check_rider(self, receiver: Table) -> None:
        """Also replaces the name of the receiver's tag by its id."""
        tags = TagList([Tag(tag["id"], tag.get("name")) for tag in self.entries["tag"] if tag.get("id")])
        tag_id = tags.id_of(receiver["tag"])
        if not tag_id:
            self._complain(
                "receiver", receiver, "tag", f'no such tag is listed. Add a [[tag]] with id = "{receiver["tag"]}".'
            )
        if not any("beacon" in anchor for anchor in self.entries["anchor"]):
            self._complain(
                "receiver", receiver, "tag", 'no anchor has a beacon for it to hear. Give each one beacon = "<id>".'
            )
        if receiver.get("use") == "angles":
            self._complain(
                "receiver",
                receiver,
                "use",
                "a receiver on a tag turns with it, so only its RSSI is used. Remove this key.",
            )
        receiver["tag"] = tag_id and tag_id.decode()

    def _check_tags(self) -> None:
        self._check_unique("tag", "id")
        self._check_unique("tag", "name")
        unnamed_ids = {tag.get("id") for tag in self.entries["tag"] if "name" not in tag}
        for tag in self.entries["tag"]:
            if "irk" in tag and "*" in (tag.get("id") or ""):
                self._complain(
                    "tag", tag, "irk", 'a key belongs to one tag. Give it an id of your own, such as "phone".'
                )
            elif tag.get("name") and "*" in (tag.get("id") or ""):
                self._complain(
                    "tag", tag, "name", "an id with * stands for many tags, so it can have no name. Remove it."
                )
            elif tag.get("label") and "*" in (tag.get("id") or ""):
                self._complain(
                    "tag", tag, "label", "an id with * stands for many tags, so it can have none. Remove it."
                )
            elif tag.get("name") and tag["name"] in unnamed_ids:
                self._complain("tag", tag, "name", "this is the id of another tag. Choose another name.")

    def _check_beacon_ids(self) -> None:
        """Refuse an id that begins like an iBeacon's, if no receiver could ever give it.

        Only some protocols, recordings, keys and riders bring ids of the user's own.
        """
        receivers = self.entries["receiver"]
        protocols = [PROTOCOLS[receiver["protocol"]] for receiver in receivers if receiver.get("protocol")]
        if not protocols or any(protocol.gives_any_id for protocol in protocols):
            return
        riders = {receiver.get("tag") for receiver in receivers}
        for kind, key in (("tag", "id"), ("anchor", "beacon")):
            for entry in self.entries[kind]:
                given = entry.get(key) or ""
                if "irk" not in entry and given not in riders and _is_broken_ibeacon(given):
                    remedy = "Write <uuid>-<major>-<minor> with decimal numbers, or <namespace>-<instance>."
                    self._complain(kind, entry, key, f"no beacon has an id of this form. {remedy}")

    def _check_mqtt(self, mqtt: Table) -> None:
        for key, needed in (("password_file", "username"), ("key_file", "cert_file")):
            if key in mqtt and needed not in mqtt:
                self.problems.append(f"mqtt.{needed}: missing. It goes with {key}.")
        if mqtt.get("tls") is False and any(key in mqtt for key in TLS_FILES):
            self.problems.append("mqtt.tls: it is false, but certificates are given. Remove one or the other.")
