"""What the values of a site file may be. Each check returns the value to keep, or raises Invalid."""

import base64
import re
from typing import Any, Callable, Dict, Tuple

import numpy as np

from blepos_edge.data.reports import listed_id
from blepos_edge.site.outline import area_m2
from blepos_edge.site.patterns import canonical_pattern

MAX_CORNERS = 500
MAX_SPAN_M = 500
MAX_HEIGHT_M = 50
MAX_COORDINATE_M = 10_000_000  # room for map coordinates such as UTM

Check = Callable[[Any], Any]  # returns the value to keep, or raises Invalid


Keys = Dict[str, Check]  # what a table may hold


class Required(str):
    """A key that its table must have."""


class Invalid(Exception):
    """Says what was expected of a value, and what was found."""


def _wrong(expected: str, found: Any, remedy: str = "") -> Invalid:
    shown = str(found)
    if isinstance(found, str):
        shown = f'"{found}"'
    elif isinstance(found, bool):
        shown = shown.lower()
    if len(shown) > 80:
        shown = shown[:77] + "..."
    return Invalid(f"expected {expected}, found {shown}." + (f"\n  {remedy}" if remedy else ""))


def _is_number(value: Any, low: float = -MAX_COORDINATE_M, high: float = MAX_COORDINATE_M) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and low <= value <= high


def _is_point(value: Any, size: int) -> bool:
    return isinstance(value, list) and len(value) == size and all(map(_is_number, value))


def number(low: float, high: float, kind: type = float) -> Check:
    def check(value: Any) -> Any:
        if not _is_number(value, low, high) or kind(value) != value:
            expected = f"a {'whole ' if kind is int else ''}number from {low} to {high}"
            raise _wrong(expected, value, "Write the number alone, without quotes." if isinstance(value, str) else "")
        return kind(value)

    return check


def text(pattern: str, expected: str, remedy: str = "") -> Check:
    def check(value: Any) -> str:
        if not isinstance(value, str):
            raise _wrong("text in quotes", value)
        if not re.fullmatch(pattern, value):
            raise _wrong(expected, value, remedy)
        return value

    return check


def one_of(choices: Tuple[str, ...]) -> Check:
    return text("|".join(map(re.escape, choices)), "one of " + ", ".join(f'"{choice}"' for choice in choices))


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise _wrong("true or false, without quotes", value)
    return value


name = text(r"[A-Za-z0-9_-]{1,64}", "up to 64 letters, digits, _ and -", "Names become parts of MQTT topics.")
label = text(r"[^\x00-\x1f\x7f]{1,100}", "1 to 100 characters on one line")
file_name = text(r"[^\x00-\x1f]+", "a file's name")


def tag_id(value: Any) -> str:
    if label(value).strip().lower().startswith("irk:"):
        raise Invalid('a key is a secret, and an id is published. Write an id such as "phone", and irk = "<the key>".')
    try:
        return canonical_pattern(value) if "*" in value else listed_id(value)
    except ValueError as error:
        raise Invalid(f'{error}, found "{value}".\n  For example "CC:F9:57:97:00:01" or "CC:F9:*".') from error


def beacon_id(value: Any) -> str:
    if "*" in tag_id(value):
        raise _wrong("the whole id of one beacon", value)
    return tag_id(value)


def irk(value: Any) -> bytes:
    """A key as hex or base64. It is a secret, so the message leaves it out."""
    digits = re.sub(r"[-:, ]|0x", "", str(value))
    if re.fullmatch(r"[0-9a-fA-F]{32}", digits):
        return bytes.fromhex(digits)
    if re.fullmatch(r"[A-Za-z0-9+/]{22}==", str(value)):
        return base64.b64decode(value)
    raise Invalid("expected a 16-byte key in quotes, as 32 hex digits or as base64.")


def position(value: Any) -> Tuple[float, ...]:
    if not _is_point(value, 3) or abs(value[2]) > MAX_HEIGHT_M:
        example = [*value, 2.6] if _is_point(value, 2) else [3.2, 7.5, 2.6]
        raise _wrong("[x, y, z] in metres", value, f"z is the height above the floor, for example {example}.")
    return tuple(map(float, value))


def _crosses_itself(corners: np.ndarray) -> bool:
    edges = np.roll(corners, -1, axis=0) - corners
    offsets = corners[None] - corners[:, None]
    side = np.sign((edges[:, None, 0] * offsets[..., 1] - edges[:, None, 1] * offsets[..., 0]).round(9))
    straddles = side * np.roll(side, -1, axis=1) < 0  # [i, j]: the ends of edge j lie either side of edge i
    return bool((straddles & straddles.T).any())


def outline(value: Any) -> np.ndarray:
    example = "List the corners in order around the edge, for example [[0, 0], [8, 0], [8, 5], [0, 5]]."
    if not isinstance(value, list) or not 3 <= len(value) <= MAX_CORNERS or not all(_is_point(p, 2) for p in value):
        raise _wrong(f"3 to {MAX_CORNERS} corners, each [x, y] in metres", value, example)
    corners = np.array(value, float)
    if np.ptp(corners, axis=0).max() > MAX_SPAN_M:
        raise _wrong(f"an outline at most {MAX_SPAN_M} m across", value, "Are these centimetres or millimetres?")
    if _crosses_itself(corners):
        raise _wrong("edges that do not cross", value, example)
    if area_m2(corners) < 0.01:
        raise _wrong("corners that enclose an area", value, example)
    return corners


def line(value: Any) -> np.ndarray:
    example = "For example [[0, 3], [3, 3]]. To close a shape, end with its first corner."
    if not isinstance(value, list) or not 2 <= len(value) <= MAX_CORNERS or not all(_is_point(p, 2) for p in value):
        raise _wrong(f"2 to {MAX_CORNERS} corners, each [x, y] in metres", value, example)
    corners = np.array(value, float)
    if np.ptp(corners, axis=0).max() > MAX_SPAN_M:
        raise _wrong(f"a line at most {MAX_SPAN_M} m across", value, "Are these centimetres or millimetres?")
    if not np.ptp(corners, axis=0).any():
        raise _wrong("corners that lie apart", value, example)
    return corners


def corners(value: Any) -> np.ndarray:
    if not (
        isinstance(value, list) and len(value) == 2 and all(_is_point(p, 2) for p in value) and np.less(*value).all()
    ):
        raise _wrong("where the image's bottom left and top right lie", value, "For example [[-1, -1], [9, 6]].")
    return np.array(value, float)


topic = text(r"[\w.-]{1,64}(/[\w.-]{1,64}){0,7}", "levels of letters, digits, _, . and -, joined by /")
topic_filter = text(
    r"(?=.{1,200}$)((\+|[^+#/\x00-\x1f]*)/)*(\+|#|[^+#/\x00-\x1f]*)", "an MQTT topic, with + and # only as whole levels"
)
