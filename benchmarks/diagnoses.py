#!/usr/bin/env python3
"""How often `blepos doctor --tag` names an anchor that was altered, and how often it names a sound one.

Each trial is 10 s of a tag that stands still: in a simulated room, or in a public recording if those are there.

example: benchmarks/diagnoses.py
"""

import argparse
import logging
import re
from typing import Iterator, List, Mapping, Optional, Set, Tuple

import numpy as np
from harness import SITES, run_main

from blepos_edge.config.load import load_site
from blepos_edge.data.recording import Recording
from blepos_edge.data.reports import AZIMUTH, RSSI
from blepos_edge.doctor.tag.conclude import explain
from blepos_edge.doctor.tag.observe import Observation, last_placed
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.radio.calibration import Calibration
from blepos_edge.simulation.rig import EXAMPLE_SITE
from blepos_edge.simulation.room import Room
from blepos_edge.simulation.walks import Route, walk
from blepos_edge.site import Receiver, Site
from blepos_edge.survey.load import load_survey
from blepos_edge.survey.record.truth import Truth

REAL = {"ceiling": "standing.csv.gz", "tetam": "survey.csv.gz"}
SECONDS = 10
TRIAL_COUNT = 100
STILL_M = 0.2


def explained(
    site: Site,
    recording: Recording,
    truth: Optional[Truth] = None,
    down: Optional[Mapping[str, str]] = None,
    set_aside: Optional[Mapping[str, str]] = None,
) -> str:
    """What `doctor` says of the one tag in a recording, if every anchor has a receiver."""
    site = site._replace(receivers=tuple(Receiver("", "text", anchor.id) for anchor in site.anchors))
    reports = recording.reports
    placed = last_placed(Pipeline(site), reports)
    seen = Observation(SECONDS, reports, placed, dict(down or {}), dict(set_aside or {}))
    tag_id = reports.tag[0] if reports.size else b"tag"
    return "\n".join(" ".join(finding) for finding in explain(site, Calibration(site), tag_id, seen, truth))


def blamed(text: str) -> Set[str]:
    return set(re.findall(r"^FAIL anchor ([\w-]+)", text, re.M))


def simulated_stays(site: Site, count: int) -> Iterator[Recording]:
    rng = np.random.default_rng(0)
    for seed in range(count):
        route = Route(np.zeros(1), rng.uniform(site.box_m[0] + 1, site.box_m[1] - 1)[None])
        yield from walk(Room(site, seed), list(site.tags.by_id)[:1], [route], SECONDS, 10, rng, SECONDS)


def real_stays(survey: Recording) -> List[Recording]:
    survey = survey.take(survey.has_place & (survey.reports.tag == survey.reports.tag[0]))
    pieces = np.split(np.arange(survey.reports.size), np.flatnonzero(np.diff(survey.reports.time_s // SECONDS)) + 1)
    stays = [
        survey.take(rows)
        for rows in pieces
        if np.ptp(survey.truth_m[rows], axis=0).max() < STILL_M and np.ptp(survey.reports.time_s[rows]) > SECONDS / 2
    ]
    return stays[:: max(len(stays) // TRIAL_COUNT, 1)][:TRIAL_COUNT]


def shares(site: Site, stays: List[Recording], kind: int, offset: float, with_place: bool) -> Tuple[float, float]:
    """Of the trials: those that name the altered anchor, and those that name another."""
    outcomes = []
    for number, stay in enumerate(stays):
        stay = stay.take(np.arange(stay.reports.size))  # a copy
        heard = np.unique(stay.reports.anchor)
        anchor = heard[number % len(heard)]
        stay.reports.measured[stay.reports.anchor == anchor, kind] += offset
        altered = {site.anchors[anchor].id} if offset else set()
        named = blamed(explained(site, stay, Truth(0, stay.truth_m[0]) if with_place else None))
        outcomes.append((bool(named & altered), bool(named - altered)))
    found, false = np.mean(outcomes, axis=0).tolist()
    return found, false


def main() -> int:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    logging.disable(logging.WARNING)
    example = load_site(EXAMPLE_SITE)
    cases = [("simulated", example, list(simulated_stays(example, TRIAL_COUNT)))]
    for name, recording in REAL.items() if SITES.is_dir() else ():
        site = load_site(SITES / name / "site.toml")
        cases.append((name, site, real_stays(load_survey(site, SITES / name / recording))))
    print("site       trials  fault          place   altered one named  another named  unaltered: any named")
    for name, site, stays in cases:
        kind, offset, fault = (AZIMUTH, 40, "azimuth +40") if site.anchors[0].angles else (RSSI, -20, "RSSI -20 dB")
        for with_place in (True, False):
            found, false = shares(site, stays, kind, offset, with_place)
            _, alarms = shares(site, stays, kind, 0, with_place)
            place = "given" if with_place else "none"
            print(f"{name:9}  {len(stays):6}  {fault:13}  {place:6}  {found:17.0%}  {false:13.0%}  {alarms:20.0%}")
    return 0


if __name__ == "__main__":
    run_main(main)
