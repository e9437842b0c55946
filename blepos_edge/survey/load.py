"""A recording as the commands take it: checked against its site, and with the tags' ids as the site lists them."""

import functools
import logging
from pathlib import Path
from typing import Dict, Iterator, Set

import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.data.recording import UNKNOWN, Names, Recording
from blepos_edge.data.recording_reader import load_recording, stream_recording
from blepos_edge.site import Site
from blepos_edge.sources.gate import Gate
from blepos_edge.survey.plausibility import check_recording, check_truth

log = logging.getLogger(__name__)

ADDRESS_DIGITS = 12
MAX_NAMED_TAGS = 10  # how many restored ids get a warning


class _LostZeros:
    """Gives a listed tag back the leading zeros that a spreadsheet took from its id."""

    def __init__(self, site: Site, path: Path) -> None:
        self._tags, self._path = site.tags, path
        self._named: Set[bytes] = set()
        self._needed = any(tag.id.startswith("0") for tag in site.tags)
        self._listed: Dict[bytes, Set[bytes]] = {}  # by what is left of them
        for tag_id in site.tags.by_id:
            self._listed.setdefault(tag_id.lstrip(b"0") or b"0", set()).add(tag_id)

    def restore(self, part: Recording) -> Recording:
        """In place."""
        for found in set(part.reports.tag.tolist()) if self._needed else ():
            if found.isdigit() and found not in self._tags.by_id:
                meant = self._meant_by(found)
                if meant != found:
                    part.reports.tag[part.reports.tag == found] = meant
        return part

    def _meant_by(self, found: bytes) -> bytes:
        listed = sorted(self._listed.get(found, ()))
        if len(listed) > 1:
            raise UserError(
                f"{self._path}: the tag {found.decode()} has lost its leading zeros, and could be "
                f"{b' or '.join(listed).decode()}. In a spreadsheet, format this column as text."
            )
        meant = listed[0] if listed else found.zfill(ADDRESS_DIGITS)
        if not listed and (self._tags.find(found) or not self._tags.find(meant)):
            return found
        if found not in self._named and len(self._named) < MAX_NAMED_TAGS:
            self._named.add(found)
            message = "%s: the tag %s is taken for %s, whose leading zeros a spreadsheet has probably removed"
            log.warning(message, self._path, found.decode(), meant.decode())
        return meant


def stream_reports(site: Site, path: Path) -> Iterator[Recording]:
    """A recording a chunk at a time. It is checked before this returns."""
    parts = stream_recording(path, Names(site.anchor_ids), functools.partial(check_recording, site, path))
    return map(_LostZeros(site, path).restore, parts)


def load_survey(site: Site, path: Path, needs_places: bool = False) -> Recording:
    """A recording's usable reports, of which some must have the true place or zone."""
    recording = load_recording(path, site.names, functools.partial(check_recording, site, path))
    _LostZeros(site, path).restore(recording)
    gate = Gate(site)
    survey = recording.take(gate.admit(recording.reports))
    account_for(gate, path, survey.reports.size > 0)
    if not (survey.has_place if needs_places else survey.has_truth).any():
        columns = "x_m and y_m" if needs_places or not site.zones else "x_m and y_m, or zone"
        raise UserError(f"{path}: no row has the true place, so this is no survey. Fill in the columns {columns}.")
    _complete_floors(site, path, survey)
    check_truth(site, path, survey)
    return survey


def _complete_floors(site: Site, path: Path, survey: Recording) -> None:
    """Give each row with a true zone that zone's floor, in place. Raises UserError for a place without a floor."""
    zoned = survey.true_zone != UNKNOWN
    floors = np.array([site.floor_of(zone) for zone in site.zones], int)[survey.true_zone[zoned]]
    given = survey.true_floor[zoned]
    clashing = (given != UNKNOWN) & (given != floors)
    if clashing.any():
        zone = site.zones[survey.true_zone[zoned][clashing.argmax()]]
        floor = site.floors[given[clashing.argmax()]]
        raise UserError(f'{path}: a row has the floor "{floor.name}", but its zone "{zone.name}" is on "{zone.floor}".')
    survey.true_floor[zoned] = floors
    if (survey.true_floor[survey.has_place] == UNKNOWN).any():
        raise UserError(
            f"{path}: a row has x_m and y_m but no floor, and the site has several. "
            f"Add the column floor, with one of {', '.join(site.floor_names)}."
        )


def account_for(gate: Gate, path: Path, any_kept: bool) -> None:
    """Say what a gate took out of a recording, and refuse one of which it left nothing."""
    if not any_kept and gate.unlisted_count:
        raise UserError(
            f"{path}: none of its tags is listed in the site file. Add a [[tag]] with an id from the recording's "
            "tag column, or remove every [[tag]] to take them all."
        )
    if not any_kept:
        raise UserError(
            f"{path}: no row has a usable measurement. RSSI must be from -127 to -1 dBm, and angles in degrees."
        )
    if gate.impossible_count:
        log.warning("%s: ignored impossible measurements in %d rows", path, gate.impossible_count)
