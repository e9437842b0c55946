"""What a tag's readings say, in plain words."""

from typing import Iterator, List, Optional, Tuple

import numpy as np

from blepos_edge.data.health import FAIL, NOTE, OK, Finding
from blepos_edge.data.reports import AZIMUTH, ELEVATION, RSSI
from blepos_edge.doctor.receivers import PATIENCE
from blepos_edge.doctor.tag.compare import Comparer, Comparison, readings_of
from blepos_edge.doctor.tag.observe import Observation, Placed
from blepos_edge.doctor.tag.table import table
from blepos_edge.radio.calibration import Calibration
from blepos_edge.radio.model import wrap_deg
from blepos_edge.site import Site
from blepos_edge.site.outline import depths_m
from blepos_edge.survey.names import name_of
from blepos_edge.survey.record.truth import Truth

ODD_POWER_DB = 10.0
LEAST_MEASUREMENTS = 4  # a place and a power are three unknowns, and one more is needed to check them
MIRRORED_WITHIN_DEG = 12.0
BORDER_M = 0.01
SURVEY = "`blepos survey` teaches the site how it really sounds"


def explain(
    site: Site, calibration: Calibration, tag_id: bytes, seen: Observation, truth: Optional[Truth]
) -> Iterator[Finding]:
    """truth: where the user says that the tag is. Without one, the readings are compared where it is placed."""
    title = f"tag {name_of(site, tag_id)}"
    if not seen.reports.size:
        yield from (Finding(FAIL, f"anchor {each}: its receiver is {why}") for each, why in seen.down.items())
        yield Finding(FAIL, f"{title}: not heard in {seen.seconds:g} s. Check its battery and its id. {PATIENCE}")
        return
    comparer = Comparer(site, calibration, readings_of(site, seen.reports), site.height_of_m(tag_id))
    placed = seen.placed
    believed = comparer.at(placed.place_m, placed.floor) if placed else None
    if placed:
        yield Finding(NOTE, f"{title}: {_describe(site, placed)}")
    else:
        yield Finding(
            FAIL, f"{title}: heard, but it got no position. See `drops` and `anchors` in the service's health"
        )
    chosen = _choose_place(site, comparer, placed, truth)
    if not chosen:
        yield from (Finding(FAIL, f"anchor {each}: {why}") for each, why in seen.set_aside.items())
        return
    comparison, where = chosen
    heading = f"the median readings of {seen.seconds:g} s, and what they should be {where}:"
    yield Finding(NOTE, "\n".join([heading, *table(site, seen, comparison)]))
    if abs(comparison.power_db) > ODD_POWER_DB:
        yield _judge_power(comparison.power_db)
    suspects: List[str] = []
    for anchor in range(len(site.anchors)):
        for problem in _problems_of(site, seen, comparison, anchor):
            suspects.append(site.anchors[anchor].id)
            yield Finding(FAIL, f"anchor {site.anchors[anchor].id}: {problem}")
    yield _conclude(site, placed, truth, comparison, believed, list(dict.fromkeys(suspects)))


def _describe(site: Site, placed: Placed) -> str:
    spot = Truth(placed.floor, placed.place_m.round(1)).describe(site)
    zone = "outside the outline" if not placed.inside else f"in {placed.zone}" if placed.zone else "in no zone"
    return f"{placed.method} places it {spot}, {zone}, to within {placed.accuracy_m:.1f} m"


def _choose_place(
    site: Site, comparer: Comparer, placed: Optional[Placed], truth: Optional[Truth]
) -> Optional[Tuple[Comparison, str]]:
    """The comparison to show, and the words for its place."""
    if truth and truth.place_m is not None:
        return comparer.at(truth.place_m, truth.floor), truth.describe(site)
    if truth:
        comparison = comparer.in_zone(truth.zone)
        where = f"{_spot(site, comparison)}, which fits them best {truth.describe(site)}"
        dissent = comparer.dissenter_in_zone(truth.zone)
    elif placed:
        comparison = comparer.at(placed.place_m, placed.floor)
        where = "there"
        dissent = comparer.dissenter_near(placed.place_m, placed.floor, placed.accuracy_m)
    else:
        return None
    if dissent:
        anchor_id = site.anchors[dissent.anchor].id
        return dissent.comparison, f"{_spot(site, dissent.comparison)}, on which all anchors but {anchor_id} agree"
    return comparison, where


def _spot(site: Site, comparison: Comparison) -> str:
    return Truth(comparison.floor, comparison.place_m.round(1)).describe(site)


def _judge_power(power_db: float) -> Finding:
    cause = "A pocket, a bag or a weak battery does that" if power_db < 0 else "It may be set to a high power"
    return Finding(
        NOTE,
        f"it is {abs(power_db):.0f} dB {'quieter' if power_db < 0 else 'louder'} than the site file expects, at all "
        f"anchors alike. {cause}. The marks above allow for it",
    )


