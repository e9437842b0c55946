#!/usr/bin/env python3
"""How often anchor health finds an anchor that was knocked, and how often it blames one that was not.

Each anchor of a recording in turn has an offset added to one kind of its measurements. The recordings are simulated
walks, and real ones if the public recordings are there.

example: benchmarks/knocks.py
"""

import argparse
import logging
from typing import Iterator, Optional, Set, Tuple

import numpy as np
from harness import SITES, run_main
from rooms import ROOMS, simulated_survey

from blepos_edge.config.load import load_site
from blepos_edge.data.recording import Recording
from blepos_edge.inference.model import Model
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.positioning.replay import replay
from blepos_edge.site import Site
from blepos_edge.survey.load import load_survey

KNOCKS = {"azimuth +30 degrees": (0, 30, 0), "RSSI -20 dB": (-20, 0, 0)}
REAL = {"cnr": "walk3-run3.csv.gz", "ceiling": "standing.csv.gz", "tetam": "nine-months-later.csv.gz"}


def knocked(recording: Recording, anchor: int, offsets: Tuple[float, float, float]) -> Recording:
    reports = recording.reports
    measured = reports.measured + np.outer(reports.anchor == anchor, offsets).astype(np.float32)
    return recording._replace(reports=reports._replace(measured=measured))


def ever_set_aside(site: Site, recording: Recording, model: Optional[Model] = None) -> Set[str]:
    pipeline = Pipeline(site, model)
    named: Set[str] = set()
    for number, _ in enumerate(replay(pipeline, [recording.reports])):
        if number % 8 == 0:
            named.update(anchor.id for anchor in pipeline.health().anchors if anchor.problem)
    return named


def recordings() -> Iterator[Tuple[str, Site, Recording]]:
    for name, (site, rate_hz) in ROOMS.items():
        yield f"simulated {name}", site, simulated_survey(site, 600, rate_hz, seed=2, tag_count=2)
    for name, file_name in REAL.items() if SITES.is_dir() else ():
        site = load_site(SITES / name / "site.toml")
        yield name, site, load_survey(site, SITES / name / file_name)


def main() -> int:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    logging.disable(logging.WARNING)
    print(f"{'recording':22}{'knock':22}found     others blamed")
    for name, site, recording in recordings():
        print(f"{name:22}{'none':22}{'':10}{len(ever_set_aside(site, recording))}")
        for knock, offsets in KNOCKS.items():
            anchors = [index for index, anchor in enumerate(site.anchors) if anchor.angles or not any(offsets[1:])]
            found = blamed = 0
            for index in anchors:
                named = ever_set_aside(site, knocked(recording, index, offsets))
                found += site.anchor_ids[index] in named
                blamed += len(named - {site.anchor_ids[index]})
            if anchors:
                print(f"{name:22}{knock:22}{f'{found} of {len(anchors)}':10}{blamed}", flush=True)
    return 0


if __name__ == "__main__":
    run_main(main)
