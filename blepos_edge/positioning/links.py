"""Links: what each anchor has lately measured of each tag. Only the anchors that heard a tag take any work.

A link's means fade with time, so that any report rate works alike. For a time constant T, a measurement z and the time
dt since the last one:

    count <- count exp(-dt / T) + 1
    mean  <- mean + (z - mean) / count
"""

import math
from typing import Any, NamedTuple, Tuple

import numpy as np

from blepos_edge.base.jit import entry_kernel, inner_kernel
from blepos_edge.base.simd import atan2
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.window import POWER_SCALE_DB, RECENT_S, SlottedReports, power_to_dbm

MAX_LINKS = 128  # of one tag; if more anchors hear it, the loudest are kept
SORTED_FROM = 16

# These are tuned with benchmarks/accuracy.py.
SHARP_AZIMUTHS = 2  # With angles from this many anchors, a fix knows the room better than the belief does.
ANGLE_MEMORY_S = 0.1
RSSI_MEMORY_S = 0.7  # RSSI fades from packet to packet, so it needs the longer mean.

_LINK = np.dtype(
    [
        ("heard_s", float),  # when any kind was last measured
        ("rssi_s", float),
        ("azimuth_s", float),
        ("elevation_s", float),
        ("rssi_count", np.float32),
        ("azimuth_count", np.float32),
        ("elevation_count", np.float32),
        ("power", np.float32),  # the means
        ("sine", np.float32),  # an azimuth is averaged as a unit vector, since it wraps
        ("cosine", np.float32),
        ("elevation_deg", np.float32),
        ("anchor", np.int32),
    ]
)


class Evidence(NamedTuple):
    """The current links of some tags. Those of tag i are the rows from starts[i] up to starts[i + 1].

    Where a tag has over SORTED_FROM, they are in order of loudness.
    """

    starts: np.ndarray
    anchor: np.ndarray
    measured: np.ndarray  # float32 (links, 3); NaN for a kind that is not current
    reports: np.ndarray  # float32 (links, 3), the faded count of reports behind each mean
    age_s: np.ndarray  # float32 (links, 3)

    @property
    def anchor_count(self) -> np.ndarray:
        return self.starts[1:] - self.starts[:-1]


@inner_kernel
def azimuth_count(evidence: Evidence, row: int) -> int:
    count = 0
    for link in range(evidence.starts[row], evidence.starts[row + 1]):
        count += not math.isnan(evidence.measured[link, AZIMUTH])
    return count


class _Table(NamedTuple):
    """A row for each slot."""

    links: np.ndarray  # (slots, most links)
    link_count: np.ndarray
    holder: np.ndarray  # the slot's turnover when its links were made
    turnover: np.ndarray


class Links:
    def __init__(self, tags: TagSlots, anchor_count: int) -> None:
        self._table = _Table(
            links=np.zeros((tags.capacity, min(anchor_count, MAX_LINKS)), _LINK),
            link_count=np.zeros(tags.capacity, np.int64),
            holder=np.full(tags.capacity, -1),
            turnover=tags.turnover,
        )
        self.refused_count = 0  # reports dropped for want of a link

    def add(self, reports: SlottedReports) -> None:
        self.refused_count += _add(reports, self._table)

    def evidence(self, slots: np.ndarray, time_s: np.ndarray, wanted: np.ndarray) -> Evidence:
        """What is current of these tags at these times, from the anchors that the mask `wanted` has."""
        return Evidence(*_gather(slots, time_s, wanted, self._table))


@entry_kernel
def _add(reports: SlottedReports, table: _Table) -> int:
    """Returns how many reports found no link."""
    refused_count = 0
    for report in range(len(reports.slot)):
        slot = reports.slot[report]
        if table.holder[slot] != table.turnover[slot]:
            table.holder[slot] = table.turnover[slot]
            table.link_count[slot] = 0
        index = 0
        while index < table.link_count[slot] and table.links[slot, index].anchor != reports.anchor[report]:
            index += 1

        time_s = reports.time_s[report]
        rssi_dbm = reports.measured[report, RSSI]
        if index == table.link_count[slot]:
            if index < table.links.shape[1]:
                table.link_count[slot] += 1
            else:
                index = _least_useful(table.links[slot], time_s, rssi_dbm)
            if index < 0:
                refused_count += 1
                continue
            _start(table.links[slot, index], reports.anchor[report])
        link = table.links[slot, index]
        _fold(link, time_s, rssi_dbm, reports.measured[report, AZIMUTH], reports.measured[report, ELEVATION])
    return refused_count