def _problems_of(site: Site, seen: Observation, comparison: Comparison, anchor: int) -> Iterator[str]:
    """An anchor that is out of order matters only if it heard the tag, or should have."""
    anchor_id = site.anchors[anchor].id
    odd = comparison.odd[anchor]
    residual = comparison.residual[anchor]
    if comparison.missed[anchor]:
        level_dbm = comparison.expected[anchor, RSSI] + comparison.power_db
        cause = "Check that it hangs where the site file says, and what is in the way"
        if anchor_id in seen.down:
            cause = f"Its receiver is {seen.down[anchor_id]}"
        yield f"it should hear the tag at {level_dbm:.0f} dBm, and is silent. {cause}"
    if anchor_id in seen.set_aside and (comparison.readings.counts[anchor] or comparison.missed[anchor]):
        yield seen.set_aside[anchor_id]
    if odd[RSSI] and residual[RSSI] < 0:
        yield (
            f"it hears the tag {-residual[RSSI]:.0f} dB too quietly. Look for something in the way that the site file "
            "lacks, and check its antenna and position_m"
        )
    elif odd[RSSI]:
        yield f"it hears the tag {residual[RSSI]:.0f} dB too loudly. Check its position_m, and for swapped ports"
    if odd[AZIMUTH]:
        mirrored_deg = wrap_deg(comparison.readings.measured[anchor, AZIMUTH] + comparison.expected[anchor, AZIMUTH])
        cause = "Check its yaw_deg, and for metal or glass that reflects"
        if abs(mirrored_deg) < MIRRORED_WITHIN_DEG:
            cause = "That is the mirror image, so check its `angles`, whether it hangs upside down, and its yaw_deg"
        yield f"its azimuth is {abs(residual[AZIMUTH]):.0f} degrees off. {cause}"
    if odd[ELEVATION]:
        yield f"its elevation is {abs(residual[ELEVATION]):.0f} degrees off. Check its pitch_deg, and both heights"


def _is_right(site: Site, placed: Placed, truth: Truth) -> bool:
    if placed.floor != truth.floor:
        return False
    if truth.place_m is not None:
        return bool(np.linalg.norm(placed.place_m - truth.place_m) <= placed.accuracy_m)
    if placed.zone == site.zones[truth.zone].name:
        return True
    named = [index for index, zone in enumerate(site.zones) if zone.name == placed.zone]
    return any(_lies_within(site, index, truth.zone) for index in named)


def _lies_within(site: Site, inner: int, outer: int) -> bool:
    """A position names only the smallest zone that it is in."""
    return bool((depths_m(site.zones[outer].outline_m, site.zones[inner].outline_m) > -BORDER_M).all())


def _verdict_on(site: Site, placed: Placed, truth: Truth) -> str:
    if placed.floor != truth.floor:
        return "it is placed on the wrong floor"
    right = _is_right(site, placed, truth)
    if truth.place_m is None:
        return f"it is placed in the {'right' if right else 'wrong'} zone"
    error_m = np.linalg.norm(placed.place_m - truth.place_m)
    return f"it is placed {error_m:.1f} m off, which is {'within' if right else 'beyond'} its radius"


def _conclude(
    site: Site,
    placed: Optional[Placed],
    truth: Optional[Truth],
    comparison: Comparison,
    believed: Optional[Comparison],
    suspects: List[str],
) -> Finding:
    count, measured = comparison.readings
    heard_count = int(np.count_nonzero(count))
    wrong = bool(placed and truth and not _is_right(site, placed, truth))
    many_disagree = _disagreeing(comparison) >= max(heard_count / 2, 2)
    if many_disagree and wrong and believed and not _disagreeing(believed):
        reason = (
            "The anchors agree with each other, and not with the place that you gave. Check that this is the tag, "
            "and that your place and theirs have the same origin and axes"
        )
    elif many_disagree:
        reason = f"Half or more of the anchors disagree, so the tag moved, or the site file is far off. {SURVEY}"
    elif suspects:
        reason = f"Look at {', '.join(suspects)} first: the other anchors fit this place"
    elif np.isfinite(measured).sum() < LEAST_MEASUREMENTS:
        reason = (
            f"It is heard by only {heard_count} of the anchors, which many places would fit. "
            "Another anchor nearby would help"
        )
    elif wrong:
        reason = f"No anchor is at fault: the readings fit both places within their usual errors. {SURVEY}"
    else:
        reason = "Every reading fits this place"
    if placed and truth:
        return Finding(FAIL if wrong else OK, f"conclusion: {_verdict_on(site, placed, truth)}. {reason}")
    hint = "" if truth else ". If the tag is elsewhere, say where with --at or --zone, which shows more"
    return Finding(NOTE if suspects else OK, f"conclusion: {reason[0].lower()}{reason[1:]}{hint}")


def _disagreeing(comparison: Comparison) -> int:
    return int(np.count_nonzero(comparison.odd.any(axis=1)))
