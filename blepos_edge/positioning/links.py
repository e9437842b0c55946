"""Links: what each anchor has lately measured of each tag. Only the anchors that heard a tag take any work.

A link's means fade with time, so that any report rate works alike. For a time constant T, a measurement z and the time
dt since the last one:

    count <- count exp(-dt / T) + 1
    mean  <- mean + (z - mean) / count

A mean that the receiver has made is not averaged again: it replaces the link's.

Links also give a tag's interval. A tag that speaks less than once a second has a clock of its own, in which its
interval is one second. All that follows runs on that clock, so memories and time-outs suit any rate. Receivers that
report only now and then slow the clock just as a slow tag does.
"""

import math
from typing import Any, NamedTuple, Tuple

import numpy as np

from blepos_edge.base.jit import entry_kernel, formula, inner_kernel
from blepos_edge.base.simd import atan2
from blepos_edge.data.positions import Acquaintance
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI
from blepos_edge.positioning.handover import Handover
from blepos_edge.positioning.slots import TagSlots
from blepos_edge.positioning.window import POWER_SCALE_DB, RECENT_S, SlottedReports, Window, power_to_dbm
from blepos_edge.site import Site

MAX_LINKS = 128  # of one tag; if more anchors hear it, the loudest are kept
SORTED_FROM = 32  # links; a fix takes only the loudest of many
REMEMBERED_ANCHORS = 4  # across a restart

# Physical.
ONE_PACKET_S = 0.03  # A packet's three channels are heard within this time.
REGULAR_RATIO = 1.25  # Two gaps this alike are an interval, and not the chance of losses.
LONGEST_INTERVAL_S = 330.0  # A longer gap is an absence.
FIRST_ROUND_S = 10.0  # How long one counts until the interval is known, as receivers may be taking turns.

# These are tuned with benchmarks/accuracy.py.
SHARP_AZIMUTHS = 2  # With angles from this many anchors, a fix knows the room better than the belief does.
ANGLE_MEMORY_S = 0.1
RSSI_MEMORY_S = 0.7  # RSSI fades from packet to packet, so it needs the longer mean.
SLOW_RSSI_INTERVALS = 1.2  # The same for a slow link, in its own intervals.
MEAN_PACKETS = 8.0  # What a receiver's own mean is worth, however often it is sent.

