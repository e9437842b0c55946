"""What is allowed in a site file, but is most likely a slip."""

import itertools
import logging
from typing import Iterator, List

import numpy as np

from blepos_edge.site.layout import Site
from blepos_edge.site.outline import depth_m, depths_m, random_places
from blepos_edge.site.patterns import fits_a_bluetooth_id
from blepos_edge.sources.protocols.registry import PROTOCOLS

log = logging.getLogger(__name__)


SAME_PLACE_M = 0.02  # two boards cannot hang closer
STEEP_DEG = 45.0  # an anchor that is pitched further faces the floor, or the ceiling
TOUCHING_M = 0.001
NEARBY_M = 10.0


def doubts(site: Site) -> List[str]:
    """Each in a sentence or two, with its remedy."""
    checks = (
        _zones_outside,
        _walls_outside,
        _anchors_at_one_place,
        _anchors_above_their_ceiling,
        _tags_behind_anchors,
        _ids_never_heard,
        _anchors_moved_since_calibration,
    )
    return [doubt for check in checks for doubt in check(site)]


def warn_of_doubts(site: Site) -> Site:
    for doubt in doubts(site):
        log.warning("%s: %s", site.path, doubt)
    return site


def _reaches_into(outline_m: np.ndarray, other_m: np.ndarray) -> bool:
    """Whether some of an outline's corners, or of a sample of its area, lie inside another."""
    if depths_m(other_m, outline_m).max() > TOUCHING_M:
        return True
    return bool(depths_m(other_m, random_places(outline_m, 1000, np.random.default_rng(0))).max() > TOUCHING_M)


def _zones_outside(site: Site) -> Iterator[str]:
    for zone in site.zones:
        floor = site.floors[site.floor_of(zone)]
        if not _reaches_into(zone.outline_m, floor.outline_m) and not _reaches_into(floor.outline_m, zone.outline_m):
            whose = "floor" if floor.name else "site"
            yield (
                f'zone "{zone.name}" lies wholly outside the {whose}\'s outline, so no tag will ever be in it. '
                f"Check its corners, or widen {whose}.outline_m."
            )


def _walls_outside(site: Site) -> Iterator[str]:
    low_m, high_m = site.box_m
    for number, wall in enumerate(site.walls, 1):
        if (wall.line_m.min(axis=0) > high_m + NEARBY_M).any() or (wall.line_m.max(axis=0) < low_m - NEARBY_M).any():
            yield f"wall number {number} lies far outside the site, so it is in nothing's way. Check its line_m."


def _anchors_above_their_ceiling(site: Site) -> Iterator[str]:
    """The usual slip is a z that counts from the lowest floor."""
    for anchor in site.anchors:
        floor = site.floor_of(anchor)
        for above in site.floors[floor + 1 : floor + 2]:
            too_high = site.floors[floor].level_m + anchor.position_m[2] > above.level_m
            if too_high and depth_m(above.outline_m, *anchor.position_m[:2]) > 0:
                yield (
                    f'anchor "{anchor.id}" is on floor "{anchor.floor}", but its z puts it on "{above.name}". '
                    "z is the height above its own floor."
                )


def _anchors_at_one_place(site: Site) -> Iterator[str]:
    places_m = np.array([(*anchor.position_m, site.floor_of(anchor)) for anchor in site.anchors])
    for index, place_m in enumerate(places_m):
        row = np.linalg.norm(places_m - place_m, axis=1) < SAME_PLACE_M
        if row.sum() > 1 and row.argmax() == index:
            names = " and ".join(f'"{anchor_id}"' for anchor_id in itertools.compress(site.anchor_ids, row))
            yield (
                f"anchors {names} are at the same place. If one was copied, correct its position_m; "
                "two boards at one place can share an anchor."
            )


def _tags_behind_anchors(site: Site) -> Iterator[str]:
    heights_m = {"site.tag_height_m": site.tag_height_m}
    for tag in site.tags:
        if tag.height_m is not None and tag.height_m not in heights_m.values():
            heights_m[f'the height_m of tag "{tag.name or tag.id}"'] = tag.height_m
    for sign, side, facing in ((-1, "below", "down"), (1, "above", "up")):
        steep = [anchor for anchor in site.anchors if anchor.angles and sign * anchor.pitch_deg > STEEP_DEG]
        for whose, height_m in heights_m.items():
            blind = [f'"{anchor.id}"' for anchor in steep if sign * (height_m - anchor.position_m[2]) <= 0]
            if blind:
                yield (
                    f"{whose} is {height_m:g}, which is not {side} these anchors that face {facing}: "
                    f"{', '.join(blind)}. They cannot see a tag there, so its positions will be wrong. "
                    "Check the heights and pitch_deg."
                )


def _ids_never_heard(site: Site) -> Iterator[str]:
    """Such an id is no mistake in itself, as a recording may have it."""
    if not site.receivers or any(PROTOCOLS[receiver.protocol].gives_any_id for receiver in site.receivers):
        return
    riders = {receiver.tag for receiver in site.receivers}
    listed = [tag.id for tag in site.tags if not tag.irk and tag.id not in riders]
    listed += [anchor.beacon for anchor in site.anchors if anchor.beacon]
    strange = [f'"{tag_id}"' for tag_id in listed if not fits_a_bluetooth_id(tag_id)]
    if strange:
        yield (
            f"no receiver will ever hear {', '.join(strange[:10])}, since no address or beacon id has that form. "
            "`blepos doctor` lists the senders in range, with lines to paste."
        )


def _anchors_moved_since_calibration(site: Site) -> Iterator[str]:
    mapped = set(site.shadowing.anchor_ids.tolist()) if site.shadowing else set()
    moved = (mapped & set(site.anchor_ids)) - set(site.shadowed_rows)
    if moved:
        names = ", ".join(f'"{anchor_id}"' for anchor_id in sorted(moved)[:10])
        yield (
            f"the shadowing map is not used for these anchors, which have moved since it was made: {names}. "
            "Survey and calibrate again."
        )
