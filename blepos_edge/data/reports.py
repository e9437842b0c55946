"""Reports as columns of arrays, and the spelling of the tag ids in them."""

import re
from typing import Any, Match, NamedTuple, Optional, Sequence

import numpy as np

RSSI, AZIMUTH, ELEVATION = range(3)  # the last axis of every array of measurements: dBm, degrees, degrees

MEAN_SPAN_S = 15.0  # that of ESPresense 4, the one receiver that averages
LATEST_S = 1e11  # Unix time reaches this in the year 5138, and passed it in milliseconds in 1973
MAX_ID_LENGTH = 48  # an iBeacon's <uuid>-<major>-<minor> at its longest
TAG_ID = np.dtype(f"S{MAX_ID_LENGTH}")

_ADDRESS_SEPARATORS = re.compile(r"[-:. _]")
_ADDRESS = re.compile(r"[0-9a-f]{12}")
_BEACON_ID = re.compile(r"[0-9a-f]{8,}(-[0-9a-f]+)+")
UUID_DIGITS = r"\{?([0-9a-f]{8})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{12})\}?"
# Beacons' ids as we and other tools spell them. A number such as 0010 is left alone, as it could be hex or decimal.
_NUMBER = r"(0*[0-9]|[1-9][0-9]{1,4})"
_IBEACON = re.compile(f"(?:ibeacon:|altbeacon:)?{UUID_DIGITS}[-_: ]{_NUMBER}[-_: ]{_NUMBER}")
_EDDYSTONE = re.compile(r"(?:eddy:)?(?:0x)?([0-9a-f]{20})[-_: ](?:0x)?([0-9a-f]{12})")
_NAME_WITH_COLONS = re.compile(r"(?i)(?!(irk|ibeacon|altbeacon|eddy):)[a-z]*[g-z][a-z]*(:[\w-]+)+")
_TOPIC_SAFE_ID = re.compile(r"[A-Za-z0-9_-]{1,%d}" % MAX_ID_LENGTH)


class Reports(NamedTuple):
    """Any number of reports, oldest first. Row i of every column belongs to report i."""

    time_s: np.ndarray  # float64
    tag: np.ndarray  # TAG_ID, spelt as by `canonical_id`
    anchor: np.ndarray  # int32, an index into the site's anchors
    measured: np.ndarray  # float32 (reports, 3); NaN where nothing was measured
    averaged: np.ndarray  # whether the RSSI is its receiver's mean over the last MEAN_SPAN_S, and not one packet's

    @property
    def size(self) -> int:
        return len(self.time_s)

    def take(self, rows: Any) -> "Reports":
        """The reports chosen by a slice, a mask or indices."""
        return Reports(*(column[rows] for column in self))


class Hearing(NamedTuple):
    """What could be heard during a window."""

    anchors: np.ndarray  # a mask of those whose receivers worked
    deaf_tags: Sequence[bytes] = ()  # the ids of those that carry their own receivers, of which none worked
    alive_s: Optional[np.ndarray] = None  # when each anchor last showed that it works. None: they all do now


def make_reports(time_s: Any, tag: Any, anchor: Any, measured: Any, averaged: Any = False) -> Reports:
    """Reports with the types that the kernels are compiled for. `tag`, `anchor` and `averaged` may be one for all."""
    count = len(time_s)
    return Reports(
        np.array(time_s, np.float64),
        np.full(count, tag, TAG_ID),
        np.full(count, anchor, np.int32),
        np.array(measured, np.float32, order="C").reshape(count, 3),
        np.full(count, averaged, bool),
    )


NO_REPORTS = make_reports([], b"", 0, [])


def join_reports(parts: Sequence[Reports]) -> Reports:
    """The parts, one after another."""
    if len(parts) <= 1:
        return parts[0] if parts else NO_REPORTS
    return Reports(*(np.concatenate(columns) for columns in zip(*parts)))


def dashed_uuid(match: Match[str]) -> str:
    """The UUID of a match that begins with UUID_DIGITS."""
    return "-".join(match.groups()[:5])


def canonical_id(text: str) -> str:
    """The one spelling of a tag's id: addresses as 12 lower-case hex digits, beacon ids in lower case with dashes.

    Raises ValueError for an id that could not be a level of an MQTT topic.
    """
    text = text.strip()
    digits = _ADDRESS_SEPARATORS.sub("", text.lower())
    if _ADDRESS.fullmatch(digits):
        return digits
    ibeacon = _IBEACON.fullmatch(text.lower())
    if ibeacon:
        major, minor = map(int, ibeacon.groups()[5:])
        return f"{dashed_uuid(ibeacon)}-{major}-{minor}"
    eddystone = _EDDYSTONE.fullmatch(text.lower())
    if eddystone:
        return "-".join(eddystone.groups())
    if not _TOPIC_SAFE_ID.fullmatch(text):
        raise ValueError(f"expected an address, or up to {MAX_ID_LENGTH} letters, digits, _ and -")
    return text.lower() if _BEACON_ID.fullmatch(text.lower()) else text


def listed_id(text: str) -> str:
    """`canonical_id`, but a name such as ESPresense's watch:anna is taken too, with _ for each colon."""
    return canonical_id(text.replace(":", "_") if _NAME_WITH_COLONS.fullmatch(text.strip()) else text)
