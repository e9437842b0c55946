"""Tag ids with * in them: their one spelling, and what each matches.

A pattern that is too wide follows strangers. So one that could be read in two ways is refused, and not guessed at.
"""

import re
from typing import List, Optional

from blepos_edge.data.reports import MAX_ID_LENGTH, UUID_DIGITS, dashed_uuid

_PATTERN = re.compile(r"[a-z0-9_*-]{1,%d}" % MAX_ID_LENGTH)
_ADDRESS_BYTE = re.compile(r"[0-9a-f]{2}|[0-9a-f]{0,2}\*[0-9a-f]{0,2}")
_DECIMAL = re.compile(r"\*|[1-9][0-9*]*")
_UUID_FIRST = re.compile(UUID_DIGITS + r"(?=[-_:*])")
_WHOLE_ADDRESS_FIRST = re.compile(r"([0-9a-f]{2}[-_:. ]){6}\*")
_WHOLE_BYTES_LEFT = "(?=(?:..)*$)"

# The ids that Bluetooth gives: h stands for a hex digit, d for a decimal one, and n for a decimal one other than 0.
_NUMBER_FORMS = ["d", "nd", "ndd", "nddd", "ndddd"]
_UUID_FORM = "-".join("h" * length for length in (8, 4, 4, 4, 12))
_FORMS = ["h" * 12, "h" * 20 + "-" + "h" * 12]
_FORMS += [f"{_UUID_FORM}-{major}-{minor}" for major in _NUMBER_FORMS for minor in _NUMBER_FORMS]
_STANDS_FOR = {"*": ".*", "-": "-", "_": "-", "0": "[hd]", **dict.fromkeys("123456789", "[hdn]")}
_STANDS_FOR.update(dict.fromkeys("abcdef", "h"))


def _address_bytes(pattern: str) -> Optional[List[str]]:
    """The groups of a pattern that is spelt like an address."""
    groups = re.split(r"[-_:]", pattern)
    if 2 <= len(groups) <= 6 and all(map(_ADDRESS_BYTE.fullmatch, groups)) and set(groups) != {"*"}:
        return groups
    return None


def canonical_pattern(text: str) -> str:
    """Raises ValueError for a pattern that can match no tag, or that is ambiguous."""
    pattern = re.sub(r"^(ibeacon|altbeacon):", "", text.strip().lower())
    if _WHOLE_ADDRESS_FIRST.fullmatch(pattern):
        return re.sub(r"[-_:. ]", "", pattern)
    uuid = _UUID_FIRST.match(pattern)
    if uuid:
        pattern = dashed_uuid(uuid) + re.sub(r"[_:]", "-", pattern[uuid.end() :])
        if not re.fullmatch(r"\*?(-(0|[1-9*][0-9*]*)){0,2}", pattern[len(dashed_uuid(uuid)) :]):
            raise ValueError("expected a decimal major and minor after the UUID, without leading zeros")
    elif re.search(r"[:. ]", pattern):
        groups = re.split(r"[-_:. ]", pattern)
        if set(groups) == {"*"}:
            groups = ["*"] * 2
        elif not _address_bytes(":".join(groups)):
            raise ValueError("expected two hex digits or * for each byte of the address")
        return ":".join(groups)
    if not _PATTERN.fullmatch(pattern):
        raise ValueError("expected part of an address or beacon id around the *")
    if re.match(r"[0-9a-f]{21}", pattern):
        raise ValueError("expected the start of a UUID with its dashes")
    groups = _address_bytes(pattern) or []
    if groups and set(groups[:1] + groups[:-2]) == {"*"} and all(map(_DECIMAL.fullmatch, groups)):
        as_beacon = "-".join(["*"] * 5 + groups[-2:])
        raise ValueError(
            f'this could mean addresses or iBeacons. Write "{":".join(groups)}" for the first, or "{as_beacon}"'
        )
    return pattern


def to_regex(pattern: str) -> str:
    """What a canonical pattern matches, as a regular expression for a whole id.

    Spelt like an address, it matches only addresses, a byte at a time. Without colons it also matches as it is written.
    """
    readings = []
    if ":" not in pattern:
        readings.append(pattern.replace("_", "[-_]").replace("*", ".*"))  # other tools join a beacon's id with _
    groups = pattern.split(":") if ":" in pattern else _address_bytes(pattern)
    if groups:
        bytes_regex = _WHOLE_BYTES_LEFT.join(".+" if group == "*" else group.replace("*", ".*") for group in groups)
        readings.append("(?=[0-9a-f]{12}$)" + bytes_regex)
    return "(?:%s)$" % "|".join(readings)


def fits_a_bluetooth_id(listed: str) -> bool:
    """Whether a canonical id or pattern could be that of an address, an iBeacon or an Eddystone beacon."""
    if "*" in listed and (":" in listed or _address_bytes(listed)):
        return True
    regex = "".join(_STANDS_FOR.get(character, "(?!)") for character in re.sub(r"\*+", "*", listed))
    return any(re.fullmatch(regex, form) for form in _FORMS)


def example_id(pattern: str, number: int) -> str:
    """An id for a simulated tag that fits a pattern: an address if it can be one, with `number` for the last *."""
    groups = _address_bytes(pattern) or ([] if ":" not in pattern else ["*"])
    if groups:
        pattern = "".join(groups)
    before, _, after = pattern.rpartition("*")
    before = before.replace("*", "00")
    return before + str(number).rjust(12 - len(before + after), "0") + after