_LINK = np.dtype(
    [
        ("heard_s", float),  # when any kind was last measured
        ("packet_s", float),  # when the packet behind that began
        ("rssi_s", float),
        ("azimuth_s", float),
        ("elevation_s", float),
        ("gap_s", np.float32),  # between its last two packets; infinite while there is none
        ("earlier_gap_s", np.float32),
        ("rssi_count", np.float32),
        ("azimuth_count", np.float32),
        ("elevation_count", np.float32),
        ("power", np.float32),  # the means
        ("sine", np.float32),  # an azimuth is averaged as a unit vector, since it wraps
        ("cosine", np.float32),
        ("elevation_deg", np.float32),
        ("anchor", np.int32),
        ("averaged", np.int32),  # whether its RSSI is the receiver's own mean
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
    age_s: np.ndarray  # float32 (links, 3), by the link's own clock
    has_interval: np.ndarray  # (tags,) whether any anchor has heard it twice
    averaged: np.ndarray  # (tags,) whether most of its links are their receivers' own means

    @property
    def anchor_count(self) -> np.ndarray:
        return self.starts[1:] - self.starts[:-1]


@inner_kernel
def azimuth_count(evidence: Evidence, row: int) -> int:
    count = 0
    for link in range(evidence.starts[row], evidence.starts[row + 1]):
        count += not math.isnan(evidence.measured[link, AZIMUTH])
    return count


class LinkTable(NamedTuple):
    """A row for each slot."""

    links: np.ndarray  # (slots, most links)
    link_count: np.ndarray
    interval_s: np.ndarray  # as of its last window; 0 until it is known
    slowest_s: np.ndarray  # the same, or the longest that it has ever kept to; NaN until it is known
    regular_s: np.ndarray  # the second of those
    holder: np.ndarray  # the slot's turnover when its links were made
    turnover: np.ndarray


class Links:
    def __init__(self, tags: TagSlots, anchor_count: int) -> None:
        self.table = LinkTable(
            links=np.zeros((tags.capacity, min(anchor_count, MAX_LINKS)), _LINK),
            link_count=np.zeros(tags.capacity, np.int64),
            interval_s=np.zeros(tags.capacity),
            slowest_s=np.zeros(tags.capacity),
            regular_s=np.zeros(tags.capacity),
            holder=np.full(tags.capacity, -1),
            turnover=tags.turnover,
        )
        self.refused_count = 0  # reports dropped for want of a link

    def add(self, reports: SlottedReports) -> None:
        self.refused_count += _add(reports, self.table)

    def paced(self, window: Window) -> Window:
        """The window by its tags' own clocks. Its reports must have been added."""
        elapsed_s, pace = _pace(window.slots, window.time_s, window.elapsed_s, self.table)
        return window._replace(elapsed_s=elapsed_s, pace=pace)

    def forget_means(self, slots: np.ndarray) -> None:
        """Have these tags' next RSSI stand alone, since they have been moved."""
        self.table.links["rssi_count"][slots] = 1e-3

    def acquaintance(self, slot: int, site: Site) -> Acquaintance:
        links = self.table.links[slot, : self.table.link_count[slot]]
        newest = sorted(zip(links["heard_s"].tolist(), links["anchor"].tolist()))[-REMEMBERED_ANCHORS:]
        interval_s = round(float(self.table.interval_s[slot]), 3)
        limit_s = _current_for_s(interval_s)
        anchors = [site.anchors[anchor].id for heard_s, anchor in newest if not heard_s < newest[-1][0] - limit_s]
        return Acquaintance(interval_s or None, round(float(self.table.regular_s[slot]), 3), anchors)

    def restore(self, slot: int, acquaintance: Acquaintance, site: Site) -> None:
        """Its links hold no measurements, and are as old as can be."""
        anchors = [index for index, anchor in enumerate(site.anchors) if anchor.id in acquaintance.anchors]
        table = self.table
        table.holder[slot] = table.turnover[slot]
        table.link_count[slot] = count = min(len(anchors), table.links.shape[1])
        table.interval_s[slot] = acquaintance.interval_s or 0.0
        table.regular_s[slot] = acquaintance.regular_s
        table.slowest_s[slot] = max(table.interval_s[slot], table.regular_s[slot]) or math.nan
        for link, anchor in zip(table.links[slot, :count].view(np.recarray), anchors):
            _start.py_func(link, anchor)  # type: ignore[attr-defined]

    def take_over(self, earlier: "Links", handover: Handover) -> None:
        new, old = self.table, earlier.table
        self.refused_count = earlier.refused_count
        handover.copy_entries((new.links, new.link_count), (old.links, old.link_count), "anchor", handover.of.anchor)
        handover.copy((new.interval_s, new.slowest_s, new.regular_s), (old.interval_s, old.slowest_s, old.regular_s))
        has_links = (old.holder == old.turnover)[handover.old_slots]
        new.holder[handover.new_slots] = np.where(has_links, new.turnover[handover.new_slots], -1)

    def evidence(self, slots: np.ndarray, time_s: np.ndarray, wanted: np.ndarray) -> Evidence:
        """What is current of these tags at these times, from the anchors that the mask `wanted` has."""
        return Evidence(*_gather(slots, time_s, wanted, self.table))


@entry_kernel
def _add(reports: SlottedReports, table: LinkTable) -> int:
    """Returns how many reports found no link."""
    refused_count = 0
    for report in range(len(reports.slot)):
        slot = reports.slot[report]
        if table.holder[slot] != table.turnover[slot]:
            table.holder[slot] = table.turnover[slot]
            table.link_count[slot] = 0
            table.interval_s[slot] = table.regular_s[slot] = 0.0
            table.slowest_s[slot] = math.nan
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
        link.averaged = reports.averaged[report]
        _fold(
            link,
            time_s,
            max(table.interval_s[slot], _regular_s(link)),
            rssi_dbm,
            reports.measured[report, AZIMUTH],
            reports.measured[report, ELEVATION],
        )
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
    link.heard_s = link.packet_s = link.rssi_s = link.azimuth_s = link.elevation_s = -math.inf
    link.gap_s = link.earlier_gap_s = math.inf
    link.power = 0.0


@inner_kernel
def _faded(count: float, elapsed_s: float, memory_s: float) -> float:
    """Old counts are taken as 0, which saves the exponential and keeps clear of the denormal numbers."""
    return count * math.exp(-max(elapsed_s, 0.0) / memory_s) if elapsed_s < 8 * memory_s else 0.0


@inner_kernel
def _fold(
    link: Any, time_s: float, interval_s: float, rssi_dbm: float, azimuth_deg: float, elevation_deg: float
) -> None:
    if time_s - link.packet_s > ONE_PACKET_S:
        link.earlier_gap_s = link.gap_s
        link.gap_s = time_s - link.packet_s
        link.packet_s = time_s
    link.heard_s = max(link.heard_s, time_s)
    if not math.isnan(rssi_dbm):
        memory_s = RSSI_MEMORY_S if interval_s < REGULAR_RATIO else SLOW_RSSI_INTERVALS * interval_s
        link.rssi_count = _faded(link.rssi_count, time_s - link.rssi_s, memory_s) + 1
        link.rssi_s = max(link.rssi_s, time_s)
        gain = 1 / link.rssi_count
        if link.averaged:
            link.rssi_count = MEAN_PACKETS
            gain = 1.0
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
def _regular_s(link: Any) -> float:
    """The interval that a link keeps to; 0 if it keeps to none."""
    shorter_s = min(link.gap_s, link.earlier_gap_s)
    is_regular = max(link.gap_s, link.earlier_gap_s) < REGULAR_RATIO * shorter_s and shorter_s < LONGEST_INTERVAL_S
    return shorter_s if is_regular else 0.0


@formula
def _current_for_s(interval_s: float) -> float:
    return RECENT_S * max(interval_s, 1.0)


@entry_kernel
def _pace(slots: np.ndarray, time_s: np.ndarray, elapsed_s: np.ndarray, table: LinkTable) -> Tuple[np.ndarray, ...]:
    """The tags' elapsed times by their own clocks, and their paces. Updates their intervals.

    Losses only lengthen gaps, so the interval is the shortest of the last two gaps of any link that was current.
    """
    own_elapsed_s = np.empty(len(slots))
    pace = np.empty(len(slots))
    for row in range(len(slots)):
        slot = slots[row]
        since_s = time_s[row] - elapsed_s[row] - _current_for_s(table.interval_s[slot])
        interval_s = math.inf
        regular_s = 0.0
        for index in range(table.link_count[slot]):
            link = table.links[slot, index]
            if link.heard_s >= since_s and min(link.gap_s, link.earlier_gap_s) < interval_s:
                interval_s = min(link.gap_s, link.earlier_gap_s)
                regular_s = _regular_s(link)
        if interval_s < LONGEST_INTERVAL_S:
            table.interval_s[slot] = interval_s
            table.regular_s[slot] = max(table.regular_s[slot], regular_s)
            table.slowest_s[slot] = max(table.regular_s[slot], interval_s)
        pace[row] = max(table.interval_s[slot], 1.0)
        if pace[row] < REGULAR_RATIO:  # so that the jitter of a 1 Hz tag does not enter its clock
            pace[row] = 1.0
        own_elapsed_s[row] = elapsed_s[row] / pace[row]
    return own_elapsed_s, pace


@inner_kernel
def best_of_last_heard(table: LinkTable, slot: int, times_s: np.ndarray, sign: float, otherwise_s: float) -> float:
    """Of the times of the anchors that last heard a tag: the latest, or with a negative sign the earliest.

    It is `otherwise_s` if none has ever heard it.
    """
    if table.holder[slot] != table.turnover[slot] or not table.link_count[slot]:
        return otherwise_s
    newest_s = -math.inf
    for index in range(table.link_count[slot]):
        newest_s = max(newest_s, table.links[slot, index].heard_s)
    best_s = -math.inf
    for index in range(table.link_count[slot]):
        link = table.links[slot, index]
        if link.heard_s >= newest_s - _current_for_s(table.interval_s[slot]):
            best_s = max(best_s, sign * times_s[link.anchor])
    return sign * best_s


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
def _gather(slots: np.ndarray, time_s: np.ndarray, wanted: np.ndarray, table: LinkTable) -> Tuple[np.ndarray, ...]:
    """The fields of an Evidence."""
    most = 0
    for slot in slots:
        most += table.link_count[slot]
    starts = np.zeros(len(slots) + 1, np.int64)
    anchor = np.empty(most, np.int64)
    measured = np.full((most, 3), np.nan, np.float32)
    count = np.zeros((most, 3), np.float32)
    age_s = np.empty((most, 3), np.float32)
    has_interval = np.empty(len(slots), np.bool_)
    averaged = np.empty(len(slots), np.bool_)
    spare = np.empty(1, _LINK)
    at = 0
    for row in range(len(slots)):
        has_interval[row] = not math.isnan(table.slowest_s[slots[row]])
        mean_count = 0
        if table.link_count[slots[row]] > SORTED_FROM:
            _sort(table.links[slots[row]], table.link_count[slots[row]], spare)
        for index in range(table.link_count[slots[row]]):
            link = table.links[slots[row], index]
            interval_s = max(table.interval_s[slots[row]], _regular_s(link))
            current_for_s = _current_for_s(interval_s) if has_interval[row] else FIRST_ROUND_S
            if time_s[row] - link.heard_s >= current_for_s or not wanted[link.anchor]:
                continue
            anchor[at] = link.anchor
            mean_count += link.averaged
            pace = max(interval_s, 1.0)
            age_s[at, RSSI] = (time_s[row] - link.rssi_s) / pace
            age_s[at, AZIMUTH] = (time_s[row] - link.azimuth_s) / pace
            age_s[at, ELEVATION] = (time_s[row] - link.elevation_s) / pace
            if time_s[row] - link.rssi_s < current_for_s:
                measured[at, RSSI] = power_to_dbm(link.power)
                count[at, RSSI] = _faded(link.rssi_count, age_s[at, RSSI], RSSI_MEMORY_S)
            if time_s[row] - link.azimuth_s < current_for_s:
                measured[at, AZIMUTH] = math.degrees(atan2(link.sine, link.cosine))
                count[at, AZIMUTH] = link.azimuth_count
            if time_s[row] - link.elevation_s < current_for_s:
                measured[at, ELEVATION] = link.elevation_deg
                count[at, ELEVATION] = link.elevation_count
            at += 1
        starts[row + 1] = at
        averaged[row] = 2 * mean_count > at - starts[row]
    return starts, anchor[:at], measured[:at], count[:at], age_s[:at], has_interval, averaged
