"""Arguments that name a tag, and say where it is."""

import argparse
import math
import re
from typing import List, Optional, Sequence

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.site import Site
from blepos_edge.site.outline import depths_m
from blepos_edge.survey.record.truth import Truth, show

MAX_OUTSIDE_M = 1.0
MAX_NAMED = 20  # how many choices a message lists


def allow_negative_places(parser: argparse.ArgumentParser) -> None:
    """So that -1.5,2 is a place, and not an unknown option."""
    parser._negative_number_matcher = re.compile(r"-\.?\d")


def tag_id(site: Site, name_or_id: str) -> bytes:
    found = site.tags.id_of(name_or_id)
    if not found:
        listed = ", ".join([tag.name or tag.id for tag in site.tags][:MAX_NAMED])
        raise UserError(f"--tag {name_or_id}: {site.path} does not list it. It lists {listed}.")
    return found


def only_tag_id(site: Site) -> Optional[bytes]:
    """That of a site which lists one tag and no pattern."""
    return next(iter(site.tags.by_id)) if len(site.tags) == len(site.tags.by_id) == 1 else None


def floor(site: Site, name: Optional[str]) -> int:
    if not name and len(site.floors) == 1:
        return 0
    if name not in site.floor_names:
        floors = ", ".join(site.floor_names) or "no [[floor]]"
        raise UserError(f"say with --floor which of its floors that place is on. {site.path} has {floors}.")
    return site.floor_names.index(str(name))


def zone(site: Site, name: str, floor_name: Optional[str]) -> Truth:
    names = list(site.names.zones)
    if name not in names:
        listed = ", ".join(names[:MAX_NAMED]) or "no [[zone]]"
        raise UserError(f"--zone {name}: {site.path} has no such zone. It has {listed}.")
    truth = Truth.of_zone(site, names.index(name))
    if floor_name and floor(site, floor_name) != truth.floor:
        raise UserError(f"--zone {name}: it is on {site.floors[truth.floor].name}, so leave --floor out.")
    return truth


def places_m(site: Site, floor: int, texts: Sequence[str]) -> List[np.ndarray]:
    words = re.sub(r"\s*,\s*", ",", " ".join(texts)).replace(";", " ").split()
    return [_place_m(site, floor, word) for word in words]


def spot(site: Site, text: str, floor_name: Optional[str]) -> Truth:
    index = floor(site, floor_name)
    found_m = places_m(site, index, [text])
    if len(found_m) != 1:
        raise UserError("--at takes one place, such as 2.5,4.")
    return Truth(index, found_m[0])


def _place_m(site: Site, floor: int, text: str) -> np.ndarray:
    try:
        x_m, y_m = map(float, text.split(","))
    except ValueError as error:
        raise UserError(f"{text}: expected a place as X,Y in metres, with decimal points, such as 2.5,4") from error
    place_m = np.array([x_m, y_m])
    if not math.isfinite(x_m + y_m) or depths_m(site.floors[floor].outline_m, place_m[None])[0] <= -MAX_OUTSIDE_M:
        raise UserError(f"{show(place_m)}: this place is outside the outline in {site.path}. Give x first, in metres.")
    return place_m