@inner_kernel
def _least_useful(links: np.ndarray, time_s: float, rssi_dbm: float) -> int:
    """The link that should make way for a report: the stalest, or else one that is fainter. -1 if there is none."""
    stalest = 0
    faintest = 0
    for index in range(len(links)):
        if links[index].heard_s < links[stalest].heard_s:
            stalest = index
        if links[index].power < links[faintest].power:
            faintest = index
    if time_s - links[stalest].heard_s >= RECENT_S:
        return stalest
    return faintest if links[faintest].power < math.exp(rssi_dbm / POWER_SCALE_DB) else -1


@inner_kernel
def _start(link: Any, anchor: int) -> None:
    link.anchor = anchor
    link.heard_s = link.rssi_s = link.azimuth_s = link.elevation_s = -math.inf
    link.power = 0.0


@inner_kernel
def _faded(count: float, elapsed_s: float, memory_s: float) -> float:
    """Old counts are taken as 0, which saves the exponential and keeps clear of the denormal numbers."""
    return count * math.exp(-max(elapsed_s, 0.0) / memory_s) if elapsed_s < 8 * memory_s else 0.0


@inner_kernel
def _fold(link: Any, time_s: float, rssi_dbm: float, azimuth_deg: float, elevation_deg: float) -> None:
    link.heard_s = max(link.heard_s, time_s)
    if not math.isnan(rssi_dbm):
        link.rssi_count = _faded(link.rssi_count, time_s - link.rssi_s, RSSI_MEMORY_S) + 1
        link.rssi_s = max(link.rssi_s, time_s)
        gain = 1 / link.rssi_count
        link.power = (1 - gain) * link.power + gain * math.exp(rssi_dbm / POWER_SCALE_DB)
    if not math.isnan(azimuth_deg):
        link.azimuth_count = _faded(link.azimuth_count, time_s - link.azimuth_s, ANGLE_MEMORY_S) + 1
        link.azimuth_s = max(link.azimuth_s, time_s)
        azimuth_rad = np.float32(math.radians(azimuth_deg))
        link.sine += (math.sin(azimuth_rad) - link.sine) / link.azimuth_count
        link.cosine += (math.cos(azimuth_rad) - link.cosine) / link.azimuth_count
    if not math.isnan(elevation_deg):
        link.elevation_count = _faded(link.elevation_count, time_s - link.elevation_s, ANGLE_MEMORY_S) + 1
        link.elevation_s = max(link.elevation_s, time_s)
        link.elevation_deg += (elevation_deg - link.elevation_deg) / link.elevation_count


@inner_kernel
def _sort(links: np.ndarray, count: int, spare: np.ndarray) -> None:
    """From the loudest down. It is an insertion sort, as they were in order a moment ago."""
    for index in range(1, count):
        spare[0] = links[index]
        while index > 0 and links[index - 1].power < spare[0].power:
            links[index] = links[index - 1]
            index -= 1
        links[index] = spare[0]


@entry_kernel
def _gather(slots: np.ndarray, time_s: np.ndarray, wanted: np.ndarray, table: _Table) -> Tuple[np.ndarray, ...]:
    """The fields of an Evidence."""
    most = 0
    for slot in slots:
        most += table.link_count[slot]
    starts = np.zeros(len(slots) + 1, np.int64)
    anchor = np.empty(most, np.int64)
    measured = np.full((most, 3), np.nan, np.float32)
    count = np.zeros((most, 3), np.float32)
    age_s = np.empty((most, 3), np.float32)
    spare = np.empty(1, _LINK)
    at = 0
    for row in range(len(slots)):
        if table.link_count[slots[row]] > SORTED_FROM:
            _sort(table.links[slots[row]], table.link_count[slots[row]], spare)
        for index in range(table.link_count[slots[row]]):
            link = table.links[slots[row], index]
            if time_s[row] - link.heard_s >= RECENT_S or not wanted[link.anchor]:
                continue
            anchor[at] = link.anchor
            age_s[at, RSSI] = time_s[row] - link.rssi_s
            age_s[at, AZIMUTH] = time_s[row] - link.azimuth_s
            age_s[at, ELEVATION] = time_s[row] - link.elevation_s
            if age_s[at, RSSI] < RECENT_S:
                measured[at, RSSI] = power_to_dbm(link.power)
                count[at, RSSI] = _faded(link.rssi_count, age_s[at, RSSI], RSSI_MEMORY_S)
            if age_s[at, AZIMUTH] < RECENT_S:
                measured[at, AZIMUTH] = math.degrees(atan2(link.sine, link.cosine))
                count[at, AZIMUTH] = link.azimuth_count
            if age_s[at, ELEVATION] < RECENT_S:
                measured[at, ELEVATION] = link.elevation_deg
                count[at, ELEVATION] = link.elevation_count
            at += 1
        starts[row + 1] = at
    return starts, anchor[:at], measured[:at], count[:at], age_s[:at]
